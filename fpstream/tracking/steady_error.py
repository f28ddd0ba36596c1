"""The part of a fix's error that repeats while the device stays near one place.

No filter can average it away. So it is kept out of the filters' measurement noise, and added back on output as far as
the track has taken it in. In units of that error, let u be the fix's and e the track's. After a fix with gain k,

    e ← (1 − k) e + k u,    so    E[e²] ← (1 − k)² E[e²] + 2 k (1 − k) E[e u] + k²    and    E[e u] ← (1 − k) E[e u] + k

and between fixes E[e u] fades as the device moves on.
"""

import math

from fpstream.model.compiling import jitable
from fpstream.model.matrix import Symmetric, plus, store, times
from fpstream.model.numeric import Record
from fpstream.tracking.imm import SPEEDS_M_S

STEADY_M = 0.5  # how far a device moves before its steady error is a new one: a body's shadow, or an echo's lobe


class SteadyError(Record, gc=False):
    kept: float  # E[e²]
    shared: float  # E[e u]
    usual: Symmetric  # the fixes' covariance, averaged as the track averages them


@jitable
def lasting_shares(dt_s: float) -> tuple[float, float, float]:
    """For each model, how much of the error is still the same after this long. For a still device, all of it."""
    _, walking_m_s, driving_m_s = SPEEDS_M_S
    return 1.0, math.exp(-walking_m_s * dt_s / STEADY_M), math.exp(-driving_m_s * dt_s / STEADY_M)


@jitable
def take_in(steady: SteadyError, cov: Symmetric, gain: float, lasting: float) -> None:
    shared = steady.shared * lasting
    steady.kept = (1 - gain) ** 2 * steady.kept + 2 * gain * (1 - gain) * shared + gain**2
    steady.shared = (1 - gain) * shared + gain
    store(steady.usual, plus(times(1 - gain, steady.usual), times(gain, cov)))
