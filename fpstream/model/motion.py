"""How devices move."""

import numpy as np

from fpstream.model.compiling import jitable
from fpstream.model.numeric import Number

COURSE_S = 5.0  # τ, how long a velocity lasts: about one leg of a walk indoors


@jitable
def way_s(age_s: Number) -> Number:
    """For how much of that time a device has held its present velocity."""
    return age_s / np.sqrt(1 + (age_s / COURSE_S) ** 2)


@jitable
def drift_m2(velocity_variance: float, age_s: Number) -> Number:
    """The variance, along one axis, of where it was that long ago."""
    return velocity_variance * age_s * age_s / (1 + np.abs(age_s) / (2 * COURSE_S))
