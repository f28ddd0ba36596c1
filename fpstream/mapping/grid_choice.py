"""Chooses a map's grid."""

import math

import numpy as np

from fpstream.mapping.mounts import is_known_by_its_aps, is_open_ended
from fpstream.model import limits
from fpstream.model.places import Places
from fpstream.model.site import Site
from fpstream.radiomap.grid import MIN_SIDE, Grid

CELLS_PER_SPACING = 2.0  # so that the map can hold all that the survey resolves
MIN_CELLS_ACROSS = 40  # a sparse survey still has trends, which curve
SWEEP_CELLS_ACROSS = 80  # a sector's lobe is a few degrees wide
MAX_CELLS_ACROSS = 10_000  # bounds the SLR system of a long, thin site
MIN_CELL_M = 0.1  # surveyors do not place themselves more exactly
MAX_ANGLE_CELL_M = 1.0  # bearings curve too much near an AP for larger cells
AP_MARGIN_M = 5.0  # how far past its APs a site with no bounds and hardly a survey is taken to reach,
OPEN_MARGIN_M = 30.0  # and how far it may reach, if they enclose nothing


def choose_grid(site: Site, places: Places, *, has_angles: bool, has_sweeps: bool, coarser: float = 1.0) -> Grid:
    """Cells a fraction of the survey's spacing, over the site's bounds or else over its survey and its APs."""
    posed = [ap for ap in site.aps if ap.position]
    if site.bounds:
        low, high = np.reshape(site.bounds, (2, 2))
    else:
        mounts = np.array([ap.position[:2] for ap in posed if ap.position]).reshape(-1, 2)
        margin_m = AP_MARGIN_M if is_known_by_its_aps(site, len(places)) else places.spacing_m
        points = np.vstack([places.xy, mounts])
        low, high = points.min(axis=0) - margin_m, points.max(axis=0) + margin_m
    floors = set(places.floor.tolist()) | {ap.floor for ap in posed} | {floor.number for floor in site.floors}

    wanted_m = min(
        places.spacing_m / CELLS_PER_SPACING,
        math.sqrt((high - low).prod()) / (SWEEP_CELLS_ACROSS if has_sweeps else MIN_CELLS_ACROSS),
        MAX_ANGLE_CELL_M if has_angles or has_sweeps else math.inf,
    )
    size_m = high - low + 2 * (OPEN_MARGIN_M - AP_MARGIN_M) * is_open_ended(site, len(places))
    affordable_m = max(math.sqrt(size_m.prod() * len(floors) / limits.MAX_GRID_NODES), size_m.max() / MAX_CELLS_ACROSS)
    cell_m = float(coarser * max(wanted_m, affordable_m, MIN_CELL_M))
    nx, ny = np.maximum(np.round(size_m / cell_m), MIN_SIDE).astype(int).tolist()
    x, y = ((low + high - np.array([nx, ny]) * cell_m) / 2).tolist()
    return Grid(x, y, cell_m, nx, ny, tuple(sorted(floors)))
