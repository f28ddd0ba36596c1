"""The map's layers, as the page draws them."""

import math
from typing import Any

import numpy as np

from fpstream.estimators.error_bound import expected_error_m
from fpstream.kinds import AOA, BEAMS, RANGE, RSSI
from fpstream.model.numeric import Real
from fpstream.radiomap.labelled import chance_of_hearing, expected, labelled
from fpstream.radiomap.map import RadioMap

MAX_SIDE = 500  # cells: about as fine as a screen shows
SHOWN_CHANCE = 0.1  # of being heard, below which an RSSI is not worth drawing
KIND_OF = {"rssi": RSSI, "angle": AOA, "range": RANGE, "sweep": BEAMS}
NAMES = "coverage", "error", *KIND_OF


def layer(radio_map: RadioMap, name: str, floor: int, ap: int) -> dict[str, Any] | None:
    """As columns of squares from a corner, with null where there is no value. `low` and `high` are of all cells."""
    grid = radio_map.header.grid
    if floor not in grid.floors:
        return None
    values = labelled(radio_map, _values(radio_map, name, ap)).values[grid.floors.index(floor)]
    if np.isnan(values).all():
        return None
    stride = math.ceil(max(values.shape) / MAX_SIDE)
    return {
        "x": grid.bounds[0],
        "y": grid.bounds[1],
        "cell_m": grid.cell_m * stride,
        "values": values[::stride, ::stride].round(3).tolist(),
        "low": float(np.nanmin(values)),
        "high": float(np.nanmax(values)),
    }


def _values(radio_map: RadioMap, name: str, ap: int) -> Real:
    if name == "coverage":
        return 100 * radio_map.cells.support
    if name == "error":
        return expected_error_m(radio_map)
    values = expected(radio_map, ap, KIND_OF[name])
    if name == "sweep":  # its most telling feature
        return values[..., 0] if values.size else np.full(values.shape[:-1], np.nan)
    return np.where(chance_of_hearing(radio_map, ap) > SHOWN_CHANCE, values, np.nan) if name == "rssi" else values
