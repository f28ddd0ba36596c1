"""Readings that are means over the last seconds trail a device that moves, and go on doing so once it has stopped.

While they do, its fixes drift away from their own recent mean, and the ellipse grows with that drift.
"""

import math

from fpstream.model.compiling import jitable
from fpstream.model.matrix import Symmetric, Vector, isotropic, trace
from fpstream.model.numeric import Record

MEMORY = 0.5  # of the time that the readings are averaged over
WANDER = 0.22  # of a fix's RMS error: a still device's fixes drift by this much
NOISES = 1.5  # or by this many times what they are seen to scatter by
GROWTH = 12.0  # early on, the readings show little of a move
MOST_M = 3.5  # as a standard deviation: the way from one room to another


class Trail(Record, gc=False):
    x_m: float  # the fixes' recent mean
    y_m: float
    drift_m: float  # of the last fix from it


@jitable
def follow(trail: Trail, fix: Vector, dt_s: float, smoothing_s: float) -> None:
    keep = math.exp(-dt_s / (MEMORY * smoothing_s)) if smoothing_s else 0.0
    drift = Vector(keep * (fix.x - trail.x_m), keep * (fix.y - trail.y_m))
    trail.x_m = fix.x - drift.x
    trail.y_m = fix.y - drift.y
    trail.drift_m = math.hypot(drift.x, drift.y)


@jitable
def allowance(trail: Trail, cov: Symmetric, noise_m: float) -> Symmetric:
    """In every direction, since a mean of two places' RSSI need not lie between them."""
    excess_m = max(trail.drift_m - max(WANDER * math.sqrt(trace(cov)), NOISES * noise_m), 0.0)
    return isotropic(min(GROWTH * excess_m, MOST_M) ** 2)
