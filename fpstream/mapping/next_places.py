"""Where to survey next."""

from contextlib import suppress

import numpy as np
from scipy.spatial import ConvexHull, Delaunay, KDTree, QhullError

from fpstream.estimators.error_bound import expected_error_m
from fpstream.model.numeric import Mask, Real
from fpstream.model.observations import Survey
from fpstream.model.regions import regions_of
from fpstream.model.site import Site
from fpstream.radiomap.grid import Grid
from fpstream.radiomap.map import RadioMap

SUGGESTIONS = 8  # enough to last a surveyor until the next map
MAX_CANDIDATES = 900  # each is weighed against all the others
MIN_SUPPORT = 0.15  # lets suggestions go a little past the survey, so that it can grow
STRIDE_M = 1.8, 2.5
ELBOW_ROOM_M = 0.3  # from a wall or a rack
FLOOR_GAP_M = 1e6  # stands floors so far apart that a place helps only its own


def next_places(site: Site, radio_map: RadioMap, survey: Survey) -> tuple[tuple[float, float, int], ...]:
    """Places that most shorten the way from everywhere to the nearest surveyed place, best first.

    Each lowers Σ over the cells of (expected error · gap²) the most: a gap matters more where fixes are poor.
    """
    grid = radio_map.header.grid
    allowed = np.ones(grid.shape, bool)
    if len(survey) and not site.bounds:
        allowed = _likely_floor(site, radio_map, survey)
    if site.floors:
        allowed &= np.array([_can_stand(site, grid, floor) for floor in grid.floors])
    stride = int(np.sqrt(allowed.sum() / MAX_CANDIDATES)) + 1
    is_candidate = np.zeros(grid.shape, bool)
    is_candidate[:, stride // 2 :: stride, stride // 2 :: stride] = True
    is_candidate &= allowed
    floor_index, i, j = np.nonzero(is_candidate)
    if not len(floor_index):
        return ()
    xy, floor = grid.centres(np.column_stack([i, j])), np.take(grid.floors, floor_index)
    need = expected_error_m(radio_map)[is_candidate]
    points = np.column_stack([xy, floor * FLOOR_GAP_M])
    gap_m, _ = KDTree(np.column_stack([survey.xy, survey.floor * FLOOR_GAP_M])).query(points)
    gap_m = np.minimum(gap_m, grid.diagonal_m / 2)
    apart_m = np.linalg.norm(points[:, None] - points, axis=-1)
    chosen = []
    for _ in range(SUGGESTIONS):
        best = int((np.maximum(gap_m**2 - apart_m**2, 0) @ need).argmax())
        gap_m = np.minimum(gap_m, apart_m[best])
        x, y = xy[best].tolist()
        chosen.append((round(x, 1), round(y, 1), int(floor[best])))
    return tuple(dict.fromkeys(chosen))


def _likely_floor(site: Site, radio_map: RadioMap, survey: Survey) -> Mask:
    """Among the APs and the surveyed places. Where the APs enclose nothing, the survey grows outwards by strides."""
    grid, likely = radio_map.header.grid, radio_map.cells.support > MIN_SUPPORT
    nodes = grid.nodes(grid.whole)
    for index, floor in enumerate(grid.floors):
        places = survey.xy[survey.floor == floor]
        mounts = np.reshape([ap.position[:2] for ap in site.aps if ap.position and ap.floor == floor], (-1, 2))
        if (is_among_aps := _is_among(mounts, nodes)).any():
            likely[index] = is_among_aps | (likely[index] & _is_among(np.vstack([mounts, places]), nodes))
        elif len(places):
            gap_m, _ = KDTree(places).query(nodes)
            likely[index] = (gap_m > STRIDE_M[0]) & (likely[index] | (gap_m < STRIDE_M[1]))
    return np.asarray(likely)


def _is_among(corners: Real, xy: Real) -> Mask:
    """Of points (..., 2): within their convex hull."""
    with suppress(QhullError, ValueError):
        return np.asarray(Delaunay(corners[ConvexHull(corners).vertices]).find_simplex(xy) >= 0)
    return np.zeros(xy.shape[:-1], bool)


def _can_stand(site: Site, grid: Grid, floor: int) -> Mask:
    if region := regions_of(site).get(floor):
        return region.holds(grid.nodes(grid.whole), -ELBOW_ROOM_M)
    return np.ones(grid.whole.shape, bool)
