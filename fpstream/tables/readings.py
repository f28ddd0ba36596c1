"""From the cells that hold readings to observations."""

from collections.abc import Callable
from itertools import compress
from typing import NamedTuple

import numpy as np

from fpstream.kinds import KINDS, LEADING_KINDS, RANGE
from fpstream.model import limits
from fpstream.model.errors import TableError
from fpstream.model.numeric import Index, Real, Records
from fpstream.model.observations import Observation, Scans
from fpstream.tables.columns import Columns
from fpstream.tables.csvfile import CsvFile, fold, from_text

PLACEHOLDERS_M = -1.0, 0.0  # what programs write for "no range", though a true one may be that
LEAST_PLACEHOLDERS, NEAR_M, CROWDED = 10, 1.0, 5


class Cells(NamedTuple):
    """The readings' cells that are not empty, since most are on a large site; and the other columns whole."""

    rows: list[int]  # each one's number in the file
    owner: Index  # of each cell, its row's index
    column: Index
    text: list[str]
    others: dict[int, list[str]]


def read_cells(file: CsvFile, columns: Columns) -> Cells:
    width = len(file.names)
    others: dict[int, list[str]] = {column: [] for column in range(width) if column not in columns.fields}
    rows, ends, filled, texts = [], [0], list[int](), list[str]()
    for number, row in file.rows():
        rows.append(number)
        for column, its_texts in others.items():
            its_texts.append(row[column])
            row[column] = ""
        filled += compress(range(width), row)
        texts += filter(None, row[:width])
        ends.append(len(texts))
    return Cells(rows, np.repeat(np.arange(len(rows)), np.diff(ends)), np.array(filled, int), texts, others)


def number_aps(file: CsvFile, names: list[str]) -> tuple[list[str], Index]:
    """The ids, each as it is first written; and the number of each name."""
    first: dict[str, str] = {}
    ids = {name: first.setdefault(fold(name), name) for name in dict.fromkeys(names) if name}
    if len(first) > limits.MAX_APS:
        raise TableError(f"{file.path}: {len(first)} APs, past the limit of {limits.MAX_APS}.")
    number = {ap: n for n, ap in enumerate(first.values())}
    return list(number), np.array([number[ids[name]] if name else -1 for name in names], int)


def scans_of(file: CsvFile, columns: Columns, cells: Cells, not_heard: tuple[float, ...]) -> tuple[list[str], Scans]:
    """The APs, and a scan for each row."""
    observations, is_sd = _observations(file, columns, cells, not_heard)
    if columns.ap_column is None:
        ap_ids, numbers = number_aps(file, [columns.aps.get(column, "") for column in range(len(file.names))])
        observations["ap"] = numbers[cells.column]
    else:
        ap_ids, numbers = number_aps(file, list(map(from_text, cells.others[columns.ap_column])))
        observations["ap"] = numbers[cells.owner]
    is_given = ~np.isnan(observations["value"])
    if len(nameless := cells.owner[is_given & (observations["ap"] < 0)]):
        raise file.error(cells.rows[nameless[0]], columns.ap_column or 0, "there is no AP. Fill it in")
    if is_sd.any():
        key = (cells.owner * limits.MAX_APS + observations["ap"]) * len(KINDS) + observations["kind"]
        values, sds = np.flatnonzero(~is_sd), np.flatnonzero(is_sd & is_given)
        _, value, sd = np.intersect1d(key[values], key[sds], return_indices=True)
        observations["variance"][values[value]] = observations["value"][sds[sd]] ** 2
    scans = Scans.sorted_from(len(cells.rows), cells.owner[is_given & ~is_sd], observations.compress(is_given & ~is_sd))
    reading = np.cumsum(scans.opens_reading) - 1
    is_leading = np.isin(scans.kind, [kind.number for kind in LEADING_KINDS])
    return ap_ids, scans.keep(np.bincount(reading, is_leading)[reading] > 0)


def _observations(
    file: CsvFile, columns: Columns, cells: Cells, not_heard: tuple[float, ...]
) -> tuple[Records, np.ndarray]:
    """One for each cell, with no AP yet; and which of them are standard deviations."""

    def where(n: int) -> tuple[int, int]:
        return cells.rows[cells.owner[n]], int(cells.column[n])

    fields = np.zeros((len(file.names), 3), int)
    for column, field in columns.fields.items():
        file.check_unit(column, field.kind.unit)
        fields[column] = field.kind.number, field.is_sd, field.sector
    observations, is_sd = Observation.zeros(len(cells.text)), fields[cells.column, 1] > 0
    kinds, values = fields[cells.column, 0], file.numbers(cells.text, where)
    for kind, its_sd in {field[:2] for field in columns.fields.values()}:
        is_its = (kinds == kind.number) & (is_sd == its_sd)
        if not kind.period:  # any angle may be a true one
            values[is_its & np.isin(values, not_heard)] = np.nan
        low, high = (0.0, kind.most_sd) if its_sd else kind.limits
        file.checked(np.where(is_its, values, np.nan), where, low, high, kind.out_of_range_advice)
    _refuse_placeholders(file, np.where((kinds == RANGE.number) & ~is_sd, values, np.nan), where)
    observations["kind"], observations["value"], observations["sector"] = kinds, values, fields[cells.column, 2]
    return observations, is_sd


def _refuse_placeholders(file: CsvFile, ranges_m: Real, where: Callable[[int], tuple[int, int]]) -> None:
    """True ranges of one value have others near them."""
    for value_m in PLACEHOLDERS_M:
        same = np.flatnonzero(ranges_m == value_m)
        near = int(np.sum((np.abs(ranges_m - value_m) <= NEAR_M) & ~np.isin(ranges_m, PLACEHOLDERS_M)))
        if len(same) >= max(LEAST_PLACEHOLDERS, CROWDED * near):
            fix = f'If that means "not heard", empty those cells or give --not-heard={value_m:g}'
            raise file.error(*where(int(same[0])), f"{len(same)} ranges are exactly {value_m:g}. {fix}")
