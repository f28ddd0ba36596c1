"""Segments and walls, seen from above."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fpsim.scene import Wall

Real = NDArray[np.float64]
Mask = NDArray[np.bool_]


def crossing(start: Real, end: Real, wall: Wall) -> tuple[Real, Mask]:
    """How far along each segment the wall's line lies, and whether the wall itself is crossed."""
    step, along, gap = end - start, np.subtract(wall.end, wall.start), wall.start - start
    cross = step[:, 0] * along[1] - step[:, 1] * along[0]
    cross[cross == 0] = 1e-12
    share = (gap[:, 0] * along[1] - gap[:, 1] * along[0]) / cross
    on_wall = (gap[:, 0] * step[:, 1] - gap[:, 1] * step[:, 0]) / cross
    return share.clip(0, 1), (share > 0) & (share < 1) & (on_wall >= 0) & (on_wall <= 1)


def crossings(start: Real, end: Real, walls: Sequence[Wall]) -> Real:
    """How many walls each segment passes through."""
    count: Real = np.sum([crossing(start, end, wall)[1] for wall in walls], axis=0)
    return count


def is_within(xy: Real, walls: Sequence[Wall], margin_m: float) -> Mask:
    """Which points lie inside a ring of walls, with that much room along each axis."""
    nearby = (xy[:, None] + margin_m * np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])).reshape(-1, 2)
    is_inside: Mask = crossings(nearby, nearby + np.array([1e6, 1234.5]), walls) % 2 == 1
    return np.asarray(is_inside.reshape(-1, 4).all(axis=1))
