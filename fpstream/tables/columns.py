"""Which columns of a table hold readings, and of what."""

import fnmatch
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from fpstream.kinds import LEADING_KINDS, RSSI, SENT_KINDS, Kind
from fpstream.model import limits
from fpstream.model.errors import TableError
from fpstream.tables.csvfile import CsvFile, fold
from fpstream.tables.layout import Layout

# What a table with a row for each reading calls the AP. A MAC comes last, as it may be the device's.
AP_COLUMNS = "ap", "ap_id", "anchor", "receiver", "gateway", "locator", "sensor", "bssid", "mac", "mac_address"


class Field(NamedTuple):
    kind: Kind
    is_sd: bool = False
    sector: int = 0

    def name_for(self, ap: str) -> str:
        kind = self.kind
        if kind.is_sweep:
            return f"{kind.column}:{ap}:{self.sector}"
        return f"{kind.sd_name if self.is_sd else kind.name}:{ap}"


class Columns(NamedTuple):
    """By their place in the row."""

    fields: dict[int, Field]
    aps: dict[int, str]  # empty for a table with a row for each reading,
    ap_column: int | None = None  # which has this


_FIELDS = {name: Field(kind) for kind in SENT_KINDS for name in (kind.name, kind.column) if name}
_FIELDS |= {kind.sd_name: Field(kind, is_sd=True) for kind in SENT_KINDS if kind.sd_name}


def open_table(path: Path, layout: Layout) -> tuple[CsvFile, Columns]:
    def is_rssi(key: str) -> bool:
        return bool(layout.rssi_columns and fnmatch.fnmatchcase(key, fold(layout.rssi_columns)))

    def is_header(keys: list[str]) -> bool:
        is_long = any(key in _FIELDS for key in keys) and (
            bool(layout.ap_column) or any(key in AP_COLUMNS for key in keys)
        )
        return is_long or any(is_rssi(key) or _has_an_ap(key) for key in keys)

    usual = ", ".join(Field(kind).name_for("<ap>").replace(":0", ":<n>") for kind in LEADING_KINDS)
    wanted = f"columns like {usual}, or --rssi-columns; or, with a row for each reading, the columns ap and rssi"
    file = CsvFile(path, is_header, f"columns like {layout.rssi_columns}" if layout.rssi_columns else wanted)
    patterned = {column: Field(RSSI) for column, key in enumerate(file.keys) if is_rssi(key)}
    named = [column for column, key in enumerate(file.keys) if _has_an_ap(key)]
    if layout.ap_column or not (named or any(file.keys[column] not in _FIELDS for column in patterned)):
        return file, _of_long(file, layout, patterned)
    return file, _of_wide(file, named, patterned)


def _has_an_ap(key: str) -> bool:
    name, _, ap = key.partition(":")
    return bool(ap) and name in _FIELDS


def _of_long(file: CsvFile, layout: Layout, patterned: dict[int, Field]) -> Columns:
    if not (name := layout.ap_column or next((name for name in AP_COLUMNS if name in file.keys), None)):
        raise TableError(
            f"{file.path}: it seems to have a row for each reading. Name the AP's column with --ap-column."
        )
    fields = {column: _FIELDS[key] for column, key in enumerate(file.keys) if key in _FIELDS} | patterned
    fields = {column: field for column, field in fields.items() if not field.kind.is_sweep}
    if not fields or len(set(fields.values())) < len(fields):
        raise TableError(f"{file.path}: with a row for each reading, it needs one column for each kind, such as rssi.")
    return Columns(fields, {}, file.require(name))


def _of_wide(file: CsvFile, named: list[int], patterned: dict[int, Field]) -> Columns:
    fields, aps = dict(patterned), {}
    for column in sorted({*named, *patterned}):
        ap = file.names[column].split(":", 1)[-1].strip()
        field = fields.setdefault(column, _FIELDS.get(file.keys[column].partition(":")[0], Field(RSSI)))
        if field.kind.is_sweep:
            ap, _, sector = (part.strip() for part in ap.rpartition(":"))
            if not (ap and sector.isdecimal() and len(sector) < 9 and int(sector) < limits.MAX_SECTORS):
                fix = f"Name it beam:<ap>:<n>, with n from 0 to {limits.MAX_SECTORS - 1}"
                raise TableError(f'{file.path}, column "{file.names[column]}": it names no sector. {fix}.')
            fields[column] = field._replace(sector=int(sector))
        aps[column] = ap
    for (field, ap), count in Counter((fields[column], fold(ap)) for column, ap in aps.items()).items():
        if count > 1:
            raise TableError(f'{file.path}: two columns are named "{field.name_for(ap)}". Remove or rename one.')
    return Columns(fields, aps)
