"""Locates the traffic, fits a few physical numbers to it, and repeats.

Fixes are never fed back as a survey: a map would then learn its own errors. And each build starts from the config
and the survey, not from the last map, so nothing can drift.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from fpstream.estimators.posterior import Posterior
from fpstream.estimators.protocol import Estimates, no_hints
from fpstream.kinds import AOA, RANGE, RSSI, Kind
from fpstream.kinds.angle.bearing import PRIOR_DIRECT_SHARE, Bearing, LearnedAngle
from fpstream.mapping.assemble import Tunings, assemble
from fpstream.mapping.calibration.angles import learn_angles
from fpstream.mapping.calibration.elements import is_scrambled
from fpstream.mapping.calibration.frame import in_the_taped_frame
from fpstream.mapping.calibration.placed import VELOCITY_VARIANCE, Placed
from fpstream.mapping.calibration.signals import learn_signals
from fpstream.mapping.directions import corrected, with_gains
from fpstream.mapping.heights import flattened
from fpstream.mapping.knowledge import Knowledge, Known, as_mounted, gains_of
from fpstream.mapping.mounts import is_known_by_its_aps, is_open_ended
from fpstream.mapping.traffic.extent import Extent
from fpstream.mapping.traffic.first_levels import first_levels
from fpstream.mapping.traffic.huddle import is_huddled
from fpstream.mapping.traffic.levels import learn_levels
from fpstream.mapping.traffic.ranges import learn_ranges
from fpstream.mapping.traffic.selection import overdetermined, thinned
from fpstream.model.geometry import Pose
from fpstream.model.maths import TINY
from fpstream.model.matrix import symmetric_of, trace
from fpstream.model.numeric import Real, Records
from fpstream.model.observations import Survey, Traffic
from fpstream.model.site import Site
from fpstream.radiomap.header import Trust
from fpstream.radiomap.map import RadioMap

ANGLE_ROUNDS, SIGNAL_ROUNDS = 3, 2
SCRAMBLED_ROUNDS = 5  # where the first positions cannot use the angles
BLUNT_ROUNDS = 3  # more after each, where positions rest on RSSI and so move less
SURE = 2.5  # times the usual spread, beyond which a scan may teach a path's power at the wrong place
DOUBTFUL_DEG = 12.0  # the spread of an angle about a heading that nobody has checked
# Learned levels are those before the threshold, so that being heard says nothing more, and silence says all it can.
AS_MODELLED = Trust({RSSI.name: 0.0}, heard_weight=0.0, silence_weight=1.0, cov_scale=1.0)


class Taught(NamedTuple):
    knowledge: Knowledge
    extent: Extent | None = None

    def map_of(self, site: Site, survey: Survey, tunings: Tunings | None) -> tuple[RadioMap, Tunings]:
        """The survey's angles must be those under the learned gains."""
        radio_map, tunings = assemble(site, survey, tunings, self.knowledge)
        return self.extent.applied(radio_map) if self.extent else radio_map, tunings


class Rounds:
    """Some scans, to be located again and again."""

    def __init__(self, site: Site, survey: Survey, surveyed: Knowledge, traffic: Traffic, tunings: Tunings) -> None:
        """`surveyed` is what the survey alone shows."""
        self._site, self._survey, self._traffic, self._tunings = site, survey, traffic, tunings
        self._rng, self._placed, scans = np.random.default_rng(0), Placed.surveyed(survey), traffic.scans
        self._scrambled = {ap for ap in range(len(site.aps)) if ap not in surveyed and is_scrambled(site, ap, scans)}
        self._first_levels = {} if len(survey) else first_levels(site, scans)
        knowledge = _with(RSSI, self._first_levels, _doubtful(site, self._scrambled) | dict(surveyed))
        self._first = Taught(knowledge, Extent.around(site) if is_known_by_its_aps(site, self._placed.places) else None)

    def can_teach(self) -> bool:
        """Beside a row of APs, a longer range or a lower level fits as well as a device that is further off."""
        has_angles = bool(self._traffic.scans.is_of(AOA.number).any())
        if not has_angles and is_open_ended(self._site, self._placed.places):
            return False
        likeliest, _ = self._estimates(self._first, luck=np.nan)
        return not is_huddled(self._site, likeliest, has_angles=has_angles)

    def learn(self) -> Taught:
        site, scans, placed = self._site, self._traffic.scans, self._placed
        taught, levels, extent = self._first, self._first_levels, self._first.extent
        for fits_angles in self._schedule():
            if not len((located := self._located(taught)).xy):
                return taught
            knowledge = taught.knowledge
            if fits_angles:
                knowledge = learn_angles(site, placed.joined(thinned(overdetermined(located))))
            levels = learn_levels(as_mounted(site, knowledge), located, levels, self._survey)
            extent = extent and extent.fitted(located.xy, located.weight)
            anchors = learn_ranges(as_mounted(site, knowledge), located, self._survey)
            taught = Taught(self._counted(_with(RANGE, anchors, _with(RSSI, levels, knowledge))), extent)
        for _ in range(SIGNAL_ROUNDS if len(scans.signals) else 0):
            everything = placed.joined(overdetermined(self._located(taught, only_sure=True)))
            knowledge = learn_signals(site, everything, taught.knowledge)
            taught = taught._replace(knowledge=knowledge if len(self._survey) else in_the_taped_frame(site, knowledge))
        return taught

    def _schedule(self) -> list[bool]:
        """For each round, whether it fits the angles as well as the levels."""
        scans = self._traffic.scans
        if len(self._survey) or scans.is_of(AOA.number).sum() >= 2 * len(scans):
            return [True] * (SCRAMBLED_ROUNDS if self._scrambled else ANGLE_ROUNDS)
        return [True, *[False] * BLUNT_ROUNDS] * ANGLE_ROUNDS

    def _estimates(self, taught: Taught, luck: Real | float) -> tuple[Estimates, RadioMap]:
        site, gains = self._site, gains_of(taught.knowledge)
        radio_map, _ = taught.map_of(site, with_gains(site, self._survey, gains), self._tunings)
        hints = hints_for(self._traffic, site)
        hints["luck"] = luck
        posterior = Posterior(radio_map.with_header(trust=Trust() if len(self._survey) else AS_MODELLED))
        return posterior.estimate(corrected(site, self._traffic.scans, gains), hints), radio_map

    def _located(self, taught: Taught, *, only_sure: bool = False) -> Placed:
        """Each scan is drawn from its posterior. Its likeliest place would make the map seem surer than it is."""
        estimates, radio_map = self._estimates(taught, self._rng.random(len(self._traffic.scans)))
        rows = estimates.rows
        if only_sure and rows["found"].any():
            variance_m2 = trace(symmetric_of(rows["spread"]))
            rows["found"] &= variance_m2 <= SURE**2 * np.median(variance_m2[rows["found"]])
        return placed_at(self._site, estimates, radio_map, self._traffic, self._survey)

    def _counted(self, knowledge: Knowledge) -> dict[int, Known]:
        scans = self._traffic.scans
        readings = np.bincount(scans.ap[scans.opens_reading & ~np.isnan(scans.value)], minlength=len(self._site.aps))
        return {ap: replace(known, traffic=int(readings[ap])) for ap, known in knowledge.items()}


def _with(kind: Kind, learned: Mapping[int, object], knowledge: Knowledge) -> dict[int, Known]:
    merged = dict(knowledge)
    for ap, its in learned.items():
        known = merged.get(ap, Known())
        merged[ap] = replace(known, by_kind=known.by_kind | {kind.name: its})
    return merged


def hints_for(traffic: Traffic, site: Site) -> Records:
    hints = no_hints(len(traffic.scans))
    hints["vx"], hints["vy"] = traffic.velocity.T
    hints["height_m"] = site.device_height_m + traffic.rise_m
    hints["velocity_variance"] = VELOCITY_VARIANCE
    return hints


def placed_at(site: Site, estimates: Estimates, radio_map: RadioMap, traffic: Traffic, survey: Survey) -> Placed:
    found = np.flatnonzero(estimates.rows["found"])
    floor = np.take(radio_map.header.grid.floors, estimates.rows["floor_index"][found])
    traffic, xy = traffic.take(found), estimates.xy[found]
    scans = flattened(site, traffic.scans, xy, floor, np.full(len(xy), traffic.rise_m))
    return Placed.estimated(traffic._replace(scans=scans), xy, floor, survey)


def _doubtful(site: Site, scrambled: set[int]) -> dict[int, Known]:
    """The config's headings, to be taken lightly at first. The angles of scrambled arrays say nothing yet."""
    poses = {n: Pose.of(ap, site.device_height_m) for n, ap in enumerate(site.aps) if ap.heading_deg is not None}
    doubtful = {}
    for ap, pose in poses.items():
        direct_share = TINY if ap in scrambled else PRIOR_DIRECT_SHARE
        doubtful[ap] = Known({AOA.name: LearnedAngle(Bearing(pose, spread_deg=DOUBTFUL_DEG), direct_share)})
    return doubtful
