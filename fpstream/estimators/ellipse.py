"""From the Cramér-Rao bound to an ellipse that holds the device 95% of the time."""

import math
from typing import NamedTuple, Self

from fpstream.estimators.protocol import Estimate
from fpstream.model.compiling import compiled, jitable
from fpstream.model.matrix import (
    Symmetric,
    at_least,
    determinant,
    eigenvalues,
    inverse,
    isotropic,
    plus,
    store,
    times,
    trace,
)
from fpstream.model.numeric import Records
from fpstream.radiomap.grid import Grid
from fpstream.radiomap.header import Trust

SINGULAR = 1e-9  # det / trace² below which a Fisher matrix says nothing about one direction
SURVEYED = 0.3  # the support under which held-out places say less and less about a fix
ODD_MISFITS = 2.5  # times the typical misfit: the device may be somewhere else
LOST_DIAGONALS = (
    0.4  # the standard deviation of a fix that is lost, so that its ellipse covers the site and some way beyond
)


class Calibration(NamedTuple):
    cov_scale: float
    unsurveyed_scale: float
    typical_misfit: float
    lost_misfit: float
    width_m: float  # of the site
    depth_m: float

    @classmethod
    def of(cls, trust: Trust, grid: Grid) -> Self:
        cell_m = float(grid.cell_m)
        lost_misfit = float(max(trust.lost_misfit, ODD_MISFITS * trust.typical_misfit))
        unsurveyed_scale = float(max(trust.cov_scale, trust.least_unsurveyed_scale))
        return cls(
            float(trust.cov_scale),
            unsurveyed_scale,
            float(trust.typical_misfit),
            lost_misfit,
            grid.nx * cell_m,
            grid.ny * cell_m,
        )


@jitable
def r95_m(cov: Symmetric) -> float:
    """The radius of the circle that holds 95% of a Gaussian error: a cubic in the axes' ratio, good to 0.5%."""
    minor, major = eigenvalues(cov)
    ratio = math.sqrt(max(minor, 0.0) / major)
    return math.sqrt(major) * (1.960790 + ratio * (0.004071 + ratio * (0.114276 + ratio * 0.371625)))


@jitable
def _crlb_m(fisher: Symmetric) -> float:
    """√trace(J⁻¹)"""
    is_regular = determinant(fisher) > SINGULAR * trace(fisher) ** 2
    return math.sqrt(trace(inverse(fisher))) if is_regular else math.nan


@jitable
def _calibrated_spread(estimate: Estimate, calibration: Calibration) -> Symmetric:
    """The posterior's covariance, scaled as held-out places showed, and wider the worse the scan fits."""
    unsurveyed = max(1 - estimate.support / SURVEYED, 0.0)
    scale = calibration.cov_scale + unsurveyed * (calibration.unsurveyed_scale - calibration.cov_scale)
    scale *= max(estimate.misfit / calibration.typical_misfit, 1.0)
    excess = estimate.misfit - calibration.lost_misfit
    lost_m = min(max(excess, 0.0), 1.0) * LOST_DIAGONALS * math.hypot(calibration.width_m, calibration.depth_m)
    return plus(times(scale, estimate.spread), isotropic(lost_m**2))


@compiled
def draw_ellipses(estimates: Records, calibration: Calibration) -> None:
    """cov = B + (S − B)₊: the bound B, plus whatever the calibrated spread S exceeds it by in each direction.

    That the device is on the site is information too, 12 / side² along each side, and keeps B finite.
    """
    of_site = Symmetric(12 / calibration.width_m**2, 0.0, 12 / calibration.depth_m**2)
    for n in range(len(estimates)):
        estimate: Estimate = estimates[n]
        estimate.crlb_m = _crlb_m(estimate.fisher)
        bound = inverse(plus(estimate.fisher, of_site))
        store(estimate.cov, at_least(bound, _calibrated_spread(estimate, calibration)))
