"""Between a table and the stored survey."""

import csv
import hashlib
import math
from collections import Counter
from collections.abc import Iterator
from itertools import groupby, pairwise
from operator import attrgetter
from typing import TextIO

import msgspec
import numpy as np

from fpstream.kinds import KINDS, RSSI, SENT_KINDS
from fpstream.kinds.angle.snapshots import own_variances
from fpstream.model.limits import MAX_SECTORS
from fpstream.model.observations import Observation, Survey
from fpstream.tables.columns import Field
from fpstream.tables.csvfile import as_text
from fpstream.tables.scans import Table
from fpstream.wire.raw import SD_DIGITS, RawReading, fields_of
from fpstream.wire.survey import Sample

# A row's id must never change, or a file that was imported before would be stored again. So the digest always holds
# the first three kinds, and later ones only where the row has them.
ALWAYS_IN_DIGEST = 3
DIGEST_BYTES = 10

_encode = msgspec.msgpack.Encoder(order="deterministic").encode


def samples_of(table: Table, session: str | None) -> Iterator[Sample]:
    """A row with no id gets one from its content, so that importing a file twice stores it once."""
    survey, seen, stem = table.survey, Counter[str](), table.path.name.split(".")[0]
    places = zip(survey.xy.tolist(), survey.floor.tolist(), survey.heights_m.tolist(), strict=True)
    for n, (((x, y), floor, z), readings) in enumerate(zip(places, _readings(table), strict=True)):
        if not (sample_id := survey.ids[n]):
            content = x, y, floor, {ap: _digested(reading) for ap, reading in readings.items()}
            digest = hashlib.blake2b(_encode(content), digest_size=DIGEST_BYTES).hexdigest()
            seen[digest] += 1
            sample_id = f"row-{digest}-{seen[digest]}"
        yield Sample(
            sample_id, x, y, readings, floor, session or survey.sessions[n] or stem, None if math.isnan(z) else z
        )


def _readings(table: Table) -> Iterator[dict[str, RawReading]]:
    scans = table.survey.scans
    for first, end in pairwise(scans.start.tolist()):
        by_ap = groupby(Observation.rows(scans.observations[first:end]), attrgetter("ap"))
        yield {table.ap_ids[ap]: RawReading(**fields_of(its)) for ap, its in by_ap}


def _digested(reading: RawReading) -> list[object]:
    values = [getattr(reading, kind.name) for kind in SENT_KINDS]
    while len(values) > ALWAYS_IN_DIGEST and values[-1] is None:
        values.pop()
    return values


def write_survey(out: TextIO, survey: Survey, ap_ids: list[str]) -> None:
    """Every AP gets a column for its RSSI, and one for each other field that it has given."""
    scans, writer = survey.scans.keep(~np.isnan(survey.scans.value)), csv.writer(out, lineterminator="\n")
    sds = np.sqrt(own_variances(scans)).round(SD_DIGITS)
    shape = len(KINDS), 2, len(ap_ids), MAX_SECTORS  # a field's kind, whether it is a deviation, its AP and its sector
    of_values = np.ravel_multi_index((scans.kind, 0, scans.ap, scans.observations["sector"]), shape)
    of_sds = np.ravel_multi_index((scans.kind[sds > 0], 1, scans.ap[sds > 0], 0), shape)
    of_rssi = np.ravel_multi_index((RSSI.number, 0, np.arange(len(ap_ids)), 0), shape)
    fields = np.unique(np.concatenate([of_values, of_sds, of_rssi]))
    names = [
        Field(KINDS[kind], bool(is_sd), sector).name_for(ap_ids[ap])
        for kind, is_sd, ap, sector in np.transpose(np.unravel_index(fields, shape)).tolist()
    ]
    owner = np.append(scans.owner, scans.owner[sds > 0])
    order = np.argsort(owner, kind="stable")
    start = np.searchsorted(owner[order], np.arange(len(survey) + 1)).tolist()
    columns = np.searchsorted(fields, np.append(of_values, of_sds))[order]
    values = np.append(scans.value, sds[sds > 0])[order]

    has_z = not np.isnan(survey.heights_m).all()
    writer.writerow(["id", "session", "x", "y", "floor", *names, *["z"] * has_z])
    places = zip(survey.xy.tolist(), survey.floor.tolist(), survey.heights_m.tolist(), strict=True)
    for n, ((x, y), floor, z) in enumerate(places):
        cells: list[float | None] = [*[None] * len(names), *[None if math.isnan(z) else z] * has_z]
        its = slice(start[n], start[n + 1])
        for at, value in zip(columns[its].tolist(), values[its].tolist(), strict=True):
            cells[at] = value
        writer.writerow([as_text(survey.ids[n]), as_text(survey.sessions[n]), x, y, floor, *cells])
