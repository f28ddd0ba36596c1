"""A bounded sample of live scans, for the map to learn from.

What leaves it has no device ids, no times and no order. A device adds a scan when it has moved, and once the sample is
full, those that hold the most make way. So neither a chatty device nor a still one can take it over.
"""

import random
import zlib
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate
from math import dist, inf, isnan

import numpy as np
from msgspec import Struct

from fpstream.kinds import DELAYS
from fpstream.kinds.kind import ApFit
from fpstream.model.fixes import Fix
from fpstream.model.limits import MAX_APS, traffic_scans
from fpstream.model.numeric import Complex, dtype_of
from fpstream.model.observations import Observation, Scans, Traffic, Transmissions
from fpstream.pipeline.liveness import members
from fpstream.pipeline.traffic.progress import Progress

MAX_BYTES = 32 << 20
MOVED_M = 0.5, 2.0  # half a fix's r95, within these limits, is how far a device must move to add a scan
FEW_APS, REMEMBERED = 3, 6  # a fix from so few may not show a move, but who hears it does, unless they did so lately
STILL_SCANS = 2  # that it may add without moving: on some sites, nearly all devices lie still
MAX_FOLLOWED = 5000  # devices
HUNGRY_HZ, FED_HZ = 1000.0, 40.0  # fixes looked at a second, until the sample has been filled anew, and after
CHOICES = 4  # scans drawn, of which that with the greediest device makes way
RENEWED = 0.4  # of the sample, that makes way after an AP has changed, however few the devices
RESTORED_SHARE = 30  # how many scans the unknown device of a stored one is taken to hold
MAX_ABSENT = 50  # APs that were not live, beyond which they are far away for the most part, and are not marked
STRANGERS, RESTORED = "/new", "/stored"  # stand for devices on their first fix, and for unknown ones

FIRST_SCANS = 24  # before which there is no news


class _Trail(Struct, gc=False):
    """Of the scans that a device last added."""

    xy: tuple[float, float]
    hearers: list[list[str]]


class _Kept(Struct, gc=False):
    device: str
    number: int
    observations: bytes
    signals: bytes
    gains: Mapping[int, Complex]  # that its signals were corrected by
    velocity: tuple[float, float]
    absent: int  # the APs whose silence says nothing


class TrafficSample:
    def __init__(self, aps: int) -> None:
        self.progress = [Progress() for _ in range(aps)]
        self._size = traffic_scans(aps)
        self._kept: list[_Kept] = []
        self._held = Counter[str]()
        self._trails: OrderedDict[str, _Trail] = OrderedDict()
        self._valid_from: dict[int, int] = {}  # by AP: the number of the first scan since it changed
        self._added = self._bytes = self._last_change = 0
        self._hungry_until = self._size
        self._next_look_s = -inf
        self._rng = random.Random(0)

    def __len__(self) -> int:
        return len(self._kept)

    def is_due(self, now_s: float) -> bool:
        return now_s >= self._next_look_s

    def observe(
        self,
        transmissions: Transmissions,
        fixes: Sequence[Fix | None],
        gains: Mapping[int, Complex],
        absent: int,
        now_s: float,
    ) -> None:
        """Whenever it `is_due`. `gains` must never be changed in place."""
        self._next_look_s = max(self._next_look_s, now_s - 1) + len(fixes) / (
            HUNGRY_HZ if self._added < self._hungry_until else FED_HZ
        )
        is_whole = transmissions.timings["silence_counts"].tolist()
        chosen = [
            (row, fix, owner) for row, fix in enumerate(fixes) if fix and is_whole[row] and (owner := self._owner(fix))
        ]
        if not chosen:
            return
        scans = transmissions.scans
        if DELAYS.number in scans.kind.tolist():  # they rest on today's gains, and teach nothing
            scans = scans.keep(scans.kind != DELAYS.number)
        packed = _Packed(scans)
        for row, fix, owner in chosen:
            self._keep(_Kept(owner, self._added, *packed.bytes_of(row), gains, (fix.vx, fix.vy), absent))
            for ap in packed.hearers_of(row):
                self.progress[ap].seen += 1

    def forget(self, ap: int) -> None:
        """The AP has changed, so what it measured until now is of no use."""
        self.progress[ap] = self.progress[ap].after_a_change(self._size)
        self._valid_from[ap] = self._last_change = self._added
        self._hungry_until = self._added + self._size

    def has_news(self, fits: Sequence[ApFit], *, urgent: bool = False) -> bool:
        """For the map that has these fits."""
        if len(self._kept) < FIRST_SCANS:
            return False
        pairs = zip(self.progress, fits, strict=True)
        return any(progress.has_news(fit, self._size, urgent=urgent) for progress, fit in pairs)

    def lesson(self) -> "Lesson":
        """Quick. From now on, only further scans are news."""
        for progress in self.progress:
            progress.taught = progress.seen
        return Lesson(self._kept.copy(), dict(self._valid_from))

    def restore(self, traffic: Traffic, progress: list[Progress]) -> None:
        self.progress = progress
        packed = _Packed(traffic.scans)
        for row, (vx, vy) in enumerate(traffic.velocity.tolist()):
            self._keep(_Kept(RESTORED, self._added, *packed.bytes_of(row), {}, (vx, vy), 0))

    def _owner(self, fix: Fix) -> str | None:
        """Whose share the fix's scan counts against, if it is to be added."""
        if not (trail := self._trails.get(fix.device)):
            self._trails[fix.device] = _Trail((fix.x, fix.y), [fix.aps])
            if len(self._trails) > MAX_FOLLOWED:
                self._trails.popitem(last=False)
            return STRANGERS
        self._trails.move_to_end(fix.device)
        least_m, most_m = MOVED_M
        has_moved = dist(trail.xy, (fix.x, fix.y)) > min(max(fix.r95_m / 2, least_m), most_m)
        has_new_hearers = len(fix.aps) <= FEW_APS and sorted(fix.aps) not in map(sorted, trail.hearers)
        if not (has_moved or has_new_hearers or len(trail.hearers) < STILL_SCANS):
            return None
        trail.xy, trail.hearers = (fix.x, fix.y), [*trail.hearers[1 - REMEMBERED :], fix.aps]
        return fix.device

    def _keep(self, new: _Kept) -> None:
        self._kept.append(new)
        self._held[new.device] += 1
        self._added += 1
        self._bytes += len(new.observations) + len(new.signals)
        while len(self._kept) > self._size or self._bytes > MAX_BYTES:
            drawn = [len(self._kept) - 1, *(self._rng.randrange(len(self._kept)) for _ in range(CHOICES))]
            self._drop(max(reversed(drawn), key=self._greed))

    def _greed(self, index: int) -> int:
        kept = self._kept[index]
        is_renewing = self._added - self._last_change < RENEWED * self._size
        if is_renewing and kept.number < self._last_change:
            return self._size
        return RESTORED_SHARE if kept.device == RESTORED else self._held[kept.device]

    def _drop(self, index: int) -> None:
        gone, self._kept[index] = self._kept[index], self._kept[-1]
        self._kept.pop()
        self._bytes -= len(gone.observations) + len(gone.signals)
        self._held[gone.device] -= 1
        if not self._held[gone.device]:
            del self._held[gone.device]


class Lesson(Struct):
    """The sample at one moment."""

    kept: list[_Kept]
    valid_from: dict[int, int]

    def traffic(self) -> Traffic:
        """Safe on another thread. The signals are as the arrays gave them, with no gains."""
        kept = sorted(self.kept, key=lambda one: zlib.crc32(one.observations))  # a seeded shuffle could be undone
        layout = dtype_of(Observation)
        scans = Scans(
            start=np.cumsum([0, *(len(one.observations) // layout.itemsize for one in kept)]),
            observations=np.frombuffer(bytearray().join(one.observations for one in kept), layout),
            signals=np.frombuffer(bytearray().join(one.signals for one in kept), np.complex64),
        )
        _undo_gains(scans, [one.gains for one in kept])
        return Traffic(self._with_what_is_unknown(scans, kept), np.reshape([one.velocity for one in kept], (-1, 2)))

    def _with_what_is_unknown(self, scans: Scans, kept: list[_Kept]) -> Scans:
        """An AP was neither heard nor silent before it changed, or while it was not live."""
        stale = [(n, ap) for ap, first in self.valid_from.items() for n, one in enumerate(kept) if one.number < first]
        absent = [
            (n, ap)
            for n, one in enumerate(kept)
            if 0 < one.absent.bit_count() <= MAX_ABSENT
            for ap in members(one.absent)
        ]
        stale_keys, absent_keys = (np.array(pairs, int).reshape(-1, 2) @ (MAX_APS, 1) for pairs in (stale, absent))
        scans = scans.keep(~np.isin(scans.owner * MAX_APS + scans.ap, stale_keys))
        unknown = np.setdiff1d(np.append(stale_keys, absent_keys), scans.owner * MAX_APS + scans.ap)
        return scans.with_unknown(*np.divmod(unknown, MAX_APS))


def _undo_gains(scans: Scans, gains: list[Mapping[int, Complex]]) -> None:
    """In place. `gains` are each scan's, and few of them differ."""
    sizes, maps = scans.observations["signal_size"], {id(its): its for its in gains}
    firsts, alike = sizes.cumsum() - sizes, defaultdict[tuple[int, int, int], list[int]](list)
    chosen = np.flatnonzero(sizes)
    columns = (column[chosen].tolist() for column in (scans.owner, scans.ap, sizes, firsts))
    for owner, ap, size, first in zip(*columns, strict=True):
        alike[id(gains[owner]), ap, size].append(first)
    for (key, ap, size), its_firsts in alike.items():
        if (its := maps[key].get(ap)) is not None:
            scans.signals[np.add.outer(its_firsts, np.arange(size))] /= np.tile(its, size // len(its))


class _Packed:
    """Scans that are taken one by one. Most steps have few, for which lists are far quicker than NumPy."""

    def __init__(self, scans: Scans) -> None:
        self._scans, self._start = scans, scans.start.tolist()
        self._aps, self._values = scans.ap.tolist(), scans.value.tolist()
        self._signals_before = list(accumulate(scans.observations["signal_size"].tolist(), initial=0))

    def bytes_of(self, row: int) -> tuple[bytes, bytes]:
        """Its observations and its signals."""
        first, end = self._start[row : row + 2]
        signals = self._scans.signals[self._signals_before[first] : self._signals_before[end]]
        return self._scans.observations[first:end].tobytes(), signals.tobytes()

    def hearers_of(self, row: int) -> set[int]:
        return {self._aps[k] for k in range(*self._start[row : row + 2]) if not isnan(self._values[k])}
