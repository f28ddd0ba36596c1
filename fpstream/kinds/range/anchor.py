"""Where an AP's ranges count from, and how they run long.

    range = distance + offset + knee · sinh(excess)

Walls and echoes add metres where a clear view adds centimetres. On the scale of the excess, both scatter alike.
"""

from typing import NamedTuple

import numpy as np
import scipy

from fpstream.model.geometry import USUAL_HEIGHT_M, Pose
from fpstream.model.numeric import Real

UNSURVEYED_M = 1.5  # the spread of an offset that nobody has measured
KNEE_SPREADS = 3.0
LEAST_SPREAD_M = 0.02
PRIOR_SPREAD_M, PRIOR_PLACES = 0.5, 3.0
EARLY_QUANTILES, EARLY_APART = (0.08, 0.4), 1.15  # those of a Gaussian are this many standard deviations apart
FIT_PLACES = 400  # more do not improve five numbers
SEARCH_STEPS = 24  # along each side of the area in which an AP with no position may hang

# Spreads of x, y, the height, the offset and the growth.
TAPED = np.array([0.3, 0.3, 0.5, 5.0, 0.05])
UNKNOWN = np.array([30.0, 30.0, 1.0, 3.0, 0.05])


class Ranged(NamedTuple):
    """One AP's ranges from known places."""

    points: Real  # (N, 3), as `Pose` takes them
    range_m: Real
    weight: Real


class Anchor(NamedTuple):
    pose: Pose
    offset_m: float
    growth: float  # of the excess, for each metre of distance
    spread_m: float  # of the ranges that are not late

    @property
    def knee_m(self) -> float:
        return KNEE_SPREADS * self.spread_m

    def distance_m(self, points: Real) -> Real:
        return np.asarray(np.linalg.norm(self.pose.offsets(points), axis=-1))

    def residual(self, points: Real, range_m: Real) -> Real:
        """The excess, less its trend."""
        distance_m = self.distance_m(points)
        return np.asarray(np.arcsinh((range_m - distance_m - self.offset_m) / self.knee_m) - self.growth * distance_m)


def fit_anchor(pose: Pose | None, ranged: Ranged, *, may_move: bool = True) -> Anchor:
    """`pose` is the config's, if that has one."""
    some = np.random.default_rng(0).permutation(len(ranged.range_m))[:FIT_PLACES]
    ranged = Ranged(*(column[some] for column in ranged))
    prior_spread = (TAPED if pose else UNKNOWN) * np.where(may_move, 1.0, [0.01, 0.01, 0.01, 1, 1])
    start = pose or _searched(ranged)
    anchor = _levelled(Anchor(start, 0.0, 0.0, 0.0), ranged)
    for _ in range(2):
        fitted = _fitted(anchor, start, prior_spread, ranged)
        anchor = fitted._replace(spread_m=_levelled(fitted, ranged).spread_m)
    return _fitted(anchor, start, prior_spread, ranged)


def _levelled(anchor: Anchor, ranged: Ranged) -> Anchor:
    """With the offset and the spread of the earlier ranges, which the tail does not reach."""
    over_m = ranged.range_m - anchor.distance_m(ranged.points)
    earliest_m, early_m = np.quantile(over_m, EARLY_QUANTILES).tolist()
    sure = ranged.weight.sum() / (ranged.weight.sum() + PRIOR_PLACES)
    spread_m = max((early_m - earliest_m) / EARLY_APART, LEAST_SPREAD_M) ** sure * PRIOR_SPREAD_M ** (1 - sure)
    return anchor._replace(offset_m=early_m, spread_m=float(spread_m))


def _fitted(anchor: Anchor, start: Pose, prior_spread: Real, ranged: Ranged) -> Anchor:
    """Least squares, with a Cauchy loss on the priors too: a position may be plain wrong."""
    prior_mean = np.array([start.x, start.y, start.height_m, 0.0, 0.0])
    scale = KNEE_SPREADS * np.sqrt(ranged.weight)

    def with_numbers(numbers: Real) -> Anchor:
        x, y, height_m, offset_m, growth = numbers.tolist()
        return Anchor(start._replace(x=x, y=y, height_m=height_m), offset_m, growth, anchor.spread_m)

    def misses(numbers: Real) -> Real:
        of_ranges = scale * with_numbers(numbers).residual(ranged.points, ranged.range_m)
        return np.append(of_ranges, (numbers - prior_mean) / prior_spread)

    first = np.array([*anchor.pose[:3], anchor.offset_m, anchor.growth])
    steps = np.minimum(prior_spread, 1.0)
    # From zero, since the solver sizes its steps by its start, and a site's coordinates may run to millions.
    solved = scipy.optimize.least_squares(
        lambda change: misses(first + change * steps), np.zeros(len(first)), loss="cauchy", f_scale=2.0, ftol=1e-4
    )
    return with_numbers(first + solved.x * steps)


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
