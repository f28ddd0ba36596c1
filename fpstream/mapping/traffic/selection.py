"""Which of the traffic teaches what."""

import numpy as np

from fpstream.kinds import AOA, ELEVATION
from fpstream.mapping.calibration.changes import blanked
from fpstream.mapping.calibration.placed import Placed
from fpstream.mapping.directions import configured_gains, corrected
from fpstream.model.limits import traffic_scans
from fpstream.model.observations import Scans, Traffic
from fpstream.model.site import Site

STALE_S, ENOUGH_FRESH = 2.5, 3  # older readings are left out of a scan that has so many others
MOST_APS = 12  # of one scan, in the bundle adjustment, whose work grows with their square


def usable(site: Site, traffic: Traffic) -> Traffic | None:
    """No more scans than a sample holds, with the angles that the config's gains give."""
    rows = np.unique(traffic.scans.owner[~np.isnan(traffic.scans.value)])
    some = traffic.take(np.sort(np.random.default_rng(0).permutation(rows)[: traffic_scans(len(site.aps))]))
    gains = {n: np.ones(ap.array.size, complex) for n, ap in enumerate(site.aps) if ap.array} | configured_gains(site)
    return some._replace(scans=corrected(site, _without_stale(some.scans), gains)) if len(rows) else None


def overdetermined(located: Placed) -> Placed:
    """Two angles always meet somewhere, so they show nothing of the APs."""
    scans = located.scans
    angles = np.bincount(scans.owner[scans.is_of(AOA.number) | scans.is_of(ELEVATION.number)], minlength=len(scans))
    return located.take(np.flatnonzero(angles > 2))


def thinned(located: Placed) -> Placed:
    """With about MOST_APS of each scan's readings at most, drawn at random."""
    scans = located.scans
    angles = np.bincount(scans.owner[scans.is_of(AOA.number)], minlength=len(scans))
    luck = np.random.default_rng(0).random(scans.opens_reading.sum())[scans.opens_reading.cumsum() - 1]
    return located._replace(scans=scans.keep(luck * angles[scans.owner] <= MOST_APS))


def _without_stale(scans: Scans) -> Scans:
    """The device may have been anywhere by then."""
    is_stale = scans.observations["age_s"] > STALE_S
    is_fresh = scans.opens_reading & ~is_stale & ~np.isnan(scans.value)
    fresh = np.bincount(scans.owner[is_fresh], minlength=len(scans))
    return blanked(scans, is_stale & (fresh[scans.owner] >= ENOUGH_FRESH))
