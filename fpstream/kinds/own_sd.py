"""An AP's own standard deviations. They may rank its readings well and still be far too small, or say nothing."""

import numpy as np
from msgspec import Struct

from fpstream.model.maths import student_t
from fpstream.model.numeric import Real

MIN_READINGS, MAX_READINGS = 20, 2000
SHARES = np.array([0.0, 0.2, 0.4, 0.6, 0.75, 0.9])  # of the usual variance, that goes with what the AP says
LEVELS = np.geomspace(0.25, 16, 13)  # that variance, over the squared median error
STRAY_SHARE = 0.1
LEAST_VARIANCE = 1e-6
WILD_QUANTILE = 0.98  # a few huge ones must not set the usual


class Rescaling(Struct, frozen=True):
    """A reading's variance is the map's plus factor · (its own − usual), since the map's holds the usual one."""

    factor: float = 1.0
    usual: float = 0.0


def fit_rescaling(error: Real, own_variance: Real, stray_density: float) -> Rescaling | None:
    """The likeliest of the variances V (1 − share + share · own / usual). None if the AP hardly ever gives one."""
    told = np.flatnonzero(own_variance > LEAST_VARIANCE**2)
    if len(told) < MIN_READINGS:
        return None
    told = np.random.default_rng(0).permutation(told)[:MAX_READINGS]
    error, own_variance = error[told], own_variance[told]
    usual = float(np.minimum(own_variance, np.quantile(own_variance, WILD_QUANTILE)).mean())
    levels = LEVELS * max(float(np.median(error**2)), LEAST_VARIANCE)
    variance = np.multiply.outer(levels, 1 + np.outer(SHARES, own_variance / usual - 1))
    likelihood = np.log(student_t(error, variance) + STRAY_SHARE * stray_density).sum(axis=-1)
    level, share = np.unravel_index(likelihood.argmax(), likelihood.shape)
    return Rescaling(float(levels[level] * SHARES[share] / usual), usual)
