"""Integrates the posterior by a quadtree that grows where the probability is. Lengths are in cells of the grid."""

import math
from typing import NamedTuple

from fpstream.estimators.evidence import RSSI_NUMBER, Evidence, Model, Witness
from fpstream.estimators.likelihood import log_density, log_prior_of, spot_at
from fpstream.model.compiling import jitable
from fpstream.model.maths import TINY
from fpstream.model.numeric import Record, Records
from fpstream.radiomap.cells import Reach

MAX_ROOTS = 4096  # bounds the cost of a scan; a larger area gets larger roots
# Many RSSIs alone give a broad posterior, and roots of up to this many times the width serve it as well.
RSSI_WORK, WIDEST_ROOTS = 20_000, 2.0  # the first in roots times readings
MAX_LEAVES = MAX_ROOTS + 1024
MAX_ROUNDS = 12  # of halving: from a root of 40 m to the smallest leaf
MIN_LEAF_M = 0.02  # no map is more exact
SPLIT_SHARE = 0.15  # a leaf is split if it holds more of the probability than this,
SPLIT_VARIANCE = 0.03  # or if its own size makes up more of the posterior's variance than this
FIRST_SPLIT_SHARE = SPLIT_SHARE / 8  # the roots' blurred densities flatter some of them, so more are split
NEGLIGIBLE = 25.0  # nats below the densest leaf: a share of 1e-11
EDGE_ROUNDING = 1e-6  # of a root: a box that ends on the grid's edge must not reach past it
NO_AP = -1


class Leaf(Record, gc=False):
    """A rectangle of one floor, nearly a square."""

    floor_index: int
    x: float  # its centre, from the grid's corner
    y: float
    width: float
    log_density: float
    mass: float


class Box(NamedTuple):
    x_min: float
    y_min: float
    x_max: float
    y_max: float


class _Weighed(NamedTuple):
    leaves: int
    log_unit: float  # the log density that gives a leaf of one cell a mass of 1
    mass: float
    variance: float  # of the position: the trace of its covariance


@jitable
def _loudest(witnesses: Records, other_than: int) -> int:
    ap, strength_dbm = NO_AP, -math.inf
    for n in range(len(witnesses)):
        witness: Witness = witnesses[n]
        if witness.has_heard and witness.strength_dbm > strength_dbm and witness.ap != other_than:
            ap, strength_dbm = witness.ap, witness.strength_dbm
    return ap


@jitable
def _reach_of(model: Model, guides: tuple[int, int], floor_index: int, within: Box) -> Box:
    """The box around what the guides hear of a floor, as far as it lies within another."""
    x_min = y_min = math.inf
    x_max = y_max = -math.inf
    for ap in guides:
        if ap != NO_AP and model.reaches[floor_index, ap].ni:
            reach: Reach = model.reaches[floor_index, ap]
            x_min, x_max = min(x_min, float(reach.i)), max(x_max, float(reach.i + reach.ni))
            y_min, y_max = min(y_min, float(reach.j)), max(y_max, float(reach.j + reach.nj))
    return Box(max(x_min, within.x_min), max(y_min, within.y_min), min(x_max, within.x_max), min(y_max, within.y_max))


@jitable
def _area(box: Box) -> float:
    return max(box.x_max - box.x_min, 0.0) * max(box.y_max - box.y_min, 0.0)


@jitable
def _place(leaf: Leaf, floor_index: int, x: float, y: float, width: float) -> None:
    leaf.floor_index = floor_index
    leaf.x = x
    leaf.y = y
    leaf.width = width


@jitable
def _plant(model: Model, evidence: Evidence, within: Box, leaves: Records) -> tuple[int, float]:
    """Cover with roots what the two loudest APs hear: one of them may be a freak reading.

    Returns how many, and their depth over their width. They are not quite square, so that they tile the grid.
    """
    floors, nx, ny = model.log_prior.shape
    loudest = _loudest(evidence.witnesses, NO_AP)
    guides = loudest, _loudest(evidence.witnesses, loudest)
    area = 0.0
    for floor_index in range(floors):
        area += _area(_reach_of(model, guides, floor_index, within))
    side = max(model.root_cells, math.sqrt(2 * area / MAX_ROOTS))  # half is kept for the roots that straddle an edge
    rssis = evidence.start[RSSI_NUMBER + 1] - evidence.start[RSSI_NUMBER]
    if rssis == evidence.start[-1]:
        side = max(side, min(math.sqrt(area * rssis / RSSI_WORK), WIDEST_ROOTS * model.root_cells))
    width = nx / math.ceil(nx / side)
    depth = ny / math.ceil(ny / side)
    count = 0
    for floor_index in range(floors):
        box = _reach_of(model, guides, floor_index, within)
        if _area(box) > 0:
            for i in range(int(box.x_min / width), math.ceil(box.x_max / width - EDGE_ROUNDING)):
                for j in range(int(box.y_min / depth), math.ceil(box.y_max / depth - EDGE_ROUNDING)):
                    x, y = (i + 0.5) * width, (j + 0.5) * depth
                    if count < MAX_ROOTS and log_prior_of(model, spot_at(model, floor_index, x, y, width)) > -math.inf:
                        _place(leaves[count], floor_index, x, y, width)
                        count += 1
    return count, depth / width


@jitable
def _weigh(leaves: Records, before: _Weighed) -> _Weighed:
    """Give the new leaves their mass, density × area, and close up over those that are split or negligible."""
    top = -math.inf
    for n in range(len(leaves)):
        top = max(top, leaves[n].log_density)
    rescale = math.exp(before.log_unit - top)
    count = 0
    mass, sum_x, sum_y, sum_squares = TINY, 0.0, 0.0, 0.0
    for n in range(len(leaves)):
        leaf: Leaf = leaves[n]
        if leaf.log_density > top - NEGLIGIBLE:
            leaf.mass = leaf.mass * rescale if n < before.leaves else math.exp(leaf.log_density - top) * leaf.width**2
            mass += leaf.mass
            sum_x += leaf.mass * leaf.x
            sum_y += leaf.mass * leaf.y
            sum_squares += leaf.mass * (leaf.x**2 + leaf.y**2 + leaf.width**2 / 6)
            leaves[count] = leaf
            count += 1
    return _Weighed(count, top, mass, sum_squares / mass - (sum_x / mass) ** 2 - (sum_y / mass) ** 2)


@jitable
def _split(
    leaves: Records, weighed: _Weighed, split_share: float, split_variance: float, smallest: float, aspect: float
) -> int:
    """Append four quarters for each leaf that is too coarse. Returns the new count."""
    count = weighed.leaves
    for n in range(weighed.leaves):
        leaf: Leaf = leaves[n]
        share = leaf.mass / weighed.mass
        is_coarse = share > split_share or share * leaf.width**2 > split_variance * weighed.variance
        if is_coarse and leaf.width > smallest and count + 4 <= len(leaves):
            for along_y in (-0.25, 0.25):
                for along_x in (-0.25, 0.25):
                    x, y = leaf.x + along_x * leaf.width, leaf.y + along_y * leaf.width * aspect
                    _place(leaves[count], leaf.floor_index, x, y, leaf.width / 2)
                    count += 1
            leaf.log_density = -math.inf
    return count


@jitable
def integrate(model: Model, evidence: Evidence, within: Box, roughness: float, leaves: Records) -> tuple[int, float]:
    """Fill the first leaves with the posterior, whose masses sum to 1. With a `roughness` above 1, fewer are split.

    Returns how many, which is 0 if no AP reaches the box; and the log of the mass that they had.
    """
    count, aspect = _plant(model, evidence, within, leaves)
    weighed = _Weighed(0, -math.inf, 1.0, 0.0)
    for turn in range(1, MAX_ROUNDS + 1):
        for n in range(weighed.leaves, count):
            leaf: Leaf = leaves[n]
            leaf.log_density = log_density(
                model, evidence, spot_at(model, leaf.floor_index, leaf.x, leaf.y, leaf.width)
            )
        weighed = _weigh(leaves[:count], weighed)
        if turn < MAX_ROUNDS:
            share = FIRST_SPLIT_SHARE if turn == 1 else roughness * SPLIT_SHARE
            count = _split(leaves, weighed, share, roughness**2 * SPLIT_VARIANCE, MIN_LEAF_M / model.cell_m, aspect)
        if count == weighed.leaves:
            break
    for n in range(weighed.leaves):
        leaves[n].mass /= weighed.mass
    return weighed.leaves, weighed.log_unit + math.log(weighed.mass * aspect)
