"""The likelihood of one reading's signal V at one point, with its slope and curvature there.

The map expects the covariance R = σ² I + Σ pₖ aₖ aₖᴴ, over the paths k with their shares p and unit steering vectors
a. Whatever the scale of V, its log likelihood is −log det R − M log tr(R⁻¹ V Vᴴ), which is

    −log det H + Σ log λₖ − M log q

with the ridge λₖ = σ² / pₖ, H = AᴴA + diag λ, the amplitudes α = H⁻¹ Aᴴ V, and the misfit q = ‖V‖² − Vᴴ A α. So the
work grows with the paths, and only in proportion to the elements.
"""

import math
from typing import NamedTuple

import numpy as np

from fpstream.direction.refinement import inner
from fpstream.direction.subspace import power_of
from fpstream.estimators.normal import Normal
from fpstream.kinds.ideal import Triple
from fpstream.model.antenna import lead_of, phasor
from fpstream.model.compiling import jitable
from fpstream.model.geometry import HEIGHT_SPREAD_M
from fpstream.model.matrix import Symmetric, Vector, outer, plus, times
from fpstream.model.numeric import Complex, Real, Records
from fpstream.radiomap.echoes import MAX_IMAGES, Image

FAINT = 0.25  # of the diffuse power at an element: a weaker echo is left to that
BLOCKED_SHARE, BLOCKED_ODDS = 0.02, 0.1  # what a body leaves of the direct path, and how often one is in the way
NO_DISTANCE_M2 = 1e-6
X, Y, Z = range(3)


class Score(NamedTuple):
    log_likelihood: float  # 0 is what a map with no paths at all would give
    pull: Vector  # its gradient
    information: Symmetric
    misfit: float  # q, over what the map expects
    solid: Normal  # the slope and the curvature in all three dimensions


class Room(NamedTuple):
    """Compiled code cannot allocate. For up to K paths and M elements, with H = L Lᴴ."""

    steering: Complex  # (K, M) a
    turning: Real  # (K, 3, M) how fast each element's phase changes as the device moves along each axis
    factor: Complex  # (K, K) L below its diagonal
    inverse_pivot: Real  # (K,) 1 / L on its diagonal
    basis: Complex  # (K, M) the columns of A L⁻ᴴ
    amplitudes: Complex  # (K,)
    residual: Complex  # (M,)
    changes: Complex  # (3, M)
    pull: Real  # (3,)
    information: Real  # (3, 3) on and below the diagonal


def room_for(elements: int) -> Room:
    return Room(
        steering=np.zeros((MAX_IMAGES, elements), complex),
        turning=np.zeros((MAX_IMAGES, 3, elements)),
        factor=np.zeros((MAX_IMAGES, MAX_IMAGES), complex),
        inverse_pivot=np.zeros(MAX_IMAGES),
        basis=np.zeros((MAX_IMAGES, elements), complex),
        amplitudes=np.zeros(MAX_IMAGES, complex),
        residual=np.zeros(elements, complex),
        changes=np.zeros((3, elements), complex),
        pull=np.zeros(3),
        information=np.zeros((3, 3)),
    )


@jitable
def _steer(image: Image, elements: Real, point: Triple, room: Room, k: int) -> None:
    """a(u), and 2π p·∂u, where ∂u = (axis − u (u·axis)) / distance."""
    axes = image.axes
    dx, dy, dz = point[X] - image.origin[X], point[Y] - image.origin[Y], point[Z] - image.origin[Z]
    nearness = 1 / math.sqrt(dx * dx + dy * dy + dz * dz + NO_DISTANCE_M2)
    way = dx * nearness, dy * nearness, dz * nearness
    towards = (
        way[X] * axes[X, X] + way[Y] * axes[Y, X] + way[Z] * axes[Z, X],
        way[X] * axes[X, Y] + way[Y] * axes[Y, Y] + way[Z] * axes[Z, Y],
        way[X] * axes[X, Z] + way[Y] * axes[Y, Z] + way[Z] * axes[Z, Z],
    )
    scale = 1 / math.sqrt(len(elements))
    for m in range(len(elements)):
        at = elements[m, X], elements[m, Y], elements[m, Z]
        lead = lead_of(at, towards)
        room.steering[k, m] = scale * phasor(lead)
        for axis in range(3):
            along = at[X] * axes[axis, X] + at[Y] * axes[axis, Y] + at[Z] * axes[axis, Z]
            room.turning[k, axis, m] = math.tau * nearness * (along - lead * way[axis])


@jitable
def _orthogonalise(room: Room, k: int, size: int) -> float:
    """Path k's part of L and of the basis, but for its pivot. Returns the power that earlier paths leave of its a."""
    left = 1.0
    for m in range(size):
        room.basis[k, m] = room.steering[k, m]
    for earlier in range(k):
        overlap = room.factor[k, earlier] = inner(room.basis[earlier, :size], room.steering[k, :size])
        left -= power_of(overlap)
        for m in range(size):
            room.basis[k, m] -= overlap * room.basis[earlier, m]
    return max(left, 0.0)


@jitable
def _set_pivot(room: Room, k: int, size: int, squared: float) -> None:
    room.inverse_pivot[k] = 1 / math.sqrt(squared)
    for m in range(size):
        room.basis[k, m] *= room.inverse_pivot[k]


@jitable
def _power_along(vector: Complex, signal: Complex) -> float:
    total = 0.0
    for first in range(0, len(signal), len(vector)):
        total += power_of(inner(vector, signal[first : first + len(vector)]))
    return total


@jitable
def _solve(room: Room, paths: int) -> None:
    """Turn coordinates in the basis into the paths' amplitudes, by back-substitution."""
    for k in range(paths - 1, -1, -1):
        room.amplitudes[k] *= room.inverse_pivot[k]
        for earlier in range(k):
            room.amplitudes[earlier] -= room.factor[k, earlier] * room.amplitudes[k]


@jitable
def _add_row(room: Room, row: Complex, paths: int, weight: float) -> None:
    """One row's Re(Dᴴ E) and Re(Dᴴ P D), where D = Σ αₖ ∂aₖ, E is its residual, and P leaves the paths out."""
    size, changes = len(row), room.changes
    for m in range(size):
        room.residual[m] = row[m]
        changes[X, m] = changes[Y, m] = changes[Z, m] = 0j
    for k in range(paths):
        along = room.amplitudes[k] = inner(room.basis[k, :size], row)
        for m in range(size):
            room.residual[m] -= along * room.basis[k, m]
    _solve(room, paths)
    for k in range(paths):
        for m in range(size):
            part = 1j * room.amplitudes[k] * room.steering[k, m]
            for axis in range(3):
                changes[axis, m] += part * room.turning[k, axis, m]
    for a in range(3):
        room.pull[a] += weight * inner(changes[a, :size], room.residual[:size]).real
        for b in range(a + 1):
            room.information[a, b] += weight * inner(changes[a, :size], changes[b, :size]).real
    for k in range(paths):
        basis = room.basis[k, :size]
        seen = inner(basis, changes[X, :size]), inner(basis, changes[Y, :size]), inner(basis, changes[Z, :size])
        for a in range(3):
            for b in range(a + 1):
                room.information[a, b] -= weight * (seen[a].conjugate() * seen[b]).real


@jitable
def _add_crowding(room: Room, paths: int, size: int) -> None:
    """−∂ log det H = −2 Re tr(H⁻¹ Aᴴ ∂A). Without it, paths that overlap would seem further apart than they are."""
    for m in range(size):
        for k in range(paths):
            room.amplitudes[k] = room.basis[k, m].conjugate()
        _solve(room, paths)
        for k in range(paths):
            push = 2 * (room.amplitudes[k] * room.steering[k, m]).imag
            for axis in range(3):
                room.pull[axis] += push * room.turning[k, axis, m]


@jitable
def _solid(room: Room) -> Normal:
    pull, information = room.pull, room.information
    plane = Symmetric(information[X, X], information[Y, X], information[Y, Y])
    across = Vector(information[Z, X], information[Z, Y])
    return Normal(plane, across, information[Z, Z], Vector(pull[X], pull[Y]), pull[Z])


@jitable
def _in_the_plane(solid: Normal) -> tuple[Vector, Symmetric]:
    """The pull and the information, with a little doubt of the device's height integrated out."""
    doubt_z = 1 / (solid.height + HEIGHT_SPREAD_M**-2)
    step_z, across = doubt_z * solid.height_pull, solid.across
    pull = Vector(solid.plane_pull.x - step_z * across.x, solid.plane_pull.y - step_z * across.y)
    return pull, plus(solid.plane, times(-doubt_z, outer(across)))


@jitable
def score(signal: Complex, elements: Real, images: Records, shares: Real, point: Triple, room: Room) -> Score:
    """`shares` are those of the images, and then the diffuse one."""
    size, power = len(elements), 0.0
    for n in range(len(signal)):
        power += power_of(signal[n])
    floor = shares[len(images)] + 1 / power
    misfit, determinant, paths = power + 1, 1.0, 0
    for image in range(len(images) - 1, -1, -1):  # the direct path comes last, so that it alone is tried twice
        if image and shares[image] < FAINT * floor:
            continue
        _steer(images[image], elements, point, room, paths)
        left, ridge = _orthogonalise(room, paths, size), floor / shares[image]
        along = _power_along(room.basis[paths, :size], signal)
        if not image:
            blocked = ridge / BLOCKED_SHARE
            ratio = (misfit - along / (left + ridge)) / (misfit - along / (left + blocked))
            if BLOCKED_ODDS * (1 + left / ridge) / (1 + left / blocked) * ratio**size > 1:
                ridge, determinant = blocked, determinant / BLOCKED_ODDS
        _set_pivot(room, paths, size, left + ridge)
        misfit = max(misfit - along / (left + ridge), 1.0)
        determinant *= 1 + left / ridge
        paths += 1

    for a in range(3):
        room.pull[a] = room.information[a, X] = room.information[a, Y] = room.information[a, Z] = 0.0
    for first in range(0, len(signal), size):
        _add_row(room, signal[first : first + size], paths, 2 * size / misfit)
    _add_crowding(room, paths, size)
    solid = _solid(room)
    pull, information = _in_the_plane(solid)
    share = misfit / power
    return Score(-math.log(determinant) - size * math.log(share), pull, information, share / (size * floor), solid)
