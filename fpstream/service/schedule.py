"""When the hot loop runs. Times are those of the monotonic clock, which is the event loop's."""

import asyncio
import time


class Alarm:
    """Wakes a sleeper at a time, or when it is rung."""

    def __init__(self) -> None:
        self._rung = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None

    def ring(self) -> None:
        self._rung.set()

    async def sleep_until(self, wanted_s: float) -> None:
        """May end early: a timer that is due sooner is left running, since setting one costs more than waking."""
        if not (self._timer and time.monotonic() < self._timer.when() <= wanted_s):
            if self._timer:
                self._timer.cancel()
            self._timer = asyncio.get_running_loop().call_at(wanted_s, self.ring)
        self._rung.clear()
        await self._rung.wait()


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
