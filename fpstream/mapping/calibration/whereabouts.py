"""Tells an AP that hangs elsewhere from one that only seems to, as when it hears the site by an echo or a doorway."""

import numpy as np

from fpstream.kinds import RSSI
from fpstream.kinds.angle.bearing import Bearing
from fpstream.mapping.calibration.placed import Placed
from fpstream.model.numeric import Real
from fpstream.model.site import AccessPoint, Site

PAST_THE_SITE_M = 5.0
LESS_FALL = 0.1  # by this much, RSSI may follow the distance from there less well than that from the config's position


def could_hang(site: Site, ap: AccessPoint, heard: Placed, bearing: Bearing) -> bool:
    """`heard` holds its readings. A mirror image of it has angles that run the other way."""
    xy = np.array([bearing.pose.x, bearing.pose.y])
    known = np.vstack([heard.xy, *(other.position[:2] for other in site.aps if other.position)])
    low, high = np.reshape(site.bounds, (2, 2)) if site.bounds else (known.min(axis=0), known.max(axis=0))
    if ((xy < low - PAST_THE_SITE_M) | (xy > high + PAST_THE_SITE_M)).any():
        return False
    if not ap.position:
        return True
    return bearing.sign > 0 and _fall(heard, xy) > _fall(heard, np.array(ap.position[:2])) - LESS_FALL


def _fall(heard: Placed, source_xy: Real) -> float:
    """The correlation of RSSI with nearness to the source; 0 where that cannot be told."""
    is_rssi = heard.scans.is_of(RSSI.number)
    nearness = -np.log1p(np.linalg.norm(heard.xy[heard.scans.owner[is_rssi]] - source_xy, axis=1))
    rssi_dbm = heard.scans.value[is_rssi]
    if not len(rssi_dbm) or not np.ptp(rssi_dbm) * np.ptp(nearness):
        return 0.0
    return float(np.corrcoef(nearness, rssi_dbm)[0, 1])
