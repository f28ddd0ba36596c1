"""Which APs have published lately, and which ought to have. Sets of APs are bit masks."""

import math
from collections.abc import Iterator

LIVE_S = 10.0  # a few missed heartbeats
LIVE_GAPS = 2.5  # or this many of the AP's own, where it publishes more seldom
MAX_GAP_S = 120.0


def members(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


class Liveness:
    def __init__(self, aps: int) -> None:
        self.everyone = (1 << aps) - 1
        self.mask = 0
        self.grew_s = -math.inf  # when an AP last came to life
        self._heard_s = [-math.inf] * aps
        self._gaps_s = [(0.0, 0.0)] * aps  # its last two of over a second
        self._promised_s = [-math.inf] * aps  # until when it has said that it is up
        self._beating = 0  # APs that speak up with no device about, so that their silence is a fault
        self._listening_s = math.inf  # since when
        self._is_busy = False  # some AP has had readings since the last check
        self._busy_s = 0  # checks, a second apart, that found it so
        self._busy_when_live = [0] * aps

    def published(self, ap: int, now_s: float, *, has_readings: bool = True) -> None:
        self._is_busy |= has_readings
        if (gap_s := now_s - self._heard_s[ap]) > 1:
            _, last_s = self._gaps_s[ap]
            self._gaps_s[ap] = last_s, gap_s if gap_s < MAX_GAP_S else 0.0
        self._heard_s[ap] = now_s
        if not self.mask >> ap & 1:
            self.mask |= 1 << ap
            self.grew_s = now_s

    def beat(self, ap: int, now_s: float, alive_for_s: float | None) -> None:
        """A message with no reading, which may say for how long the AP is up: for 0 s, if it is a last will."""
        self._beating |= 1 << ap
        self.published(ap, now_s, has_readings=False)
        if alive_for_s is not None:
            self._promised_s[ap] = now_s + alive_for_s
        if alive_for_s == 0:
            self._heard_s[ap] = -math.inf
            self.mask &= ~(1 << ap)

    def listen_anew(self, now_s: float) -> None:
        """Until now, nothing could have been heard."""
        self._listening_s = now_s

    def check(self, now_s: float) -> None:
        """Once a second."""
        self._listening_s = min(self._listening_s, now_s)
        self._busy_s += self._is_busy
        self._is_busy = False
        for ap in members(self.mask):
            if now_s - self._heard_s[ap] < 1:
                self._busy_when_live[ap] = self._busy_s
            elif now_s >= max(self._heard_s[ap] + self._patience_s(ap), self._promised_s[ap]):
                self.mask &= ~(1 << ap)

    def silent(self, now_s: float) -> list[int]:
        """An AP that only ever publishes readings is not missed while no other AP has any."""
        return [
            ap
            for ap in members(self.everyone & ~self.mask)
            if now_s - self._listening_s >= self._patience_s(ap)
            and (self._beating >> ap & 1 or self._busy_s - self._busy_when_live[ap] >= LIVE_S - 1)
        ]

    def _patience_s(self, ap: int) -> float:
        return max(LIVE_S, LIVE_GAPS * min(self._gaps_s[ap]))
