"""Reads survey and readings tables, which have a row for each scan or for each reading."""

import math
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fpstream.model import limits
from fpstream.model.maths import group_medians
from fpstream.model.numeric import Index, Real
from fpstream.model.observations import Survey
from fpstream.tables.columns import open_table
from fpstream.tables.csvfile import CsvFile, fold, from_text
from fpstream.tables.layout import Layout
from fpstream.tables.pivot import pivoted, scan_numbers
from fpstream.tables.positions import read_xy
from fpstream.tables.readings import number_aps, read_cells, scans_of

MAX_TIME = 1e13  # admits Unix milliseconds
TIME_COLUMNS = "time", "timestamp"


@dataclass(frozen=True, slots=True)
class Table:
    path: Path
    rows: list[int]  # each scan's first, by its number in the file
    ap_ids: list[str]
    survey: Survey  # xy is NaN where the table has no positions, and ids and sessions may be empty
    has_floor: bool
    t: Real | None
    devices: list[str]
    scan_of_row: Index

    def indexed_by(self, ap_ids: list[str]) -> tuple["Table", list[str]]:
        """With its APs numbered as in `ap_ids`, whatever their letter case. Also the others, which are dropped."""
        index = {fold(ap): n for n, ap in enumerate(ap_ids)} | {ap: n for n, ap in enumerate(ap_ids)}
        number = np.array([index.get(ap, index.get(fold(ap), -1)) for ap in self.ap_ids], int)
        is_known = number[self.survey.scans.ap] >= 0
        unknown = [self.ap_ids[ap] for ap in np.unique(self.survey.scans.ap[~is_known])]
        scans = self.survey.scans.keep(is_known)
        scans.ap[:] = number[scans.ap]
        return replace(self, ap_ids=ap_ids, survey=replace(self.survey, scans=scans)), unknown


def read_ap_ids(path: Path, layout: Layout) -> list[str]:
    file, columns = open_table(path, layout)
    if columns.ap_column is None:
        return number_aps(file, list(columns.aps.values()))[0]
    return number_aps(file, [from_text(cells[columns.ap_column]) for _, cells in file.rows()])[0]


class _Labels(NamedTuple):
    """The columns that hold no readings."""

    file: CsvFile
    rows: list[int]
    texts: dict[int, list[str]]

    def words(self, name: str) -> list[str]:
        column = self.file.column(name)
        return list(map(from_text, self.texts[column])) if column in self.texts else [""] * len(self.rows)

    def numbers(self, column: int, limit: float, *, required: bool = True, whole: bool = False) -> Real:
        cells = self.texts.get(column, [""] * len(self.rows))
        return self.file.number_column(column, self.rows, cells, limit, required=required, whole=whole)


def read_table(path: Path, layout: Layout = Layout(), *, positions: bool = True, is_survey: bool = False) -> Table:
    """`positions` requires x and y in every row; without it they are not read."""
    file, columns = open_table(path, layout)
    cells = read_cells(file, columns)
    ap_ids, scans = scans_of(file, columns, cells, layout.not_heard)

    # A row of bare separators is a spreadsheet's filler, unless readings are all that the table holds.
    is_labelled = np.zeros(len(cells.rows), bool)
    for its_texts in cells.others.values():
        is_labelled |= np.array([bool(text.strip()) for text in its_texts], bool)
    is_real = is_labelled | (np.diff(scans.start) > 0) | (not positions and not is_labelled.any())
    rows = list(compress(cells.rows, is_real))
    labels = _Labels(file, rows, {column: list(compress(its, is_real)) for column, its in cells.others.items()})

    is_floor_named = layout.floor_column != Layout.floor_column
    floor_column = file.require(layout.floor_column) if is_floor_named else file.column(layout.floor_column)
    xy, floor, z = np.full((len(rows), 2), np.nan), np.zeros(len(rows), np.int64), None
    if positions:
        xy, z = read_xy(file, layout, labels.numbers, is_survey=is_survey), _heights(labels)
        floor = floor if floor_column is None else _floors(labels, floor_column)
    survey = Survey(labels.words("id"), labels.words("session"), xy, floor, scans.take(np.flatnonzero(is_real)), z=z)
    t = _times(labels, layout, is_long=columns.ap_column is not None)
    table = Table(
        path,
        rows,
        ap_ids,
        survey,
        floor_column is not None,
        t,
        labels.words(layout.device_column),
        np.arange(len(rows)),
    )
    places = (file.column(name) for name in (layout.x_column, layout.y_column, "z"))
    file.warn_of_unused([*columns.fields, *(column for column in places if column is not None)])
    return table if columns.ap_column is None else _as_scans(table)


def _as_scans(table: Table) -> Table:
    numbers = scan_numbers(table.survey, table.devices, table.t)
    _, first = np.unique(numbers, return_index=True)
    return replace(
        table,
        rows=[table.rows[row] for row in first],
        survey=pivoted(table.survey, numbers, first),
        t=None if table.t is None else group_medians(numbers, table.t),
        devices=[table.devices[row] for row in first],
        scan_of_row=numbers,
    )


def _floors(labels: _Labels, column: int) -> Index:
    """A blank means 0, unless the table names other floors."""
    names_others = not {text.strip() for text in labels.texts.get(column, ())} <= {"", "0"}
    return np.nan_to_num(labels.numbers(column, limits.MAX_FLOOR, required=names_others, whole=True)).astype(np.int64)


def _heights(labels: _Labels) -> Real | None:
    if (column := labels.file.column("z")) is None:
        return None
    z, fix = labels.numbers(column, math.inf, required=False), "z is the height above the device's own floor, in metres"
    return labels.file.checked(z, lambda n: (labels.rows[n], column), 0, limits.MAX_HEIGHT_M, fix)


def _times(labels: _Labels, layout: Layout, *, is_long: bool) -> Real | None:
    """Seconds. In a table with a row for each reading they may be dates, and must all be there."""
    names = [layout.t_column, *(TIME_COLUMNS if is_long else ())]
    if (column := next((found for name in names if (found := labels.file.column(name)) is not None), None)) is None:
        return None
    if is_long and any(":" in text for text in labels.texts[column][:1]):
        return labels.file.dates(column, labels.rows, labels.texts[column])
    return labels.numbers(column, MAX_TIME, required=is_long)
