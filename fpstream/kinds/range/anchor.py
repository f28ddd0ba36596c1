"""Where an AP's ranges count from, and how they run long.

    range = distance + offset + knee · sinh(excess)

Walls and echoes add metres where a clear view adds centimetres. On the scale of the excess, both scatter alike.
"""

from typing import NamedTuple

import numpy as np

from fpstream.model.geometry import USUAL_HEIGHT_M, Pose
from fpstream.model.numeric import Real

UNSURVEYED_M = 1.5  # the spread of an offset that nobody has measured
KNEE_SPREADS = 2.0
LEAST_SPREAD_M = 0.02
PRIOR_SPREAD_M, PRIOR_PLACES = 0.5, 3.0
EARLY_QUANTILES, EARLY_APART = (0.08, 0.4), 1.15  # those of a Gaussian are this many standard deviations apart
FIT_READINGS = 400  # more do not improve five numbers
PLACES_TO_MOVE, CLEARLY_LESS = 12, 0.7
STEPS, CAUCHY_SPREADS = 12, 2.0
MOST_EXCESS = 5.0  # some seventy knees: a trend must not run away where there is no survey
WIDEST_TAUGHT_M, LATE_SPREADS = 1.0, 2.5
SEARCH_STEPS = 24  # along each side of the area in which an AP with no position may hang

# Spreads of x, y, the height, the offset, and the share by which ranges are stretched.
AS_TAPED = np.array([0.01, 0.01, 0.01, 5.0, 0.1])
OFFSET_ALONE = np.array([0.01, 0.01, 0.01, UNSURVEYED_M, 1e-4])
UNKNOWN = np.array([30.0, 30.0, 1.0, 3.0, 0.03])


class Ranged(NamedTuple):
    """One AP's ranges from known places."""

    points: Real  # (N, 3), as `Pose` takes them
    range_m: Real
    weight: Real

    def some(self) -> "Ranged":
        chosen = np.random.default_rng(0).permutation(len(self.range_m))[:FIT_READINGS]
        return Ranged._make(column[chosen] for column in self)


class Anchor(NamedTuple):
    pose: Pose
    offset_m: float
    growth: float  # of the excess, for each metre of distance
    spread_m: float  # of the ranges that are not late
    late_share: float = 0.0  # where no survey says which are

    @property
    def knee_m(self) -> float:
        return KNEE_SPREADS * self.spread_m

    def distance_m(self, points: Real) -> Real:
        return np.asarray(np.linalg.norm(self.pose.offsets(points), axis=-1))

    def residual(self, points: Real, range_m: Real) -> Real:
        """The excess, less its trend."""
        distance_m = self.distance_m(points)
        return np.asarray(np.arcsinh((range_m - distance_m - self.offset_m) / self.knee_m) - self.growth * distance_m)


def fit_anchor(pose: Pose | None, ranged: Ranged) -> Anchor:
    """The config's `pose` stands unless another is clearly better, since walls too would draw an AP off its place."""
    ranged = ranged.some()
    if not pose:
        return _settled(_searched(ranged), UNKNOWN, ranged)
    as_taped = _settled(pose, AS_TAPED, ranged)
    if ranged.weight.sum() < PLACES_TO_MOVE:
        return as_taped
    moved = _settled(pose, UNKNOWN, ranged)
    return moved if _scatter_m(moved, ranged) < CLEARLY_LESS * _scatter_m(as_taped, ranged) else as_taped


def fit_offset(pose: Pose, ranged: Ranged) -> Anchor:
    """All that traffic can show. Its positions have errors too, and what a wall does is left to the tail."""
    anchor = _levelled(Anchor(pose, 0.0, 0.0, 0.0), ranged := ranged.some())
    anchor = anchor._replace(spread_m=min(anchor.spread_m, WIDEST_TAUGHT_M))
    for _ in range(STEPS):
        anchor = _stepped(anchor, pose, OFFSET_ALONE, ranged)
    is_late = ranged.range_m - anchor.distance_m(ranged.points) > anchor.offset_m + LATE_SPREADS * anchor.spread_m
    return anchor._replace(late_share=float(np.average(is_late, weights=ranged.weight)))


def _settled(start: Pose, prior_spread: Real, ranged: Ranged) -> Anchor:
    anchor = _levelled(Anchor(start, 0.0, 0.0, 0.0), ranged)
    for _ in range(STEPS):
        spread_m = _levelled(anchor, ranged).spread_m
        anchor = anchor._replace(growth=anchor.growth * anchor.spread_m / spread_m, spread_m=spread_m)
        anchor = _stepped(anchor, start, prior_spread, ranged)
    return anchor


def _scatter_m(anchor: Anchor, ranged: Ranged) -> float:
    """Of the ranges less the distances, whatever the knee."""
    over_m = ranged.range_m - anchor.distance_m(ranged.points)
    return float(np.median(np.abs(over_m - np.median(over_m))))


def _levelled(anchor: Anchor, ranged: Ranged) -> Anchor:
    """With the offset and the spread of the earlier ranges, which the tail does not reach."""
    over_m = ranged.range_m - anchor.distance_m(ranged.points)
    earliest_m, early_m = np.quantile(over_m, EARLY_QUANTILES).tolist()
    sure = ranged.weight.sum() / (ranged.weight.sum() + PRIOR_PLACES)
    spread_m = max((early_m - earliest_m) / EARLY_APART, LEAST_SPREAD_M) ** sure * PRIOR_SPREAD_M ** (1 - sure)
    return anchor._replace(offset_m=early_m, spread_m=float(spread_m))


def _stepped(anchor: Anchor, start: Pose, prior_spread: Real, ranged: Ranged) -> Anchor:
    """Gauss-Newton with a Cauchy loss. It works in metres, since the excess could be shrunk by any large offset."""
    offsets, distance_m = anchor.pose.offsets(ranged.points), anchor.distance_m(ranged.points) + LEAST_SPREAD_M
    excess, knee_m = np.minimum(anchor.growth * distance_m, MOST_EXCESS), anchor.knee_m
    error_m = ranged.range_m - distance_m - anchor.offset_m - knee_m * np.sinh(excess)
    slopes = np.column_stack([-offsets / distance_m[:, None], np.ones_like(excess), distance_m * np.cosh(excess)])
    spread_m = anchor.spread_m * np.cosh(excess)
    weighted = slopes.T * ranged.weight / (spread_m**2 + (error_m / CAUCHY_SPREADS) ** 2)
    numbers = np.array([*anchor.pose[:3], anchor.offset_m, anchor.growth * knee_m])
    back = (np.array([*start[:3], 0.0, 0.0]) - numbers) / prior_spread**2
    numbers += np.linalg.solve(weighted @ slopes + np.diag(prior_spread**-2), weighted @ error_m + back)
    x, y, height_m, offset_m, stretch = numbers.tolist()
    return Anchor(start._replace(x=x, y=y, height_m=height_m), offset_m, stretch / knee_m, anchor.spread_m)


def _searched(ranged: Ranged) -> Pose:
    """Around the place with the shortest range: the point from which the ranges scatter least about the distances."""
    nearest = ranged.range_m.argsort()[len(ranged.range_m) // 50]
    reach_m = max(ranged.range_m[nearest], 0.0) + 3 * UNSURVEYED_M
    side = np.linspace(-reach_m, reach_m, SEARCH_STEPS)
    candidates = ranged.points[nearest, :2] + np.dstack(np.meshgrid(side, side)).reshape(-1, 2)
    across_m = np.linalg.norm(ranged.points[:, :2] - candidates[:, None], axis=-1)
    over_m = ranged.range_m - np.hypot(across_m, USUAL_HEIGHT_M)
    offset_m = np.median(over_m, axis=1)
    cost = np.log1p((over_m - offset_m[:, None]) ** 2) @ ranged.weight + (offset_m / UNSURVEYED_M) ** 2
    x, y = candidates[cost.argmin()].tolist()
    return Pose(x, y, USUAL_HEIGHT_M, 0.0)
