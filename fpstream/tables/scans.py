"""Survey and readings tables."""

import csv
import fnmatch
import hashlib
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress
from operator import itemgetter
from pathlib import Path
from typing import TextIO

import msgspec
import numpy as np

from fpstream.model import limits
from fpstream.model.errors import TableError
from fpstream.model.numeric import Index, Real
from fpstream.model.records import AOA, COLUMNS, ELEVATION, RSSI, Scans, Survey
from fpstream.tables.csvfile import CsvFile, as_text, fold, from_text
from fpstream.wire.payloads import Reading
from fpstream.wire.readings import RANGES
from fpstream.wire.survey import Sample

KINDS = {"rssi": RSSI, "aoa": AOA, "elevation": ELEVATION}
_encode = msgspec.msgpack.Encoder(order="deterministic").encode


@dataclass(frozen=True)
class Layout:
    """How a table in another layout names its columns."""

    x_column: str = "x"
    """The column with x in metres."""
    y_column: str = "y"
    """The column with y in metres."""
    floor_column: str = "floor"
    """The column with the floor."""
    t_column: str = "t"
    """The column with the time in seconds."""
    device_column: str = "device"
    """The column that names the device."""
    rssi_columns: str | None = None
    """A pattern, such as 'WAP*', for RSSI columns that are named after their AP."""
    not_heard: float | None = None
    """The RSSI that stands for "not heard", such as 100."""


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
        scans = self.survey.scans
        unknown = [self.ap_ids[ap] for ap in np.unique(scans.ap[number[scans.ap] < 0])]
        scans = replace(scans, ap=number[scans.ap]).keep(number[scans.ap] >= 0)
        return replace(self, ap_ids=ap_ids, survey=replace(self.survey, scans=scans)), unknown

    def samples(self, session: str | None) -> Iterator[Sample]:
        """A row with no id gets one from its content, so that importing a file twice stores it once."""
        survey, seen, stem = self.survey, Counter[str](), self.path.name.split(".")[0]
        values = survey.scans.values[:, list(KINDS.values())]
        cells = np.where(np.isnan(values), np.array(None), values).tolist()
        aps, start = survey.scans.ap.tolist(), survey.scans.start.tolist()
        for n, ((x, y), floor) in enumerate(zip(survey.xy.tolist(), survey.floor.tolist(), strict=True)):
            its = {self.ap_ids[aps[k]]: cells[k] for k in range(start[n], start[n + 1])}
            if not (sample_id := survey.ids[n]):
                digest = hashlib.blake2b(_encode((x, y, floor, its)), digest_size=10).hexdigest()
                seen[digest] += 1
                sample_id = f"row-{digest}-{seen[digest]}"
            readings = {ap: Reading(*reading) for ap, reading in its.items()}
            yield Sample(sample_id, x, y, readings, floor, session or survey.sessions[n] or stem)


def _open(path: Path, layout: Layout) -> tuple[CsvFile, list[str | None]]:
    """The file, and for each column the kind of reading that it holds, if any."""

    def feature(key: str) -> str | None:
        if layout.rssi_columns and fnmatch.fnmatchcase(key, fold(layout.rssi_columns)):
            return "rssi"
        kind, _, ap = key.partition(":")
        return kind if kind in KINDS and ap else None

    wanted = (
        f"columns like {layout.rssi_columns}"
        if layout.rssi_columns
        else "rssi:<ap> or aoa:<ap> columns, or --rssi-columns"
    )
    file = CsvFile(path, lambda key: bool(feature(key)), wanted)
    kinds = [feature(key) for key in file.keys]
    return file, kinds


def _ap_names(file: CsvFile, kinds: list[str | None]) -> dict[int, str]:
    return {n: file.names[n].split(":", 1)[-1].strip() for n, kind in enumerate(kinds) if kind}


def read_ap_ids(path: Path, layout: Layout) -> list[str]:
    return list({fold(name): name for name in _ap_names(*_open(path, layout)).values()}.values())


def read_table(path: Path, layout: Layout = Layout(), *, positions: bool = True) -> Table:
    """`positions` requires x and y in every row; without it they are not read."""
    file, kinds = _open(path, layout)
    others = [column for column, kind in enumerate(kinds) if not kind]
    width, take = len(kinds), itemgetter(*others, 0, 0)
    rows, kept, columns, cells, start = [], [], list[int](), list[str](), [0]
    for number, row in file.rows():
        rows.append(number)
        kept.append(take(row)[: len(others)])
        for column in others:
            row[column] = ""
        columns += compress(range(width), row)
        cells += filter(None, row[:width])
        start.append(len(cells))
    scans, ap_ids = _scans(file, kinds, layout, rows, np.array(start), np.array(columns, int), cells)
    # A row of bare separators is a spreadsheet's filler, unless readings are all that the table holds.
    labelled = np.array([bool("".join(row).strip()) for row in kept], bool)
    real = np.flatnonzero(labelled | (np.diff(scans.start) > 0) | (not positions and not labelled.any()))
    rows, kept = [rows[n] for n in real], [kept[n] for n in real]

    def texts(column: int | None) -> list[str]:
        return list(map(itemgetter(others.index(column)), kept)) if column in others else [""] * len(rows)

    xy, floor, t = np.full((len(rows), 2), np.nan), np.zeros(len(rows), np.int64), None
    floor_column = (
        file.column(layout.floor_column) if layout.floor_column == "floor" else file.require(layout.floor_column)
    )
    if positions:
        for axis, column in enumerate(map(file.require, (layout.x_column, layout.y_column))):
            xy[:, axis] = file.number_column(column, rows, texts(column), limits.MAX_COORDINATE_M, required=True)
        if floor_column is not None:
            given = texts(floor_column)
            needed = any(map(str.strip, given)) and {cell.strip() for cell in given} != {"", "0"}  # else blank means 0
            floor[:] = np.nan_to_num(
                file.number_column(floor_column, rows, given, limits.MAX_FLOOR, required=needed, whole=True)
            )
    if (t_column := file.column(layout.t_column)) is not None:
        t = file.number_column(t_column, rows, texts(t_column), 1e13)
    ids, sessions, devices = (
        [*map(from_text, texts(file.column(name)))] for name in ("id", "session", layout.device_column)
    )
    for name in (layout.x_column, layout.y_column):
        file.column(name)
    file.warn_of_unused(column for column, kind in enumerate(kinds) if kind)
    return Table(
        path, rows, ap_ids, Survey(ids, sessions, xy, floor, scans.take(real)), floor_column is not None, t, devices
    )


def _scans(
    file: CsvFile,
    kinds: list[str | None],
    layout: Layout,
    rows: list[int],
    start: Index,
    columns: Index,
    cells: list[str],
) -> tuple[Scans, list[str]]:
    """From the reading cells that are not empty."""
    names = _ap_names(file, kinds)
    if twice := [key for key, count in Counter(file.keys[n] for n in names).items() if count > 1]:
        file.column(twice[0])
    spelling = {fold(name): name for name in reversed(names.values())}
    index = {key: n for n, key in enumerate(dict.fromkeys(map(fold, names.values())))}
    if len(index) > limits.MAX_APS:
        raise TableError(f"{file.path}: {len(index)} APs, past the limit of {limits.MAX_APS}.")
    owner = np.repeat(np.arange(len(rows)), np.diff(start))

    def where(n: int) -> tuple[int, int]:
        return rows[owner[n]], int(columns[n])

    numbers, slot = file.numbers(cells, where), np.array([KINDS.get(kind or "", -1) for kind in kinds])[columns]
    numbers[(slot == RSSI) & (numbers == layout.not_heard)] = np.nan
    for kind, column in KINDS.items():
        fix = 'If it means "not heard", name it with --not-heard' if kind == "rssi" else "Angles are in degrees"
        file.checked(np.where(slot == column, numbers, np.nan), where, *RANGES[kind], fix)
    given = ~np.isnan(numbers)
    ap = np.array([index[fold(names[n])] if n in names else -1 for n in range(len(kinds))])[columns[given]]
    keys, reading = np.unique(owner[given] * len(index) + ap, return_inverse=True)
    values = np.tile([np.nan, np.nan, 0.0, np.nan, 0.0], (len(keys), 1)).reshape(-1, COLUMNS)
    values[reading, slot[given]] = numbers[given]
    scans = Scans(np.searchsorted(keys // len(index), np.arange(len(rows) + 1)), keys % len(index), values)
    return scans.keep(~np.isnan(values[:, [RSSI, AOA]]).all(axis=1)), [spelling[key] for key in index]


def write_survey(out: TextIO, survey: Survey, ap_ids: list[str]) -> None:
    scans, writer = survey.scans, csv.writer(out, lineterminator="\n")
    given = {kind: ~np.isnan(scans.values[:, column]) for kind, column in KINDS.items()}
    aps = {kind: range(len(ap_ids)) if kind == "rssi" else np.unique(scans.ap[given[kind]]).tolist() for kind in KINDS}
    columns = {(KINDS[kind], ap): f"{kind}:{ap_ids[ap]}" for kind in KINDS for ap in aps[kind]}
    at = {key: n for n, key in enumerate(columns)}
    writer.writerow(["id", "session", "x", "y", "floor", *columns.values()])
    for n, ((x, y), floor) in enumerate(zip(survey.xy.tolist(), survey.floor.tolist(), strict=True)):
        cells: list[float | None] = [None] * len(at)
        its = slice(scans.start[n], scans.start[n + 1])
        for ap, values in zip(scans.ap[its].tolist(), scans.values[its].tolist(), strict=True):
            for column in KINDS.values():
                if not math.isnan(values[column]):
                    cells[at[column, ap]] = values[column]
        writer.writerow([as_text(survey.ids[n]), as_text(survey.sessions[n]), x, y, floor, *cells])
