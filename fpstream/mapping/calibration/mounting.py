"""How one AP is mounted, found afresh: near enough for the finer fits to start from."""

import math
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from fpstream.kinds import AOA, RSSI
from fpstream.kinds.angle.bearing import AGREE_DEG, Bearing
from fpstream.kinds.angle.pose_search import MIN_PLACES_FOR_A_POSE, agreement, fit_pose
from fpstream.mapping.calibration.elements import flatness, rough_gains
from fpstream.mapping.calibration.placed import Placed
from fpstream.mapping.calibration.whereabouts import could_hang
from fpstream.mapping.directions import corrected
from fpstream.model.geometry import Pose
from fpstream.model.numeric import Complex, Real
from fpstream.model.site import Site

READINGS, REPEATS = 150, 2  # more only cost time; more from one place would pass for more evidence
MIN_PLACES = 10  # to overrule an AP's position or its elements' phases
MANY_PLACES, QUIET = 40, 0.4  # with so many, this share of the readings is left out: the weakest are mostly echoes
CLOSE_DEG = 1.5  # a narrower width of agreement, since a turn makes up for most of a move
SOUND = 0.65  # a mean agreement within that, at which no other position is tried
FAR_M = 2.0  # a nearer position is the finer fits' to find
LEAD = 0.12  # that another must have, beyond its noise
SHOWS_ITS_PHASES = 6  # elements; on fewer, any phases look much like a plane wave, and only the angles can tell
FLAT = 0.9  # wavefronts that need no gains
FLATTER, LEAST_FLATTER = 0.7, 0.04  # gains must leave this share of what is not flat, less this
TURNED_AWAY = -0.5  # the cosine of a heading's error


class Mounting(NamedTuple):
    bearing: Bearing | None
    gains: Complex | None = None  # where its elements' phases were found to be arbitrary
    is_elsewhere: bool = False  # than the config says, if that says anything


def mounting_of(site: Site, number: int, placed: Placed) -> Mounting:
    """`placed` holds this AP's readings. What the config says stands unless something else is clearly better."""
    ap, trials = site.aps[number], _Trials(site, number, placed)
    if trials.some.places < MIN_PLACES_FOR_A_POSE:
        return Mounting(None if ap.heading_deg is None else Bearing(trials.pose), is_elsewhere=not ap.position)
    if trials.some.places < MIN_PLACES:
        return trials.found(None)
    gains, are_needed = _gains(site, number, trials.some.with_signals(number))
    best = trials.found(gains if are_needed else None)
    if gains is not None and not are_needed and trials.leads(calibrated := trials.found(gains), best, AGREE_DEG):
        best = calibrated
    if not ap.position or trials.fit_of(best, CLOSE_DEG) > SOUND:
        return best
    moved = trials.found(best.gains, anywhere=True)
    is_far = moved.bearing and math.dist(moved.bearing.pose[:2], ap.position[:2]) > FAR_M
    is_better = any(trials.leads(moved, best, width_deg) for width_deg in (AGREE_DEG, CLOSE_DEG))
    return moved if is_far and is_better else best


def on_vacated_brackets(site: Site, mountings: dict[int, Mounting]) -> dict[int, Mounting]:
    """An AP that is found near the place that another has left was swapped, and that place was taped."""
    moved = {ap: its.bearing for ap, its in mountings.items() if its.bearing and its.is_elsewhere}
    vacated = [site.aps[ap] for ap in moved if site.aps[ap].position]
    settled = dict(mountings)
    for ap, bearing in moved.items():
        found = bearing.pose
        for other in vacated:
            taped = Pose.of(other, site.device_height_m)
            is_near = math.dist((found.x, found.y), (taped.x, taped.y)) < FAR_M
            if is_near and other.floor == site.aps[ap].floor:
                pose = found._replace(x=taped.x, y=taped.y, height_m=taped.height_m)
                settled[ap] = Mounting(bearing._replace(pose=pose), mountings[ap].gains, is_elsewhere=False)
    return settled


class _Trials:
    """Fits and compares mountings, on some of one AP's readings."""

    def __init__(self, site: Site, number: int, placed: Placed) -> None:
        self._site, self._number, self._ap, self._all = site, number, site.aps[number], placed
        if placed.places >= MANY_PLACES:
            placed = placed.take(np.flatnonzero(placed.loudness(number, self._ap) > QUIET))
        self.some = placed.at_most(min(READINGS, REPEATS * placed.places))
        self.pose = Pose.of(self._ap, site.device_height_m)

    def found(self, gains: Complex | None, *, anywhere: bool = False) -> Mounting:
        ap, pose = self._ap, self.pose
        believed = replace(ap, position=None, heading_deg=None) if anywhere else ap
        bearing = fit_pose(believed, pose, *angles_under(self._site, self._number, self.some, gains))
        if bearing and anywhere:  # angles say little of the height
            bearing = bearing._replace(pose=bearing.pose._replace(height_m=pose.height_m))
        if bearing and pose.is_line:
            bearing = _facing(bearing, believed.heading_deg, self.some.xy)
        is_searched = anywhere or (not ap.position and self.some.is_estimated.any())
        if bearing and is_searched and not could_hang(self._site, ap, self._all, bearing):
            bearing = None
        return Mounting(bearing, gains, not believed.position)

    def fit_of(self, mounting: Mounting, width_deg: float) -> float:
        return float(agreements(self._site, self._number, self.some, mounting, width_deg).mean())

    def leads(self, trial: Mounting, best: Mounting, width_deg: float) -> bool:
        noise = 0.5 / math.sqrt(self.some.places)
        return self.fit_of(trial, width_deg) > self.fit_of(best, width_deg) + LEAD + noise


def agreements(site: Site, number: int, placed: Placed, mounting: Mounting, width_deg: float = AGREE_DEG) -> Real:
    """From 0 to 1 for each of the AP's angles: whether it is the direct path's, were the AP mounted so."""
    xy, angle_deg = angles_under(site, number, placed, mounting.gains)
    if not mounting.bearing:
        return np.zeros(len(xy))
    residual_deg, _ = mounting.bearing.split(xy, angle_deg)
    return agreement(residual_deg[:, None], width_deg)


def angles_under(site: Site, number: int, placed: Placed, gains: Complex | None) -> tuple[Real, Real]:
    """Where the AP's angles were measured from, and what they are with these gains."""
    scans = placed.scans if gains is None else corrected(site, placed.scans, {number: gains})
    chosen = scans.is_of(AOA.number)
    return placed.xy[scans.owner[chosen]], scans.value[chosen]


def _gains(site: Site, number: int, placed: Placed) -> tuple[Complex | None, bool]:
    """Those that its elements may need, and whether the wavefronts show that they do."""
    ap = site.aps[number]
    if not ap.array or len(placed.xy) < MIN_PLACES:
        return None, False
    heard, is_small = placed.heard(number, ap.array), ap.array.size < SHOWS_ITS_PHASES
    if (as_it_is := flatness(heard.signals, ap.array)) > FLAT and not is_small:
        return None, False
    pose = Pose.of(ap, site.device_height_m)
    gains = rough_gains(heard, pose if ap.position else _near_the_loudest(pose, placed))
    is_flatter = 1 - flatness(heard.signals * gains, ap.array) < FLATTER * (1 - as_it_is) - LEAST_FLATTER
    return gains, is_flatter


def _facing(bearing: Bearing, heading_deg: float | None, xy: Real) -> Bearing:
    """The way that it is said to face, or else the devices: turned half round, a line array only seems mirrored."""
    if heading_deg is None:
        is_away = np.median(bearing.pose.offsets(xy) @ bearing.pose.axes[:, 0]) < 0
    else:
        is_away = np.cos(np.radians(bearing.pose.heading_deg - heading_deg)) < TURNED_AWAY
    return bearing._replace(pose=bearing.pose.turned(180), sign=-bearing.sign) if is_away else bearing


def _near_the_loudest(pose: Pose, placed: Placed) -> Pose:
    rssi_dbm = np.where(placed.scans.is_of(RSSI.number), placed.scans.value, -np.inf)
    x, y = placed.xy[placed.scans.owner[rssi_dbm.argmax()]].tolist()
    return pose._replace(x=x, y=y)
