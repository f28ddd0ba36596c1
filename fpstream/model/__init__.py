"""Records, the site and errors: the vocabulary of every other package."""
