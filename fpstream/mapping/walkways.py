"""Where the survey went, with sharp edges: a corridor, an aisle or a lane is often narrower than a fix's ellipse."""

from typing import NamedTuple

import numpy as np
import scipy

from fpstream.kinds import KINDS
from fpstream.model.numeric import Mask, Real
from fpstream.model.observations import Survey
from fpstream.model.places import Places
from fpstream.radiomap.grid import Grid
from fpstream.radiomap.header import Trust
from fpstream.radiomap.map import RadioMap

GAP_SPACINGS = 1.5  # the radius of the gaps between places that are filled in
WALKED_M, LANE_M = 0.4, 0.6  # places this close together were walked, and others walk up to that far to either side


class Walkways(NamedTuple):
    is_on: Mask  # (floors, nx, ny)

    def applied(self, radio_map: RadioMap, trust: Trust) -> RadioMap:
        """With that trust, and a prior that is lower by its `off_walkway_share` elsewhere."""
        log_prior = radio_map.cells.log_prior + np.float32(np.log(trust.off_walkway_share)) * ~self.is_on
        return radio_map.with_cells(log_prior=log_prior).with_header(trust=trust)


def walkways_of(radio_map: RadioMap, survey: Survey) -> Walkways | None:
    """None unless the survey has a kind that needs them."""
    if not any(survey.scans.is_of(kind.number).any() for kind in KINDS if kind.leaves_a_line):
        return None
    grid, places = radio_map.header.grid, Places.of(survey.xy, survey.floor)
    return Walkways(
        np.array([_walked(grid, places.xy[places.floor == floor], places.spacing_m) for floor in grid.floors])
    )


def _walked(grid: Grid, xy: Real, spacing_m: float) -> Mask:
    """The places' morphological closing, and around it half the way from one place to the next."""
    if len(xy) < 2:
        return np.ones(grid.whole.shape, bool)
    tree, radius_m = scipy.spatial.KDTree(xy), GAP_SPACINGS * spacing_m
    step_m = float(np.median(tree.query(xy, [2])[0]))
    margin_m = max(LANE_M if step_m < WALKED_M else step_m / 2, grid.cell_m / 2)
    pad = int(radius_m / grid.cell_m) + 2
    padded = grid.nodes(grid.whole._replace(i=-pad, j=-pad, ni=grid.nx + 2 * pad, nj=grid.ny + 2 * pad))
    is_near = tree.query(padded, distance_upper_bound=radius_m)[0] < radius_m
    depth_m = (scipy.ndimage.distance_transform_edt(is_near) - 0.5) * grid.cell_m
    return np.asarray(depth_m > radius_m - margin_m)[pad:-pad, pad:-pad]
