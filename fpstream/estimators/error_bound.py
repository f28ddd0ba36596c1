"""How accurate a map expects fixes to be in each cell, from the Cramér-Rao bound."""

from collections.abc import Iterator

import numpy as np

from fpstream.model.numeric import Real
from fpstream.radiomap.grid import Window
from fpstream.radiomap.map import LOG_HEARD, SLOPE_X, SLOPE_Y, VARIANCE, WEIGHT, RadioMap


def information(radio_map: RadioMap, ap: int) -> Iterator[tuple[Window, Real]]:
    """One AP's share (ni, nj, 3) of the Fisher matrix on each floor, with the map's own error counted as noise."""
    for level in range(len(radio_map.header.lattice.floors)):
        if (levels := radio_map.layer(level, ap, 0)) is None:
            continue
        total = fisher_of(levels)
        for kind in (1, 2):
            if (paths := radio_map.layer(level, ap, kind)) is not None:
                total += (fisher_of(paths) * paths[..., WEIGHT, None]).sum(axis=2)
        heard = np.exp(levels[..., LOG_HEARD, None]) if radio_map.header.fits[ap].places else 1.0
        yield radio_map.window(level, ap), total * heard


def fisher(radio_map: RadioMap) -> Real:
    """(floors, nx, ny, 3) as xx, xy and yy."""
    total = np.zeros((*radio_map.header.lattice.shape, 3))
    for ap in range(len(radio_map.header.ap_ids)):
        for window, share in information(radio_map, ap):
            total[window.slices] += share
    return total


def bound_m(matrix: Real, limit_m: float) -> Real:
    """√trace of the inverse of each Fisher matrix (..., 3), levelling off at `limit_m`."""
    xx, xy, yy = matrix[..., 0] + 2 / limit_m**2, matrix[..., 1], matrix[..., 2] + 2 / limit_m**2
    bound: Real = np.sqrt((xx + yy) / np.maximum(xx * yy - xy * xy, 4 / limit_m**4))
    return np.minimum(bound, limit_m)


def expected_error_m(radio_map: RadioMap) -> Real:
    return bound_m(fisher(radio_map), radio_map.header.lattice.diagonal_m / 2)


def fisher_of(cells: Real) -> Real:
    """g gᵀ / σ² of each plane, as xx, xy and yy."""
    x, y = cells[..., SLOPE_X].astype(float), cells[..., SLOPE_Y].astype(float)
    matrix: Real = np.stack([x * x, x * y, y * y], axis=-1) / cells[..., VARIANCE, None]
    return matrix
