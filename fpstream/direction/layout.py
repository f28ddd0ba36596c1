"""What MUSIC needs to know of an array, worked out once.

Directions are direction cosines along the array's principal axes, which serves every geometry with one code path.
"""

from typing import NamedTuple

import numpy as np

from fpstream.model.antenna import element_positions, principal_axes, steering_vectors
from fpstream.model.maths import wrap
from fpstream.model.numeric import Index, Real
from fpstream.model.site import Array

GRID_PHASE_STEP = {1: 0.25, 2: 0.55, 3: 0.55}  # RMS radians between grid points, by dimensions: well inside a lobe
MIN_GRID_SIDE = 7  # even the smallest array needs a few points to show a peak
MAX_GRID_SIDE = {1: 4001, 2: 161, 3: 61}  # keeps the grid under about 20,000 directions
SMOOTHED_SIDE = 6  # a shorter side has no elements to spare for smoothing
MAX_SHIFTS = 2  # three subarrays part three paths, and each further one costs aperture
SAME_WAVELENGTHS = 1e-3  # elements this close to a regular pattern are on it
NO_PERIOD = 1e3  # far beyond any direction cosine
_BELOW_ELSE_IN_FRONT = np.array([0.1, 0.001, -1.0])


class ArrayLayout(NamedTuple):
    """For M elements in D dimensions, with smoothing subarrays of m and a search grid of G."""

    axes: Real  # (D, 3) the principal axes in the AP's frame
    normal: Real  # (3,) the side that a planar array is taken to look at; a solid one's third axis
    elements: Real  # (M, 3) along the principal axes, zero beyond the first D
    inverse_spread: Real  # (3,) 1 / Σ p² along each axis, zero beyond the first D
    period: Real  # (3,) directions this far apart look alike to evenly spaced elements
    path_penalty: float  # the log of the factor by which each further path must shrink the wavefront's misfit
    subarrays: Index  # (S, m)
    mirror: Index  # (m,) each element's image through the centre; empty if there is no such symmetry
    grid: Real  # (G, 3)
    neighbours: Index  # (G, k)
    steering: Real  # (2, m, G) real and imaginary parts


def layout_of(array: Array) -> ArrayLayout:
    axes = np.ascontiguousarray(principal_axes(array))
    dimensions = len(axes)
    elements = np.zeros((array.size, 3))
    elements[:, :dimensions] = element_positions(array) @ axes.T
    inverse_spread = np.zeros(3)
    inverse_spread[:dimensions] = 1 / (elements[:, :dimensions] ** 2).sum(axis=0)
    subarrays = _subarrays(array)
    subarray = elements[subarrays[0]]
    grid, neighbours = _search_grid(elements[:, :dimensions])
    period = np.array([_period(coordinates) for coordinates in elements.T])
    # A peak at end-fire shows at both ends of the grid. Wrapped, the two tie exactly, and so count as one.
    steering = steering_vectors(subarray, wrap(grid, period)).T
    return ArrayLayout(
        axes=axes,
        normal=_normal(axes),
        elements=elements,
        inverse_spread=inverse_spread,
        period=period,
        # The Bayesian rule for sinusoids: log n for an amplitude and a phase, and 1.5 log n for each frequency.
        path_penalty=(1 + 1.5 * dimensions) * float(np.log(2 * array.size)) / array.size,
        subarrays=subarrays,
        mirror=_mirror(subarray),
        grid=grid,
        neighbours=neighbours,
        steering=np.ascontiguousarray([steering.real, steering.imag]),
    )


def _normal(axes: Real) -> Real:
    if len(axes) == 1:
        return np.zeros(3)
    if len(axes) == 3:
        return np.array(axes[2])
    normal: Real = np.cross(axes[0], axes[1])
    return normal if normal @ _BELOW_ELSE_IN_FRONT > 0 else -normal


def _period(coordinates: Real) -> float:
    gaps = np.diff(np.unique(coordinates.round(4)))
    return 1 / float(gaps.mean()) if len(gaps) and np.ptp(gaps) < SAME_WAVELENGTHS else NO_PERIOD


def _subarrays(array: Array) -> Index:
    """Shifted copies for spatial smoothing, which give up a quarter of a side at most."""
    if array.kind not in ("ula", "ura"):
        return np.arange(array.size)[None]
    index = np.arange(array.size).reshape(array.rows or 1, -1)
    rows, columns = (side - min(side // 4, MAX_SHIFTS) if side >= SMOOTHED_SIDE else side for side in index.shape)
    windows = np.lib.stride_tricks.sliding_window_view(index, (rows, columns))
    return np.array(windows.reshape(-1, rows * columns), order="C")


def _mirror(elements: Real) -> Index:
    centred = elements - elements.mean(axis=0)
    gaps = np.linalg.norm(centred[:, None] + centred[None], axis=-1)
    return gaps.argmin(axis=1) if gaps.min(axis=1).max() < SAME_WAVELENGTHS else np.empty(0, np.int64)


def _search_grid(elements: Real) -> tuple[Real, Index]:
    """Directions on the segment, disc or sphere that the array can tell apart, and each one's neighbours."""
    dimensions = elements.shape[1]
    steps = GRID_PHASE_STEP[dimensions] / (2 * np.pi * elements.std(axis=0))
    sides = np.clip(2 * np.ceil(1 / steps).astype(int) + 1, MIN_GRID_SIDE, MAX_GRID_SIDE[dimensions])
    points = np.stack(np.meshgrid(*(np.linspace(-1, 1, side) for side in sides), indexing="ij"), axis=-1)
    radius = np.linalg.norm(points, axis=-1)
    half_step = 1 / (sides.min() - 1)
    visible = radius <= 1 + half_step
    if dimensions == 3:
        visible &= radius >= 1 - 2 * half_step
    grid = np.zeros((visible.sum(), 3))
    grid[:, :dimensions] = points[visible]

    own = np.arange(len(grid))
    number = np.full(sides + 2, -1)  # with a border, so that every point has neighbours to look at
    where = np.argwhere(visible) + 1
    number[tuple(where.T)] = own
    shifts = np.argwhere(np.ones((3,) * dimensions)) - 1
    neighbours = number[tuple((where[:, None] + shifts[shifts.any(axis=1)]).T)].T
    return grid, np.ascontiguousarray(np.where(neighbours < 0, own[:, None], neighbours))
