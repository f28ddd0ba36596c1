"""Prepares MUSIC for an array's geometry and runs it on batches of snapshots."""

from functools import cache
from typing import NamedTuple

import numpy as np

from fpstream.direction import music
from fpstream.model.antenna import element_positions, principal_axes, steering_vectors
from fpstream.model.numeric import Complex, Index, Real
from fpstream.model.site import Array

GRID_PHASE_STEP = {1: 0.25, 2: 0.55, 3: 0.55}  # RMS phase across the array between grid points, by dimensions
MAX_GRID_SIDE = {1: 4001, 2: 161, 3: 61}


class Directions(NamedTuple):
    angles: Real  # (B, 4) aoa, its variance, elevation, its variance; NaN for unusable snapshots
    sources: Real  # (B,)
    wavefronts: Complex  # (B, M) what is left across the elements once the strongest path's phases are removed


class DirectionFinder:
    """MUSIC for one array. A planar array reports the side that is below it, or else in front of it."""

    def __init__(self, array: Array) -> None:
        self.size = array.size
        self._axes = np.ascontiguousarray(principal_axes(array))
        dimensions = len(self._axes)
        elements = np.zeros((self.size, 3))
        elements[:, :dimensions] = element_positions(array) @ self._axes.T
        self._normal = np.zeros(3) if dimensions == 1 else self._axes[2] if dimensions == 3 else _facing(self._axes)
        subarrays = _subarrays(array)
        grid, neighbours = _search_grid(elements[:, :dimensions])
        steering = steering_vectors(elements[subarrays[0]], grid).T
        self._plan = music.Plan(
            elements,
            np.ascontiguousarray(np.linalg.pinv(elements.T @ elements)),
            np.array([_period(coordinates) for coordinates in elements.T]),
            (1 + 1.5 * dimensions) * float(np.log(2 * self.size)) / self.size,  # the Bayesian rule for sinusoids
            subarrays,
            _mirror(elements[subarrays[0]]),
            grid,
            neighbours,
            np.ascontiguousarray([steering.real, steering.imag]),
        )
        self._work = music.Work(
            np.empty((self.size, self.size), complex),
            np.empty((self.size, self.size), complex),
            np.empty((music.MAX_PATHS + 2, self.size), complex),
            np.empty((music.MAX_PATHS, self.size + 1), complex),
            np.zeros((music.MAX_PATHS, 3)),
            np.empty((3, len(grid))),
            np.empty((2, self.size, 0), np.float32),
        )

    def __call__(self, snapshots: Complex, gains: Complex | None = None) -> Directions:
        """Directions of B readings (B, M, snapshots). `gains` (B, M) are unit phasors that undo element errors."""
        count, size, length = snapshots.shape
        if size != self.size:
            raise ValueError(f"the snapshots have {size} elements and the array has {self.size}")
        iq = np.ascontiguousarray(snapshots, np.complex64).view(np.float32).reshape(count, size, length, 2)
        iq.flags.writeable = False  # as message payloads are: one compiled signature serves both
        if self._work.rows.shape[2] != length:
            self._work = self._work._replace(rows=np.empty((2, size, length), np.float32))
        gains = np.ones((count, size), complex) if gains is None else gains
        paths, angles, wavefronts = np.empty((count, 5)), np.empty((count, 4)), np.zeros((count, size), complex)
        music.find_paths(iq, gains, self._plan, self._work, paths, wavefronts)
        music.to_angles(paths, self._axes, self._normal, self._plan.inverse_spread, angles)
        return Directions(angles, paths[:, 4], wavefronts)


@cache
def finder_for(array: Array) -> DirectionFinder:
    return DirectionFinder(array)


def corrections(phase_errors_deg: tuple[float, ...] | None, size: int) -> Complex:
    """The gains (M,) that undo measured phase errors. Errors measured on another size of array are passed over."""
    known = phase_errors_deg if phase_errors_deg and len(phase_errors_deg) == size else np.zeros(size)
    return np.exp(-1j * np.radians(known))


def _facing(axes: Real) -> Real:
    normal: Real = np.cross(axes[0], axes[1])
    return normal if normal @ np.array([0.1, 0.001, -1.0]) > 0 else -normal


def _period(coordinates: Real) -> float:
    gaps = np.diff(np.unique(coordinates.round(4)))
    return 1 / float(gaps.mean()) if len(gaps) and np.ptp(gaps) < 1e-3 else 1e3


def _subarrays(array: Array) -> Index:
    """Shifted copies for spatial smoothing, where the array has elements to spare."""
    if array.kind not in ("ula", "ura"):
        return np.arange(array.size)[None]
    index = np.arange(array.size).reshape(array.rows or 1, -1)
    shape = [side - min(side // 4, 2) if side >= 6 else side for side in index.shape]
    windows = np.lib.stride_tricks.sliding_window_view(index, (shape[0], shape[1]))
    return np.array(windows.reshape(-1, shape[0] * shape[1]), order="C")


def _mirror(elements: Real) -> Index:
    centred = elements - elements.mean(axis=0)
    gaps = np.linalg.norm(centred[:, None] + centred[None], axis=-1)
    return gaps.argmin(axis=1) if gaps.min(axis=1).max() < 1e-3 else np.empty(0, np.int64)


def _search_grid(elements: Real) -> tuple[Real, Index]:
    """Directions a fraction of a beam apart on the segment, disc or sphere that the array can tell apart."""
    dimensions = elements.shape[1]
    steps = GRID_PHASE_STEP[dimensions] / (2 * np.pi * elements.std(axis=0))
    sides = np.clip(2 * np.ceil(1 / steps).astype(int) + 1, 7, MAX_GRID_SIDE[dimensions])
    points = np.stack(np.meshgrid(*(np.linspace(-1, 1, side) for side in sides), indexing="ij"), axis=-1)
    radius, slack = np.linalg.norm(points, axis=-1), 1 / (sides.min() - 1)
    visible = (radius <= 1 + slack) & ((dimensions < 3) | (radius >= 1 - 2 * slack))
    number = np.full(sides + 2, -1)
    where = np.argwhere(visible) + 1
    number[tuple(where.T)] = np.arange(len(where))
    shifts = np.argwhere(np.ones((3,) * dimensions)) - 1
    neighbours = number[tuple((where[:, None] + shifts[shifts.any(axis=1)]).T)].T
    grid = np.zeros((len(where), 3))
    grid[:, :dimensions] = points[visible]
    return grid, np.ascontiguousarray(np.where(neighbours < 0, np.arange(len(where))[:, None], neighbours))
