"""How each AP keeps time: its clock, its rate of readings, and how long after their moment they arrive."""

import math

from msgspec import Struct

from fpstream.pipeline.timing.clock import Clock

NOTABLE_S = 0.05  # a shorter delay is the network's usual
AGREE_S = 0.02  # clocks whose offsets are this close are set from one source
REVIEW_S = 2.0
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
    # Since the last review:
    readings: int = 0
    total_delay_s: float = 0.0

    def note_delay(self, delay_s: float) -> None:
        if delay_s > NOTABLE_S:
            self.total_delay_s += delay_s
            self.peak_delay_s = max(self.peak_delay_s, delay_s)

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
        self.doubt_s = 0.0  # of every scan's time
        self.seq_is_moment = True  # false where APs number their rounds alike, but measure one after another
        self._started_s = self._reviewed_s = math.inf

    def review(self, now_s: float, late_s: float) -> None:
        self._started_s = min(self._started_s, now_s)
        self._reviewed_s = min(self._reviewed_s, now_s)
        if (span_s := now_s - self._reviewed_s) < REVIEW_S:
            return
        self._reviewed_s = now_s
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
