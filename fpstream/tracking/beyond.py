"""Widens the ellipse of a device that may be beyond the map's edge, so that it reaches out there."""

from fpstream.estimators.protocol import Estimate
from fpstream.model.compiling import jitable
from fpstream.model.matrix import Symmetric, plus, store, times
from fpstream.model.numeric import Record

MEMORY_FIXES = 4.0
# Log odds of being inside. The ellipse starts to grow below the first, at a chance of 6%, and is whole at the second.
DOUBTFUL, UNSURE = 2.8, 2.2
LEFT = 1.2  # a device that was inside keeps its zones down to this, since a pocket is the likelier cause
SURELY_INSIDE = 3.6
OFFSET_FIXES = 10.0
SHARE = 0.7  # of the way out, squared, that a covariance needs to hold it


class Beyond(Record, gc=False):
    """Means over the last fixes, and not sums: their errors repeat."""

    fixes: float
    log_inside: float
    if_outside: Symmetric
    is_inside: bool
    indoor_offset_db: float  # so that a weak device, once it has been near an AP, is no longer taken to be far away


@jitable
def take_in(beyond: Beyond, fix: Estimate, novelty: float) -> None:
    beyond.fixes = min(beyond.fixes + novelty, MEMORY_FIXES)
    gain = novelty / beyond.fixes
    beyond.log_inside += gain * (fix.log_inside - beyond.log_inside)
    was_inside = beyond.is_inside and beyond.fixes == MEMORY_FIXES
    beyond.is_inside = beyond.log_inside > (LEFT if was_inside else UNSURE)
    if beyond.log_inside > SURELY_INSIDE:
        beyond.indoor_offset_db += novelty / OFFSET_FIXES * (fix.offset_db - beyond.indoor_offset_db)
    store(beyond.if_outside, plus(times(1 - gain, beyond.if_outside), times(gain, fix.if_outside)))


@jitable
def allowance(beyond: Beyond) -> Symmetric:
    growth = min(max((DOUBTFUL - beyond.log_inside) / (DOUBTFUL - UNSURE), 0.0), 1.0)
    return times(SHARE * growth, beyond.if_outside)
