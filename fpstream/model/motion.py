"""How devices move."""

COURSE_S = 5.0  # τ, how long a velocity lasts: about one leg of a walk indoors
