"""When the hot loop runs. Times are those of the monotonic clock, which is the event loop's."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Coroutine

Task = Callable[[], Coroutine[None, None, None]]  # that runs beside the hot loop


class Alarm:
    """Wakes a sleeper at a time, or when it is rung."""

    def __init__(self) -> None:
        self._sleeper: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None

    def ring(self) -> None:
        if self._sleeper and not self._sleeper.done():
            self._sleeper.set_result(None)

    def sleep_until(self, wanted_s: float) -> Awaitable[None]:
        """May end early: a timer that is due sooner is left running, since setting one costs more than waking."""
        loop = asyncio.get_running_loop()
        if not self._timer or wanted_s < self._timer.when():
            if self._timer:
                self._timer.cancel()
            self._timer = loop.call_at(wanted_s, self._on_time)
        self._sleeper = loop.create_future()
        return self._sleeper

    def _on_time(self) -> None:
        self._timer = None
        self.ring()


class Allowance:
    """Turns may come at any pace for a while, and after that one in each interval."""

    def __init__(self, interval_s: float, at_once: int) -> None:
        self._interval_s, self._saved_s = interval_s, at_once * interval_s
        self.next_s = -math.inf  # when a turn is next allowed

    def is_used_up(self, now_s: float) -> bool:
        """Whether less than one turn is saved."""
        return self.next_s > now_s - self._interval_s

    def take_turn(self, now_s: float) -> None:
        """One may be taken too soon, which delays the next by no more than an interval."""
        self.next_s = min(max(self.next_s, now_s - self._saved_s), now_s) + self._interval_s


class Every:
    """A chore that is due at once, and then at intervals."""

    def __init__(self, interval_s: float) -> None:
        self._interval_s = interval_s
        self.next_s = 0.0

    def take_turn(self, now_s: float) -> bool:
        is_due = now_s >= self.next_s
        if is_due:
            self.next_s = now_s + self._interval_s
        return is_due
