"""Where an array's elements are, and how they respond to a plane wave."""

import math
from functools import cache
from typing import Any

import numpy as np

from fpstream.model.compiling import jitable
from fpstream.model.numeric import Complex, Number, Real
from fpstream.model.site import Array

FLAT = 0.02  # an array this thin along an axis, beside its longest, has no extent there
MIN_COSINE = 0.3  # a line array's errors stop growing this close to end-fire, where the angle has nowhere left to go
_LEFT = np.array([1e-3, 1.0, 1e-6])  # +y, leaning a little so that no axis is square to it


@cache
def element_positions(array: Array) -> Real:
    """(M, 3) in wavelengths, in the AP's frame, about the array's centre."""
    index = np.arange(array.size)
    xyz = np.zeros((array.size, 3))
    if array.kind == "ula":
        xyz[:, 1] = index * array.spacing
    elif array.kind == "ura":
        xyz[:, :2] = np.column_stack(np.divmod(index, array.columns or 1)) * array.spacing
    elif array.kind == "uca":
        turn = 2 * np.pi * index / array.size
        radius = array.radius or array.spacing / (2 * np.sin(np.pi / array.size))
        xyz[:, :2] = radius * np.column_stack([np.cos(turn), np.sin(turn)])
    else:
        xyz[:] = array.positions
    centred: Real = xyz - xyz.mean(axis=0)
    return centred


@cache
def principal_axes(array: Array) -> Real:
    """(D, 3) unit vectors that span the array: one for a line, two for a plane, three for a solid."""
    elements = element_positions(array)
    spread, columns = np.linalg.eigh((elements.T @ elements).round(6))  # rounding keeps a square's axes on its sides
    axes = columns.T[spread > FLAT**2 * spread[-1]]
    signed: Real = axes * np.where(axes @ _LEFT < 0, -1.0, 1.0)[:, None]  # a line's angle grows to its left
    return signed


def line_axis(array: Array | None) -> Real | None:
    """The direction of a line array, which measures only its angle from broadside. None for any other."""
    return principal_axes(array)[0] if array and len(principal_axes(array)) == 1 else None


@jitable
def end_fire_stretch(angle_deg: Number) -> Number:
    """1 / cos θ: a line array measures sin θ, so its errors in θ grow by this factor away from broadside."""
    return 1 / np.maximum(np.cos(np.radians(angle_deg)), MIN_COSINE)


@jitable
def lead_of(position: Any, towards_device: Any) -> Any:
    """p·u: by how many turns an element at p leads in a plane wave from u. Both are indexed by axis first."""
    return position[0] * towards_device[0] + position[1] * towards_device[1] + position[2] * towards_device[2]


@jitable
def phasor(turns: float) -> complex:
    """exp(j 2π turns) to 1e-6, as the square of half the angle's series. Calls for sines would take far longer."""
    x = math.pi * (turns - np.rint(turns))
    x2 = x * x
    sine = x * (1 - x2 * (1 / 6 - x2 * (1 / 120 - x2 * (1 / 5040 - x2 * (1 / 362880 - x2 / 39916800)))))
    cosine = 1 - x2 * (1 / 2 - x2 * (1 / 24 - x2 * (1 / 720 - x2 * (1 / 40320 - x2 / 3628800))))
    return complex(cosine * cosine - sine * sine, 2 * sine * cosine)


def steering_vectors(elements: Real, towards_device: Real, dtype: type = complex) -> Complex:
    """The responses exp(+j 2π p·u) (..., M) of elements (M, 3) to directions (..., 3)."""
    lead = lead_of(elements.T, np.moveaxis(towards_device, -1, 0)[..., None])
    phase = (2 * np.pi * lead).astype(np.float32)  # as exact as any snapshot, and its sine takes half the time
    responses: Complex = np.cos(phase) + 1j * np.sin(phase)
    return responses.astype(dtype)
