"""How much of its fixes' covariance a track can have averaged away: no more than they are seen to scatter by.

The rest is error that repeats, whatever the kinds of the readings and whatever the survey showed. Fixes of a still
device from RSSI hardly scatter, and nor does the choice between two places that look alike.
"""

import math

from fpstream.estimators.protocol import Estimate
from fpstream.model.compiling import jitable
from fpstream.model.matrix import Symmetric, Vector, dot, plus, store, times, trace
from fpstream.model.numeric import Record
from fpstream.model.observations import MOSTLY_NEW

MEMORY_FIXES = 8.0
SETTLING_FIXES = 4.0
# A covariance also allows for rare large errors, which a track does take out, and angles have more of those than RSSI.
CREDIT, SHARP_CREDIT = 1.8, 3.5
# A still device's fixes get narrower by being searched for near its track, and by an offset that was learned at that
# very place. Neither is new knowledge, so they count for this much.
STILL_SHRINKING = 0.5
NEAR_BOUND = 6.0  # a fix with a covariance within this factor of the bound rests on angles that agree


class Scatter(Record, gc=False):
    fixes: float
    typical: Symmetric  # the fixes' covariance. Its size is a geometric mean, so that one poor fix does not set it
    share: float  # of that, which the change from one fix to the next explains
    miss_x: float  # of the last fix, from the track
    miss_y: float


@jitable
def start(scatter: Scatter, cov: Symmetric) -> None:
    scatter.fixes = 1.0
    scatter.miss_x = scatter.miss_y = 0.0
    store(scatter.typical, cov)


@jitable
def take_in(scatter: Scatter, fix: Estimate, miss: Vector, novelty: float, lasting: float) -> None:
    if novelty < MOSTLY_NEW and scatter.fixes < SETTLING_FIXES:
        # Older readings count for little until the speed is known.
        store(scatter.typical, fix.cov)
    scatter.fixes = min(scatter.fixes + novelty, MEMORY_FIXES)
    gain = novelty / scatter.fixes
    size, its_size = trace(scatter.typical), trace(fix.cov)
    step = gain * max(1 - lasting, STILL_SHRINKING) if its_size < size else gain
    shape = plus(times((1 - step) / size, scatter.typical), times(step / its_size, fix.cov))
    store(scatter.typical, times(size ** (1 - step) * its_size**step, shape))
    change = Vector(miss.x - scatter.miss_x, miss.y - scatter.miss_y)
    fresh_share = min(dot(change, change) / 2 / novelty / its_size, 1.0)
    is_sharp = fix.sharp_share > 0.5 and its_size < NEAR_BOUND * fix.crlb_m**2
    scatter.share += gain * ((SHARP_CREDIT if is_sharp else CREDIT) * fresh_share - scatter.share)
    scatter.miss_x = miss.x
    scatter.miss_y = miss.y


@jitable
def unexplained(scatter: Scatter) -> Symmetric:
    return times(max(1 - scatter.share, 0.0), scatter.typical)


@jitable
def noise_m(scatter: Scatter) -> float:
    """The RMS of what is new in each fix's error."""
    return math.sqrt(scatter.share / CREDIT * trace(scatter.typical))
