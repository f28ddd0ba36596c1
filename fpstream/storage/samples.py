"""The survey in the database. Readings are kept as they were received."""

import sqlite3
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import msgspec
import numpy as np

from fpstream.model.errors import BadMessageError, StoreError
from fpstream.model.numeric import Complex
from fpstream.model.observations import Observation, Scans, Survey
from fpstream.model.suggestions import Place
from fpstream.storage.database import Database
from fpstream.wire.raw import RawReading, snapshots_of
from fpstream.wire.survey import DEFAULT_SESSION, Mark, Sample

RENAME = "If one was renamed, run: fpstream survey rename-ap OLD NEW"
MOST_LATELY = 2000  # samples
_AS_A_REMOVAL = "UPDATE survey SET revision = revision + 1, removals = removals + 1"  # the last map is no measure now

_encode = msgspec.msgpack.Encoder(order="deterministic").encode
_decode = msgspec.msgpack.Decoder(dict[str, RawReading]).decode
# A sample that was stored with no height matches any: schema 2 kept none.
_STORED = "SELECT session, x, y, coalesce(z, ?), floor, readings FROM samples WHERE id = ?"


class Counts(NamedTuple):
    samples: int
    revision: int  # grows with every change
    removals: int


class Retired(NamedTuple):
    ap: str
    last_sample: int
    revision: int  # of the survey, when that was said


class SessionSummary(NamedTuple):
    session: str
    samples: int
    places: int
    floors: str


class PlaceSummary(NamedTuple):
    x: float
    y: float
    floor: int
    samples: int
    sessions: str


class Loaded(NamedTuple):
    survey: Survey
    ap_ids: list[str]
    counts: Counts


def counts(sql: sqlite3.Connection) -> Counts:
    return Counts(*sql.execute("SELECT samples, revision, removals FROM survey").fetchone())


def add(sql: sqlite3.Connection, samples: Iterable[Sample]) -> tuple[int, list[int]]:
    """Within a transaction. Returns how many were new, and the indices of those whose id is taken by other content."""
    new, conflicts = 0, []
    for index, sample in enumerate(samples):
        row = (sample.session or DEFAULT_SESSION, sample.x, sample.y, sample.z, sample.floor, _encode(sample.readings))
        insert = "INSERT OR IGNORE INTO samples (id, session, x, y, z, floor, readings) VALUES (?, ?, ?, ?, ?, ?, ?)"
        if sql.execute(insert, (sample.id, *row)).rowcount:
            new += 1
        elif sql.execute(_STORED, (sample.z, sample.id)).fetchone() != row:
            conflicts.append(index)
    if new:
        sql.execute("UPDATE survey SET samples = samples + ?, revision = revision + 1", (new,))
    return new, conflicts


def find_mark(sql: sqlite3.Connection, mark: Mark) -> tuple[bool, int] | None:
    """For a mark whose id is stored: whether its content is the same, and how many samples it gave."""
    row = sql.execute("SELECT content, samples FROM marks WHERE id = ?", (mark.id,)).fetchone()
    return (row[0] == _encode(mark), row[1]) if row else None


def samples_of_mark(sql: sqlite3.Connection, mark_id: str) -> int:
    return int(sql.execute("SELECT total(samples) FROM marks WHERE id = ?", (mark_id,)).fetchone()[0])


def add_mark(sql: sqlite3.Connection, mark: Mark, scans: list[dict[str, RawReading]]) -> bool:
    """False, with nothing stored, if its samples' ids are taken, as by the import of an export."""
    taken = [
        Sample(f"{mark.id}.{n}", mark.x, mark.y, scan, mark.floor, mark.session, mark.z)
        for n, scan in enumerate(scans, 1)
    ]
    if add(sql, taken)[1]:
        sql.rollback()
        return False
    row = mark.id, mark.session or DEFAULT_SESSION, _encode(mark), len(scans)
    sql.execute("INSERT INTO marks VALUES (?, ?, ?, ?)", row)
    return True


def rename_ap(database: Database, old: str, new: str) -> int:
    """In all samples, or none. Returns how many had it."""
    with database.transaction() as sql:
        query = "SELECT number FROM samples WHERE instr(readings, ?)"
        renamed = 0
        for (number,) in sql.execute(query, (old.encode(),)).fetchall():
            sample_id, blob = sql.execute("SELECT id, readings FROM samples WHERE number = ?", (number,)).fetchone()
            if old not in (readings := _decode(blob)):
                continue
            if new in readings:
                raise StoreError(
                    f"sample {sample_id!r} has both {old} and {new}, so they are two APs. Nothing was renamed."
                )
            readings[new] = readings.pop(old)
            sql.execute("UPDATE samples SET readings = ? WHERE number = ?", (_encode(readings), number))
            renamed += 1
        if renamed:
            sql.execute(_AS_A_REMOVAL)
            sql.execute("UPDATE OR REPLACE retired SET ap = ? WHERE ap = ?", (new, old))
    return renamed


def retire_ap(database: Database, ap: str, before: str | None = None) -> int:
    """Have maps pass over its readings so far, or those stored before a session. None is deleted.

    Returns how many are retired now, which includes any that were before.
    """
    with database.transaction() as sql:
        if before is None:
            (last,) = sql.execute("SELECT ifnull(max(number), 0) FROM samples").fetchone()
        elif (
            last := sql.execute("SELECT min(number) - 1 FROM samples WHERE session = ?", (before,)).fetchone()[0]
        ) is None:
            raise StoreError(f"there is no session {before!r}. See `fpstream survey list`.")
        last = max([last, *(one.last_sample for one in retired(sql) if one.ap == ap)])
        sql.execute(_AS_A_REMOVAL)
        sql.execute("INSERT OR REPLACE INTO retired VALUES (?, ?, ?)", (ap, last, counts(sql).revision))
        return readings_up_to(sql, ap, last)


def retired(sql: sqlite3.Connection) -> list[Retired]:
    return [Retired(*row) for row in sql.execute("SELECT * FROM retired ORDER BY ap")]


def readings_up_to(sql: sqlite3.Connection, ap: str, last_sample: int) -> int:
    blobs = sql.execute(
        "SELECT readings FROM samples WHERE number <= ? AND instr(readings, ?)", (last_sample, ap.encode())
    )
    return sum(ap in _decode(blob) for (blob,) in blobs)


def restore_ap(database: Database, ap: str) -> bool:
    """False if none of its readings is retired."""
    with database.transaction() as sql:
        if was_retired := sql.execute("DELETE FROM retired WHERE ap = ?", (ap,)).rowcount > 0:
            sql.execute(_AS_A_REMOVAL)
    return was_retired


def sessions(database: Database) -> list[SessionSummary]:
    query = (
        "SELECT session, sum(n), count(*), group_concat(DISTINCT floor) FROM"
        " (SELECT session, floor, count(*) AS n FROM samples GROUP BY session, floor, x, y) GROUP BY session"
    )
    with database.transaction(write=False) as sql:
        return [SessionSummary(*row) for row in sql.execute(query)]


def places(sql: sqlite3.Connection, limit: int = -1, session: str | None = None) -> list[PlaceSummary]:
    """To a decimetre, the newest first."""
    query = (
        "SELECT round(x, 1), round(y, 1), floor, count(*), group_concat(DISTINCT session) FROM samples"
        " WHERE :only IS NULL OR session = :only GROUP BY 1, 2, 3 ORDER BY max(number) DESC LIMIT :limit"
    )
    return [PlaceSummary(*row) for row in sql.execute(query, {"only": session, "limit": limit})]


def places_after(sql: sqlite3.Connection, known: int) -> list[Place]:
    """Of the samples that came after so many."""
    query = "SELECT DISTINCT round(x, 1), round(y, 1), floor FROM (SELECT * FROM samples ORDER BY number DESC LIMIT ?)"
    return sql.execute(query, (min(max(counts(sql).samples - known, 0), MOST_LATELY),)).fetchall()


def load(database: Database, ap_ids: list[str], session: str | None = None) -> Loaded:
    """One consistent view of the survey. APs that the samples name and `ap_ids` does not are appended to it."""
    index = {ap: n for n, ap in enumerate(ap_ids)}
    ids, names, floors, heights = list[str](), list[str](), list[int](), list[float | None]()
    xy, snapshots = list[tuple[float, float]](), list[dict[int, Complex]]()
    spacings_hz: list[dict[int, float]] = []
    query = (
        "SELECT number, id, session, x, y, z, floor, readings FROM samples"
        " WHERE :only IS NULL OR session = :only ORDER BY number"
    )

    def read(sql: sqlite3.Connection) -> Iterator[list[Observation]]:
        for number, sample_id, name, x, y, z, floor, blob in sql.execute(query, {"only": session}):
            try:
                scan, its_snapshots, its_spacings_hz = _unpack(
                    blob, index, {ap for ap, last in last_retired.items() if number <= last}
                )
            except (msgspec.DecodeError, BadMessageError) as error:
                raise StoreError(f"sample {sample_id!r} is damaged ({error}). Remove session {name!r}.") from None
            ids.append(sample_id)
            names.append(name)
            xy.append((x, y))
            heights.append(z)
            floors.append(floor)
            snapshots.append(its_snapshots)
            spacings_hz.append(its_spacings_hz)
            yield scan

    with database.transaction(write=False) as sql:
        last_retired = {one.ap: one.last_sample for one in retired(sql)}
        state, scans = counts(sql), Scans.of(read(sql))
    survey = Survey(
        ids=ids,
        sessions=names,
        xy=np.array(xy, float).reshape(-1, 2),
        floor=np.array(floors, np.int64),
        scans=_without_wholly_retired(scans, snapshots, [index[ap] for ap in last_retired if ap in index]),
        snapshots=snapshots if any(snapshots) else (),
        tone_spacings_hz=spacings_hz if any(spacings_hz) else (),
        z=np.array(heights, float),
    )
    return Loaded(survey, list(index), state)


def _without_wholly_retired(scans: Scans, snapshots: list[dict[int, Complex]], retired: list[int]) -> Scans:
    """A retired reading still shows that its AP heard the device, unless none is left: it may hang anywhere now."""
    if not retired:
        return scans
    in_use = {*scans.ap[~np.isnan(scans.value)].tolist(), *chain.from_iterable(snapshots)}
    return scans.keep(~np.isin(scans.ap, list(set(retired) - in_use)))


def _unpack(
    blob: bytes, index: dict[str, int], retired: set[str]
) -> tuple[list[Observation], dict[int, Complex], dict[int, float]]:
    """A sample's observations; and its snapshots and their tones' spacings, by AP."""
    scan, snapshots, spacings_hz = [], {}, {}
    for name, raw in _decode(blob).items():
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
