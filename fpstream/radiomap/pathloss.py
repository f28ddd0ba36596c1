"""An AP's RSSI trend: log-distance path loss, a loss for each floor, and the chance of being heard."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from fpstream.model.geometry import range_db
from fpstream.model.numeric import Index, Real

FLOOR_HEIGHT_M = 3.5
# What is believed before any survey, as (dBm at 1 m, exponent, dB a floor), and how firmly.
PRIOR = np.array([-45.0, 2.2, 10.0])
PRIOR_SPREAD = np.array([15.0, 0.8, 5.0])
SHADOWING_DB = 6.0
SEARCH_PLACES = 120  # the source of an AP with no position is sought from this many places at most


class PathLoss(NamedTuple):
    x: float
    y: float
    height_m: float  # above the devices on its floor
    floor: int
    coefficients: Real = PRIOR

    def rssi_dbm(self, xy: Real, floor: Index | int) -> Real:
        return _design(xy - (self.x, self.y), self.height_m, np.asarray(floor) - self.floor) @ self.coefficients


class Hearing(NamedTuple):
    """The chance of being heard, as a logistic function of the trend."""

    midpoint_dbm: float
    slope: float

    def chance(self, rssi_dbm: Real) -> Real:
        chance: Real = expit(self.slope * (rssi_dbm - self.midpoint_dbm))
        return chance


def fit_path_loss(source: PathLoss, xy: Real, floor: Index, rssi_dbm: Real, weight: Real) -> PathLoss:
    """The coefficients for a source at a known place."""
    design = _design(xy - (source.x, source.y), source.height_m, floor - source.floor)
    return source._replace(coefficients=_regress(design[None], rssi_dbm, weight)[0][0])


def find_source(
    heard: tuple[Real, Index],
    rssi_dbm: Real,
    weight: Real,
    silent: tuple[Real, Index],
    weakest_dbm: float,
    spacing_m: float,
) -> PathLoss:
    """The source that best explains the places (xy, floor) that heard it and those that did not.

    It is searched coarse to fine, from the strongest readings.
    """
    (xy, floor), order = heard, np.argsort(-rssi_dbm)
    some = order[np.linspace(0, len(order) - 1, min(len(order), SEARCH_PLACES)).astype(int)]
    pull = 10 ** ((rssi_dbm - rssi_dbm.max()) / 10)
    start = pull @ xy / pull.sum()
    levels, level_of = np.unique(floor, return_inverse=True)
    source = PathLoss(start[0], start[1], 2.0, int(levels[np.bincount(level_of, pull).argmax()]))
    reach_m = max(float(np.sqrt(((xy - start) ** 2).sum(axis=1).mean())) / 2, spacing_m)
    quiet = np.argsort(np.hypot(*(silent[0] - start).T) + 10 * np.abs(silent[1] - source.floor))[:SEARCH_PLACES]
    both_xy, storeys = np.vstack([xy[some], silent[0][quiet]]), np.append(floor[some], silent[1][quiet]) - source.floor
    centre, stencil = start, np.argwhere(np.ones((5, 5))) - 2
    for step_m in (reach_m / 1.2, reach_m / 4):
        candidates = centre + stencil * step_m
        design = _design(both_xy - candidates[:, None], source.height_m, storeys)
        coefficients, cost = _regress(design[:, : len(some)], rssi_dbm[some], weight[some], passes=1)
        above_db = (design[:, len(some) :] @ coefficients[..., None])[..., 0] - weakest_dbm
        unheard = 0.15 + 0.85 * expit(1 - above_db / 4)  # even a strong signal is missed now and then
        cost -= 2 * np.log(unheard).sum(axis=1) * len(some) / len(order)
        centre = candidates[np.argmin(cost + ((candidates - start) ** 2).sum(axis=1) / reach_m**2)]
    return fit_path_loss(source._replace(x=centre[0], y=centre[1]), xy, floor, rssi_dbm, weight)


def fit_hearing(trend_dbm: Real, heard_share: Real, weight: Real, weakest_dbm: float) -> Hearing:
    """Logistic regression, drawn towards an edge at the weakest level that the survey heard."""
    design = np.column_stack([np.ones_like(trend_dbm), trend_dbm - weakest_dbm])
    prior, firmness = np.array([-1.0, 0.25]), np.diag([1 / 3.0**2, 1 / 0.1**2])
    theta = prior * (0, 0.2)
    for _ in range(6):
        chance = expit(design @ theta)
        curvature = (design.T * (weight * (chance * (1 - chance) + 0.01))) @ design + firmness
        theta = theta + np.linalg.solve(
            curvature, design.T @ (weight * (heard_share - chance)) + firmness @ (prior - theta)
        )
    slope = max(float(theta[1]), 0.05)
    return Hearing(weakest_dbm - float(theta[0]) / slope, slope)


def _design(offsets: Real, height_m: float, storeys: Index) -> Real:
    design = np.empty((*offsets.shape[:-1], 3))
    design[..., 0] = 1
    design[..., 1] = -range_db(offsets[..., 0] ** 2 + offsets[..., 1] ** 2 + (storeys * FLOOR_HEIGHT_M - height_m) ** 2)
    design[..., 2] = -np.abs(storeys)
    return design


def _regress(design: Real, rssi_dbm: Real, weight: Real, passes: int = 3) -> tuple[Real, Real]:
    """Robust ridge regression for C designs (C, N, 3). Returns the coefficients (C, 3) and each one's cost."""
    firmness, trust = 1 / PRIOR_SPREAD**2, np.broadcast_to(weight / SHADOWING_DB**2, design.shape[:2])
    for _ in range(passes):
        weighted = design.transpose(0, 2, 1) * trust[:, None]
        target = weighted @ rssi_dbm + firmness * PRIOR
        coefficients = np.linalg.solve(weighted @ design + np.diag(firmness), target[..., None])
        misfit = ((rssi_dbm - (design @ coefficients)[..., 0]) / SHADOWING_DB) ** 2
        trust = weight / SHADOWING_DB**2 * 5 / (4 + misfit)
    return coefficients[..., 0], 5 * np.log1p(misfit / 4) @ weight + (coefficients[..., 0] - PRIOR) ** 2 @ firmness
