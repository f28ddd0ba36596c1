"""Which APs have published lately. Sets of APs are bit masks."""

import math
from collections.abc import Iterator

LIVE_S = 10.0  # a few missed heartbeats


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
        self._check_s = math.inf  # no AP can fall silent before this

    def published(self, ap: int, now_s: float) -> None:
        self._heard_s[ap] = now_s
        if not self.mask >> ap & 1:
            self.mask |= 1 << ap
            self.grew_s = now_s
            self._check_s = min(self._check_s, now_s + LIVE_S)

    def expire(self, now_s: float) -> None:
        if now_s >= self._check_s:
            self.mask = sum(1 << ap for ap in members(self.mask) if now_s - self._heard_s[ap] < LIVE_S)
            self._check_s = min((self._heard_s[ap] for ap in members(self.mask)), default=math.inf) + LIVE_S
