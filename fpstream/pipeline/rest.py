"""Where a device has been since it last moved. One fix wanders across an edge, and their mean does not."""

import math
from typing import Self

from msgspec import Struct

from fpstream.model.fixes import Fix
from fpstream.model.matrix import Symmetric, Vector, mahalanobis2

MOVED = 6.0  # the squared Mahalanobis distance of a fix from the mean: the mean has left its 95% ellipse
MEMORY_S = 120.0  # a move that is too short to notice still shows in the end


class Leaning(Struct, gc=False):
    """Fixes in a row that put a device on the other side of a zone's edge."""

    since_s: float  # the time of the fix before them
    clear_fixes: int = 0  # the last so many left no doubt


class Rest(Struct, gc=False):
    x: float
    y: float
    floor: int
    since_s: float
    last_s: float
    before_s: float  # the time of the fix before the last
    room_m: float = 0.0  # no zone's edge is nearer than this, and nothing was in doubt when it was measured
    z: float = 0.0  # of the last fix
    z_sd: float = 0.0

    @classmethod
    def at(cls, fix: Fix) -> Self:
        return cls(fix.x, fix.y, fix.floor, fix.t, fix.t, fix.t, z=fix.z, z_sd=fix.z_sd)

    @property
    def lasted_s(self) -> float:
        return self.last_s - self.since_s

    def follow(self, fix: Fix, cov: Symmetric) -> None:
        """Later fixes count for more, since the first were taken while the device was still arriving."""
        dx, dy = fix.x - self.x, fix.y - self.y
        if fix.floor != self.floor or mahalanobis2(Vector(dx, dy), cov) > MOVED:
            self.room_m *= fix.floor == self.floor
            self.floor, self.since_s, share = fix.floor, fix.t, 1.0
        else:
            dt_s = max(fix.t - self.last_s, 0.0)
            share = dt_s / (dt_s + min(self.lasted_s / 2, MEMORY_S)) if dt_s else 0.0
        self.x += share * dx
        self.y += share * dy
        self.room_m -= share * math.hypot(dx, dy)
        self.z, self.z_sd = fix.z, fix.z_sd
        self.before_s, self.last_s = self.last_s, fix.t
