"""The devices that are known now, within a fixed limit, and when each counts as gone."""

import math
from collections import OrderedDict
from collections.abc import Collection, Iterator
from itertools import takewhile

from msgspec import Struct, field

from fpstream.model.fixes import Fix
from fpstream.pipeline.rest import Leaning, Rest
from fpstream.pipeline.rhythm import BRIEF_S, MAX_BEAT_S, Rhythm
from fpstream.pipeline.roster import Roster
from fpstream.tracking.tracker import SavedTrack

CONFIRMED_AFTER = 3  # fixes; an id that is seen once or twice is mostly a passing phone's random address


class Device(Struct, gc=False):
    """All that the stages after grouping remember of one device. It is plain data, which msgspec can encode."""

    id: str
    since_s: float
    seen_s: float
    track: SavedTrack
    rhythm: Rhythm
    partition: int = 0  # that its readings come on, where there are workers
    deaf_s: float = 0.0  # the daemon's total when it was last seen
    fixes: int = 0
    is_confirmed: bool = False  # so that its loss is told
    stays: dict[str, float] = field(default_factory=dict)  # zone -> when it entered
    rest: Rest | None = None  # where there are zones
    leanings: dict[str, Leaning] = field(default_factory=dict)  # by zone
    encounters: dict[str, float] = field(default_factory=dict)  # "<rule>/<other device>" -> when it started
    last_sent: Fix | None = None  # where output is thinned


class Devices:
    """At the limit, unconfirmed devices make way first, so a flood of one-off ids cannot push out real ones."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.evicted = 0
        self._new: OrderedDict[str, Device] = OrderedDict()  # least recently seen first
        self._confirmed: OrderedDict[str, Device] = OrderedDict()
        self._resting: OrderedDict[str, Device] = OrderedDict()  # silent for long, but not by their own rhythm
        self._gone: dict[str, Device] = {}  # whose loss is still to be told
        self._rhythms: OrderedDict[str, tuple[float, Rhythm]] = OrderedDict()  # of those lately gone, with when seen
        self.deaf_s = 0.0  # the total of the times in which nothing could be heard, and no silence counts
        self.heard_until_s = math.inf  # for the caller to keep up to date

    def __len__(self) -> int:
        return len(self._new) + len(self._confirmed) + len(self._resting)

    def __iter__(self) -> Iterator[Device]:
        for table in (self._new, self._confirmed, self._resting):
            yield from table.values()

    def __contains__(self, device_id: str) -> bool:
        return self.get(device_id) is not None

    def __getitem__(self, device_id: str) -> Device:
        if not (device := self.get(device_id)):
            raise KeyError(device_id)
        return device

    def get(self, device_id: str) -> Device | None:
        return self._confirmed.get(device_id) or self._new.get(device_id) or self._resting.get(device_id)

    def listen_anew(self, now_s: float) -> None:
        """Nothing could be heard since `heard_until_s`."""
        self.deaf_s += max(now_s - self.heard_until_s, 0.0)
        self.heard_until_s = now_s

    def seen(self, device_id: str, now_s: float, partition: int = 0) -> Device:
        table = self._confirmed if device_id in self._confirmed else self._new
        if device := table.get(device_id):
            table.move_to_end(device_id)
        else:
            device = self.add(self._meet(device_id, now_s, partition))
        if now_s - device.seen_s > BRIEF_S:
            device.rhythm.note_silence(device.seen_s, now_s)
        device.seen_s, device.deaf_s = max(device.seen_s, now_s), self.deaf_s
        return device

    def add(self, device: Device) -> Device:
        """One that is not known yet."""
        while len(self) >= self.limit:
            self.evicted += 1
            _, oldest = (self._new or self._resting or self._confirmed).popitem(last=False)
            self._gone[oldest.id] = oldest
        (self._confirmed if device.is_confirmed else self._new)[device.id] = device
        return device

    def confirm(self, device: Device) -> None:
        device.is_confirmed = True
        if self._new.get(device.id) is device:  # else it has just been evicted
            self._confirmed[device.id] = self._new.pop(device.id)

    def expire(self, now_s: float, roster: Roster) -> None:
        def silence_s(device: Device) -> float:
            return now_s - device.seen_s - (self.deaf_s - device.deaf_s)

        for table in (self._new, self._confirmed):
            silent = takewhile(lambda device: silence_s(device) > roster.soonest_lost_s, table.values())
            for device in [device for device in silent if silence_s(device) > roster.lost_after_s(device.id)]:
                self._resting[device.id] = table.pop(device.id)
        for device in list(self._resting.values()):
            if silence_s(device) > device.rhythm.patience_s(device.seen_s):
                self._gone[device.id] = self._resting.pop(device.id)
                self._rhythms[device.id] = device.seen_s, device.rhythm
        while self._rhythms:
            seen_s, _ = next(iter(self._rhythms.values()))
            if now_s - seen_s <= MAX_BEAT_S and len(self._rhythms) <= self.limit:
                break
            self._rhythms.popitem(last=False)

    def take_gone(self) -> list[Device]:
        """Those that have expired or been evicted since the last call."""
        gone = list(self._gone.values())
        self._gone.clear()
        return gone

    def remove(self, partitions: Collection[int]) -> list[Device]:
        """Without their having gone."""
        removed = []
        for table in (self._new, self._confirmed, self._resting, self._gone):
            removed += [table.pop(name) for name, device in list(table.items()) if device.partition in partitions]
        return removed

    def _meet(self, device_id: str, now_s: float, partition: int) -> Device:
        for table in (self._resting, self._gone):  # one that was evicted only now has not been told to be lost
            if device_id in table:
                return table.pop(device_id)
        seen_s, rhythm = self._rhythms.pop(device_id, (now_s, Rhythm(now_s)))
        return Device(device_id, now_s, seen_s, SavedTrack.new(device_id), rhythm, partition)
