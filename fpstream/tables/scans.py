"""Reads survey and readings tables, which have a row for each scan."""

import fnmatch
from collections import Counter
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fpstream.kinds import KINDS, LEADING_KINDS, RSSI, Kind
from fpstream.model import limits
from fpstream.model.errors import TableError
from fpstream.model.numeric import Index, Real
from fpstream.model.observations import Observation, Scans, Survey
from fpstream.tables.csvfile import CsvFile, fold, from_text
from fpstream.tables.layout import Layout

MAX_TIME = 1e13  # admits Unix milliseconds
_KIND_NAMED = {kind.name: kind for kind in KINDS}


@dataclass(frozen=True, slots=True)
class Table:
    path: Path
    rows: list[int]  # each one's number in the file
    ap_ids: list[str]
    survey: Survey  # xy is NaN where the table has no positions, and ids and sessions may be empty
    has_floor: bool
    t: Real | None
    devices: list[str]

    def indexed_by(self, ap_ids: list[str]) -> tuple["Table", list[str]]:
        """With its APs numbered as in `ap_ids`, whatever their letter case. Also the others, which are dropped."""
        index = {fold(ap): n for n, ap in enumerate(ap_ids)} | {ap: n for n, ap in enumerate(ap_ids)}
        number = np.array([index.get(ap, index.get(fold(ap), -1)) for ap in self.ap_ids])
        is_known = number[self.survey.scans.ap] >= 0
        unknown = [self.ap_ids[ap] for ap in np.unique(self.survey.scans.ap[~is_known])]
        scans = self.survey.scans.keep(is_known)
        scans.ap[:] = number[scans.ap]
        return replace(self, ap_ids=ap_ids, survey=replace(self.survey, scans=scans)), unknown


class _Columns(NamedTuple):
    """Those that hold readings, by their place in the row."""

    kind: dict[int, Kind]
    ap: dict[int, int]
    ap_ids: list[str]


class _Cells(NamedTuple):
    """The readings' cells that are not empty, since most are on a large site; and the other columns whole."""

    rows: list[int]  # each one's number in the file
    owner: Index  # of each cell, its row's index
    column: Index
    text: list[str]
    others: dict[int, list[str]]


def read_ap_ids(path: Path, layout: Layout) -> list[str]:
    _, columns = _open(path, layout)
    return columns.ap_ids


def read_table(path: Path, layout: Layout = Layout(), *, positions: bool = True) -> Table:
    """`positions` requires x and y in every row; without it they are not read."""
    file, columns = _open(path, layout)
    cells = _read_cells(file, columns)
    scans = _scans(file, columns, cells, layout.not_heard)
    # A row of bare separators is a spreadsheet's filler, unless readings are all that the table holds.
    is_labelled = np.zeros(len(cells.rows), bool)
    for its_texts in cells.others.values():
        is_labelled |= np.array([bool(text.strip()) for text in its_texts], bool)
    is_real = is_labelled | (np.diff(scans.start) > 0) | (not positions and not is_labelled.any())
    rows = list(compress(cells.rows, is_real))

    def texts(column: int | None) -> list[str]:
        return list(compress(cells.others[column], is_real)) if column in cells.others else [""] * len(rows)

    def labels(name: str) -> list[str]:
        return list(map(from_text, texts(file.column(name))))

    is_floor_named = layout.floor_column != Layout.floor_column
    floor_column = file.require(layout.floor_column) if is_floor_named else file.column(layout.floor_column)
    xy, floor = np.full((len(rows), 2), np.nan), np.zeros(len(rows), np.int64)
    for axis, name in enumerate((layout.x_column, layout.y_column)):
        if (column := file.require(name) if positions else file.column(name)) is not None and positions:
            xy[:, axis] = file.number_column(column, rows, texts(column), limits.MAX_COORDINATE_M, required=True)
    if positions and floor_column is not None:
        floor = _floors(file, floor_column, rows, texts(floor_column))
    t_column = file.column(layout.t_column)
    t = None if t_column is None else file.number_column(t_column, rows, texts(t_column), MAX_TIME)
    scans = scans.take(np.flatnonzero(is_real))
    survey = Survey(labels("id"), labels("session"), xy, floor, scans)
    table = Table(path, rows, columns.ap_ids, survey, floor_column is not None, t, labels(layout.device_column))
    file.warn_of_unused(columns.kind)
    return table


def _open(path: Path, layout: Layout) -> tuple[CsvFile, _Columns]:
    def kind_of(key: str) -> Kind | None:
        if layout.rssi_columns and fnmatch.fnmatchcase(key, fold(layout.rssi_columns)):
            return RSSI
        name, _, ap = key.partition(":")
        return _KIND_NAMED.get(name) if ap else None

    usual = " or ".join(f"{kind.name}:<ap>" for kind in LEADING_KINDS) + " columns, or --rssi-columns"
    wanted = f"columns like {layout.rssi_columns}" if layout.rssi_columns else usual
    file = CsvFile(path, lambda key: bool(kind_of(key)), wanted)
    kinds = {column: kind for column, key in enumerate(file.keys) if (kind := kind_of(key))}
    number: dict[str, int] = {}
    aps: dict[int, int] = {}
    ap_ids: list[str] = []
    for column in kinds:
        name = file.names[column].split(":", 1)[-1].strip()
        aps[column] = number.setdefault(fold(name), len(number))
        if len(number) > len(ap_ids):
            ap_ids.append(name)
    for (kind, ap), count in Counter((kinds[column], aps[column]) for column in kinds).items():
        if count > 1:
            raise TableError(f'{path}: two columns are named "{kind.name}:{ap_ids[ap]}". Remove or rename one.')
    if len(ap_ids) > limits.MAX_APS:
        raise TableError(f"{path}: {len(ap_ids)} APs, past the limit of {limits.MAX_APS}.")
    return file, _Columns(kinds, aps, ap_ids)


def _read_cells(file: CsvFile, columns: _Columns) -> _Cells:
    width = len(file.names)
    others: dict[int, list[str]] = {column: [] for column in range(width) if column not in columns.kind}
    rows, ends, filled, texts = [], [0], list[int](), list[str]()
    for number, row in file.rows():
        rows.append(number)
        for column, its_texts in others.items():
            its_texts.append(row[column])
            row[column] = ""
        filled += compress(range(width), row)
        texts += filter(None, row[:width])
        ends.append(len(texts))
    return _Cells(rows, np.repeat(np.arange(len(rows)), np.diff(ends)), np.array(filled, int), texts, others)


def _scans(file: CsvFile, columns: _Columns, cells: _Cells, not_heard: float | None) -> Scans:
    def where(n: int) -> tuple[int, int]:
        return cells.rows[cells.owner[n]], int(cells.column[n])

    kind_at, ap_at = np.zeros((2, len(file.names)), np.int64)
    kind_at[list(columns.kind)] = [kind.number for kind in columns.kind.values()]
    ap_at[list(columns.ap)] = list(columns.ap.values())
    values, kinds = file.numbers(cells.text, where), kind_at[cells.column]
    values[(kinds == RSSI.number) & (values == not_heard)] = np.nan
    for kind in KINDS:
        file.checked(np.where(kinds == kind.number, values, np.nan), where, *kind.limits, kind.out_of_range_advice)
    given = ~np.isnan(values)
    observations = Observation.zeros(int(given.sum()))
    observations["ap"] = ap_at[cells.column[given]]
    observations["kind"] = kinds[given]
    observations["value"] = values[given]
    scans = Scans.sorted_from(len(cells.rows), cells.owner[given], observations)

    reading = np.cumsum(scans.opens_reading) - 1
    is_leading = np.isin(scans.kind, [kind.number for kind in LEADING_KINDS])
    return scans.keep(np.bincount(reading, is_leading)[reading] > 0)


def _floors(file: CsvFile, column: int, rows: list[int], texts: list[str]) -> Index:
    """A blank means 0, unless the table names other floors."""
    names_others = not {text.strip() for text in texts} <= {"", "0"}
    floors = file.number_column(column, rows, texts, limits.MAX_FLOOR, required=names_others, whole=True)
    return np.nan_to_num(floors).astype(np.int64)
