"""The published methods, against the completed map: NN, KNN, WKNN, and DoA-LF (Wei et al., 2017), which adds angles.

Each cell that the survey supports is a reference point, at the squared distance

    d² = Σ over the APs of w_rssi (RSSI − reference)² + w_aoa (angle − reference)²

and the estimate is the mean of the k nearest, evenly or weighted by 1 / (d + ε).
"""

from typing import NamedTuple

import numpy as np

from fpstream.estimators.methods import Matching
from fpstream.estimators.posterior import posterior
from fpstream.estimators.protocol import Estimates
from fpstream.kinds import AOA, RSSI, Kind
from fpstream.model.maths import wrap_deg
from fpstream.model.matrix import Vector, outer, plus, store, symmetric_of
from fpstream.model.numeric import Index, Mask, Real, Records
from fpstream.model.observations import Observation, Scans
from fpstream.radiomap.map import RadioMap, of_the_likeliest

EPSILON = 1e-3
MIN_SUPPORT = 0.2  # about a spacing outside the survey; the published methods know surveyed places only
BELOW_WEAKEST_DB = 5.0  # "not heard" is read as this far below the weakest level of the survey
SURELY_HEARD = 0.8  # a lower chance scales the level down, as a mean over heard and unheard scans would
NO_ANGLE_DEG = 45.0  # the difference charged where the map has no angle for an AP that gave one


class _References(NamedTuple):
    """One AP's, at the reference points within its reach."""

    points: Index
    above_db: Real  # above "not heard"
    aoa_deg: Real  # NaN where the map has none
    rssi_weight: float
    aoa_weight: float

    @property
    def if_silent(self) -> Real:
        return self.rssi_weight * self.above_db**2


class Neighbours:
    """These methods give no uncertainty of their own, so the ellipse is the posterior's, stretched to their answer."""

    def __init__(self, radio_map: RadioMap, matching: Matching, kinds: tuple[Kind, ...], k: int, *, even: bool) -> None:
        self.kinds, self._k, self._even = kinds, k, even
        self._posterior, self._grid = posterior(radio_map, matching), radio_map.header.grid
        self._silent_dbm = radio_map.header.weakest_dbm - BELOW_WEAKEST_DB
        cells, aps = radio_map.cells, len(radio_map.header.ap_ids)
        allowed = cells.support > MIN_SUPPORT if cells.support.any() else np.isfinite(cells.log_prior)
        points = np.argwhere(allowed)
        self._floor_index, self._xy = points[:, 0], self._grid.centres(points[:, 1:])
        number = np.full(allowed.shape, -1)
        number[allowed] = np.arange(len(points))
        self._references = [self._of_ap(radio_map, ap, number, scaled=matching.scale_by_noise) for ap in range(aps)]
        self._live = np.zeros(aps, bool)
        self._if_all_silent = np.zeros(len(points))  # d² of a scan that no live AP heard
        self._follow(np.ones(aps, bool))

    def use_aps(self, live: Mask, trusted: Mask) -> None:
        self._posterior.use_aps(live, trusted)
        self._follow(live)

    def estimate(self, scans: Scans, hints: Records) -> Estimates:
        estimates = self._posterior.estimate(scans, hints)
        rows, posterior_xy = estimates.rows, estimates.xy
        is_used = estimates.residuals["is_used"] & np.isin(scans.kind, [kind.number for kind in self.kinds])
        for n in np.flatnonzero(rows["found"]).tolist():
            its = slice(scans.start[n], scans.start[n + 1])
            rows["found"][n] = is_used[its].any()
            if rows["found"][n]:
                squared = self._distances2(scans.observations[its], is_used[its], bool(hints["silence_counts"][n]))
                (rows["x_m"][n], rows["y_m"][n]), rows["floor_index"][n] = self._mean_of_nearest(squared)
        # Their error, as the posterior sees it, is its own plus the way from its answer to theirs.
        shift = Vector(*(estimates.xy - posterior_xy).T)
        store(rows["cov"], plus(symmetric_of(rows["cov"]), outer(shift)))
        rows["news"] = 0  # which the posterior drew through its own answer
        estimates.floor_chance[:] = rows["floor_index"][:, None] == np.arange(len(self._grid.floors))
        return estimates

    def _of_ap(self, radio_map: RadioMap, ap: int, number: Index, *, scaled: bool) -> _References:
        points, above_db, aoa_deg = [np.empty(0, int)], [np.empty(0)], [np.empty(0)]
        for floor_index in radio_map.floor_indices(ap):
            numbers = number[floor_index][radio_map.window(floor_index, ap).slices]
            kept = numbers >= 0
            heard = np.exp(radio_map.hearing(floor_index, ap)["log_heard"][kept])
            rssi_dbm = of_the_likeliest(radio_map.paths(floor_index, ap, RSSI))[kept]
            points.append(numbers[kept])
            above_db.append(np.minimum(heard / SURELY_HEARD, 1) * np.maximum(rssi_dbm - self._silent_dbm, 0))
            aoa_deg.append(of_the_likeliest(radio_map.paths(floor_index, ap, AOA))[kept])
        noise = radio_map.cells.layers["noise"][:, ap].max(axis=0)
        weight = 1 / np.where(scaled & (noise > 0), noise, 1.0)
        return _References(
            points=np.concatenate(points),
            above_db=np.concatenate(above_db),
            aoa_deg=np.concatenate(aoa_deg),
            rssi_weight=weight[RSSI.number],
            aoa_weight=weight[AOA.number],
        )

    def _follow(self, live: Mask) -> None:
        for ap in np.flatnonzero(live != self._live).tolist():
            references = self._references[ap]
            self._if_all_silent[references.points] += references.if_silent if live[ap] else -references.if_silent
        self._live = live.copy()

    def _distances2(self, scan: Records, is_used: Mask, silence_counts: bool) -> Real:
        """Each term is first charged at every point as if out of reach, and then put right within the AP's reach."""
        squared: Real = self._if_all_silent * silence_counts
        for ap in set(scan["ap"].tolist()) if silence_counts else ():
            if self._live[ap]:
                squared[self._references[ap].points] -= self._references[ap].if_silent
        everywhere = 0.0
        for observation in Observation.rows(scan.compress(is_used)):
            references = self._references[observation.ap]
            if observation.kind == RSSI.number:
                above_db = max(observation.value - self._silent_dbm, 0)
                weight, outside, inside = references.rssi_weight, above_db, above_db - references.above_db
            else:
                inside = np.nan_to_num(wrap_deg(observation.value - references.aoa_deg), nan=NO_ANGLE_DEG)
                weight, outside = references.aoa_weight, NO_ANGLE_DEG
            everywhere += weight * outside**2
            squared[references.points] += weight * (inside**2 - outside**2)
        return squared + everywhere

    def _mean_of_nearest(self, squared: Real) -> tuple[Real, int]:
        """The position, from those of the k nearest that are on the floor they vote for; and that floor's index."""
        nearest = np.argpartition(squared, min(self._k, len(squared)) - 1)[: self._k]
        closeness = 1 / (np.sqrt(np.maximum(squared[nearest], 0)) + EPSILON)
        floor_index = int(np.bincount(self._floor_index[nearest], closeness).argmax())
        weight = (self._floor_index[nearest] == floor_index) * (1.0 if self._even else closeness)
        return weight @ self._xy[nearest] / weight.sum(), floor_index


def doa_lf(radio_map: RadioMap, matching: Matching) -> Neighbours:
    return Neighbours(radio_map, matching, (RSSI, AOA), matching.k, even=False)


def wknn(radio_map: RadioMap, matching: Matching) -> Neighbours:
    return Neighbours(radio_map, matching, (RSSI,), matching.k, even=False)


def knn(radio_map: RadioMap, matching: Matching) -> Neighbours:
    return Neighbours(radio_map, matching, (RSSI,), matching.k, even=True)


def nn(radio_map: RadioMap, matching: Matching) -> Neighbours:
    return Neighbours(radio_map, matching, (RSSI,), 1, even=True)
