"""Tells from its `seq` whether a reading is of a transmission that is past, in a fixed space for each device."""

from dataclasses import dataclass

OVERTAKEN, OVERTAKEN_S = 8, 1.0  # an AP that goes back by less than this, and sooner, has only mixed up its messages
RESTART_S = 6.0  # after a longer silence, and longer than the AP is known to lag, a device may count from anywhere
SHORT_LAG_S = 3.0  # a lag this short is likelier than a count that has leapt ahead
MEMORY_STEPS = 20
MAX_LAG_S = 60.0  # a number from longer ago is the count starting over


@dataclass(slots=True)
class Numbering:
    """One device's count. It may skip, wrap at any value, start over, or never move."""

    newest: int
    newest_s: float
    aps: int  # those that have reported the newest
    step_s: float = 0.0  # from one number to the next
    steps: int = 0  # that it is the mean of
    wrapped_at: int | None = None  # the last number before it went back

    def advance(self, seq: int, time_s: float, aps: int) -> None:
        if seq > self.newest:
            self.steps = min(self.steps + 1, MEMORY_STEPS)
            self.step_s += (max(time_s - self.newest_s, 0.0) / (seq - self.newest) - self.step_s) / self.steps
        elif seq < self.newest:
            self.wrapped_at = self.newest
        self.newest, self.newest_s, self.aps = seq, time_s, aps

    def moment_of(self, seq: int, bit: int, waited_s: float, lag_s: float) -> float | None:
        """When that transmission was made, or None if it is a new one. The newest came `waited_s` ago."""
        behind = self.newest - seq
        if self.wrapped_at is not None and self.newest < seq <= self.wrapped_at:
            round_the_wrap = self.wrapped_at - seq + self.newest + 1
            is_too_soon = (
                seq - self.newest - 2
            ) * self.step_s > waited_s and round_the_wrap * self.step_s < SHORT_LAG_S
            if round_the_wrap < seq - self.newest or is_too_soon:
                behind = round_the_wrap
        if behind < 0 or behind * self.step_s > MAX_LAG_S or waited_s > RESTART_S + lag_s:
            return None
        if self.aps & bit:
            is_repeat = behind == 0 and self.steps > 0
            is_overtaken = 0 < behind <= OVERTAKEN and waited_s < min(self.step_s / 2, OVERTAKEN_S)
            if not (is_repeat or is_overtaken):
                return None
        return self.newest_s - behind * self.step_s
