"""Choosing among a map's suggested places, when some have been surveyed or promised since it was built."""

import math
import statistics
from collections.abc import Sequence

Place = tuple[float, float, int]  # x, y and floor

LEAST_ROOM_M = 1.5
ROOM_SHARE = 0.6  # of the usual gap between the suggestions


def room_m(suggested: Sequence[Place]) -> float:
    """How near another place may be before one adds little."""
    gaps_m = [
        min((math.dist(place, other) for other in suggested if other != place and other[2] == place[2]), default=0.0)
        for place in suggested
    ]
    return max(ROOM_SHARE * statistics.median(gaps_m or [0.0]), LEAST_ROOM_M)


def is_apart(place: Place, taken: Sequence[Place], by_m: float) -> bool:
    return all(other[2] != place[2] or math.dist(place, other) > by_m for other in taken)


def first_apart(suggested: Sequence[Place], taken: Sequence[Place], floor: int) -> Place | None:
    """Those on that floor come first."""
    by_m = room_m(suggested)
    left = (place for place in suggested if is_apart(place, taken, by_m))
    return min(left, key=lambda place: place[2] != floor, default=None)
