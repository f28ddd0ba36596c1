"""Where a device can be, before any reading: real floors do not fill their bounding box."""

from collections.abc import Container
from typing import NamedTuple

import numpy as np
import scipy

from fpstream.mapping.grid_choice import AP_MARGIN_M
from fpstream.mapping.mounts import is_open_ended
from fpstream.model.building import Building
from fpstream.model.maths import TINY
from fpstream.model.numeric import Mask, Real
from fpstream.model.places import Places
from fpstream.model.site import Site
from fpstream.radiomap.grid import Grid

# Support is a mix of two blurs of the surveyed places, as (width in spacings, share). The first fills the gaps between
# them, and the second leaves a chance to the edges of a room that the surveyor did not walk.
BLURS = (0.9, 0.85), (1.5, 0.15)
UNSURVEYED = 0.01  # the prior far from the survey, where it has passed the APs by: probably outdoors
IMPOSSIBLE = UNSURVEYED / 5  # below this a cell is left out of the search
BORROWED = 0.3  # of the other floors' support, since floors tend to share an outline
OWN_OUTLINE_PLACES = 30  # a floor with more places than this borrows less and less
COVERED = 0.2, 0.5  # mean support about an AP, from unreached to surveyed: half of it may lie beyond a wall
NEAREST_APS = 3
FAR_OFF = 0.003  # the prior far from APs that enclose nothing and give no angles: RSSI alone fits any distance


class Ground(NamedTuple):
    """Each is (floors, nx, ny)."""

    log_prior: Real
    support: Real
    unvisited: Real  # 0 to 1: how far a cell lies in a part that has APs, and that the survey has not reached


def ground_of(site: Site, grid: Grid, places: Places, need_a_survey: Container[int] = ()) -> Ground:
    """An AP that needs a survey, since it sends sweeps alone, opens no ground beyond that."""
    on_floor = [places.xy[places.floor == floor] for floor in grid.floors]
    support = np.array([_support(grid, xy, places.spacing_m) for xy in on_floor])
    shares = [BORROWED * OWN_OUTLINE_PLACES / max(len(xy), OWN_OUTLINE_PLACES) for xy in on_floor]
    borrowed = np.multiply.outer(shares, support.max(axis=0))
    building, posed = Building.of(site), {n: ap.position[:2] for n, ap in enumerate(site.aps) if ap.position}
    storeys = {n: building.storey(site.aps[n].floor) for n in posed}
    over = [[n for n in posed if storeys[n] == storey] for storey in building.storey(np.array(grid.floors)).tolist()]
    mounts = [[posed[n] for n in aps if n not in need_a_survey] for aps in over]
    unreached = np.array([_unreached(grid, np.array(xy), its) for xy, its in zip(mounts, support, strict=True)])
    is_posed = np.array([bool(aps) for aps in over])[:, None, None]
    prior = np.maximum.reduce([support, borrowed, is_posed * UNSURVEYED ** (1 - unreached)])
    if is_open_ended(site, len(places)) and all(ap.heading_deg is None for ap in site.aps):
        prior = np.maximum(support, prior * np.where(_is_near(grid, np.array(list(posed.values()))), 1, FAR_OFF))
    for floor in site.floors:
        if floor.outline:  # then no part of it is outdoors
            its = prior[grid.floors.index(floor.number)]
            its[:] = np.maximum(its, UNSURVEYED)
    log_prior = np.log(prior, np.full(prior.shape, -np.inf), where=prior > IMPOSSIBLE)
    return Ground(log_prior.astype(np.float32), support.astype(np.float32), unreached * (1 - support))


def _is_near(grid: Grid, mounts: Real) -> Mask:
    xy = grid.nodes(grid.whole)
    return np.asarray(np.maximum(mounts.min(axis=0) - xy, xy - mounts.max(axis=0)).max(axis=-1) < AP_MARGIN_M)


def _unreached(grid: Grid, mounts: Real, support: Real) -> Real:
    """0 to 1 on one floor: how little the survey covers the surroundings of the APs that are nearest to each cell."""
    if not len(mounts) or not support.any():
        return np.full(support.shape, float(len(mounts) > 0))
    nearest = list(range(1, min(NEAREST_APS, len(mounts)) + 1))
    distance_m, ap = scipy.spatial.KDTree(mounts).query(grid.nodes(grid.whole).reshape(-1, 2), nearest)
    say = 1 / (distance_m[:, 0] + grid.cell_m)  # so that each ring about an AP counts alike
    covered = np.bincount(ap[:, 0], say * support.ravel(), len(mounts)) / (
        np.bincount(ap[:, 0], say, len(mounts)) + TINY
    )
    weight = (distance_m + grid.cell_m) ** -4
    unreached: Real = (np.interp(covered, COVERED, (1, 0))[ap] * weight).sum(axis=1) / weight.sum(axis=1)
    return unreached.reshape(support.shape)


def _support(grid: Grid, xy: Real, spacing_m: float) -> Real:
    """1 among the surveyed places, fading to 0 a few spacings away from them."""
    support = np.zeros(grid.whole.shape)
    for width, share in BLURS:
        density = grid.spread(grid.whole, xy, np.ones(len(xy)), width * spacing_m) / (2 * np.pi * width**2)
        support += share * np.minimum(density, 1)
    return support
