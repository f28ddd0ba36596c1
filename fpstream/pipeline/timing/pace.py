"""How each AP keeps time: its clock, its rate of readings, and how long after their moment they arrive."""

import math

from msgspec import Struct

from fpstream.pipeline.timing.clock import Clock

NOTABLE_S = 0.05  # a shorter delay is the network's usual
AGREE_S = 0.02  # clocks whose offsets are this close are set from one source
LEAST_HIDDEN_S, MOST_HIDDEN_S = 0.025, 3.0  # a lag below the first is none
DISSENT_READINGS, DISSENT_SHARE = 3, 0.05  # of a review's, that must contradict their `seq` before it is given up
SEQ_LAGS = 2.0  # times the least lag that is named
REVIEW_S = 2.0
LEAST_RATE_HZ = 0.01
RATE_MEMORY_S = 30.0  # long enough for an AP that reports every few seconds
PEAK_KEPT = 0.7  # from one review to the next


class Pace(Struct, gc=False):
    """Of one AP."""

    clock: Clock
    rate_hz: float = 0.0
    delay_s: float = 0.0  # the mean
    lag_s: float = 0.0  # the lesser of the last two reviews', which one stall cannot raise
    peak_delay_s: float = 0.0
    hidden_lag_s: float = 0.0  # the part that neither `t` nor `seq` shows, and moving devices do
    smoothing_s: float = 0.0
    has_seq: bool = False
    is_held_up: bool = False  # by the daemon or the broker, so that its delays say nothing of the AP
    # Since the last review:
    readings: int = 0
    total_delay_s: float = 0.0

    @property
    def is_active(self) -> bool:
        return self.readings > 0 or self.rate_hz > LEAST_RATE_HZ

    def note_delay(self, delay_s: float) -> None:
        if delay_s > NOTABLE_S and not self.is_held_up:
            self.total_delay_s += delay_s
            self.peak_delay_s = max(self.peak_delay_s, delay_s)

    def moment(self, t: float, received_s: float) -> float:
        """By its clock. A hidden lag is part of that clock's offset, so it has ended by as much as that falls."""
        if self.is_held_up and self.clock.is_usable:
            return min(t + self.clock.offset_s, received_s)
        before_s, time_s = self.clock.offset_s, self.clock.moment(t, received_s)
        if self.hidden_lag_s and (fall_s := before_s - self.clock.offset_s) > NOTABLE_S:
            self.set_hidden_lag(self.hidden_lag_s - fall_s)
        return time_s

    def set_hidden_lag(self, lag_s: float) -> None:
        self.hidden_lag_s = min(lag_s, MOST_HIDDEN_S) if lag_s > LEAST_HIDDEN_S else 0.0

    def own_time(self, time_s: float) -> float:
        """The `t` that a reading with this moment came with."""
        return time_s + self.hidden_lag_s - self.clock.offset_s

    def agrees_with(self, other: "Pace") -> bool:
        """If so, their own times can be compared."""
        both_are_usable = self.clock.is_usable and other.clock.is_usable
        return both_are_usable and abs(self.clock.offset_s - other.clock.offset_s) < AGREE_S


class Paces:
    def __init__(self, aps: int) -> None:
        self.of = [Pace(Clock()) for _ in range(aps)]
        self.any_smoothed = False
        self.laggards = 0  # as a bit mask
        self.dissent = 0  # readings since the last review whose `t` contradicts their `seq`
        self.doubt_s = 0.0  # of every scan's time
        self.seq_is_moment = True  # false where APs number their rounds alike, but measure one after another
        self._started_s = self._reviewed_s = math.inf

    def add_hidden_lag(self, ap: int, lag_s: float) -> None:
        """Only the APs' differences can be seen, so the promptest is taken to have none."""
        lags_s = [pace.hidden_lag_s + lag_s * (n == ap) for n, pace in enumerate(self.of)]
        shared_s = min((its_s for its_s, pace in zip(lags_s, self.of, strict=True) if pace.is_active), default=0.0)
        for pace, its_s in zip(self.of, lags_s, strict=True):
            pace.set_hidden_lag(its_s - shared_s)

    def give_up_seq(self) -> None:
        self.seq_is_moment = False
        for pace in self.of:
            pace.delay_s = pace.lag_s = pace.peak_delay_s = pace.total_delay_s = 0.0  # which were judged by it

    def review(self, now_s: float, late_s: float) -> None:
        self._started_s = min(self._started_s, now_s)
        self._reviewed_s = min(self._reviewed_s, now_s)
        if (span_s := now_s - self._reviewed_s) < REVIEW_S:
            return
        self._reviewed_s = now_s
        self._review_seq(late_s)
        share = min(span_s / min(now_s - self._started_s, RATE_MEMORY_S), 1.0)
        for pace in self.of:
            pace.rate_hz += share * (pace.readings / span_s - pace.rate_hz)
            if pace.readings:
                delay_s = pace.total_delay_s / pace.readings
                pace.lag_s = min(delay_s, pace.delay_s)
                pace.delay_s = delay_s
                pace.peak_delay_s *= PEAK_KEPT
                pace.readings, pace.total_delay_s = 0, 0.0
        self.laggards = sum(1 << ap for ap, pace in enumerate(self.of) if pace.lag_s > late_s)

    def _review_seq(self, late_s: float) -> None:
        """Once APs prove to lag after all, their `seq` gets another chance."""
        dissent, self.dissent = self.dissent, 0
        if dissent >= max(DISSENT_READINGS, DISSENT_SHARE * sum(pace.readings for pace in self.of)):
            self.give_up_seq()
        elif not self.seq_is_moment and any(pace.has_seq and pace.hidden_lag_s > SEQ_LAGS * late_s for pace in self.of):
            self.seq_is_moment = True
            for pace in self.of:
                if pace.has_seq:
                    pace.set_hidden_lag(0.0)
