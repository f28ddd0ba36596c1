"""A CSV file as people save it: finding its header, and turning its cells into numbers."""

import csv
import math
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import chain, islice
from pathlib import Path

import numpy as np

from fpstream.model.errors import InputWarning, TableError
from fpstream.model.numeric import Real
from fpstream.storage.text import read_text

MAX_TABLE_BYTES = 512 << 20
MAX_TITLE_ROWS = 50
DELIMITERS = ",;\t"
SNIFFED = 2000  # characters of the header; the time that the sniffer takes grows faster than its sample
SPELLINGS = {
    "m": ("m", "metres", "meters"),
    "s": ("s", "sec", "seconds"),
    "dB": ("db", "dbm"),
    "°": ("deg", "degrees", "°"),
}
UNITS = frozenset(chain(*SPELLINGS.values()))
OTHER_UNITS = frozenset(["mm", "cm", "dm", "km", "in", "ft", "feet", "px", "ns", "ps", "us", "ms", "rad", "mw"])
SUMMARIES = frozenset(["total", "totals", "grand total", "sum", "average", "mean"])
NO_VALUE = frozenset(["", "nan", "na", "n/a", "#n/a", "null", "none"])
_CELL_START, _FORMULA_START = r"(\A|[;,|\t])", r"""(?= *"*[-=+@\t\r'])"""
_FORMULA, _DEFUSED = re.compile(_CELL_START + _FORMULA_START), re.compile(f"{_CELL_START}'{_FORMULA_START}")


def fold(name: str) -> str:
    return re.sub(r"\s*:\s*", ":", unicodedata.normalize("NFKC", name).strip()).casefold().replace(" ", "_")


def some(names: Sequence[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")


def as_text(text: str) -> str:
    """So that a spreadsheet shows it and does not run it, whichever separator it splits the line at."""
    return _FORMULA.sub(r"\1'", text)


def from_text(cell: str) -> str:
    cell = unicodedata.normalize("NFC", cell.strip())
    return _DEFUSED.sub(r"\1", cell) if "'" in cell else cell


def _delimiter_of(header: str) -> str:
    """The header alone decides, since the rows may hold decimal commas."""
    sample, sniffer = header[:SNIFFED], csv.Sniffer()
    sniffer.preferred = sorted(DELIMITERS, key=sample.count, reverse=True)
    return sniffer.sniff(sample, DELIMITERS).delimiter if set(sample) & set(DELIMITERS) else ","


def _label_of(cells: list[str]) -> str:
    return next(filter(None, cells), "").strip(" :").lower()


class CsvFile:
    def __init__(self, path: Path, is_header: Callable[[list[str]], bool], wanted: str) -> None:
        """The header is the first row whose folded cells `is_header` accepts. `wanted` describes one."""
        self.path = path
        text = read_text(path, MAX_TABLE_BYTES, TableError)
        self._lines: Iterator[str] = (found[0] for found in re.finditer(r".*\n|.+", text))
        self._header_row = 0
        for line in islice(self._lines, MAX_TITLE_ROWS):
            self._header_row += 1
            if is_header([fold(cell.strip(' "\n')) for cell in re.split(f"[{DELIMITERS}]", line)]):
                break
        else:
            raise TableError(f"{path}: no header row. It needs {wanted}.")
        self._delimiter = _delimiter_of(line)
        self._lines = chain([line], self._lines)
        self._rows = self._read()
        self.names = [name.strip() for name in next(self._rows)[1]]
        while not self.names[-1]:
            self.names.pop()
        self.keys = [fold(name) for name in self.names]
        self._units = self._read_units()
        self._asked: set[str] = set()
        self._decimal_marks: dict[str, tuple[int, int]] = {}

    def column(self, name: str) -> int | None:
        self._asked.add(fold(name))
        if Counter(self.keys)[fold(name)] > 1:
            raise TableError(f'{self.path}: two columns are named "{name}". Remove or rename one.')
        return self.keys.index(fold(name)) if fold(name) in self.keys else None

    def require(self, name: str) -> int:
        if (column := self.column(name)) is None:
            raise TableError(
                f'{self.path}, row {self._header_row}: no column "{name}". Add it. The header has {some(self.names)}.'
            )
        return column

    def unit(self, column: int) -> str:
        return self._units.get(column, "")

    def check_unit(self, column: int, wanted: str | None = None) -> None:
        unit = self.unit(column)
        if unit in OTHER_UNITS or (wanted and unit in UNITS and unit not in SPELLINGS[wanted]):
            fix = "Convert it: lengths are in metres, angles in degrees, times in seconds and powers in dB"
            raise TableError(f'{self.path}, column "{self.names[column]}": its unit is {unit}. {fix}.')

    def warn_of_unused(self, used: Iterable[int] = ()) -> None:
        """A misspelt column looks like one that is not needed, so say which were passed over."""
        known = self._asked | {self.keys[column] for column in used}
        if unused := [name for name, key in zip(self.names, self.keys, strict=True) if name and key not in known]:
            warnings.warn(f"{self.path}: ignoring the columns {some(unused)}.", InputWarning, stacklevel=2)

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row with its number in the file. Blank lines are passed over, and a spreadsheet's totals."""
        width = len(self.names)
        for number, cells in self._without_totals():
            if len(cells) != width or width == 1:
                if not "".join(cells).strip() and (len(cells) != width or cells != [""]):
                    if len(cells) < width or width == 1:
                        continue
                elif len(cells) < width or "".join(cells[width:]).strip():
                    hint = (
                        "Is it cut short, or not a row of data" if len(cells) < width else "Is a decimal comma unquoted"
                    )
                    raise TableError(
                        f"{self.path}, row {number}: {len(cells)} cells, and the header has {width}. {hint}?"
                    )
            yield number, cells

    def error(self, row: int, column: int, cause: str) -> TableError:
        return TableError(f'{self.path}, row {row}, column "{self.names[column]}": {cause}.')

    def numbers(self, cells: Sequence[str], where: Callable[[int], tuple[int, int]]) -> Real:
        """NaN for an empty cell. `where` gives a cell's row and column, for errors."""
        values = dict.fromkeys(cells, math.nan)
        for cell in values:
            text = (
                cell.strip() if cell.isascii() else unicodedata.normalize("NFKC", cell).replace("\u2212", "-").strip()
            )
            try:
                values[cell] = float(text.replace(",", ".").replace("_", "?"))
            except ValueError:
                if text.casefold() not in NO_VALUE:
                    raise self.error(*where(cells.index(cell)), f"{cell[:40]!r} is not a number. Correct it") from None
            for mark in ".,":
                if mark not in self._decimal_marks and mark in text:
                    self._decimal_marks[mark] = where(cells.index(cell))
        if len(self._decimal_marks) > 1:
            other = "row {}, column {}".format(self._decimal_marks["."][0], self.names[self._decimal_marks["."][1]])
            cause = f"this number has a comma, and that in {other} a point. Use one decimal mark, and no thousands mark"
            raise self.error(*self._decimal_marks[","], cause)
        return np.fromiter(map(values.__getitem__, cells), float, len(cells))

    def checked(self, values: Real, where: Callable[[int], tuple[int, int]], low: float, high: float, fix: str) -> Real:
        if len(wrong := np.flatnonzero((values < low) | (values > high))):
            raise self.error(*where(int(wrong[0])), f"{values[wrong[0]]:g} is outside {low:g} to {high:g}. {fix}")
        return values

    def number_column(
        self,
        column: int,
        rows: list[int],
        cells: list[str],
        limit: float,
        *,
        required: bool = False,
        whole: bool = False,
    ) -> Real:
        def where(n: int) -> tuple[int, int]:
            return rows[n], column

        self.check_unit(column)
        values = self.checked(self.numbers(cells, where), where, -limit, limit, "Correct it")
        if required and len(empty := np.flatnonzero(np.isnan(values))):
            raise self.error(*where(int(empty[0])), "there is no value. Fill it in, or remove the row")
        if whole and len(broken := np.flatnonzero(values % 1 > 0)):
            raise self.error(*where(int(broken[0])), f"{values[broken[0]]:g} is not a whole number. Correct it")
        return values

    def dates(self, column: int, rows: list[int], cells: list[str]) -> Real:
        """As Unix seconds. One with no offset is taken as UTC."""
        seconds = dict.fromkeys(cells, 0.0)
        for cell in seconds:
            try:
                moment = datetime.fromisoformat(cell.strip())
            except ValueError:
                cause = f"{cell[:40]!r} is not a time. Write seconds, or a date such as 2026-03-01 14:30:00"
                raise self.error(rows[cells.index(cell)], column, cause) from None
            seconds[cell] = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        return np.array([seconds[cell] for cell in cells], float)

    def _without_totals(self) -> Iterator[tuple[int, list[str]]]:
        """A row whose first word is "Total" or the like is held back, and dropped if no other data follows."""
        held: list[tuple[int, list[str]]] = []
        has_data = False
        for row in self._rows:
            label = _label_of(row[1])
            is_new_summary = label in SUMMARIES and all(label != _label_of(cells) for _, cells in held)
            if (has_data and is_new_summary) or (held and not "".join(row[1]).strip()):
                held.append(row)
                continue
            yield from held
            yield row
            held, has_data = [], label not in SUMMARIES
        if held:
            warnings.warn(
                f"{self.path}, row {held[0][0]}: ignoring the totals from here on.", InputWarning, stacklevel=2
            )

    def _read_units(self) -> dict[int, str]:
        """By column, from a row under the header that has some, and no digit."""
        if not (first := next(self._rows, None)):
            return {}
        units = [cell.strip(" ()[]").casefold() for cell in first[1]]
        if (UNITS | OTHER_UNITS).isdisjoint(units) or any(re.match(r"[-+−.]?\d", unit) for unit in units):
            self._rows = chain([first], self._rows)
            return {}
        return dict(enumerate(units))

    def _read(self) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(self._lines, delimiter=self._delimiter, skipinitialspace=True)
        try:
            for cells in reader:
                yield self._header_row - 1 + reader.line_num, cells
        except csv.Error as error:
            raise TableError(f"{self.path}, row {self._header_row - 1 + reader.line_num}: {error}.") from None
