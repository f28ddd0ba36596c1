"""Start and end events for pairs of devices.

An encounter starts when the two are more likely than not within the rule's distance. It ends only once they have been
surely further apart than that, with a margin, for a while. So neither noise nor a wide ellipse ends one.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from msgspec.structs import replace

from fpstream.model.fixes import Event, Fix
from fpstream.model.matrix import CHI2_95
from fpstream.model.site import ProximityRule
from fpstream.pipeline.devices import Device, Devices
from fpstream.pipeline.proximity.gap import Gap
from fpstream.pipeline.proximity.neighbourhood import Neighbourhood
from fpstream.pipeline.roster import Roster

LIKELY = 0.5  # a gap with that chance has its mean within the distance, so only the cells around need a look
MARGIN_SHARE, LEAST_MARGIN_M = 0.25, 0.5
APART_S = 2.0
WIDEST = 3.7  # times the distance: with a larger r95, no gap is likely to be within it
MOST_ENCOUNTERS = 50  # of one device at once, since each is looked at with each of its fixes


class _Pair(NamedTuple):
    rule: str
    device: str  # of the rule's first kind, which remembers the encounter
    other: str

    @classmethod
    def all_of(cls, device: Device) -> list[Self]:
        return [cls(rule, device.id, other) for rule, other in (key.split("/") for key in device.encounters)]

    @property
    def key(self) -> str:
        return f"{self.rule}/{self.other}"


class Encounters:
    def __init__(self, rules: Sequence[ProximityRule], roster: Roster, devices: Devices) -> None:
        self._rules, self._roster, self._devices = {rule.id: rule for rule in rules}, roster, devices
        self._filed = {(rule.id, kind): Neighbourhood(rule.within_m) for rule in rules for kind in rule.kinds}
        self._rules_of: dict[str | None, list[ProximityRule]] = {}
        for rule in rules:
            for kind in set(rule.kinds):
                self._rules_of.setdefault(kind, []).append(rule)
        self._latest: dict[str, Fix] = {}
        # By either device, in the order of their starts.
        self._pairs_of: dict[str, dict[_Pair, None]] = defaultdict(dict)
        self._apart_since: dict[_Pair, float] = {}
        self._near_until: dict[_Pair, float] = {}  # when they were last within the distance, if that is known

    def adopt(self, t: float, gone: Sequence[Device]) -> list[Event]:
        """Take over what the devices remember from before a reload or a restart, and end what no rule covers now."""
        known = {device.id: device for device in (*self._devices, *gone)}
        events = []
        for device in known.values():
            for pair in _Pair.all_of(device):
                self._link(pair)
                rule = self._rules.get(pair.rule)
                kinds = self._roster.table_of(pair.device).kind, self._roster.table_of(pair.other).kind
                if pair.other not in known or not rule or rule.kinds != kinds:
                    events.append(self._end(pair, device, t))
        return events

    def part(self, gone: Sequence[Device], t: float, epoch_s: float) -> list[Event]:
        """The encounters of a device that is lost ended when it was last seen."""
        if not self._rules:
            return []
        leaving, events = {device.id: device for device in gone}, []
        for device in gone:
            self._latest.pop(device.id, None)
            for neighbourhood in self._filed.values():
                neighbourhood.remove(device.id)
            for pair in list(self._pairs_of.get(device.id, ())):
                owner = leaving.get(pair.device) or self._devices[pair.device]
                events.append(replace(self._end(pair, owner, device.seen_s + epoch_s), t=t))
        return events

    def update(self, fixes: Iterable[Fix]) -> list[Event]:
        if not self._rules:
            return []
        events = []
        for fix in fixes:
            if fix.kind in self._rules_of and fix.device in self._devices:  # else it was evicted within this step
                self._latest[fix.device] = fix
                events += self._ends(fix)
                for rule in self._rules_of[fix.kind]:
                    events += self._starts(rule, fix)
        return events

    def _starts(self, rule: ProximityRule, fix: Fix) -> list[Event]:
        first, second = rule.kinds
        own, others = (first, second) if fix.kind == first else (second, first)
        if fix.r95_m > WIDEST * rule.within_m or not self._has_room(fix.device):
            self._filed[rule.id, own].remove(fix.device)
            return []
        self._filed[rule.id, own].put(fix)
        events = []
        for other in self._filed[rule.id, others].nearest(fix):
            is_first = fix.device < other.device if first == second else own == first
            pair = _Pair(rule.id, fix.device, other.device) if is_first else _Pair(rule.id, other.device, fix.device)
            if pair in self._pairs_of.get(fix.device, ()):
                continue
            gap = Gap.between(fix, other)
            is_near = gap.distance_m < rule.within_m and gap.chance_within(rule.within_m) > LIKELY
            if is_near and self._has_room(fix.device) and self._has_room(other.device):
                events.append(self._start(pair, fix.t, gap))
        return events

    def _ends(self, fix: Fix) -> list[Event]:
        events = []
        for pair in list(self._pairs_of.get(fix.device, ())):
            other = self._latest.get(pair.other if pair.device == fix.device else pair.device)
            if not other or other.device not in self._devices:
                continue
            gap = Gap.between(fix, other)
            within_m = self._rules[pair.rule].within_m
            if fix.floor == other.floor and gap.distance_m < within_m:
                self._near_until[pair] = fix.t
            if fix.floor == other.floor and not _is_surely_apart(gap, within_m):
                self._apart_since.pop(pair, None)
            elif fix.t - self._apart_since.setdefault(pair, fix.t) >= APART_S:
                events.append(self._end(pair, self._devices[pair.device], fix.t, round(gap.distance_m, 2)))
        return events

    def _has_room(self, device: str) -> bool:
        """For one more encounter. One that was evicted within this step has none."""
        return len(self._pairs_of.get(device, ())) < MOST_ENCOUNTERS and device in self._devices

    def _start(self, pair: _Pair, t: float, gap: Gap) -> Event:
        self._devices[pair.device].encounters[pair.key] = self._near_until[pair] = t
        self._link(pair)
        distance_m = round(gap.distance_m, 2)
        return Event(pair.device, t, "proximity_start", None, rule=pair.rule, other=pair.other, distance_m=distance_m)

    def _link(self, pair: _Pair) -> None:
        self._pairs_of[pair.device][pair] = self._pairs_of[pair.other][pair] = None

    def _end(self, pair: _Pair, device: Device, t: float, distance_m: float | None = None) -> Event:
        apart_t = self._apart_since.pop(pair, t)
        near_t = min(self._near_until.pop(pair, apart_t), t)
        for name in (pair.device, pair.other):
            del self._pairs_of[name][pair]
            if not self._pairs_of[name]:
                del self._pairs_of[name]
        dwell_s = round(max(near_t - device.encounters.pop(pair.key), 0.0), 3)
        return Event(
            pair.device, t, "proximity_end", None, dwell_s, rule=pair.rule, other=pair.other, distance_m=distance_m
        )


def _is_surely_apart(gap: Gap, within_m: float) -> bool:
    margin_m = max(MARGIN_SHARE * within_m, LEAST_MARGIN_M)
    return gap.distance_m - math.sqrt(CHI2_95 * gap.along_m2) > within_m + margin_m
