"""How accurate a map expects fixes to be in each cell: the Cramér-Rao bound, with the map's own error as noise."""

import numpy as np

from fpstream.kinds import KINDS
from fpstream.model.matrix import Symmetric, Vector, information, inverse, isotropic, plus, trace
from fpstream.model.numeric import Real, Records
from fpstream.radiomap.map import RadioMap

# Here a field of Fisher matrices is one array (3, ...) of xx, xy and yy, so that fields can be added and sliced.


def fisher_of(paths: Records) -> Real:
    """(3, ni, nj) from the paths (ni, nj, paths) in each cell, each by its weight."""
    gradient = Vector(paths["slope_x"].astype(float), paths["slope_y"].astype(float))
    fisher: Real = (np.array(information(gradient, paths["variance"])) * paths["weight"]).sum(axis=-1)
    return fisher


def bound_m(fisher: Real, limit_m: float) -> Real:
    """√trace(J⁻¹) in each cell. A prior of 2 / limit² along each axis makes it level off at `limit_m`."""
    variance = trace(inverse(plus(Symmetric(*fisher), isotropic(2 / limit_m**2))))
    bound: Real = np.sqrt(np.where(variance > 0, np.minimum(variance, limit_m**2), limit_m**2))
    return bound


def expected_error_m(radio_map: RadioMap) -> Real:
    """(floors, nx, ny). An AP counts by its chance of hearing the device, where a survey has shown that."""
    header = radio_map.header
    total = np.zeros((3, *header.grid.shape))
    for ap, fit in enumerate(header.fits):
        for floor_index in radio_map.floor_indices(ap):
            heard = np.exp(radio_map.hearing(floor_index, ap)["log_heard"]) if fit.places else 1.0
            layers = (radio_map.paths(floor_index, ap, kind) for kind in KINDS)
            share = sum(fisher_of(paths) for paths in layers if paths.size)
            total[:, floor_index, *radio_map.window(floor_index, ap).slices] += heard * share
    return bound_m(total, header.grid.diagonal_m / 2)
