"""Chooses SLR's parameters, and learns how wrong its result is, on held-out places."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from scipy.ndimage import distance_transform_edt

from fpstream.mapping.slr import Sheet, complete
from fpstream.model.maths import TINY
from fpstream.model.numeric import Index, Real
from fpstream.model.places import FOLDS

MIN_PLACES = 2 * FOLDS  # of a sheet that is to be cross-validated
TRIAL_SHEETS = 16  # parameters are shared by all APs, so a sample of them is enough to choose by
ENOUGH_HELD_OUT = 1500  # places, after which further folds change no choice
STEPS = {"rank": (2, 4, 8, 12), "eta": (0.5, 1.5, 5.0, 15.0, 50.0), "lam": (0.3, 1.0, 3.0, 10.0, 30.0, 100.0)}
ORDER = ("eta", "lam", "rank", "eta", "lam")  # the weights once more, since the rank changes what suits them
LEAST_GAIN = 1e-4  # of the loss, for a step to be worth taking

NEAR_SHARES = (0.1, 0.2, 0.35, 0.5, 0.7, 0.85, 1.0)
REACHES_CELLS = (2.0, 4.0, 8.0, 16.0)
MAX_SQUARED = 9.0  # three standard deviations: outliers must not set the map's variance
# An even grid has no close pairs to judge by, and a map must not claim unseen to be exact near its places.
MODESTY_PLACES = 8


class FoldedSheet(NamedTuple):
    sheet: Sheet
    fold: Index  # of each known entry


class SlrTuning(Struct, frozen=True):
    """SLR's parameters, and the share of the residual's variance that it leaves at a distance from the survey."""

    rank: int = 4
    eta: float = 1.5
    lam: float = 3.0
    near_share: float = 0.7
    reach_cells: float = 5.0

    def complete(self, sheets: Sequence[Sheet]) -> list[Real]:
        return complete(sheets, self.rank, self.eta, self.lam)

    def share_at(self, distance_cells: Real) -> Real:
        """1 − (1 − near_share) exp(−distance / reach)"""
        share: Real = 1 - (1 - self.near_share) * np.exp(-distance_cells / self.reach_cells)
        return share

    def unexplained(self, sheet: Sheet) -> Real:
        return self.share_at(_distance_cells(sheet))


class _Trial:
    """A sample of the sheets, each with some of its places held out."""

    def __init__(self, usable: list[FoldedSheet]) -> None:
        sizes = np.array([len(folded.fold) for folded in usable], float)
        count = min(TRIAL_SHEETS, len(usable))
        picks = np.random.default_rng(0).choice(len(usable), count, replace=False, p=sizes / sizes.sum())
        folds = int(np.clip(ENOUGH_HELD_OUT * FOLDS / sizes[picks].sum(), 1, FOLDS))
        splits = [(usable[n].sheet, usable[n].fold == fold) for fold in range(folds) for n in picks]
        self._training = [sheet.take(~held) for sheet, held in splits]
        self._held = [sheet.take(held) for sheet, held in splits]
        self.truth = np.concatenate([sheet.value for sheet in self._held])
        self._errors: dict[SlrTuning, Real] = {}

    def errors(self, tuning: SlrTuning) -> Real:
        if tuning not in self._errors:
            self._errors[tuning] = self.truth - self._at_held_out(tuning.complete(self._training))
        return self._errors[tuning]

    def loss(self, tuning: SlrTuning) -> float:
        """The mean of √(1 + e²): quadratic near zero, and linear for outliers."""
        return float(np.sqrt(1 + self.errors(tuning) ** 2).mean())

    def distances_cells(self) -> Real:
        return self._at_held_out([_distance_cells(sheet) for sheet in self._training])

    def _at_held_out(self, grids: list[Real]) -> Real:
        return np.concatenate([grid[tuple(held.cells.T)] for grid, held in zip(grids, self._held, strict=True)])


def tune(sheets: Sequence[FoldedSheet], given: Mapping[str, float] = {}) -> SlrTuning:
    """Coordinate descent on the held-out error. The trend stands alone if no completion beats it."""
    if not (usable := [folded for folded in sheets if len(folded.fold) >= MIN_PLACES]):
        return SlrTuning()
    trial, best = _Trial(usable), replace(SlrTuning(), **given)
    for name in (name for name in ORDER if name not in given):
        while True:
            at = STEPS[name].index(getattr(best, name))
            nearby = [replace(best, **{name: value}) for value in STEPS[name][max(at - 1, 0) : at + 2]]
            better = min(nearby, key=trial.loss)
            if trial.loss(better) > trial.loss(best) - LEAST_GAIN:
                break
            best = better
    return _with_error_shape(min(replace(best, rank=0), best, key=trial.loss), trial)


def _with_error_shape(tuning: SlrTuning, trial: _Trial) -> SlrTuning:
    """The shares under which the held-out errors are likeliest: least Σ (e² / share + log share)."""
    distance_cells = trial.distances_cells()
    unit = np.minimum(trial.truth**2, MAX_SQUARED).mean() + TINY
    squared = np.minimum(trial.errors(tuning) ** 2, MAX_SQUARED) / unit

    def surprise(candidate: SlrTuning) -> float:
        share = candidate.share_at(distance_cells)
        return float((squared / share + np.log(share)).sum() - MODESTY_PLACES * np.log(candidate.near_share))

    shapes = product(NEAR_SHARES, REACHES_CELLS)
    return min((replace(tuning, near_share=near, reach_cells=reach) for near, reach in shapes), key=surprise)


def _distance_cells(sheet: Sheet) -> Real:
    """From each cell to the nearest known entry."""
    if not len(sheet.cells):
        return np.full(sheet.shape, np.inf)
    empty = np.ones(sheet.shape, bool)
    empty[tuple(sheet.cells.T)] = False
    distance: Real = distance_transform_edt(empty)
    return distance
