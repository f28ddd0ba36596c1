"""Collects what each AP measures of located devices, and has each kind judge the AP by it.

A device repeats its own map error while it stays near one place, so evidence counts once for each spot of floor. And
one obstacle shades a whole wedge, so few spots count in any one direction from the AP.
"""

import math
from collections import Counter, OrderedDict

import numpy as np
from msgspec import Struct

from fpstream.estimators.protocol import Estimates
from fpstream.kinds import KINDS, LEADING_KINDS, Kind
from fpstream.kinds.kind import MIN_SPOTS, WITNESSES, ApFit, Sightings, Trial
from fpstream.model.geometry import Pose
from fpstream.model.numeric import Mask
from fpstream.model.observations import Observation, Scans
from fpstream.model.site import Site
from fpstream.pipeline.findings import Finding
from fpstream.radiomap.header import Header

SPOTS_ACROSS = 12  # along the site's diagonal, so that a walk across it gives MIN_SPOTS,
SPOT_LIMITS_M = 1.0, 3.0  # within the usual reach of one shadow
SECTOR_DEG, SPOTS_A_SECTOR = 5.0, 2  # about the wedge behind a pillar or a rack
MAX_SPOTS = 150  # kept for each AP
MEMORY_S = 45.0  # a fault is to be named within a minute
LEAST_REMEMBERED = 2 * MIN_SPOTS  # a quiet site looks further back

# These bound the time that the evidence and the verdicts take.
FIXES_A_SECOND = 60
FIXES_A_STEP = 10
BURST_S = 0.1  # of the allowance that may be saved up
APS_A_CHECK = 12
NEWS = MIN_SPOTS  # sightings of an AP between two verdicts: fewer could hardly change one


class _Sighting(Struct, gc=False):
    time_s: float
    xy: tuple[float, float]
    values: list[float]  # by kind
    residuals: list[float]


class Health:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._fits = (ApFit(),) * len(site.aps)
        self._spot_m = min(SPOT_LIMITS_M)
        self._spots: list[OrderedDict[tuple[int, int], _Sighting]] = [OrderedDict() for _ in site.aps]
        self._news = [0] * len(site.aps)
        self._found: dict[tuple[int, Kind], Finding] = {}
        self._changed: set[int] = set()
        self._next_look_s = -math.inf
        self._last_judged = 0
        self._rng = np.random.default_rng(0)

    @property
    def findings(self) -> list[Finding]:
        return list(self._found.values())

    @property
    def trusted(self) -> Mask:
        """(APs, kinds)"""
        trusted = np.ones((len(self._spots), len(KINDS)), bool)
        for ap, lead in self._found:
            trusted[ap] &= [kind.lead is not lead for kind in KINDS]
        return trusted

    def use(self, header: Header) -> None:
        """Residuals against one map say nothing about the next. A finding stands unless its AP was learned anew."""
        self._found = {
            (ap, kind): finding
            for (ap, kind), finding in self._found.items()
            if not kind.is_relearned(self._fits[ap], header.fits[ap])
        }
        self._fits = header.fits
        self._spot_m = float(np.clip(header.grid.diagonal_m / SPOTS_ACROSS, *SPOT_LIMITS_M))
        for spots in self._spots:
            spots.clear()

    def observe(self, scans: Scans, estimates: Estimates, now_s: float) -> None:
        """Note the residuals of some of the scans."""
        if now_s < self._next_look_s:
            return
        rows = list(range(len(scans)))
        if len(rows) > FIXES_A_STEP:
            rows = self._rng.choice(len(scans), FIXES_A_STEP, replace=False).tolist()
        self._next_look_s = max(self._next_look_s, now_s - BURST_S) + len(rows) / FIXES_A_SECOND
        for row in rows:
            estimate, its = estimates.rows[row], slice(scans.start[row], scans.start[row + 1])
            if estimate["found"]:
                xy = float(estimate["x_m"]), float(estimate["y_m"])
                self._note(
                    Observation.rows(scans.observations[its]), estimates.residuals["error"][its].tolist(), xy, now_s
                )

    def check(self, now_s: float) -> bool:
        """Judge the next few APs. Returns whether the set of faulty ones changed."""
        before = set(self._found)
        for _ in range(min(APS_A_CHECK, len(self._spots))):
            ap = self._last_judged = (self._last_judged + 1) % len(self._spots)
            if self._news[ap] >= NEWS and len(self._spots[ap]) >= MIN_SPOTS:
                self._news[ap] = 0
                self._judge(ap, now_s)
        return before != set(self._found)

    def take_changed(self) -> set[int]:
        """The APs that have been found, since the last call, to be no longer as the map learned them."""
        changed, self._changed = self._changed, set()
        return changed

    def _note(self, scan: list[Observation], residuals: list[float], xy: tuple[float, float], now_s: float) -> None:
        aps = {observation.ap for observation in scan if not math.isnan(observation.value)}
        if len(aps) < WITNESSES:
            return
        sightings = {ap: _Sighting(now_s, xy, [math.nan] * len(KINDS), [math.nan] * len(KINDS)) for ap in aps}
        for observation, residual in zip(scan, residuals, strict=True):
            if sighting := sightings.get(observation.ap):
                sighting.values[observation.kind] = observation.value
                sighting.residuals[observation.kind] = residual
        x, y = xy
        spot = round(x / self._spot_m), round(y / self._spot_m)
        for ap, sighting in sightings.items():
            spots = self._spots[ap]
            self._news[ap] += 1
            spots[spot] = sighting
            spots.move_to_end(spot)
            if len(spots) > MAX_SPOTS:
                spots.popitem(last=False)

    def _judge(self, ap: int, now_s: float) -> None:
        sightings = list(self._spots[ap].values())
        point = self._site.aps[ap]
        if point.position:
            sightings = _few_a_sector(sightings, *point.position[:2])
        recent = sum(sighting.time_s > now_s - MEMORY_S for sighting in sightings)
        sightings = sightings[-max(recent, LEAST_REMEMBERED) :]
        xy = np.array([sighting.xy for sighting in sightings])
        values = np.array([sighting.values for sighting in sightings])
        residuals = np.array([sighting.residuals for sighting in sightings])
        pose = Pose.of(self._fits[ap].applied_to(point), self._site.device_height_m)
        for lead in LEADING_KINDS:
            usable = ~np.isnan(residuals[:, lead.number])
            if usable.sum() < MIN_SPOTS:
                continue
            seen = Sightings(
                xy=xy[usable],
                value={kind.name: values[usable, kind.number] for kind in KINDS},
                residual={kind.name: residuals[usable, kind.number] for kind in KINDS},
            )
            is_accused = (ap, lead) in self._found
            if not (verdict := lead.judge(Trial(point, pose, self._fits[ap], seen, is_accused))):
                self._found.pop((ap, lead), None)
            elif is_accused or self._may_accuse_another(lead):
                self._found[ap, lead] = Finding(point.id, verdict.problem, verdict.amount)
                if not is_accused and self._fits[ap].is_learned:
                    self._changed.add(ap)

    def _may_accuse_another(self, lead: Kind) -> bool:
        """If half the APs disagree with the fixes, it is the fixes that are wrong."""
        accused = sum(kind is lead for _, kind in self._found)
        return 2 * (accused + 1) < len(self._spots)


def _few_a_sector(sightings: list[_Sighting], x: float, y: float) -> list[_Sighting]:
    """The newest in each direction from an AP at (x, y), oldest first."""
    kept, counts = [], Counter[float]()
    for sighting in reversed(sightings):
        its_x, its_y = sighting.xy
        sector = math.degrees(math.atan2(its_y - y, its_x - x)) // SECTOR_DEG
        counts[sector] += 1
        if counts[sector] <= SPOTS_A_SECTOR:
            kept.append(sighting)
    return kept[::-1]
