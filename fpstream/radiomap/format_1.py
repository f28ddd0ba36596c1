"""Reads map format 1, whose arrays were plain tables with a fixed set of kinds."""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from fpstream.kinds.paths import Path
from fpstream.model.numeric import Records
from fpstream.radiomap.cells import Cells, Hearing, Layer, Reach
from fpstream.radiomap.echoes import Echoes
from fpstream.radiomap.header import Header
from fpstream.radiomap.map import RadioMap

KINDS = ("rssi", "aoa", "elevation")
ANGLE_PATHS = 3

# The last axis of each table. A kind's column holds its first row in `levels` or `angles`, or -1.
WINDOW_COLUMNS = ("i", "j", "ni", "nj", *KINDS)
LEVEL_COLUMNS = ("mean", "slope_x", "slope_y", "variance", "log_heard", "log_silent")
ANGLE_COLUMNS = ("mean", "slope_x", "slope_y", "variance", "weight")
NOISE_COLUMNS = (*KINDS, "is_line")


def read(header: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> RadioMap:
    windows = _columns(arrays["windows"], WINDOW_COLUMNS)
    levels = _columns(arrays["levels"], LEVEL_COLUMNS)
    angles = _columns(arrays["angles"].reshape(-1, len(ANGLE_COLUMNS)), ANGLE_COLUMNS)
    noise = _columns(arrays["noise"], NOISE_COLUMNS)
    level_rows, angle_rows = len(levels["mean"]), len(angles["mean"])

    reaches = Reach.zeros(windows["i"].shape)
    _fill(reaches, windows | {"first": np.maximum(windows["rssi"], 0)})
    hearing = Hearing.zeros(level_rows)
    _fill(hearing, levels)
    paths = Path.zeros(level_rows + angle_rows)
    _fill(paths[:level_rows], levels | {"weight": np.ones(1)})
    _fill(paths[level_rows:], angles)

    layers = Layer.zeros((*reaches.shape, len(KINDS)))
    for number, kind in enumerate(KINDS):
        is_angle, is_mapped = kind != "rssi", windows[kind] >= 0
        first = level_rows + ANGLE_PATHS * windows[kind] if is_angle else windows[kind]
        layer = {
            "first": first,
            "paths": ANGLE_PATHS if is_angle else 1,
            "noise": noise[kind],
            "is_sine": is_angle * noise["is_line"],
            "is_bare": False,
        }
        _fill(layers[..., number], {name: value * is_mapped for name, value in layer.items()})

    trust = header["trust"]
    trust["correlations"] = {"rssi": trust["rssi_correlation"], "aoa": trust["angle_correlation"]}
    renamed = msgspec.convert(header | {"grid": header["lattice"], "kinds": KINDS}, Header)
    cells = Cells(reaches, layers, hearing, paths, arrays["log_prior"], arrays["support"])
    return RadioMap(renamed, cells, Echoes.none(len(renamed.ap_ids)), Echoes.none(len(renamed.ap_ids)))


def _columns(table: np.ndarray, names: tuple[str, ...]) -> dict[str, np.ndarray]:
    return dict(zip(names, np.moveaxis(table, -1, 0), strict=True))


def _fill(records: Records, columns: Mapping[str, np.ndarray]) -> None:
    for name in records.dtype.names or ():
        records[name] = columns[name]
