"""Log-distance path loss with a loss for each floor, and the search for an AP whose position is unknown.

RSSI = P₁ − n · 10 log₁₀(distance / 1 m) − L · decks between
"""

from typing import NamedTuple, Self

import numpy as np
import scipy

from fpstream.model.building import USUAL_BUILDING, Building
from fpstream.model.geometry import Pose
from fpstream.model.maths import student_t_weight
from fpstream.model.numeric import Index, Real

NEAR_FIELD_M = 0.5  # path loss has no meaning closer than this
SHADOWING_DB = 6.0  # the usual spread indoors, against which the prior is weighed
SHADOWING_TAIL = 4  # Student's degrees of freedom: heavier than a fix's, since walls are not yet in the model
ROBUST_PASSES = 3

UNPLACED_HEIGHT_M = 2.0  # above the devices; it only rounds off the peak under the AP
SEARCH_PLACES = 120  # of those that heard the AP, and of those that did not: more only cost time
SEARCH_STEPS = (1 / 1.2, 1 / 4)  # of the heard area's reach; a 5 x 5 stencil of the second spans a step of the first
FLOOR_APART_M = 10.0  # a silent place on another floor says as little as one this much further away
MISSED_SHARE = 0.15  # even a strong signal goes unheard now and then
EDGE_DB = 4.0  # the width of the edge of hearing, and how far above the weakest level heard its middle lies


class Coefficients(NamedTuple):
    rssi_1m_dbm: float
    exponent: float
    floor_loss_db: float


PRIOR = Coefficients(-45.0, 2.2, 10.0)  # what is believed before any survey: a little worse than free space
PRIOR_SPREAD = Coefficients(15.0, 0.8, 5.0)  # wide enough for Bluetooth, Wi-Fi and 60 GHz


class Where(NamedTuple):
    xy: Real
    floor: Index


class Levels(NamedTuple):
    """The mean RSSI at some places."""

    xy: Real
    floor: Index
    rssi_dbm: Real
    weight: Real


class PathLoss(NamedTuple):
    x: float
    y: float
    height_m: float  # above the devices on its floor
    floor: int
    coefficients: Coefficients = PRIOR
    building: Building = USUAL_BUILDING

    @classmethod
    def at(cls, pose: Pose, floor: int, building: Building) -> Self:
        return cls(pose.x, pose.y, pose.height_m, floor, building=building)

    def design(self, xy: Real, floor: Index | int) -> Real:
        return design_of(xy - (self.x, self.y), self.height_m, floor, self.floor, self.building)

    def rssi_dbm(self, xy: Real, floor: Index | int) -> Real:
        rssi_dbm: Real = self.design(xy, floor) @ np.array(self.coefficients)
        return rssi_dbm

    def louder(self, by_db: float) -> "PathLoss":
        coefficients = self.coefficients
        return self._replace(coefficients=coefficients._replace(rssi_1m_dbm=coefficients.rssi_1m_dbm + by_db))


class LearnedLevel(NamedTuple):
    """What traffic shows of one AP."""

    path_loss: PathLoss
    spread_db: float  # of a reading about it
    threshold_dbm: float  # under which the AP reports nothing
    lost_share: float  # of the packets above that

    def chance(self, rssi_dbm: Real) -> Real:
        """Of being heard, at an expected level."""
        chance: Real = (1 - self.lost_share) * scipy.special.ndtr((rssi_dbm - self.threshold_dbm) / self.spread_db)
        return chance


def fit_path_loss(source: PathLoss, levels: Levels, spread: Coefficients = PRIOR_SPREAD) -> PathLoss:
    """The coefficients for a source at a known place. Those that it has are the prior's mean."""
    design = source.design(levels.xy, levels.floor)
    (coefficients,), _ = _regress(
        design[None], levels.rssi_dbm, levels.weight, ROBUST_PASSES, source.coefficients, spread
    )
    return source._replace(coefficients=Coefficients(*coefficients.tolist()))


def find_source(heard: Levels, silent: Where, weakest_dbm: float, spacing_m: float, building: Building) -> PathLoss:
    """The source that best explains the places that heard it and those that did not, searched coarse to fine."""
    power = 10 ** ((heard.rssi_dbm - heard.rssi_dbm.max()) / 10)
    start = power @ heard.xy / power.sum()
    floors, floor_index = np.unique(heard.floor, return_inverse=True)
    floor = int(floors[np.bincount(floor_index, power).argmax()])
    rms_distance_m = float(np.sqrt(((heard.xy - start) ** 2).sum(axis=1).mean()))
    reach_m = max(rms_distance_m / 2, spacing_m)

    by_strength = np.argsort(-heard.rssi_dbm)
    loud = by_strength[np.linspace(0, len(by_strength) - 1, min(len(by_strength), SEARCH_PLACES)).astype(int)]
    silent_distance_m = np.hypot(*(silent.xy - start).T) + FLOOR_APART_M * np.abs(silent.floor - floor)
    quiet = np.argsort(silent_distance_m)[:SEARCH_PLACES]
    stencil = np.argwhere(np.ones((5, 5))) - 2
    centre = start
    for step in SEARCH_STEPS:
        candidates = centre + stencil * step * reach_m
        design = design_of(heard.xy[loud] - candidates[:, None], UNPLACED_HEIGHT_M, heard.floor[loud], floor, building)
        coefficients, cost = _regress(design, heard.rssi_dbm[loud], heard.weight[loud], passes=1)
        design = design_of(
            silent.xy[quiet] - candidates[:, None], UNPLACED_HEIGHT_M, silent.floor[quiet], floor, building
        )
        above_db = _predict(design, coefficients) - weakest_dbm
        unheard = MISSED_SHARE + (1 - MISSED_SHARE) * scipy.special.expit(1 - above_db / EDGE_DB)
        cost -= 2 * np.log(unheard).sum(axis=1) * len(loud) / len(by_strength)  # thinned as the loud places were
        cost += ((candidates - start) ** 2).sum(axis=1) / reach_m**2
        centre = candidates[np.argmin(cost)]
    x, y = centre.tolist()
    return fit_path_loss(PathLoss(x, y, UNPLACED_HEIGHT_M, floor, building=building), heard)


def design_of(
    offsets: Real, height_m: Real | float, floor: Index | int, ap_floor: Index | int, building: Building
) -> Real:
    """(..., 3) what each of the Coefficients is multiplied by."""
    squared_m2 = offsets[..., 0] ** 2 + offsets[..., 1] ** 2 + (building.rise_m(floor, ap_floor) - height_m) ** 2
    distance_db = 5 * np.log10(np.maximum(squared_m2, NEAR_FIELD_M**2))
    return np.stack(np.broadcast_arrays(1.0, -distance_db, -building.decks(floor, ap_floor)), axis=-1)


def _predict(design: Real, coefficients: Real) -> Real:
    return (design @ coefficients[..., None])[..., 0]


def _regress(
    design: Real,
    rssi_dbm: Real,
    weight: Real,
    passes: int,
    prior: Coefficients = PRIOR,
    spread: Coefficients = PRIOR_SPREAD,
) -> tuple[Real, Real]:
    """Robust ridge regression for C designs (C, N, 3). Returns the coefficients (C, 3), and −2 log posterior (C,).

    Each pass solves (Aᵀ W A + Λ) c = Aᵀ W y + Λ c₀, with W from Student's t of the last pass's misfit.
    """
    firmness = 1 / np.square(spread)
    misfit = np.ones(design.shape[:2])
    for _ in range(passes):
        precision = weight / SHADOWING_DB**2 * student_t_weight(misfit, SHADOWING_TAIL)
        weighted = design.transpose(0, 2, 1) * precision[:, None]
        target = weighted @ rssi_dbm + firmness * prior
        coefficients = np.linalg.solve(weighted @ design + np.diag(firmness), target[..., None])[..., 0]
        misfit = ((rssi_dbm - _predict(design, coefficients)) / SHADOWING_DB) ** 2
    of_data = (SHADOWING_TAIL + 1) * np.log1p(misfit / SHADOWING_TAIL) @ weight
    return coefficients, of_data + (coefficients - prior) ** 2 @ firmness
