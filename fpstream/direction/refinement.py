"""MUSIC's second half: a least-squares fit of plane waves to the wavefront, off the grid and on the full aperture.

The wavefront w is the covariance's leading eigenvector. Its model is Σ αₖ a(uₖ), and each path in turn is fitted to
what the others leave (the RELAX method).
"""

import math
from typing import NamedTuple

from fpstream.direction.layout import ArrayLayout
from fpstream.direction.subspace import ROUNDING, power_of, scaled
from fpstream.model.antenna import lead_of, phasor
from fpstream.model.compiling import jitable
from fpstream.model.numeric import Complex, Real

MAX_SWEEPS = 12  # paths that have not settled by then are too close together to tell apart
SETTLED_RAD2 = 1e-4  # a mean squared change of phase across the array that is below any element's error
MAX_STEP_RAD = 0.5  # of RMS phase: a longer step could leave the lobe
MAX_OVERLAP = 0.5  # the squared correlation above which two paths are one lobe, and splitting it only adds noise


class Paths(NamedTuple):
    """The fit so far, for up to P paths and M elements."""

    direction: Real  # (P, 3) u
    amplitude: Complex  # (P,) α
    steering: Complex  # (P, M) a(u)
    residual: Complex  # (M,) w − Σ α a


@jitable
def inner(a: Complex, b: Complex) -> complex:
    """aᴴ b"""
    total = 0j
    for m in range(len(a)):
        total += a[m].conjugate() * b[m]
    return total


@jitable
def steer(elements: Real, paths: Paths, k: int) -> None:
    direction = paths.direction[k, 0], paths.direction[k, 1], paths.direction[k, 2]
    for m in range(len(elements)):
        paths.steering[k, m] = phasor(lead_of(elements[m], direction))


@jitable
def take_out(paths: Paths, k: int) -> None:
    """α = aᴴ r / M, and r ← r − α a."""
    amplitude = paths.amplitude[k] = scaled(1.0 / len(paths.residual), inner(paths.steering[k], paths.residual))
    for m in range(len(paths.residual)):
        paths.residual[m] -= amplitude * paths.steering[k, m]


@jitable
def overlaps_earlier(paths: Paths, k: int) -> bool:
    for earlier in range(k):
        if power_of(inner(paths.steering[earlier], paths.steering[k])) > MAX_OVERLAP * len(paths.residual) ** 2:
            return True
    return False


@jitable
def share_of(paths: Paths, k: int) -> float:
    """Of the wavefront's power, M |α|²."""
    return len(paths.residual) * power_of(paths.amplitude[k])


@jitable
def _refit(layout: ArrayLayout, paths: Paths, k: int) -> float:
    """One Newton step of path k. Returns the mean squared change of phase that it asked for.

    With z = a* ∘ (r + α a) the phases that are left, the step along each axis is the slope of a line through them:

        Δu = M Im(Σ p z / Σ z) / (2π Σ p²)
    """
    elements, inverse_spread = layout.elements, layout.inverse_spread
    amplitude = paths.amplitude[k]
    total = moment_x = moment_y = moment_z = 0j
    for m in range(len(elements)):
        response = paths.steering[k, m]
        alone = paths.residual[m] = paths.residual[m] + amplitude * response
        left = response.conjugate() * alone
        total += left
        moment_x += scaled(elements[m, 0], left)
        moment_y += scaled(elements[m, 1], left)
        moment_z += scaled(elements[m, 2], left)
    scale = total.conjugate() * (len(elements) / math.tau / (power_of(total) + ROUNDING**2))
    slopes = (moment_x * scale).imag, (moment_y * scale).imag, (moment_z * scale).imag
    change_rad2 = 0.0
    for axis in range(3):
        change_rad2 += math.tau**2 * slopes[axis] ** 2 * inverse_spread[axis] / len(elements)
    damping = MAX_STEP_RAD / max(math.sqrt(change_rad2), MAX_STEP_RAD)
    for axis in range(3):
        paths.direction[k, axis] += damping * slopes[axis] * inverse_spread[axis]
    steer(elements, paths, k)
    take_out(paths, k)
    return change_rad2


@jitable
def refine(layout: ArrayLayout, paths: Paths, first: int, end: int) -> int:
    """Fit paths `first` to `end` in turn until they settle. Returns the strongest."""
    for _ in range(MAX_SWEEPS):
        unsettled = 0.0
        for k in range(first, end):
            change_rad2 = _refit(layout, paths, k)
            unsettled += change_rad2 * share_of(paths, k)
        if unsettled < SETTLED_RAD2:
            break
    strongest = first
    for k in range(first, end):
        if share_of(paths, k) > share_of(paths, strongest):
            strongest = k
    return strongest
