"""How one AP is mounted, found afresh: near enough for the finer fits to start from."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from fpstream.kinds import AOA, RSSI
from fpstream.kinds.angle.bearing import AGREE_DEG, Bearing
from fpstream.kinds.angle.pose_search import agreement, fit_pose
from fpstream.mapping.calibration.elements import flatness, rough_gains
from fpstream.mapping.calibration.placed import Placed
from fpstream.mapping.directions import corrected
from fpstream.model.geometry import Pose
from fpstream.model.numeric import Complex, Real
from fpstream.model.site import AccessPoint, Site

READINGS = 150
MANY_PLACES, QUIET = 40, 0.4
MIN_PLACES = 10  # to overrule an AP's position or its elements' phases
SOUND = 0.5  # an agreement at which no other mounting is tried
LEAD = 0.12  # that another must have, beyond its noise
LOST = 0.45
SHOWS_ITS_PHASES = 6  # elements
FLAT = 0.9
FLATTER, LEAST_FLATTER = 0.7, 0.04


class Mounting(NamedTuple):
    bearing: Bearing | None
    gains: Complex | None = None  # where its elements' phases were found to be arbitrary
    is_elsewhere: bool = False  # than the config says, if that says anything


def mounting_of(site: Site, number: int, placed: Placed) -> Mounting:
    """`placed` holds this AP's readings. What the config says stands unless something else is clearly better."""
    ap, placed = site.aps[number], _louder(site.aps[number], placed).at_most(READINGS)
    pose, places = Pose.of(ap, site.device_height_m), len(np.unique(placed.place))

    def found(gains: Complex | None, *, anywhere: bool) -> Mounting:
        xy, angle_deg = angles_under(site, number, placed, gains)
        unknown = replace(ap, position=None, heading_deg=None)
        bearing = fit_pose(unknown if anywhere else ap, pose, xy, angle_deg)
        if bearing and pose.is_line and ap.heading_deg is not None:
            bearing = _facing(bearing, ap.heading_deg)
        return Mounting(bearing, gains, anywhere or not ap.position)

    def fit_of(mounting: Mounting) -> float:
        return float(agreements(site, number, placed, mounting).mean()) if len(placed.xy) else 0.0

    if places < MIN_PLACES:
        return found(None, anywhere=False)
    gains, are_sure = _gains(site, number, placed.with_signals(number))
    best = found(gains if are_sure else None, anywhere=False)
    if (best_fit := fit_of(best)) > SOUND:
        return best
    lead = LEAD + 0.5 / np.sqrt(places)
    trials = [found(gains, anywhere=False)] if gains is not None and not are_sure else []
    if ap.position and best_fit < LOST:
        trials.append(found(best.gains, anywhere=True))
    for trial in trials:
        if (its_fit := fit_of(trial)) > best_fit + lead:
            best, best_fit = trial, its_fit
    return best


def _gains(site: Site, number: int, placed: Placed) -> tuple[Complex | None, bool]:
    """Those that its elements may need, and whether the wavefronts show that they do.

    On the smallest arrays, any phases look like a plane wave, and only the angles can tell.
    """
    ap = site.aps[number]
    if not ap.array or len(placed.xy) < MIN_PLACES:
        return None, False
    heard, is_small = placed.heard(number, ap), ap.array.size < SHOWS_ITS_PHASES
    if (as_it_is := flatness(heard.signals, ap.array)) > FLAT and not is_small:
        return None, False
    pose = Pose.of(ap, site.device_height_m)
    gains = rough_gains(heard, pose if ap.position else _near_the_loudest(pose, placed))
    is_flatter = 1 - flatness(heard.signals * gains, ap.array) < FLATTER * (1 - as_it_is) - LEAST_FLATTER
    return (gains, is_flatter) if is_flatter or is_small else (None, False)


def agreements(site: Site, number: int, placed: Placed, mounting: Mounting, width_deg: float = AGREE_DEG) -> Real:
    """From 0 to 1 for each of the AP's angles: whether it is the direct path's, were the AP mounted so."""
    xy, angle_deg = angles_under(site, number, placed, mounting.gains)
    if not mounting.bearing:
        return np.zeros(len(xy))
    residual_deg, _ = mounting.bearing.split(xy, angle_deg)
    return agreement(residual_deg[:, None], width_deg)


def _louder(ap: AccessPoint, placed: Placed) -> Placed:
    """Without the readings that are weakest for their distance, where there are many. Those are mostly echoes."""
    if len(np.unique(placed.place)) < MANY_PLACES:
        return placed
    return placed.take(np.flatnonzero(placed.loudness(ap) > QUIET))


def _facing(bearing: Bearing, heading_deg: float) -> Bearing:
    """A line array that is turned half round gives the same angles as one that is mirrored."""
    if np.cos(np.radians(bearing.pose.heading_deg - heading_deg)) > -0.5:
        return bearing
    return bearing._replace(pose=bearing.pose.turned(180), sign=-bearing.sign)


def angles_under(site: Site, number: int, placed: Placed, gains: Complex | None) -> tuple[Real, Real]:
    scans = placed.scans if gains is None else corrected(site, placed.scans, {number: gains})
    chosen = scans.is_of(AOA.number)
    return placed.xy[scans.owner[chosen]], scans.value[chosen]


def _near_the_loudest(pose: Pose, placed: Placed) -> Pose:
    rssi_dbm = np.where(placed.scans.is_of(RSSI.number), placed.scans.value, -np.inf)
    x, y = placed.xy[placed.scans.owner[rssi_dbm.argmax()]].tolist()
    return pose._replace(x=x, y=y)
