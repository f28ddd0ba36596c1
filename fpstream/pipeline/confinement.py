"""Keeps fixes where one can be. The map's cells do so roughly, but a track may still cut a corner."""

from collections.abc import Mapping, Sequence

import numpy as np

from fpstream.estimators.ellipse import r95_m
from fpstream.model.matrix import Symmetric, Vector, outer, plus, store, symmetric_of
from fpstream.model.numeric import Index, Real, Records
from fpstream.model.regions import Region


def confine(tracked: Records, floors: Sequence[int], regions: Mapping[int, Region]) -> None:
    """Move each Tracked to the nearest such point. Its ellipse grows by the way, so that it still holds the old one."""
    for floor_index in set(tracked["floor_index"].tolist()):
        if not (region := regions.get(floors[floor_index])):
            continue
        rows = np.flatnonzero(tracked["found"] & (tracked["floor_index"] == floor_index))
        _move(tracked, rows, region, "raw_x_m", "raw_y_m")
        moved, ways_m = _move(tracked, rows, region, "x_m", "y_m")
        for row, way_m in zip(moved.tolist(), ways_m.tolist(), strict=True):
            cov = Symmetric(*plus(symmetric_of(tracked["cov"][row]), outer(Vector(*way_m))))
            store(tracked["cov"][row], cov)
            tracked["r95_m"][row] = r95_m(cov)


def _move(tracked: Records, rows: Index, region: Region, x: str, y: str) -> tuple[Index, Real]:
    """Returns the rows that were outside, and how far (N, 2) each was moved."""
    xy = np.column_stack([tracked[x][rows], tracked[y][rows]])
    if (is_inside := region.holds(xy)).all():
        return rows[:0], xy[:0]
    outside, nearest = rows[~is_inside], region.nearest(xy[~is_inside])
    tracked[x][outside], tracked[y][outside] = nearest.T
    return outside, nearest - xy[~is_inside]
