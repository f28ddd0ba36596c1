"""One Kalman filter, whose state is (x, y, vx, vy) and whose velocity is an Ornstein-Uhlenbeck process."""

import math
from typing import Annotated, NamedTuple

from fpstream.model.compiling import jitable
from fpstream.model.matrix import Symmetric, Vector, apply, determinant, dot, inverse, plus
from fpstream.model.motion import COURSE_S
from fpstream.model.numeric import Real, Record

X, Y, VX, VY = range(STATES := 4)


class Gaussian(Record, gc=False):
    mean: Annotated[Real, (float, STATES)]
    cov: Annotated[Real, (float, (STATES, STATES))]


class Step(NamedTuple):
    """A time Δt without a fix."""

    dt_s: float
    keep: float  # a = exp(−Δt / τ), of the velocity
    carry_s: float  # c = τ (1 − a): the way made good, over the velocity


class Innovation(NamedTuple):
    error: Vector  # y = z − H x
    precision: Symmetric  # S⁻¹, where S = H P Hᵀ + R
    squared: float  # yᵀ S⁻¹ y


@jitable
def position_of(belief: Gaussian) -> Vector:
    return Vector(belief.mean[X], belief.mean[Y])


@jitable
def position_cov_of(belief: Gaussian) -> Symmetric:
    return Symmetric(belief.cov[X, X], belief.cov[X, Y], belief.cov[Y, Y])


@jitable
def velocity_of(belief: Gaussian) -> Vector:
    return Vector(belief.mean[VX], belief.mean[VY])


@jitable
def velocity_variance_of(belief: Gaussian) -> float:
    """Along one axis."""
    variance: float = (belief.cov[VX, VX] + belief.cov[VY, VY]) / 2
    return variance


@jitable
def start(belief: Gaussian, position: Vector, cov: Symmetric, speed_m_s: float) -> None:
    """At a fix, with a velocity of zero that is as uncertain as the motion allows."""
    for a in range(STATES):
        belief.mean[a] = 0.0
        for b in range(STATES):
            belief.cov[a, b] = 0.0
    belief.mean[X] = position.x
    belief.mean[Y] = position.y
    belief.cov[X, X] = cov.xx
    belief.cov[X, Y] = belief.cov[Y, X] = cov.xy
    belief.cov[Y, Y] = cov.yy
    belief.cov[VX, VX] = belief.cov[VY, VY] = speed_m_s**2


@jitable
def step_of(dt_s: float) -> Step:
    keep = math.exp(-dt_s / COURSE_S)
    return Step(dt_s, keep, COURSE_S * (1 - keep))


@jitable
def predict(belief: Gaussian, step: Step, speed_m_s: float) -> None:
    """x ← F x and P ← F P Fᵀ + Q. Along each axis, with s the velocity's standard deviation:

    F = | 1  c |      Q = s² | τ (2 Δt − c (3 − a))   c (1 − a) |
        | 0  a |             | c (1 − a)              1 − a²    |
    """
    mean, cov = belief.mean, belief.cov
    keep, carry_s, power = step.keep, step.carry_s, speed_m_s**2
    axes = (X, VX), (Y, VY)
    for position, velocity in axes:  # F x, and F P
        mean[position] += carry_s * mean[velocity]
        mean[velocity] *= keep
        for b in range(STATES):
            cov[position, b] += carry_s * cov[velocity, b]
            cov[velocity, b] *= keep
    for position, velocity in axes:  # (F P) Fᵀ + Q
        for a in range(STATES):
            cov[a, position] += carry_s * cov[a, velocity]
            cov[a, velocity] *= keep
        cov[position, position] += power * COURSE_S * max(2 * step.dt_s - carry_s * (3 - keep), 0.0)
        cov[position, velocity] += power * carry_s * (1 - keep)
        cov[velocity, position] += power * carry_s * (1 - keep)
        cov[velocity, velocity] += power * (1 - keep * keep)


@jitable
def innovation_of(belief: Gaussian, position: Vector, noise: Symmetric) -> Innovation:
    error = Vector(position.x - belief.mean[X], position.y - belief.mean[Y])
    precision = inverse(plus(position_cov_of(belief), noise))
    return Innovation(error, precision, dot(error, apply(precision, error)))


@jitable
def likelihood(innovation: Innovation, max_squared: float) -> float:
    """N(y; 0, S), up to a constant factor."""
    return math.exp(-0.5 * min(innovation.squared, max_squared)) * math.sqrt(determinant(innovation.precision))


@jitable
def _with_position(cov: Real, state: int) -> Vector:
    """A row of P Hᵀ."""
    return Vector(cov[state, X], cov[state, Y])


@jitable
def correct(belief: Gaussian, innovation: Innovation) -> float:
    """K = P Hᵀ S⁻¹, x ← x + K y and P ← P − K H P. Returns the share of the fix that the position took."""
    cov = belief.cov
    cross = _with_position(cov, X), _with_position(cov, Y), _with_position(cov, VX), _with_position(cov, VY)
    for a in range(STATES):
        gain = apply(innovation.precision, cross[a])
        belief.mean[a] += dot(gain, innovation.error)
        for b in range(a + 1):
            cov[a, b] -= dot(gain, cross[b])
            cov[b, a] = cov[a, b]
    taken: float = (apply(innovation.precision, cross[X]).x + apply(innovation.precision, cross[Y]).y) / 2
    return taken
