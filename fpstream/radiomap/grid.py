"""The grid that a map lives on, and the part of it that one AP covers."""

import math
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from scipy.ndimage import gaussian_filter

from fpstream.model import limits
from fpstream.model.numeric import Index, Real
from fpstream.model.places import Places
from fpstream.model.site import Bounds, Site

CELLS_PER_SPACING = 2.0
MAX_ANGLE_CELL_M = 1.0  # bearings curve too much near an AP for larger cells
AP_MARGIN_M = 5.0  # how far past its APs a site with no bounds and no survey is taken to reach


class Window(NamedTuple):
    """Nodes [i:i + ni, j:j + nj] of the floor at index `level`."""

    level: int
    i: int
    j: int
    ni: int
    nj: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.ni, self.nj

    @property
    def slices(self) -> tuple[int, slice, slice]:
        return self.level, slice(self.i, self.i + self.ni), slice(self.j, self.j + self.nj)


class Lattice(Struct, frozen=True):
    """Node (i, j) stands at the centre of its cell: (x + (i + 0.5) * cell_m, y + (j + 0.5) * cell_m)."""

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

    def whole(self, level: int) -> Window:
        return Window(level, 0, 0, self.nx, self.ny)

    def levels(self, floor: Index) -> Index:
        return np.searchsorted(self.floors, floor)

    def cells(self, xy: Real) -> Index:
        """(..., 2) the nearest nodes."""
        cells: Index = np.floor((xy - (self.x, self.y)) / self.cell_m).astype(np.int64)
        return np.minimum(np.maximum(cells, 0), (self.nx - 1, self.ny - 1))

    def window(self, level: int, low: Real, high: Real) -> Window:
        (i, j), (i_end, j_end) = self.cells(np.array([low, high])).tolist()
        i, j = min(i, self.nx - 2), min(j, self.ny - 2)
        return Window(level, i, j, max(i_end - i + 1, 2), max(j_end - j + 1, 2))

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
        total = np.bincount(cells[inside] @ (window.nj, 1), weight[inside], window.ni * window.nj).astype(float)
        sigma = max(width_m / self.cell_m, 0.5)
        smooth: Real = gaussian_filter(total.reshape(window.shape), sigma, mode="constant", truncate=3.0)
        return smooth * (2 * np.pi * sigma**2)


def choose_lattice(site: Site, places: Places, *, angles: bool, coarser: float = 1.0) -> Lattice:
    """Cells a fraction of the survey's spacing, over the site's bounds or else over its survey and its APs."""
    posed = [ap for ap in site.aps if ap.position]
    if site.bounds:
        low, high = np.array(site.bounds[:2]), np.array(site.bounds[2:])
    else:
        margin = places.spacing_m if len(places) else AP_MARGIN_M
        points = np.vstack([places.xy, *(ap.position[:2] for ap in posed if ap.position)])
        low, high = points.min(axis=0) - margin, points.max(axis=0) + margin
    floors = sorted(set(places.floor.tolist()) or {ap.floor for ap in posed})
    if angles:
        floors = sorted({*floors, *(ap.floor for ap in posed if ap.heading_deg is not None)})
    area = float(np.prod(high - low))
    cell_m = min(places.spacing_m / CELLS_PER_SPACING, math.sqrt(area) / 40, MAX_ANGLE_CELL_M if angles else math.inf)
    cell_m = coarser * max(cell_m, 0.1, math.sqrt(area * len(floors) / limits.MAX_LATTICE_NODES), max(high - low) / 1e4)
    nx, ny = np.maximum(np.round((high - low) / cell_m), 2).astype(int).tolist()
    x, y = ((low + high - np.array([nx, ny]) * cell_m) / 2).tolist()
    return Lattice(x, y, float(cell_m), nx, ny, tuple(floors))
