"""Enter and exit events.

A device changes sides at once where that is all but certain. Else it must first have come to rest. Then zones that
adjoin compete, and the likeliest has it; against floor that no zone covers, a zone needs most of the chance.
"""

from collections.abc import Iterable, Sequence
from copy import copy
from typing import NamedTuple

from fpstream.model.fixes import Event, Fix
from fpstream.model.matrix import Symmetric
from fpstream.model.site import Bounds, Zone
from fpstream.pipeline.devices import Device
from fpstream.pipeline.rest import Leaning, Rest
from fpstream.pipeline.zones.chances import ALL, Chances, ZoneIndex, reach_m

AT_REST_S = 4.0  # before a doubtful fix counts,
LEANING_S = 4.0  # and for how long such fixes must then agree
# One clear fix may be an outlier, but a device that seldom has any cannot wait for another.
CLEAR_FIXES, CLEAR_S = 2, 2.0
SURE = 0.9  # of the best chance that the zone could have, beside uncovered floor
UNLIKELY = 0.1  # a device at rest leaves a zone with less than this chance
LEAST_CHANCE = 0.3  # to enter one, however unlikely each of the others is
LEAD = 1.3  # over the likeliest rival, to enter
LEAD_OVER_HELD = 2.0  # over a rival that the device is in, so that it does not flap
FIRST_FIXES, FIRST_CHANCE = 8, 0.7  # a new device need not wait, since its next transmission may be minutes away
OVERLAP = 0.25  # zones that share less than this of their points are rivals that were drawn carelessly

_NONE = Chances({}, ALL)


class _Case(NamedTuple):
    """A fix that is near an edge."""

    fix: Fix
    cov: Symmetric
    device: Device
    rest: Rest


class Zones:
    def __init__(self, zones: Sequence[Zone], bounds: Bounds | None) -> None:
        self.ids = {zone.id for zone in zones}
        self._index = ZoneIndex(zones, bounds)

    def update(self, fixes: list[Fix], covs: Iterable[Symmetric], devices: list[Device]) -> list[Event]:
        """Also writes into each fix the zones that it is in."""
        if not self.ids:
            return []
        cases = []
        for fix, entries, device in zip(fixes, covs, devices, strict=True):
            cov = Symmetric(*entries)
            if device.rest:
                device.rest.follow(fix, cov)
            rest = device.rest = device.rest or Rest.at(fix)
            if rest.room_m > reach_m(cov):
                fix.zones = tuple(device.stays)
            else:
                rest.room_m = 0.0
                cases.append(_Case(fix, cov, device, copy(rest)))  # one step may hold several fixes of a device
        if not cases:
            return []
        near = self._index.chances([case.rest for case in cases], [case.cov for case in cases])
        return [event for row, case in enumerate(cases) for event in self._judge(case, near.get(row, _NONE))]

    def _judge(self, case: _Case, chances: Chances) -> list[Event]:
        fix, cov, device, rest = case
        held = device.stays
        certain = {zone for zone, chance in chances.by_zone.items() if chance.points == chances.on_site}
        gone = {zone for zone in held if zone not in chances.by_zone and self._index.rules_out(zone, rest, cov)}
        if not held and rest.lasted_s < AT_REST_S and device.fixes <= FIRST_FIXES:
            certain |= {zone for zone in chances.by_zone if _has_room_to_itself(zone, chances)}
        likely = _likely_changes(chances, held) if rest.lasted_s >= AT_REST_S else set()
        events = _cross(device, rest, chances, certain.difference(held) | gone, likely)
        fix.zones = tuple(held)
        if device.rest and device.rest.last_s == rest.last_s and certain == held.keys() == chances.by_zone.keys():
            device.rest.room_m = self._index.room_m(rest)
        return events


def leave(device: Device, zone: str, t: float) -> Event:
    return Event(device.id, t, "exit", zone, round(max(t - device.stays.pop(zone), 0.0), 3))


def _cross(device: Device, rest: Rest, chances: Chances, clear: set[str], likely: set[str]) -> list[Event]:
    """Change sides of those zones for which the fixes have said so for long enough."""
    if not (clear or likely or device.leanings):
        return []
    held, t, changing = device.stays, rest.last_s, []
    device.leanings = {zone: device.leanings.get(zone) or Leaning(rest.before_s) for zone in sorted(clear | likely)}
    for zone, leaning in device.leanings.items():
        leaning.clear_fixes = leaning.clear_fixes + 1 if zone in clear else 0
        is_confirmed = leaning.clear_fixes >= CLEAR_FIXES or device.fixes == 1
        if t - leaning.since_s >= (CLEAR_S if zone in clear else LEANING_S) or (zone in clear and is_confirmed):
            changing.append(zone)
    entering = [zone for zone in changing if zone not in held]
    outdone = [rival for zone in entering for rival in _rivals(zone, chances)]
    events = [leave(device, zone, t) for zone in list(held) if zone in changing or zone in outdone]
    for zone in entering:
        held[zone] = t
        events.append(Event(device.id, t, "enter", zone))
    for event in events:
        device.leanings.pop(str(event.zone), None)
    return events


def _likely_changes(chances: Chances, held: dict[str, float]) -> set[str]:
    leaving = {zone for zone in held if _share(zone, chances) < UNLIKELY}
    return leaving | {zone for zone in chances.by_zone if zone not in held and _wins(zone, chances, held)}


def _share(zone: str, chances: Chances) -> float:
    chance = chances.by_zone.get(zone)
    return chance.points.bit_count() / chances.on_site.bit_count() if chance else 0.0


def _rivals(zone: str, chances: Chances) -> list[str]:
    own = chances.by_zone[zone].points
    return [
        other
        for other, (points, _) in chances.by_zone.items()
        if (own & points).bit_count() < OVERLAP * min(own.bit_count(), points.bit_count())
    ]


def _has_room_to_itself(zone: str, chances: Chances) -> bool:
    """Whether the device is surely in one of some adjoining zones, and most likely in this one."""
    covered = chances.by_zone[zone].points
    for rival in _rivals(zone, chances):
        covered |= chances.by_zone[rival].points
    return covered == chances.on_site and _share(zone, chances) >= FIRST_CHANCE


def _wins(zone: str, chances: Chances, held: dict[str, float]) -> bool:
    if (share := _share(zone, chances)) < LEAST_CHANCE:
        return False
    covered, best = chances.by_zone[zone]
    for rival in _rivals(zone, chances):
        if share < (LEAD_OVER_HELD if rival in held else LEAD) * _share(rival, chances):
            return False
        covered |= chances.by_zone[rival].points
    return covered.bit_count() >= SURE * best * chances.on_site.bit_count()
