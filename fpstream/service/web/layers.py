"""The map's layers, as the page draws them."""

import math
from typing import Any

import numpy as np

from fpstream.estimators.error_bound import expected_error_m
from fpstream.kinds import AOA, RSSI
from fpstream.radiomap.map import RadioMap, likeliest_mean

MAX_SIDE = 300  # cells: about as fine as a phone shows
SHOWN_CHANCE = 0.1  # of being heard, below which an RSSI is not worth drawing


def layer(radio_map: RadioMap, name: str, floor: int, ap: int) -> dict[str, Any] | None:
    """One of "coverage", "error", "rssi" and "angle", as columns of values with null where there is none."""
    grid = radio_map.header.grid
    if floor not in grid.floors:
        return None
    floor_index, values = grid.floors.index(floor), np.full(grid.whole.shape, np.nan)
    if name == "coverage":
        values[:] = 100 * radio_map.cells.support[floor_index]
    elif name == "error":
        values[:] = expected_error_m(radio_map)[floor_index]
    else:
        paths = radio_map.paths(floor_index, ap, RSSI if name == "rssi" else AOA)
        if not paths.size:
            return None
        is_shown = (name == "angle") | (radio_map.hearing(floor_index, ap)["log_heard"] > np.log(SHOWN_CHANCE))
        values[radio_map.window(floor_index, ap).slices] = np.where(is_shown, likeliest_mean(paths), np.nan)
    values[~np.isfinite(radio_map.cells.log_prior[floor_index])] = np.nan
    stride = math.ceil(max(values.shape) / MAX_SIDE)
    return {"bounds": grid.bounds, "values": values[::stride, ::stride].round(2).tolist()}
