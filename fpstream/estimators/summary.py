"""From the quadtree's leaves to one position, its floor and its spread."""

import math

from fpstream.estimators.evidence import Model
from fpstream.estimators.protocol import Estimate
from fpstream.estimators.quadtree import Leaf
from fpstream.model.compiling import jitable
from fpstream.model.maths import TINY
from fpstream.model.matrix import Symmetric, Vector, dot, isotropic, outer, plus, store, times
from fpstream.model.numeric import Real, Records

DRAWN_WIDTH = 0.8  # of a leaf, which may be less deep than wide, so that a draw stays on the grid
CORE = 0.5  # standard distances from the mean, within which a Gaussian has 22% of its mass
HOLLOW = 0.03  # a posterior with less than this in its core has separate peaks
MEDIAN_STEPS = 12  # from the heaviest leaf, which is close already
MEDIAN_MASS = 1e-4  # lighter leaves cannot move the median
MEDIAN_SETTLED = 0.004  # the pull that is left, as a share of the whole mass


@jitable
def _offset(leaf: Leaf, point: Vector) -> Vector:
    return Vector(leaf.x - point.x, leaf.y - point.y)


@jitable
def _distance2(leaf: Leaf, point: Vector) -> float:
    offset = _offset(leaf, point)
    squared: float = dot(offset, offset)
    return squared


@jitable
def _peak_radius2(leaves: Records) -> float:
    """For a hollow posterior, as between look-alike places, its variance: the squared reach of one peak. Else ∞."""
    mean = Vector(0.0, 0.0)
    for n in range(len(leaves)):
        mean = Vector(mean.x + leaves[n].mass * leaves[n].x, mean.y + leaves[n].mass * leaves[n].y)
    variance = 0.0
    for n in range(len(leaves)):
        variance += leaves[n].mass * _distance2(leaves[n], mean)
    core = 0.0
    for n in range(len(leaves)):
        if _distance2(leaves[n], mean) < CORE**2 * variance + leaves[n].width ** 2:
            core += leaves[n].mass
    return variance if core < HOLLOW else math.inf


@jitable
def _geometric_median(leaves: Records, radius2: float) -> Vector:
    """The point of least expected distance, by Weiszfeld's iteration: p ← Σ (m / d) x / Σ (m / d).

    It starts at the heaviest leaf, and heeds only the leaves within the radius. A leaf's own width softens d.
    """
    heaviest = 0
    for n in range(len(leaves)):
        if leaves[n].mass > leaves[heaviest].mass:
            heaviest = n
    point = Vector(leaves[heaviest].x, leaves[heaviest].y)
    for _ in range(MEDIAN_STEPS):
        pull_x, pull_y, total = 0.0, 0.0, TINY
        for n in range(len(leaves)):
            leaf: Leaf = leaves[n]
            if leaf.mass > MEDIAN_MASS and _distance2(leaf, point) < radius2:
                weight = leaf.mass / math.sqrt(_distance2(leaf, point) + leaf.width**2)
                pull_x += weight * (leaf.x - point.x)
                pull_y += weight * (leaf.y - point.y)
                total += weight
        point = Vector(point.x + pull_x / total, point.y + pull_y / total)
        if abs(pull_x) + abs(pull_y) < MEDIAN_SETTLED:
            break
    return point


@jitable
def _nearest_leaf(leaves: Records, floor_index: int, point: Vector) -> Vector:
    nearest, least = point, math.inf
    for n in range(len(leaves)):
        leaf: Leaf = leaves[n]
        if leaf.floor_index == floor_index and _distance2(leaf, point) < least:
            nearest, least = Vector(leaf.x, leaf.y), _distance2(leaf, point)
    return nearest


@jitable
def _spread(leaves: Records, point: Vector) -> Symmetric:
    """Σ m ((x − p)(x − p)ᵀ + width² I / 12): the second moment about the point."""
    spread = isotropic(0.0)
    for n in range(len(leaves)):
        leaf: Leaf = leaves[n]
        spread = plus(spread, times(leaf.mass, plus(outer(_offset(leaf, point)), isotropic(leaf.width**2 / 12))))
    return spread


@jitable
def likeliest(chances: Real) -> int:
    best = 0
    for n in range(len(chances)):
        if chances[n] > chances[best]:
            best = n
    return best


@jitable
def _draw(leaves: Records, luck: float, estimate: Estimate) -> Vector:
    """A point of the leaf at which the masses add up to `luck`. What is left of that says where in the leaf."""
    n = 0
    while n < len(leaves) - 1 and luck >= leaves[n].mass:
        luck -= leaves[n].mass
        n += 1
    leaf: Leaf = leaves[n]
    within = min(luck / leaf.mass, 1.0)
    estimate.floor_index = leaf.floor_index
    return Vector(
        leaf.x + DRAWN_WIDTH * (within - 0.5) * leaf.width, leaf.y + DRAWN_WIDTH * (within * 97 % 1 - 0.5) * leaf.width
    )


@jitable
def summarise(model: Model, leaves: Records, luck: float, estimate: Estimate, floor_chance: Real) -> Vector:
    """Write the position, floor and spread. Returns the position in cells."""
    for floor_index in range(len(floor_chance)):
        floor_chance[floor_index] = 0.0
    for n in range(len(leaves)):
        floor_chance[leaves[n].floor_index] += leaves[n].mass
    estimate.floor_index = likeliest(floor_chance)
    radius2 = _peak_radius2(leaves)
    estimate.is_ambiguous = radius2 < math.inf
    point = _geometric_median(leaves, radius2)
    if model.log_prior[estimate.floor_index, int(point.x), int(point.y)] == -math.inf:  # as across an L's inner corner
        point = _nearest_leaf(leaves, estimate.floor_index, point)
    store(estimate.spread, times(model.cell_m**2, _spread(leaves, point)))
    if not math.isnan(luck):
        point = _draw(leaves, luck, estimate)
    estimate.support = model.support[estimate.floor_index, int(point.x), int(point.y)]
    estimate.x_m = model.x_m + point.x * model.cell_m
    estimate.y_m = model.y_m + point.y * model.cell_m
    return point
