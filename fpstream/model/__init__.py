"""Records, the site, geometry, errors and shared maths: the vocabulary of every other package."""
