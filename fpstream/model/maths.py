"""Small formulas that several layers share."""

import math

import numpy as np

from fpstream.model.compiling import jitable
from fpstream.model.numeric import Index, Number, Real

TINY = 1e-300  # keeps a sum of weights from being zero
TAIL = 7  # Student's degrees of freedom: heavy enough that one blocked AP cannot drag a fix, and odd, so a whole power
_POWER = (TAIL + 1) // 2
_PEAK = math.gamma((TAIL + 1) / 2) / math.gamma(TAIL / 2) / math.sqrt(TAIL * math.pi)
_LEAST_SHARE_OF_PRIOR = 1e-3  # errors of exactly zero, as from rounded values, must not give a variance of zero


@jitable
def student_t(error: Number, variance: Number) -> Number:
    """The density c σ⁻¹ (1 + e² / νσ²)^(−(ν + 1) / 2), where ν is TAIL and `variance` is the squared scale σ².

    It is computed as c σ^ν / (σ² + e² / ν)^((ν + 1) / 2), which takes one division.
    """
    return _PEAK * np.sqrt(variance) ** TAIL / (variance + error * error / TAIL) ** _POWER


@jitable
def student_t_weight(squared_deviations: Number, tail: float = TAIL) -> Number:
    """(ν + 1) / (ν + e² / σ²): the weight of an error in least squares that fits Student's t."""
    return (tail + 1) / (tail + squared_deviations)


@jitable
def robust_precision(error: Number, variance: Number) -> Number:
    """That weight over the variance, in one division."""
    return (TAIL + 1) / (TAIL * variance + error * error)


@jitable
def wrap(value: Number, period: Number) -> Number:
    """Into [−period / 2, period / 2)."""
    return value - period * np.floor(value / period + 0.5)


def wrap_deg(angle_deg: Real) -> Real:
    wrapped: Real = wrap(angle_deg, 360.0)
    return wrapped


def shrunk_variance(squares: Real, prior: float, prior_weight: float = 3.0) -> float:
    """The mean of squared errors, drawn in the log domain towards a prior that counts as `prior_weight` of them."""
    if not len(squares):
        return prior
    share = len(squares) / (len(squares) + prior_weight)
    measured = max(squares.mean(), _LEAST_SHARE_OF_PRIOR * prior)
    return float(measured**share * prior ** (1 - share))


def group_means(group: Index, values: Real) -> Real:
    """The mean of the values (N,) or (N, D) in each group. Groups are numbered from 0, and none is empty."""
    if values.ndim > 1:
        return np.column_stack([group_means(group, column) for column in values.T])
    return np.bincount(group, values) / np.bincount(group)


def group_medians(group: Index, values: Real) -> Real:
    """Likewise, of values (N,)."""
    ordered, counts = values[np.lexsort((values, group))], np.bincount(group)
    first = counts.cumsum() - counts
    medians: Real = (ordered[first + (counts - 1) // 2] + ordered[first + counts // 2]) / 2
    return medians


def repeat_squares(deviation: Real, repeats: Real | Index) -> Real:
    """Unbiased squared errors e² n / (n − 1), from each value's deviation from the mean of its group of n > 1."""
    repeated = repeats > 1
    squares: Real = deviation[repeated] ** 2 * repeats[repeated] / (repeats[repeated] - 1)
    return squares
