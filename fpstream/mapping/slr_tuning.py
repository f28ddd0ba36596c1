"""Chooses SLR's parameters, and learns how wrong its result is, on held-out places."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from scipy.ndimage import distance_transform_edt

from fpstream.mapping.slr import Sheet, complete
from fpstream.model.numeric import Index, Real
from fpstream.model.places import FOLDS

TRIAL_SHEETS = 16  # parameters are shared by all APs, so a sample of them is enough to choose by
ENOUGH_HELD_OUT = 1500
STEPS = {"rank": (2, 4, 8, 12), "eta": (0.5, 1.5, 5.0, 15.0, 50.0), "lam": (0.3, 1.0, 3.0, 10.0, 30.0, 100.0)}


class Residuals(NamedTuple):
    """What one AP's trend leaves unexplained on one floor, in units of its spread."""

    sheet: Sheet
    fold: Index


class Recipe(Struct, frozen=True):
    """SLR's parameters, and the share of the residual's variance that it leaves at a distance from the survey."""

    rank: int = 4
    eta: float = 1.5
    lam: float = 3.0
    near_share: float = 0.7
    reach_cells: float = 5.0

    def complete(self, sheets: Sequence[Sheet]) -> list[Real]:
        return complete(sheets, self.rank, self.eta, self.lam)

    def unexplained(self, sheet: Sheet) -> Real:
        return _share(_distance_cells(sheet), self.near_share, self.reach_cells)


def choose_recipe(residuals: Sequence[Residuals]) -> Recipe:
    """Coordinate descent on the held-out error. The trend stands alone if no completion beats it."""
    usable = [item for item in residuals if len(item.fold) >= 2 * FOLDS]
    if not usable:
        return Recipe()
    chances = np.array([len(item.fold) for item in usable], float)
    picks = np.random.default_rng(0).choice(len(usable), min(TRIAL_SHEETS, len(usable)), False, chances / chances.sum())
    trial = [usable[n] for n in picks]
    folds = int(np.clip(ENOUGH_HELD_OUT * FOLDS / chances[picks].sum(), 1, FOLDS))
    splits = [(item.sheet, item.fold == fold) for fold in range(folds) for item in trial]
    training = [Sheet(s.shape, s.cells[~held], s.value[~held], s.weight[~held]) for s, held in splits]
    truth = np.concatenate([sheet.value[held] for sheet, held in splits])

    def at_held_out(grids: list[Real]) -> Real:
        return np.concatenate([grid[tuple(s.cells[held].T)] for grid, (s, held) in zip(grids, splits, strict=True)])

    errors: dict[Recipe, Real] = {}

    def loss(recipe: Recipe) -> float:
        if recipe not in errors:
            errors[recipe] = truth - at_held_out(recipe.complete(training))
        return float(np.sqrt(1 + errors[recipe] ** 2).mean())  # quadratic near zero, linear for outliers

    best = Recipe()
    for name in ("eta", "lam", "rank", "eta", "lam"):
        while True:
            at = STEPS[name].index(getattr(best, name))
            nearby = [replace(best, **{name: value}) for value in STEPS[name][max(at - 1, 0) : at + 2]]
            if loss(better := min(nearby, key=loss)) > loss(best) - 1e-4:
                break
            best = better
    best = min(replace(best, rank=0), best, key=loss)
    distance = at_held_out([_distance_cells(sheet) for sheet in training])
    squared = np.minimum(errors[best] ** 2, 9) / max(np.minimum(truth**2, 9).mean(), 1e-9)

    def surprise(shape: tuple[float, float]) -> float:
        share = _share(distance, *shape)
        # An even grid has no close pairs to judge by, and a map must not claim to be exact near its places unseen.
        return float((squared / share + np.log(share)).sum() - 8 * np.log(shape[0]))

    shapes = [(near, reach) for near in (0.1, 0.2, 0.35, 0.5, 0.7, 0.85, 1.0) for reach in (2.0, 4.0, 8.0, 16.0)]
    near_share, reach_cells = min(shapes, key=surprise)
    return replace(best, near_share=near_share, reach_cells=reach_cells)


def _distance_cells(sheet: Sheet) -> Real:
    if not len(sheet.cells):
        return np.full(sheet.shape, np.inf)
    empty = np.ones(sheet.shape, bool)
    empty[tuple(sheet.cells.T)] = False
    distance: Real = distance_transform_edt(empty)
    return distance


def _share(distance_cells: Real, near_share: float, reach_cells: float) -> Real:
    share: Real = 1 - (1 - near_share) * np.exp(-distance_cells / reach_cells)
    return share


def shrunk_variance(squares: Real, prior: float, prior_weight: float = 3.0) -> float:
    """The mean of squared errors, drawn towards a prior in the log domain while there are few of them."""
    if not len(squares):
        return prior
    share = len(squares) / (len(squares) + prior_weight)
    return float(max(squares.mean(), 1e-3 * prior) ** share * prior ** (1 - share))
