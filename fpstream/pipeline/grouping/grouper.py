"""Sorts readings into groups, and closes each when no more can be expected."""

import math
from collections import OrderedDict, deque
from collections.abc import Collection
from heapq import heapify, heappop, heappush
from itertools import count

from fpstream.model.observations import Batch, Reading
from fpstream.pipeline.grouping import bursts, closing
from fpstream.pipeline.grouping.group import SAME_S, Group
from fpstream.pipeline.grouping.history import History, is_most
from fpstream.pipeline.grouping.lateness import Lateness
from fpstream.pipeline.grouping.repeats import Repeats
from fpstream.pipeline.liveness import Liveness, members
from fpstream.pipeline.timing.pace import Paces

FORGET_S = 600.0  # twice the slowest rhythm that is learned
MAX_OPEN = 128  # groups of one device: 50 Hz, from APs that flush every 2 s


class Grouper:
    """With a window of 0, every reading closes a group of its own."""

    def __init__(self, liveness: Liveness, paces: Paces) -> None:
        self.window_s = 0.0
        self.max_age_s: float | None = None
        self.limit = 0
        self.late = self.superseded = self.repeated = 0  # readings
        self.stuck: dict[int, float] = {}  # AP -> when it last repeated itself
        self.closed: deque[Group] = deque()  # in order, for the caller to take
        self._live, self._paces, self._lateness = liveness, paces, Lateness(paces)
        self._devices: OrderedDict[str, History] = OrderedDict()
        self._waiting: list[tuple[float, int, Group, History]] = []  # a heap, by deadline
        self._order = count()
        self._complete: list[tuple[Group, History]] = []

    @property
    def deadline_s(self) -> float:
        """When `close_due` next has work."""
        return self._waiting[0][0] if self._waiting else math.inf

    def aps_hearing(self, device: str) -> int:
        history = self._devices.get(device)
        return history.heard if history else 0

    def aps_slower_than(self, device: str, gap_s: float) -> int:
        """Of those that hear it, the ones that leave longer between two readings."""
        history = self._devices.get(device)
        return sum(1 << ap for ap in members(history.heard) if history.latest[ap].gap_s > gap_s) if history else 0

    def add(self, batch: Batch, *, is_timed: bool) -> None:
        """Its readings that have observations, once each has its moment."""
        ap, received_s, bit = batch.ap, batch.received_s, 1 << batch.ap
        prompt = self._live.mask & ~self._paces.laggards
        is_by_seq = is_timed and self._paces.seq_is_moment
        for reading in batch.readings:
            if not reading.observations:
                continue
            history = self._devices.get(reading.device) or self._meet(reading, batch.partition)
            if before := history.latest.get(ap):
                reading.gap_s = reading.time_s - before.time_s
                if before.checksum == reading.checksum and before.observations == reading.observations:
                    if self._is_stuck(history, ap, reading):
                        continue
                elif history.repeats:
                    history.repeats.pop(ap, None)
            # Most readings join the newest group by their `seq`, and need no closer look.
            newest = history.open[-1] if history.open and is_by_seq and reading.seq is not None else None
            is_usual = newest and newest.seq == reading.seq and not newest.mask & bit
            group = newest if is_usual else self._group_for(history, reading, ap, received_s, is_timed)
            if not group:
                continue
            group.readings[ap] = reading
            group.mask |= bit
            if received_s - group.time_s > SAME_S or group.time_s - reading.time_s > SAME_S:
                self._lateness.note_joining(group, reading, ap, received_s)
            if not self.window_s:
                self._close(group, history)
            elif not history.awaited & prompt & ~group.mask:
                self._complete.append((group, history))

    def close_due(self, now_s: float) -> None:
        """Those that are complete or out of time. Completeness is judged here, after all that was waiting."""
        for group, history in self._complete:
            if not group.is_closed and not self._awaits_more(group, history):
                self._close(group, history)
        self._complete.clear()
        while self._waiting:
            deadline_s, _, group, history = self._waiting[0]
            if not group.is_closed and now_s < deadline_s:
                break
            heappop(self._waiting)
            if group.is_closed:
                continue
            if not group.is_patient:
                self._lateness.wait_for_laggards(group, history.heard & self._live.mask, self.window_s)
            if group.deadline_s > deadline_s:
                heappush(self._waiting, (group.deadline_s, next(self._order), group, history))
            else:
                self._close(group, history)

    def expire(self, now_s: float) -> None:
        while self._devices and now_s - next(iter(self._devices.values())).seen_s > FORGET_S:
            self._devices.popitem(last=False)

    def forget(self, partitions: Collection[int]) -> None:
        """Their devices, with all readings that have given no scan yet."""
        self._devices = OrderedDict(entry for entry in self._devices.items() if entry[1].partition not in partitions)
        self.closed = deque(group for group in self.closed if group.partition not in partitions)
        self._waiting = [entry for entry in self._waiting if entry[-1].partition not in partitions]
        heapify(self._waiting)

    def _meet(self, reading: Reading, partition: int) -> History:
        while len(self._devices) >= self.limit:
            self._devices.popitem(last=False)
        history = self._devices[reading.device] = History(reading.time_s, reading.time_s, partition)
        return history

    def _is_stuck(self, history: History, ap: int, reading: Reading) -> bool:
        if not history.repeats.setdefault(ap, Repeats(reading.time_s)).is_stuck(reading):
            return False
        self.stuck[ap] = history.seen_s = reading.time_s
        self._devices.move_to_end(reading.device)
        self.repeated += 1
        reading.observations = []
        return True

    def _group_for(
        self, history: History, reading: Reading, ap: int, received_s: float, is_timed: bool
    ) -> Group | None:
        """None for a reading that joins none."""
        seq = reading.seq if self._paces.seq_is_moment else None
        if history.open:
            newest = history.open[-1]
            if history.is_bursty and not is_timed:
                group = self._in_burst(history, reading, ap)
            elif seq is not None and newest.seq is not None:
                group = newest if seq == newest.seq else next((g for g in history.open if g.seq == seq), None)
                if group and group.mask >> ap & 1:
                    if received_s - group.arrived_s < self.window_s / 2 or history.has_counted:
                        return None  # the same transmission again, as when it is heard on two channels
                    self._close(group, history)  # its `seq` never moves
                    group = None
            elif is_timed or newest.is_patient or self._paces.of[ap].hidden_lag_s:
                group = history.open_at(reading.time_s, ap, self.window_s)
            else:
                group = self._by_arrival(history, reading, ap)
            if group:
                return group
        if self.window_s and self._lateness.set_aside(history, reading, ap, received_s, is_timed, self.window_s):
            self.late += 1
            return None
        return self._open(
            history, Group(reading.device, history.partition, seq, reading.time_s, received_s, is_timed, {})
        )

    def _by_arrival(self, history: History, reading: Reading, ap: int) -> Group | None:
        """The oldest open group, unless the AP has moved on to the next transmission."""
        group = history.open[0]
        if not group.mask >> ap & 1:
            if not history.has_missed_a_beat(reading.time_s - group.time_s):
                return group
        elif bursts.follows_at_once(group, reading, ap) and not is_most(group.mask, history.heard or self._live.mask):
            history.is_bursty = True
            return self._supersede(group, reading, ap)
        self._close(group, history)
        return None

    def _in_burst(self, history: History, reading: Reading, ap: int) -> Group | None:
        group = history.open[-1]
        if bursts.goes_on(group, reading, ap):
            return self._supersede(group, reading, ap)
        history.is_bursty = False  # the device is only quick
        self._close(group, history)
        return None

    def _supersede(self, group: Group, reading: Reading, ap: int) -> Group:
        self.superseded += bursts.supersede(group, reading, ap)
        return group

    def _open(self, history: History, group: Group) -> Group:
        if history.last and not history.open and group.time_s - history.last.time_s > SAME_S:
            history.note_silence(group.time_s, group.time_s - history.last.time_s)
            history.is_bursty |= self.window_s > 0 and bursts.may_be_backlog(group, history)
        history.seen_s = group.arrived_s
        self._devices.move_to_end(group.device)
        if history.open and not group.is_timed:
            bursts.date_back(group, history)
        if len(history.open) >= MAX_OPEN:
            self._close(history.open[0], history)
        history.open.append(group)
        if self.window_s:
            wait_s = min(bursts.WAIT_S, self.window_s) if history.is_bursty else history.wait_s(self.window_s)
            group.deadline_s = group.arrived_s + wait_s
            heappush(self._waiting, (group.deadline_s, next(self._order), group, history))
        return group

    def _awaits_more(self, group: Group, history: History) -> bool:
        live = self._live
        if history.is_bursty and not group.is_timed:
            return True
        if group.arrived_s - live.grew_s < self.window_s:  # APs are waking up, and more may follow
            return bool(live.everyone & ~group.mask)
        awaited = history.heard if group.is_patient else history.awaited
        missing = (awaited & live.mask or live.mask) & ~group.mask
        if missing and not group.is_patient and is_most(group.mask, history.heard | missing):
            missing &= ~self._paces.laggards
        return bool(missing)

    def _close(self, group: Group, history: History) -> None:
        history.open.remove(group)
        group.is_closed = True
        if history.open:  # scans come in the order of their moments
            for earlier in sorted(history.open, key=lambda other: other.time_s):
                if earlier.time_s < group.time_s and not earlier.is_closed:
                    self._close(earlier, history)
        if group.is_spread:
            closing.settle_moment(group, history)
        if history.is_bursty:
            bursts.settle(group, history)
        elif self._paces.laggards:
            group.doubt_s = max(group.doubt_s, self._lateness.doubt_s(group, history))
        group.is_told = closing.count_and_tell(group, history) or not self.window_s
        closing.complete(group, history, self.max_age_s, carries_all=not self.window_s)
        self.closed.append(group)
