"""Between a table and the stored survey."""

import csv
import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import TextIO

import msgspec
import numpy as np

from fpstream.kinds import KINDS, RSSI
from fpstream.model.observations import Survey
from fpstream.tables.csvfile import as_text
from fpstream.tables.scans import Table
from fpstream.wire.raw import RawReading
from fpstream.wire.survey import Sample

# A row's id must never change, or a file that was imported before would be stored again. So the digest always holds
# the first three kinds, and later ones only where the row has them.
ALWAYS_IN_DIGEST = 3
DIGEST_BYTES = 10

_encode = msgspec.msgpack.Encoder(order="deterministic").encode


def samples_of(table: Table, session: str | None) -> Iterator[Sample]:
    """A row with no id gets one from its content, so that importing a file twice stores it once."""
    survey, seen, stem = table.survey, Counter[str](), table.path.name.split(".")[0]
    places = zip(survey.xy.tolist(), survey.floor.tolist(), strict=True)
    for n, (((x, y), floor), readings) in enumerate(zip(places, _readings(table), strict=True)):
        if not (sample_id := survey.ids[n]):
            digest = hashlib.blake2b(_encode((x, y, floor, readings)), digest_size=DIGEST_BYTES).hexdigest()
            seen[digest] += 1
            sample_id = f"row-{digest}-{seen[digest]}"
        raw = {ap: RawReading(*values) for ap, values in readings.items()}
        yield Sample(sample_id, x, y, raw, floor, session or survey.sessions[n] or stem)


def _readings(table: Table) -> Iterator[dict[str, list[float | None]]]:
    """For each row, each AP's values in the order of the kinds."""
    scans = table.survey.scans
    aps, kinds, values = scans.ap.tolist(), scans.kind.tolist(), scans.value.tolist()
    for first, end in pairwise(scans.start.tolist()):
        readings: dict[str, list[float | None]] = defaultdict(lambda: [None] * ALWAYS_IN_DIGEST)
        for k in range(first, end):
            its = readings[table.ap_ids[aps[k]]]
            if kinds[k] >= len(its):
                its += [None] * (kinds[k] + 1 - len(its))
            its[kinds[k]] = values[k]
        yield readings


def write_survey(out: TextIO, survey: Survey, ap_ids: list[str]) -> None:
    """Every AP gets a column for its RSSI, and one for each other kind that it has measured."""
    scans, writer = survey.scans.keep(~np.isnan(survey.scans.value)), csv.writer(out, lineterminator="\n")
    has_column = np.zeros((len(KINDS), len(ap_ids)), bool)
    has_column[RSSI.number] = has_column[scans.kind, scans.ap] = True
    names = [f"{KINDS[kind].name}:{ap_ids[ap]}" for kind, ap in np.argwhere(has_column).tolist()]
    columns = (has_column.cumsum().reshape(has_column.shape) - 1)[scans.kind, scans.ap].tolist()
    values, start = scans.value.tolist(), scans.start.tolist()
    writer.writerow(["id", "session", "x", "y", "floor", *names])
    for n, ((x, y), floor) in enumerate(zip(survey.xy.tolist(), survey.floor.tolist(), strict=True)):
        cells: list[float | None] = [None] * len(names)
        for k in range(start[n], start[n + 1]):
            cells[columns[k]] = values[k]
        writer.writerow([as_text(survey.ids[n]), as_text(survey.sessions[n]), x, y, floor, *cells])
