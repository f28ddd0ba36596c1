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
from fpstream.direction.subspace import power_of, scaled
from fpstream.estimators.normal import Normal, normal_of, with_normal
from fpstream.kinds.ideal import Triple
from fpstream.model.antenna import lead_of, phasor
from fpstream.model.compiling import jitable
from fpstream.model.geometry import HEIGHT_SPREAD_M
from fpstream.model.matrix import Symmetric, Vector, isotropic, outer, plus, times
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
    turning: Real  # (K, M, 3) how fast each element's phase changes as the device moves along each axis
    factor: Complex  # (K, K) L below its diagonal
    inverse_pivot: Real  # (K,) 1 / L on its diagonal
    basis: Complex  # (K, M) the columns of A L⁻ᴴ
    duals: Complex  # (K, M) those of A H⁻¹
    amplitudes: Complex  # (K,)
    changes: Complex  # (M, 3)


def room_for(elements: int) -> Room:
    return Room(
        steering=np.zeros((MAX_IMAGES, elements), complex),
        turning=np.zeros((MAX_IMAGES, elements, 3)),
        factor=np.zeros((MAX_IMAGES, MAX_IMAGES), complex),
        inverse_pivot=np.zeros(MAX_IMAGES),
        basis=np.zeros((MAX_IMAGES, elements), complex),
        duals=np.zeros((MAX_IMAGES, elements), complex),
        amplitudes=np.zeros(MAX_IMAGES, complex),
        changes=np.zeros((elements, 3), complex),
    )


@jitable
def _steer(image: Image, elements: Real, point: Triple, room: Room, k: int) -> None:
    """a(u), and 2π p·∂u, where ∂u = (axis − u (u·axis)) / distance."""
    axes = image.axes
    dx, dy, dz = point[X] - image.origin[X], point[Y] - image.origin[Y], point[Z] - image.origin[Z]
    nearness = 1 / math.sqrt(dx * dx + dy * dy + dz * dz + NO_DISTANCE_M2)
    way = dx * nearness, dy * nearness, dz * nearness
    scale, rate = 1 / math.sqrt(len(elements)), math.tau * nearness
    rows = (
        (axes[X, X], axes[X, Y], axes[X, Z]),
        (axes[Y, X], axes[Y, Y], axes[Y, Z]),
        (axes[Z, X], axes[Z, Y], axes[Z, Z]),
    )
    for m in range(len(elements)):
        at = elements[m, X], elements[m, Y], elements[m, Z]
        along = lead_of(at, rows[X]), lead_of(at, rows[Y]), lead_of(at, rows[Z])
        lead = lead_of(along, way)
        room.steering[k, m] = scaled(scale, phasor(lead))
        for axis in range(3):
            room.turning[k, m, axis] = rate * (along[axis] - lead * way[axis])


@jitable
def _orthogonalise(room: Room, k: int, size: int) -> float:
    """Path k's part of L and of the basis, but for its pivot. Returns the power that earlier paths leave of its a."""
    left = 1.0
    for earlier in range(k):
        overlap = room.factor[k, earlier] = inner(room.basis[earlier, :size], room.steering[k, :size])
        left -= power_of(overlap)
    for m in range(size):
        total = room.steering[k, m]
        for earlier in range(k):
            total -= room.factor[k, earlier] * room.basis[earlier, m]
        room.basis[k, m] = total
    return max(left, 0.0)


@jitable
def _set_pivot(room: Room, k: int, size: int, squared: float) -> None:
    inverse_pivot = room.inverse_pivot[k] = 1 / math.sqrt(squared)
    for m in range(size):
        room.basis[k, m] = scaled(inverse_pivot, room.basis[k, m])


@jitable
def _power_along(vector: Complex, signal: Complex) -> float:
    total = 0.0
    for first in range(0, len(signal), len(vector)):
        total += power_of(inner(vector, signal[first : first + len(vector)]))
    return total


@jitable
def _fill_duals(room: Room, paths: int, size: int) -> None:
    """The columns of A H⁻¹, by back-substitution from the basis."""
    for k in range(paths - 1, -1, -1):
        for m in range(size):
            total = room.basis[k, m]
            for later in range(k + 1, paths):
                total -= room.factor[later, k].conjugate() * room.duals[later, m]
            room.duals[k, m] = scaled(room.inverse_pivot[k], total)


@jitable
def _turned(value: complex, rate: float) -> complex:
    """j · rate · value"""
    return complex(-rate * value.imag, rate * value.real)


@jitable
def _with_outer(solid: Normal, weight: float, x: complex, y: complex, z: complex, error: complex) -> Normal:
    """Plus weight · Re(dᴴ d) and weight · Re(dᴴ e), for d = (x, y, z). Real and imaginary parts count alike."""
    solid = with_normal(solid, weight, normal_of(Vector(x.real, y.real), z.real, error.real))
    return with_normal(solid, weight, normal_of(Vector(x.imag, y.imag), z.imag, error.imag))


@jitable
def _with_row(solid: Normal, room: Room, row: Complex, paths: int, weight: float) -> Normal:
    """Plus one row's Re(Dᴴ E) and Re(Dᴴ P D), where D = Σ αₖ ∂aₖ, E is its residual, and P leaves the paths out."""
    size, changes = len(row), room.changes
    for k in range(paths):
        room.amplitudes[k] = inner(room.duals[k, :size], row)
    for m in range(size):
        residual, x, y, z = complex(row[m]), 0j, 0j, 0j
        for k in range(paths):
            part = room.amplitudes[k] * room.steering[k, m]
            residual -= part
            x += _turned(part, room.turning[k, m, X])
            y += _turned(part, room.turning[k, m, Y])
            z += _turned(part, room.turning[k, m, Z])
        changes[m, X], changes[m, Y], changes[m, Z] = x, y, z
        solid = _with_outer(solid, weight, x, y, z, residual)
    for k in range(paths):
        x = y = z = 0j
        for m in range(size):
            basis = room.basis[k, m].conjugate()
            x += basis * changes[m, X]
            y += basis * changes[m, Y]
            z += basis * changes[m, Z]
        solid = _with_outer(solid, -weight, x, y, z, 0j)
    return solid


@jitable
def _crowding(room: Room, paths: int, size: int) -> Normal:
    """−∂ log det H = −2 Re tr(H⁻¹ Aᴴ ∂A). Without it, paths that overlap would seem further apart than they are."""
    x = y = z = 0.0
    for k in range(paths):
        for m in range(size):
            push = 2 * (room.duals[k, m].conjugate() * room.steering[k, m]).imag
            x += push * room.turning[k, m, X]
            y += push * room.turning[k, m, Y]
            z += push * room.turning[k, m, Z]
    return Normal(isotropic(0.0), Vector(0.0, 0.0), 0.0, Vector(x, y), z)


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

    _fill_duals(room, paths, size)
    solid = _crowding(room, paths, size)
    for first in range(0, len(signal), size):
        solid = _with_row(solid, room, signal[first : first + size], paths, 2 * size / misfit)
    pull, information = _in_the_plane(solid)
    share = misfit / power
    return Score(-math.log(determinant) - size * math.log(share), pull, information, share / (size * floor), solid)
