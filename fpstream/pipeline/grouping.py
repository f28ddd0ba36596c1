"""Collects the APs' readings of one transmission into a group. Sets of APs are bit masks."""

import math
from collections import OrderedDict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Generic, TypeVar

LIVE_S = 10.0
LATELY_S = 2.0  # an AP is expected for one to two of these after it last heard a device
STRANGER_S = 6.0  # a device that was silent for longer may be anywhere, so it is treated as new
LATE_S = 1.0  # how long a closed group's `seq` is remembered
MAX_OPEN = 8  # groups of one device
STUCK_REPEATS, STUCK_S = 5, 2.0  # noise never repeats, so this many identical snapshots are a frozen buffer

V = TypeVar("V")


def members(mask: int) -> Iterator[int]:
    while mask:
        yield (mask & -mask).bit_length() - 1
        mask &= mask - 1


class Liveness:
    """Which APs have published lately."""

    def __init__(self, aps: int) -> None:
        self.everyone = (1 << aps) - 1
        self.mask = 0
        self.grew_s = -math.inf
        self.heard_s = [-math.inf] * aps
        self._check_s = math.inf

    def published(self, ap: int, now_s: float) -> None:
        self.heard_s[ap] = now_s
        if not self.mask >> ap & 1:
            self.mask |= 1 << ap
            self.grew_s, self._check_s = now_s, min(self._check_s, now_s + LIVE_S)

    def expire(self, now_s: float) -> None:
        if now_s >= self._check_s:
            self.mask = sum(1 << ap for ap in members(self.mask) if now_s - self.heard_s[ap] < LIVE_S)
            self._check_s = min((self.heard_s[ap] for ap in members(self.mask)), default=math.inf) + LIVE_S


@dataclass(slots=True, eq=False)
class Group(Generic[V]):
    device: str
    opened_s: float
    seq: int | None
    readings: dict[int, V]
    mask: int = 0
    closed: bool = False
    missing: int = 0  # APs that heard the device lately but not this time: a lost packet as likely as not
    silence_counts: bool = True
    novelty: float = 1.0  # the share of the readings that no earlier group had


@dataclass(slots=True)
class _History(Generic[V]):
    since_s: float
    seen_s: float
    turned_s: float
    recent: int = 0
    older: int = 0
    open: list[Group[V]] = field(default_factory=list)
    closed: tuple[tuple[int | None, float, int], ...] = ()  # seq, opening time and APs of the last few groups
    freshest: dict[int, tuple[V, float]] = field(default_factory=dict)
    signatures: dict[int, float] = field(default_factory=dict)
    repeats: dict[int, tuple[int, float]] = field(default_factory=dict)


class Grouper(Generic[V]):
    """With a window of 0, every reading closes a group that also holds each other AP's freshest one."""

    def __init__(self, liveness: Liveness, window_s: float, max_age_s: float, limit: int) -> None:
        self._live, self.window_s, self.max_age_s, self.limit = liveness, window_s, max_age_s, limit
        self._devices: OrderedDict[str, _History[V]] = OrderedDict()
        self._waiting: deque[tuple[Group[V], _History[V]]] = deque()
        self._complete: list[tuple[Group[V], _History[V]]] = []
        self._closed: list[Group[V]] = []
        self.late = 0
        self.stuck: dict[int, float] = {}  # AP -> when it last repeated itself
        self.repeated = 0

    def add(self, device: str, ap: int, value: V, now_s: float, seq: int | None = None, signature: float = 0.0) -> None:
        """`signature`, unless 0, is a number that only identical snapshots share."""
        history = self._devices.get(device)
        if history is None:
            while len(self._devices) >= self.limit:
                self._devices.popitem(last=False)
            history = self._devices[device] = _History(now_s, now_s, now_s)
        if signature:
            if history.signatures.get(ap) != signature:
                history.signatures[ap] = signature
                if history.repeats:
                    history.repeats.pop(ap, None)
            elif self._is_stuck(history, ap, now_s):
                return
        bit = 1 << ap
        for group in history.open:
            if seq == group.seq or seq is None or group.seq is None:
                if not group.mask & bit:
                    break
                if seq is not None and seq == group.seq and now_s - group.opened_s < self.window_s / 2:
                    return  # the same transmission again, as when it is heard on two channels
                self._close(group, history)  # the AP has moved on to the next transmission
                group = self._open(device, history, bit, now_s, seq)  # noqa: PLW2901
                break
        else:
            if self._is_late(history, bit, now_s, seq):
                history.recent |= bit
                self.late += 1
                return
            group = self._open(device, history, bit, now_s, seq)
        group.readings[ap] = value
        group.mask |= bit
        if not self.window_s:
            self._fill(group, history, ap, value)
        elif not self._awaited(group, history):
            self._complete.append((group, history))

    def due(self, now_s: float) -> list[Group[V]]:
        """The groups that are complete or out of time. Completeness is judged here, after all that was waiting."""
        for group, history in self._complete:
            if not group.closed and not self._awaited(group, history):
                self._close(group, history)
        self._complete.clear()
        waiting = self._waiting
        while waiting and (waiting[0][0].closed or now_s >= waiting[0][0].opened_s + self.window_s):
            group, history = waiting.popleft()
            if not group.closed:
                self._close(group, history)
        closed, self._closed = self._closed, []
        return closed

    @property
    def deadline_s(self) -> float:
        return self._waiting[0][0].opened_s + self.window_s if self._waiting else math.inf

    def expire(self, now_s: float) -> None:
        while self._devices and now_s - next(iter(self._devices.values())).seen_s > max(60.0, self.max_age_s):
            self._devices.popitem(last=False)

    def _awaited(self, group: Group[V], history: _History[V]) -> int:
        live = self._live
        if group.opened_s - live.grew_s < self.window_s:  # APs are waking up, and more may follow
            return live.everyone & ~group.mask
        return ((history.recent | history.older) & live.mask or live.mask) & ~group.mask

    def _open(self, device: str, history: _History[V], bit: int, now_s: float, seq: int | None) -> Group[V]:
        if now_s - history.seen_s > max(STRANGER_S, self.max_age_s):
            history.since_s, history.recent, history.older = now_s, 0, 0
        history.seen_s = now_s
        if device in self._devices:
            self._devices.move_to_end(device)
        group: Group[V] = Group(device, now_s, seq, {}, bit)
        if self.window_s:
            if len(history.open) >= MAX_OPEN:
                self._close(history.open[0], history)
            history.open.append(group)
            self._waiting.append((group, history))
        return group

    def _close(self, group: Group[V], history: _History[V]) -> None:
        group.closed, group.missing = True, (history.recent | history.older) & ~group.mask
        history.open.remove(group)
        history.closed = ((group.seq, group.opened_s, group.mask), *history.closed[:2])
        if group.opened_s - history.turned_s > LATELY_S:
            history.turned_s, history.older, history.recent = group.opened_s, history.recent, 0
        history.recent |= group.mask
        self._closed.append(group)

    def _fill(self, group: Group[V], history: _History[V], ap: int, value: V) -> None:
        now_s = group.opened_s
        history.freshest[ap] = value, now_s
        group.readings = {n: held for n, (held, at_s) in history.freshest.items() if now_s - at_s <= self.max_age_s}
        group.silence_counts, group.novelty = now_s - history.since_s > self.max_age_s, 1 / len(group.readings)
        self._closed.append(group)

    def _is_late(self, history: _History[V], bit: int, now_s: float, seq: int | None) -> bool:
        """Whether a reading belongs to a group that has closed. Alone, it would give a second and far worse fix."""
        for its_seq, opened_s, mask in history.closed:
            if seq is None:
                return now_s - opened_s < self.window_s / 2 and not (history.recent | history.older) & bit
            if seq == its_seq:
                return now_s - opened_s < (self.window_s / 2 if mask & bit else LATE_S)
        return False

    def _is_stuck(self, history: _History[V], ap: int, now_s: float) -> bool:
        count, since_s = history.repeats.get(ap, (0, now_s))
        history.repeats[ap] = count + 1, since_s
        if count < STUCK_REPEATS or now_s - since_s < STUCK_S:
            return False
        self.stuck[ap], history.seen_s = now_s, now_s
        self.repeated += 1
        return True
