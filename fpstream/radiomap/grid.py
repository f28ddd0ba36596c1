"""The grid that a map lives on, and the part of it that one AP covers."""

import math
from typing import NamedTuple

import numpy as np
import scipy
from msgspec import Struct

from fpstream.model.numeric import Index, Real
from fpstream.model.site import Bounds

MIN_SIDE = 2  # cells: a slope needs two
MIN_BLUR_CELLS = 0.5  # a narrower Gaussian falls between the nodes
BLUR_REACH = 3.0  # standard deviations


class Window(NamedTuple):
    """Nodes [i:i + ni, j:j + nj] of one floor."""

    i: int
    j: int
    ni: int
    nj: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.ni, self.nj

    @property
    def size(self) -> int:
        return self.ni * self.nj

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.i, self.i + self.ni), slice(self.j, self.j + self.nj)


class Grid(Struct, frozen=True):
    """Node (i, j) stands at the centre of its cell: (x + (i + 0.5) * cell_m, y + (j + 0.5) * cell_m).

    Arrays are indexed by a floor's place in `floors`, which the code calls a floor index.
    """

    x: float
    y: float
    cell_m: float
    nx: int
    ny: int
    floors: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.floors), self.nx, self.ny

    @property
    def diagonal_m(self) -> float:
        return math.hypot(self.nx, self.ny) * self.cell_m

    @property
    def bounds(self) -> Bounds:
        return self.x, self.y, self.x + self.nx * self.cell_m, self.y + self.ny * self.cell_m

    @property
    def whole(self) -> Window:
        return Window(0, 0, self.nx, self.ny)

    def cells(self, xy: Real) -> Index:
        """(..., 2) the nearest nodes."""
        cells: Index = np.floor((xy - (self.x, self.y)) / self.cell_m).astype(np.int64)
        return np.minimum(np.maximum(cells, 0), (self.nx - 1, self.ny - 1))

    def centres(self, cells: Index) -> Real:
        """(..., 2) the positions of nodes."""
        centres: Real = (cells + 0.5) * self.cell_m + (self.x, self.y)
        return centres

    def window(self, low: Real, high: Real) -> Window:
        """The one that holds the box between two corners."""
        (i, j), (last_i, last_j) = self.cells(np.array([low, high])).tolist()
        i, j = min(i, self.nx - MIN_SIDE), min(j, self.ny - MIN_SIDE)
        return Window(i, j, max(last_i - i + 1, MIN_SIDE), max(last_j - j + 1, MIN_SIDE))

    def nodes(self, window: Window) -> Real:
        """(ni, nj, 2) positions."""
        xy = np.empty((*window.shape, 2))
        xy[..., 0] = (self.x + (window.i + 0.5 + np.arange(window.ni)) * self.cell_m)[:, None]
        xy[..., 1] = self.y + (window.j + 0.5 + np.arange(window.nj)) * self.cell_m
        return xy

    def spread(self, window: Window, xy: Real, weight: Real, width_m: float) -> Real:
        """At each node, the sum of weight * exp(-distance² / 2 width²) over the points inside the window."""
        cells = self.cells(xy) - (window.i, window.j)
        inside = ((cells >= 0) & (cells < window.shape)).all(axis=1)
        total = np.bincount(cells[inside] @ (window.nj, 1), weight[inside], window.size).astype(float)
        sigma = max(width_m / self.cell_m, MIN_BLUR_CELLS)
        smooth: Real = scipy.ndimage.gaussian_filter(
            total.reshape(window.shape), sigma, mode="constant", truncate=BLUR_REACH
        )
        return smooth * (2 * np.pi * sigma**2)
