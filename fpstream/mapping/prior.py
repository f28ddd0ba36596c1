"""Where a device can be, before any reading: real floors do not fill their bounding box."""

import numpy as np

from fpstream.model.numeric import Real
from fpstream.model.places import Places
from fpstream.model.site import Site
from fpstream.radiomap.grid import Lattice

UNSURVEYED = 0.01  # of a cell far from the survey, on a floor where AP poses still say what to expect


def where_devices_are(site: Site, lattice: Lattice, places: Places) -> tuple[Real, Real]:
    """The map's `log_prior` and `support`."""
    on_floor = [places.xy[places.floor == floor] for floor in lattice.floors]
    support = np.array([_support(lattice, level, xy, places.spacing_m) for level, xy in enumerate(on_floor)])
    # Floors tend to share an outline, which helps one that has few places of its own.
    borrowed = np.multiply.outer([0.3 * min(30 / max(len(xy), 1), 1) for xy in on_floor], support.max(axis=0))
    posed = np.isin(lattice.floors, [ap.floor for ap in site.aps if ap.position])
    prior = np.maximum(np.maximum(support, borrowed), UNSURVEYED * posed[:, None, None])
    log_prior = np.log(prior, np.full(prior.shape, -np.inf), where=prior > UNSURVEYED / 5)
    return log_prior.astype(np.float32), support.astype(np.float32)


def _support(lattice: Lattice, level: int, xy: Real, spacing_m: float) -> Real:
    """1 among the surveyed places, fading to 0 a few spacings away from them."""
    whole, ones = lattice.whole(level), np.ones(len(xy))
    near, far = (lattice.spread(whole, xy, ones, w * spacing_m) / (2 * np.pi * w**2) for w in (0.9, 1.5))
    support: Real = 0.85 * np.minimum(near, 1) + 0.15 * np.minimum(far, 1)
    return support
