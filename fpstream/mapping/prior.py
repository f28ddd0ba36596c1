"""Where a device can be, before any reading: real floors do not fill their bounding box."""

import numpy as np

from fpstream.model.numeric import Real
from fpstream.model.places import Places
from fpstream.model.site import Site
from fpstream.radiomap.grid import Grid

# Support is a mix of two blurs of the surveyed places, as (width in spacings, share). The first fills the gaps between
# them, and the second leaves a chance to the edges of a room that the surveyor did not walk.
BLURS = (0.9, 0.85), (1.5, 0.15)
UNSURVEYED = 0.01  # the prior far from the survey, on a floor where AP poses still say what to expect
IMPOSSIBLE = UNSURVEYED / 5  # below this a cell is left out of the search
BORROWED = 0.3  # of the other floors' support, since floors tend to share an outline
OWN_OUTLINE_PLACES = 30  # a floor with more places than this borrows less and less


def where_devices_are(site: Site, grid: Grid, places: Places) -> tuple[Real, Real]:
    """The map's `log_prior` and `support`."""
    on_floor = [places.xy[places.floor == floor] for floor in grid.floors]
    support = np.array([_support(grid, xy, places.spacing_m) for xy in on_floor])
    shares = [BORROWED * OWN_OUTLINE_PLACES / max(len(xy), OWN_OUTLINE_PLACES) for xy in on_floor]
    borrowed = np.multiply.outer(shares, support.max(axis=0))
    is_posed = np.isin(grid.floors, [ap.floor for ap in site.aps if ap.position])
    prior = np.maximum(np.maximum(support, borrowed), UNSURVEYED * is_posed[:, None, None])
    log_prior = np.log(prior, np.full(prior.shape, -np.inf), where=prior > IMPOSSIBLE)
    return log_prior.astype(np.float32), support.astype(np.float32)


def _support(grid: Grid, xy: Real, spacing_m: float) -> Real:
    """1 among the surveyed places, fading to 0 a few spacings away from them."""
    support = np.zeros(grid.whole.shape)
    for width, share in BLURS:
        density = grid.spread(grid.whole, xy, np.ones(len(xy)), width * spacing_m) / (2 * np.pi * width**2)
        support += share * np.minimum(density, 1)
    return support
