"""Collects the APs' readings of one transmission into a group. Sets of APs are bit masks."""

import math
from collections import OrderedDict, deque
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from msgspec import Struct

from fpstream.pipeline.liveness import Liveness

LATELY_S = 2.0  # an AP is expected for one to two of these after it last heard a device
STRANGER_S = 6.0  # a device that was silent for longer may be anywhere, so it is treated as new
FORGET_S = 60.0  # after which even its repeated snapshots are forgotten
LATE_S = 1.0  # how long a closed group's `seq` is remembered
REMEMBERED = 3  # closed groups of one device
MAX_OPEN = 8  # groups of one device; more are a `seq` that each AP counts for itself
STUCK_REPEATS, STUCK_S = 5, 2.0  # noise never repeats, so this many identical snapshots are a frozen buffer

V = TypeVar("V")


@dataclass(slots=True, eq=False)
class Group(Generic[V]):
    device: str
    opened_s: float
    seq: int | None
    readings: dict[int, V]  # by AP
    mask: int = 0
    closed: bool = False
    missing: int = 0  # APs that heard the device lately but not this time: a lost packet as likely as not
    silence_counts: bool = True
    novelty: float = 1.0  # the share of the readings that no earlier group had


class _Closed(Struct, gc=False):
    seq: int | None
    opened_s: float
    mask: int


@dataclass(slots=True)
class _Repeats:
    since_s: float
    count: int = 0


@dataclass(slots=True)
class _History(Generic[V]):
    """Of one device, over its last few seconds."""

    since_s: float
    seen_s: float
    turned_s: float  # when `recent` last became `older`
    recent: int = 0  # APs that have heard it
    older: int = 0
    open: list[Group[V]] = field(default_factory=list)
    closed: tuple[_Closed, ...] = ()  # newest first
    freshest: dict[int, tuple[V, float]] = field(default_factory=dict)  # by AP, with its time; for a window of 0
    checksums: dict[int, int] = field(default_factory=dict)  # by AP
    repeats: dict[int, _Repeats] = field(default_factory=dict)


class Grouper(Generic[V]):
    """With a window of 0, every reading closes a group that also holds each other AP's freshest one."""

    def __init__(self, liveness: Liveness, window_s: float, max_age_s: float, limit: int) -> None:
        self.window_s, self.max_age_s, self.limit = window_s, max_age_s, limit
        self.late = 0
        self.repeated = 0
        self.stuck: dict[int, float] = {}  # AP -> when it last repeated itself
        self._live = liveness
        self._devices: OrderedDict[str, _History[V]] = OrderedDict()
        self._waiting: deque[tuple[Group[V], _History[V]]] = deque()
        self._complete: list[tuple[Group[V], _History[V]]] = []
        self._closed: list[Group[V]] = []

    def add(
        self, device: str, ap: int, value: V, now_s: float, seq: int | None = None, checksum: int | None = None
    ) -> None:
        history = self._devices.get(device) or self._meet(device, now_s)
        if checksum is not None:
            if history.checksums.get(ap) != checksum:
                history.checksums[ap] = checksum
                if history.repeats:
                    history.repeats.pop(ap, None)
            elif self._is_stuck(history, ap, now_s):
                return
        bit = 1 << ap
        if not (group := self._group_for(device, history, bit, now_s, seq)):
            return
        group.readings[ap] = value
        group.mask |= bit
        if not self.window_s:
            self._close_with_freshest(group, history, ap, value)
        elif not self._awaited(group, history):
            self._complete.append((group, history))

    def due(self, now_s: float) -> list[Group[V]]:
        """The groups that are complete or out of time. Completeness is judged here, after all that was waiting."""
        for group, history in self._complete:
            if not group.closed and not self._awaited(group, history):
                self._close(group, history)
        self._complete.clear()
        while self._waiting:
            group, history = self._waiting[0]
            if not group.closed:
                if now_s < group.opened_s + self.window_s:
                    break
                self._close(group, history)
            self._waiting.popleft()
        closed, self._closed = self._closed, []
        return closed

    @property
    def deadline_s(self) -> float:
        """When the oldest open group runs out of time."""
        if not self._waiting:
            return math.inf
        group, _ = self._waiting[0]
        return group.opened_s + self.window_s

    def expire(self, now_s: float) -> None:
        while self._devices and now_s - next(iter(self._devices.values())).seen_s > max(FORGET_S, self.max_age_s):
            self._devices.popitem(last=False)

    def _meet(self, device: str, now_s: float) -> _History[V]:
        while len(self._devices) >= self.limit:
            self._devices.popitem(last=False)
        history: _History[V] = _History(since_s=now_s, seen_s=now_s, turned_s=now_s)
        self._devices[device] = history
        return history

    def _group_for(self, device: str, history: _History[V], bit: int, now_s: float, seq: int | None) -> Group[V] | None:
        """None for a reading that is to be dropped."""
        for group in history.open:
            if seq == group.seq or seq is None or group.seq is None:
                if not group.mask & bit:
                    return group
                if seq is not None and seq == group.seq and now_s - group.opened_s < self.window_s / 2:
                    return None  # the same transmission again, as when it is heard on two channels
                self._close(group, history)  # the AP has moved on to the next transmission
                return self._open(device, history, now_s, seq)
        if self._is_late(history, bit, now_s, seq):
            history.recent |= bit
            self.late += 1
            return None
        return self._open(device, history, now_s, seq)

    def _awaited(self, group: Group[V], history: _History[V]) -> int:
        live = self._live
        if group.opened_s - live.grew_s < self.window_s:  # APs are waking up, and more may follow
            return live.everyone & ~group.mask
        expected = (history.recent | history.older) & live.mask or live.mask
        return expected & ~group.mask

    def _open(self, device: str, history: _History[V], now_s: float, seq: int | None) -> Group[V]:
        if now_s - history.seen_s > max(STRANGER_S, self.max_age_s):
            history.since_s = now_s
            history.recent = history.older = 0
        history.seen_s = now_s
        self._devices.move_to_end(device)
        group: Group[V] = Group(device, now_s, seq, {})
        if self.window_s:
            if len(history.open) >= MAX_OPEN:
                self._close(history.open[0], history)
            history.open.append(group)
            self._waiting.append((group, history))
        return group

    def _close(self, group: Group[V], history: _History[V]) -> None:
        group.closed = True
        group.missing = (history.recent | history.older) & ~group.mask
        history.open.remove(group)
        history.closed = (_Closed(group.seq, group.opened_s, group.mask), *history.closed[: REMEMBERED - 1])
        if group.opened_s - history.turned_s > LATELY_S:
            history.turned_s = group.opened_s
            history.older, history.recent = history.recent, 0
        history.recent |= group.mask
        self._closed.append(group)

    def _close_with_freshest(self, group: Group[V], history: _History[V], ap: int, value: V) -> None:
        now_s = group.opened_s
        history.freshest[ap] = value, now_s
        group.readings = {n: held for n, (held, at_s) in history.freshest.items() if now_s - at_s <= self.max_age_s}
        group.silence_counts = now_s - history.since_s > self.max_age_s
        group.novelty = 1 / len(group.readings)
        self._closed.append(group)

    def _is_late(self, history: _History[V], bit: int, now_s: float, seq: int | None) -> bool:
        """Whether a reading belongs to a group that has closed. Alone, it would give a second and far worse fix."""
        for closed in history.closed:
            if seq is None:
                return now_s - closed.opened_s < self.window_s / 2 and not (history.recent | history.older) & bit
            if seq == closed.seq:
                return now_s - closed.opened_s < (self.window_s / 2 if closed.mask & bit else LATE_S)
        return False

    def _is_stuck(self, history: _History[V], ap: int, now_s: float) -> bool:
        repeats = history.repeats.setdefault(ap, _Repeats(now_s))
        repeats.count += 1
        if repeats.count <= STUCK_REPEATS or now_s - repeats.since_s < STUCK_S:
            return False
        self.stuck[ap] = history.seen_s = now_s
        self.repeated += 1
        return True
