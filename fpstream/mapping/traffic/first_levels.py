"""Levels to start from, before any scan has a position. From wrong ones, the rounds may settle on a flat path loss."""

import numpy as np

from fpstream.kinds import RSSI
from fpstream.kinds.rssi.path_loss import LearnedLevel, PathLoss
from fpstream.kinds.rssi.trend import UNSURVEYED_DB
from fpstream.mapping.mounts import ap_spacing_m
from fpstream.model.building import Building
from fpstream.model.geometry import Pose
from fpstream.model.numeric import Real
from fpstream.model.observations import Scans
from fpstream.model.site import Site

MIN_READINGS = 3
FIRST_LOST = 0.1
FREAK_SHARE = 0.005  # of an AP's readings, that may lie under its threshold
WEAKEST_FEW, OWN_GAPS, ROUNDING_DB = 4, 3.0, 0.5
NEAREST_SPACINGS = 0.45  # how far a device usually is from its nearest AP


def first_levels(site: Site, scans: Scans) -> dict[int, LearnedLevel]:
    """One path loss for all the APs with a position, by which a scan's loudest reading is from the usual distance."""
    is_rssi = scans.is_of(RSSI.number)
    counts = np.bincount(scans.ap[is_rssi], minlength=len(site.aps))
    sources = {ap: source for ap, source in sources_of(site).items() if counts[ap] >= MIN_READINGS}
    if not sources or not (spacing_m := ap_spacing_m(site)):
        return {}
    usual_m = NEAREST_SPACINGS * spacing_m
    expected_dbm = [one.rssi_dbm(np.array([one.x + usual_m, one.y]), one.floor) for one in sources.values()]
    loudest_dbm = np.full(len(scans), -np.inf)
    np.maximum.at(loudest_dbm, scans.owner[is_rssi], scans.value[is_rssi])
    site_dbm, louder_db = (
        site_threshold_dbm(scans),
        float(np.median(loudest_dbm[np.isfinite(loudest_dbm)]) - np.median(expected_dbm)),
    )
    return {
        ap: first_level(source.louder(louder_db), scans.value[is_rssi & (scans.ap == ap)], site_dbm)
        for ap, source in sources.items()
    }


def sources_of(site: Site) -> dict[int, PathLoss]:
    """Of the APs with a position."""
    building = Building.of(site)
    posed = {n: ap for n, ap in enumerate(site.aps) if ap.position}
    return {n: PathLoss.at(Pose.of(ap, site.device_height_m), ap.floor, building) for n, ap in posed.items()}


def site_threshold_dbm(scans: Scans) -> float:
    return _under_the_weakest(scans.value[scans.is_of(RSSI.number)], 1.0)


def first_level(source: PathLoss, rssi_dbm: Real, site_dbm: float) -> LearnedLevel:
    """With the site's threshold, as far as the AP's own readings leave room for that."""
    return LearnedLevel(source, UNSURVEYED_DB, max(_under_the_weakest(rssi_dbm, OWN_GAPS), site_dbm), FIRST_LOST)


def _under_the_weakest(rssi_dbm: Real, gaps: float) -> float:
    """By that many of the usual gaps between the weakest few."""
    weakest = np.sort(rssi_dbm)[int(FREAK_SHARE * len(rssi_dbm)) :][:WEAKEST_FEW]
    return float(weakest[0] - max(gaps * np.diff(weakest).mean(), ROUNDING_DB))
