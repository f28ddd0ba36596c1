"""Where to survey next."""

import numpy as np
from scipy.spatial import KDTree

from fpstream.model.numeric import Index, Real
from fpstream.model.site import Site
from fpstream.radiomap.grid import Lattice
from fpstream.radiomap.map import RadioMap

SUGGESTIONS = 8
MAX_CANDIDATES = 900
FLOOR_GAP_M = 1e6  # stands floors so far apart that a place helps only its own


def next_places(
    site: Site, radio_map: RadioMap, xy: Real, floor: Index, need: Real
) -> tuple[tuple[float, float, int], ...]:
    """Places that most shorten the way from everywhere to the nearest surveyed place, best first.

    `need` (floors, nx, ny) weights each cell: a gap matters more where fixes are poor.
    """
    lattice = radio_map.header.lattice
    # With no bounds, only the survey says where the floor is.
    allowed = radio_map.cells.support > 0.15 if len(xy) and not site.bounds else np.ones(lattice.shape, bool)
    stride = int(np.sqrt(allowed.sum() / MAX_CANDIDATES)) + 1
    cells = np.argwhere(allowed[:, stride // 2 :: stride, stride // 2 :: stride]) * (1, stride, stride)
    cells += (0, stride // 2, stride // 2)
    if not len(cells):
        return ()
    points, weight = _points(lattice, cells), need[tuple(cells.T)]
    surveyed = np.column_stack([xy, floor * FLOOR_GAP_M])
    gap = np.minimum(KDTree(surveyed).query(points)[0], lattice.diagonal_m / 2)
    apart = np.linalg.norm(points[:, None] - points, axis=-1)
    chosen = []
    for _ in range(SUGGESTIONS):
        best = int((np.maximum(gap**2 - apart**2, 0) @ weight).argmax())
        gap = np.minimum(gap, apart[best])
        x, y, height = points[best].tolist()
        chosen.append((round(x, 1), round(y, 1), round(height / FLOOR_GAP_M)))
    return tuple(dict.fromkeys(chosen))


def _points(lattice: Lattice, cells: Index) -> Real:
    xy = (cells[:, 1:] + 0.5) * lattice.cell_m + (lattice.x, lattice.y)
    return np.column_stack([xy, np.array(lattice.floors)[cells[:, 0]] * FLOOR_GAP_M])
