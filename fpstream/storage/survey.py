"""Reads the whole survey from the database, a part at a time."""

import sqlite3
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import msgspec
import numpy as np

from fpstream.model.errors import BadMessageError, StoreError
from fpstream.model.numeric import Complex
from fpstream.model.observations import Observation, Scans, Survey
from fpstream.storage import samples
from fpstream.storage.database import Database
from fpstream.wire.raw import snapshots_of

PART_BYTES = 4 << 20  # of stored readings


class Loaded(NamedTuple):
    survey: Survey
    ap_ids: list[str]
    counts: samples.Counts
    as_read: Survey  # with the APs that are wholly retired, since they may be surveyed again
    last_number: int  # of its samples


class _Row(NamedTuple):
    number: int
    id: str
    session: str
    x: float
    y: float
    z: float | None
    floor: int
    readings: bytes


def load_survey(
    database: Database,
    ap_ids: list[str],
    session: str | None = None,
    *,
    digest: Callable[[Survey], Survey] = lambda part: part,
    known: Loaded | None = None,
) -> Loaded:
    """One consistent view of the survey. APs that the samples name and `ap_ids` does not are appended to it.

    Each part goes through `digest` before the next is read. What is `known` from an earlier load with the same
    arguments is not read again, if it still holds.
    """
    with database.transaction(write=False) as sql:
        counts, last_retired = samples.counts(sql), {one.ap: one.last_sample for one in samples.retired(sql)}
        if not known or known.counts.removals != counts.removals:
            known = Loaded(Survey.empty(), ap_ids, counts, Survey.empty(), 0)
        index = {ap: n for n, ap in enumerate(known.ap_ids)}
        parts, last_number = [known.as_read], known.last_number
        for rows in _in_parts(sql, session, after=last_number):
            parts.append(digest(_survey_of(rows, index, last_retired)))
            last_number = rows[-1].number
    as_read = Survey.joined(*parts)
    survey = _without_wholly_retired(as_read, [index[ap] for ap in last_retired if ap in index])
    return Loaded(survey, list(index), counts, as_read, last_number)


def _in_parts(sql: sqlite3.Connection, session: str | None, after: int) -> Iterator[list[_Row]]:
    query = (
        f"SELECT {', '.join(_Row._fields)} FROM samples"
        " WHERE number > :after AND (:only IS NULL OR session = :only) ORDER BY number"
    )
    rows, size = list[_Row](), 0
    for row in map(_Row._make, sql.execute(query, {"only": session, "after": after})):
        rows.append(row)
        size += len(row.readings)
        if size > PART_BYTES:
            yield rows
            rows, size = [], 0
    if rows:
        yield rows


def _survey_of(rows: list[_Row], index: dict[str, int], last_retired: dict[str, int]) -> Survey:
    snapshots, spacings_hz = list[dict[int, Complex]](), list[dict[int, float]]()

    def scan_of(row: _Row) -> list[Observation]:
        retired = {ap for ap, last in last_retired.items() if row.number <= last}
        try:
            scan, its_snapshots, its_spacings_hz = _unpack(row.readings, index, retired)
        except (msgspec.DecodeError, BadMessageError) as error:
            raise StoreError(f"sample {row.id!r} is damaged ({error}). Remove session {row.session!r}.") from None
        snapshots.append(its_snapshots)
        spacings_hz.append(its_spacings_hz)
        return scan

    scans = Scans.of(map(scan_of, rows))
    return Survey(
        ids=[row.id for row in rows],
        sessions=[row.session for row in rows],
        xy=np.array([(row.x, row.y) for row in rows], float),
        floor=np.array([row.floor for row in rows], np.int64),
        scans=scans,
        snapshots=snapshots if any(snapshots) else (),
        tone_spacings_hz=spacings_hz if any(spacings_hz) else (),
        z=np.array([row.z for row in rows], float),
    )


def _without_wholly_retired(survey: Survey, retired: list[int]) -> Survey:
    """A retired reading still shows that its AP heard the device, unless none is left: it may hang anywhere now."""
    if not retired:
        return survey
    scans = survey.scans
    in_use = {*scans.ap[~np.isnan(scans.value)].tolist(), *chain.from_iterable(survey.snapshots)}
    return replace(survey, scans=scans.keep(~np.isin(scans.ap, list(set(retired) - in_use))))


def _unpack(
    blob: bytes, index: dict[str, int], retired: set[str]
) -> tuple[list[Observation], dict[int, Complex], dict[int, float]]:
    """A sample's observations; and its snapshots and their tones' spacings, by AP."""
    scan, snapshots, spacings_hz = [], {}, {}
    for name, raw in samples.decode_readings(blob).items():
        ap = index.setdefault(name, len(index))
        if name in retired:
            scan.append(Observation.unknown(ap))
            continue
        # Snapshots that no longer fit the AP's array give no angle, but still show that it heard the device.
        scan += raw.observations(ap) or [Observation.unknown(ap)]
        if raw.iq is not None:
            (snapshots[ap],) = snapshots_of(raw.iq, raw.shape, raw.format)
            if raw.tone_spacing_hz:
                spacings_hz[ap] = raw.tone_spacing_hz
    return scan, snapshots, spacings_hz
