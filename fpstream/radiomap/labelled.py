"""A map's layers as whole arrays, with their axes named."""

from typing import Any, NamedTuple

import numpy as np

from fpstream.kinds import Kind
from fpstream.model.numeric import Real
from fpstream.radiomap.map import RadioMap, of_the_likeliest


class Labelled(NamedTuple):
    """In the order in which `xarray.DataArray` takes them."""

    values: Real
    coords: dict[str, Any]
    dims: tuple[str, ...]


def labelled(radio_map: RadioMap, values: Real) -> Labelled:
    """Of values (floors, nx, ny) or (floors, nx, ny, features), which become NaN where nobody can be."""
    grid = radio_map.header.grid
    xy, values = grid.nodes(grid.whole), values.astype(float)
    values[~np.isfinite(radio_map.cells.log_prior)] = np.nan
    coords = {"floor": np.array(grid.floors), "x": xy[:, 0, 0], "y": xy[0, :, 1]}
    coords |= {"feature": np.arange(values.shape[-1])} if values.ndim > len(coords) else {}
    return Labelled(values, coords, tuple(coords))


def expected(radio_map: RadioMap, ap: int, kind: Kind, field: str = "mean") -> Real:
    """A field of the likeliest Path in each cell, or of each feature of a sweep. NaN where the map has none."""
    layers = {index: radio_map.paths(index, ap, kind) for index in radio_map.floor_indices(ap)}
    features = max((paths.shape[-1] for paths in layers.values()), default=0)
    values = np.full((*radio_map.header.grid.shape, *[features] * kind.is_sweep), np.nan)
    for index, paths in layers.items():
        if paths.size:
            values[index][radio_map.window(index, ap).slices] = (
                paths[field] if kind.is_sweep else of_the_likeliest(paths, field)
            )
    return values


def chance_of_hearing(radio_map: RadioMap, ap: int) -> Real:
    chances = np.zeros(radio_map.header.grid.shape)
    for index in radio_map.floor_indices(ap):
        chances[index][radio_map.window(index, ap).slices] = np.exp(radio_map.hearing(index, ap)["log_heard"])
    return chances
