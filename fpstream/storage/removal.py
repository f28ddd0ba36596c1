"""Takes samples out of the survey for good. Each function works within a transaction, and returns how many went."""

import sqlite3
from collections.abc import Mapping

import msgspec

from fpstream.wire.survey import Mark


def remove_session(sql: sqlite3.Connection, session: str) -> int:
    return _remove(sql, "session = :session", {"session": session})


def remove_place(sql: sqlite3.Connection, x: float, y: float, floor: int, session: str | None = None) -> int:
    """One of those that `samples.places` lists."""
    condition = "floor = :floor AND round(x, 1) = round(:x, 1) AND round(y, 1) = round(:y, 1)"
    values = {"x": x, "y": y, "floor": floor, "session": session}
    return _remove(sql, f"{condition} AND (:session IS NULL OR session = :session)", values)


def remove_mark(sql: sqlite3.Connection, mark_id: str) -> int:
    """Its samples are `<id>.1` and so on. "/" is the character after "."."""
    return _remove(sql, "id > :id || '.' AND id < :id || '/'", {"id": mark_id})


def last_mark(sql: sqlite3.Connection) -> Mark | None:
    row = sql.execute("SELECT content FROM marks ORDER BY rowid DESC LIMIT 1").fetchone()
    return msgspec.msgpack.decode(row[0], type=Mark) if row else None


def _remove(sql: sqlite3.Connection, condition: str, values: Mapping[str, object]) -> int:
    if removed := sql.execute(f"DELETE FROM samples WHERE {condition}", values).rowcount:
        sql.execute("DELETE FROM marks WHERE id || '.1' NOT IN (SELECT id FROM samples)")
        sql.execute(
            "UPDATE survey SET samples = samples - ?, revision = revision + 1, removals = removals + 1", (removed,)
        )
        # The numbers of the newest samples are given out again.
        sql.execute("UPDATE retired SET last_sample = min(last_sample, (SELECT ifnull(max(number), 0) FROM samples))")
    return removed
