"""The table of APs' poses."""

import math
from pathlib import Path

from fpstream.model import limits
from fpstream.model.errors import TableError
from fpstream.model.numeric import Real
from fpstream.model.site import AccessPoint, Array
from fpstream.tables.csvfile import CsvFile, fold, from_text
from fpstream.tables.layout import Layout
from fpstream.tables.positions import read_xy

ARRAYS = {"": None, "ula": Array("ula", 2), "ura": None, "uca": None, "custom": None}  # only being a line matters


def read_aps(path: Path, device_height_m: float, layout: Layout = Layout()) -> list[AccessPoint]:
    """An AP with no z is taken to hang at the devices' height."""
    file = CsvFile(path, lambda keys: "ap" in keys or "x" in keys, "the columns ap, x and y")
    table = [(number, cells) for number, cells in file.rows() if "".join(cells).strip()]
    rows = [number for number, _ in table]
    if not 0 < len(rows) <= limits.MAX_APS:
        raise TableError(f"{path}: {len(rows)} APs. List 1 to {limits.MAX_APS}.")

    def numbers(name: str, limit: float) -> list[float | None]:
        if (column := file.column(name)) is None:
            return [None] * len(rows)
        cells = [cells[column] for _, cells in table]
        values = file.number_column(column, rows, cells, limit, whole=name == "floor")
        return [None if math.isnan(value) else value for value in values.tolist()]

    def required(column: int, limit: float) -> Real:
        return file.number_column(column, rows, [cells[column] for _, cells in table], limit, required=True)

    xy = read_xy(file, Layout(origin=layout.origin, rotation_deg=layout.rotation_deg), required)
    places = [*xy.T.tolist(), numbers("z", limits.MAX_COORDINATE_M)]
    turns = [numbers(name, limits.MAX_ANGLE_DEG) for name in ("heading_deg", "tilt_deg", "roll_deg")]
    columns = zip(table, *places, numbers("floor", limits.MAX_FLOOR), *turns, strict=True)
    aps, id_column, array_column = dict[str, AccessPoint](), file.require("ap"), file.column("array")
    for (row, cells), x, y, z, floor, heading, tilt, roll in columns:
        name, kind = from_text(cells[id_column]), "" if array_column is None else fold(cells[array_column])
        if not name or fold(name) in aps:
            raise file.error(row, id_column, f"{name!r} is empty or listed twice. Give each AP its own id")
        if kind not in ARRAYS:
            raise file.error(row, array_column or 0, f"{kind!r} is not known. Write ula for a line array, else nothing")
        position = x, y, device_height_m if z is None else z
        aps[fold(name)] = AccessPoint(name, position, heading, tilt or 0.0, roll or 0.0, int(floor or 0), ARRAYS[kind])
    file.warn_of_unused()
    return list(aps.values())
