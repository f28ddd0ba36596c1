"""The survey in the database. Readings are kept as they were received."""

import sqlite3
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from fpstream.model.errors import StoreError
from fpstream.model.suggestions import Place
from fpstream.storage.database import Database
from fpstream.wire.raw import RawReading
from fpstream.wire.survey import DEFAULT_SESSION, Mark, Sample

RENAME = "If one was renamed, run: fpstream survey rename-ap OLD NEW"
MOST_LATELY = 2000  # samples
_AS_A_REMOVAL = "UPDATE survey SET revision = revision + 1, removals = removals + 1"  # the last map is no measure now

_encode = msgspec.msgpack.Encoder(order="deterministic").encode
decode_readings = msgspec.msgpack.Decoder(dict[str, RawReading]).decode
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
            if old not in (readings := decode_readings(blob)):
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
    return sum(ap in decode_readings(blob) for (blob,) in blobs)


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
