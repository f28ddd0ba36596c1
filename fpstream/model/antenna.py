"""Where an array's elements are, and how they respond to a plane wave."""

from functools import cache

import numpy as np

from fpstream.model.numeric import Complex, Real
from fpstream.model.site import Array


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
    axes = columns.T[spread > 4e-4 * spread[-1]]
    leaning = axes @ np.array([1e-3, 1.0, 1e-6])  # towards +y, so that a line's angle grows to its left
    signed: Real = axes * np.where(leaning < 0, -1.0, 1.0)[:, None]
    return signed


def line_axis(array: Array | None) -> Real | None:
    """The direction of a line array, which measures only its angle from broadside. None for any other."""
    return principal_axes(array)[0] if array and len(principal_axes(array)) == 1 else None


def steering_vectors(elements: Real, towards_device: Real) -> Complex:
    """Plane-wave responses (G, M) of M elements to G directions. Nearer elements lead in phase."""
    responses: Complex = np.exp(2j * np.pi * (towards_device @ elements.T))
    return responses
