"""Feeds systemd's watchdog while the hot loop works, so that it restarts one that stops or keeps failing."""

import math

from fpstream.service import systemd
from fpstream.service.schedule import Every

STUCK_AFTER = 3  # failed turns in a row; one or two may be the fault of a single message
EARLY = 0.9  # of the interval, since a turn may be under way when it ends


class Watchdog:
    def __init__(self) -> None:
        interval_s = systemd.watchdog_interval_s()
        self._is_watched = interval_s is not None
        self._meals = Every(EARLY * (interval_s or math.inf))
        self._failures = 0

    @property
    def next_s(self) -> float:
        return self._meals.next_s

    def note_failure(self) -> None:
        self._failures += 1

    def note_success(self) -> None:
        self._failures = 0

    def feed(self, now_s: float) -> None:
        if self._meals.take_turn(now_s) and self._is_watched and self._failures < STUCK_AFTER:
            systemd.notify("WATCHDOG=1")
