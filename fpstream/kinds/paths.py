"""How an expected value is held in a cell of the map: as a small plane, so that it can be read off the grid."""

import numpy as np

from fpstream.model.maths import wrap
from fpstream.model.numeric import Float32, Real, Record, Records


class Path(Record, gc=False):
    """One way in which a signal reaches an AP from a cell, and what the AP then measures."""

    mean: Float32  # at the cell's centre
    slope_x: Float32  # for each metre
    slope_y: Float32
    variance: Float32
    weight: Float32  # the chance that this is the path measured


def planes(mean: Real, variance: Real, cell_m: float, period: float = 0.0) -> Records:
    """Paths of weight 1 through a field (ni, nj). Their variance takes in what a plane misses of its curvature."""
    paths = Path.zeros(mean.shape)
    slope_x, missed_x = _along_rows(mean, cell_m, period)
    slope_y, missed_y = _along_rows(mean.T, cell_m, period)
    paths["mean"] = mean
    paths["slope_x"] = slope_x
    paths["slope_y"] = slope_y.T
    paths["variance"] = variance + missed_x + missed_y.T
    paths["weight"] = 1
    return paths


def _along_rows(field: Real, cell_m: float, period: float) -> tuple[Real, Real]:
    """The central difference; and (Δ²f / 12)², about the mean square by which a parabola leaves its tangent."""
    steps = field[1:] - field[:-1]
    if period:
        steps = wrap(steps, period)
    steps = np.concatenate([steps[:1], steps, steps[-1:]])
    before, after = steps[:-1], steps[1:]
    return (before + after) / (2 * cell_m), ((after - before) / 12) ** 2
