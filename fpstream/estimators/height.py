"""Finds a device's height where the APs can see it: by elevations, or by ranges from well above it.

The device is either near the height that is hinted, or anywhere up to the APs. A scan that fits the first badly is
located again and again, with its height in less doubt each time. The likelier of the two stands.
"""

import math

import numpy as np

from fpstream.estimators.protocol import Estimates, Estimator
from fpstream.kinds import Kind
from fpstream.model.geometry import HEIGHT_SPREAD_M
from fpstream.model.matrix import Vector, outer, plus, store, symmetric_of, times
from fpstream.model.numeric import Index, Mask, Real, Records
from fpstream.model.observations import Scans
from fpstream.radiomap.map import RadioMap

ELSEWHERE_ODDS = 0.4
LEAST_WITNESSES = 2  # observations that change with the height: one alone fits any
ODD_MISFITS = 1.8  # times the typical one, which starts a search
MAX_STEPS, SETTLED_M = 3, 0.2  # a scan is located again while its height changes by more than this
DOUBTS = 0.35, 0.12, 0.04  # of the height in each round of the search, as shares of the highest
FROM_THE_MAP = 0.02  # of the way from the height that it was calibrated at: the error that this adds
SEEN_M = 0.8  # a height in more doubt than this is not taken from the scan
WITHIN_REACH_M = 1.0  # the hint's doubt in the z that is reported: a tag may be on the floor or held up high
UNDER_A_DECK_M = 0.15  # no device is this close under a mezzanine: it lies on it


class WithHeight:
    def __init__(self, estimator: Estimator, searcher: Estimator, radio_map: RadioMap) -> None:
        """`searcher` is the same without the costlier refinements, and follows its `use_aps`."""
        self._estimator, self._searcher, self._map = estimator, searcher, radio_map
        header = radio_map.header
        self._odd_misfit, self._scale = ODD_MISFITS * header.trust.typical_misfit, header.trust.height_scale
        self._highest_m, self._decks_m = header.heights.highest_m, np.array(header.heights.decks_m)
        self._storeys = np.array(header.heights.storeys)

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return self._estimator.kinds

    def use_aps(self, live: Mask, trusted: Mask) -> None:
        self._estimator.use_aps(live, trusted)

    def estimate(self, scans: Scans, hints: Records) -> Estimates:
        estimates = self._estimator.estimate(scans, hints)
        rows, height = estimates.rows, estimates.rows["height"]
        if not (is_seen := rows["found"] & (height["witnesses"] >= LEAST_WITNESSES)).any():
            return estimates
        hinted_m, is_elsewhere = rows["z_m"].copy(), np.zeros(len(rows), bool)
        if len(odd := np.flatnonzero(is_seen & (rows["misfit"] > self._odd_misfit))):
            heights_m, is_better = self._search(scans.take(odd), hints[odd], rows["log_evidence"][odd])
            is_elsewhere[odd[is_better]] = True
            self._locate_again(scans, hints, odd[is_better], heights_m[is_better], estimates)
        for _ in range(MAX_STEPS):
            heights_m, _ = self._believed(rows, hinted_m, is_seen, is_elsewhere)
            if not len(off := np.flatnonzero(np.abs(heights_m - rows["z_m"]) > SETTLED_M)):
                break
            self._locate_again(scans, hints, off, heights_m[off], estimates)
        _, variance = self._believed(rows, hinted_m, is_seen, is_elsewhere)
        rows["z_m"], rows["z_variance"] = self._believed(rows, hinted_m, is_seen, is_elsewhere, is_reported=True)
        of_the_map = is_seen * (FROM_THE_MAP * (rows["z_m"] - self._map.header.heights.plane_m)) ** 2
        rows["z_variance"] += of_the_map
        height["is_seen"] = is_seen & (height["information"] > self._scale / SEEN_M**2)
        drift = Vector(height["drift_x"], height["drift_y"])
        beyond_the_maps = np.maximum(variance + of_the_map - HEIGHT_SPREAD_M**2, 0)
        store(rows["cov"], plus(symmetric_of(rows["cov"]), times(beyond_the_maps, outer(drift))))
        return estimates

    def _search(self, scans: Scans, hints: Records, as_hinted: Real) -> tuple[Real, Mask]:
        """The heights, and which are likelier than those that were hinted."""
        hints["height_m"] = self._highest_m / 2
        hints["x_min"] = hints["y_min"] = -math.inf
        hints["x_max"] = hints["y_max"] = math.inf
        for doubt_m in self._highest_m * np.array(DOUBTS):
            hints["height_variance"] = doubt_m**2
            rows = self._searcher.estimate(scans, hints).rows
            step_m = rows["height"]["pull"] / (rows["height"]["information"] + self._highest_m**-2)
            hints["height_m"] = (hints["height_m"] + step_m + self._decks_m[rows["floor_index"]]).clip(
                0, self._highest_m
            )
        hints["height_m"], hints["height_variance"] = self._on_its_floor(rows, hints["height_m"]), 0.0
        rows = self._searcher.estimate(scans, hints).rows
        spread_m = (rows["height"]["information"] + self._highest_m**-2) ** -0.5
        log_odds = np.log(ELSEWHERE_ODDS * math.sqrt(math.tau) * np.hypot(spread_m, HEIGHT_SPREAD_M) / self._highest_m)
        return hints["height_m"], rows["found"] & (rows["log_evidence"] + log_odds > as_hinted)

    def _on_its_floor(self, rows: Records, heights_m: Real) -> Real:
        """From heights above the hall's floor to those above the highest mezzanine that each is over."""
        if not self._decks_m.any():
            return heights_m
        i, j = self._map.header.grid.cells(np.column_stack([rows["x_m"], rows["y_m"]])).T
        is_under = np.isfinite(self._map.cells.log_prior[:, i, j]) & (
            self._decks_m[:, None] < heights_m + UNDER_A_DECK_M
        )
        is_under &= self._storeys[:, None] == self._storeys[rows["floor_index"]]
        return np.asarray(np.maximum(heights_m - (self._decks_m[:, None] * is_under).max(axis=0), 0))

    def _locate_again(self, scans: Scans, hints: Records, chosen: Index, heights_m: Real, estimates: Estimates) -> None:
        if len(chosen):
            hints = hints[chosen]
            hints["height_m"] = heights_m
            again = self._estimator.estimate(scans.take(chosen), hints)
            estimates.rows[chosen], estimates.floor_chance[chosen] = again.rows, again.floor_chance
            estimates.residuals[np.isin(scans.owner, chosen)] = again.residuals

    def _believed(
        self, rows: Records, hinted_m: Real, is_seen: Mask, is_elsewhere: Mask, *, is_reported: bool = False
    ) -> tuple[Real, Real]:
        """The height and its mean squared error, under the mixture of the two priors.

        A blunt scan cannot say which prior holds. It keeps to the hint's, but what is reported allows for the other.
        """
        spread_m = np.where(is_seen & is_reported, WITHIN_REACH_M, HEIGHT_SPREAD_M)
        information, pull = (is_seen * rows["height"][name] / self._scale for name in ("information", "pull"))
        loose = 1 / (information + 12 / self._highest_m**2)
        free_m = rows["z_m"] + loose * pull
        off_m, apart = free_m - hinted_m, loose + spread_m**2
        near = np.exp(-0.5 * off_m**2 / apart) / np.sqrt(math.tau * apart)
        chance = np.where(is_elsewhere, 1.0, ELSEWHERE_ODDS / (ELSEWHERE_ODDS + near * self._highest_m))
        taken = chance * (is_elsewhere | (information > SEEN_M**-2))
        allowed = chance * is_seen if is_reported else taken
        back_m = off_m * loose / apart
        if_elsewhere = loose + ((1 - taken) * back_m) ** 2
        if_near = loose * (1 - loose / apart) + (taken * back_m) ** 2
        return np.maximum(free_m - (1 - taken) * back_m, 0), allowed * if_elsewhere + (1 - allowed) * if_near
