"""Who is present and in which zones, and the events not yet delivered: what must outlive the process.

Each worker has a small database of its own, with one connection. It holds no position. A commit outlasts the process at
once, and a power cut after a while: syncing each one would wear out a flash card.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from fpstream.model.errors import StoreError
from fpstream.model.fixes import Event
from fpstream.storage.private import create_private

FORMAT = 1
SCHEMA = f"""
    PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;
    CREATE TABLE IF NOT EXISTS devices (id TEXT PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS events (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, record BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS daemon (one INTEGER PRIMARY KEY, record BLOB NOT NULL);
    PRAGMA user_version = {FORMAT};
"""


class Present(Struct):
    """One device. Times are Unix times."""

    since: float
    seen: float
    is_confirmed: bool
    stays: dict[str, float]  # zone -> when it entered
    beat_s: float
    encounters: dict[str, float] = {}


class Standing(Struct):
    """Of the daemon."""

    alive: float = 0.0  # when it last wrote
    is_exact: bool = False  # it stopped cleanly, so each device's `seen` is its last
    retained: list[str] = []  # topics and filters of its own, which it must clear once the config no longer has them


class Presence(Struct):
    devices: dict[str, Present] = {}
    events: list[Event] = []
    standing: Standing = msgspec.field(default_factory=Standing)


class Change(Struct):
    devices: dict[str, Present | None]  # None for one that has gone
    events: list[Event]
    done: list[str]  # the ids of events that need no keeping any more
    standing: Standing


class PresenceFile:
    """Use it from one thread at a time."""

    def __init__(self, folder: Path, owner: int | str) -> None:
        """`owner` is a worker, or "site"."""
        self._path = folder / f"presence-{owner}.sqlite3"
        self._sql: sqlite3.Connection | None = None

    @property
    def is_open(self) -> bool:
        """If not, the next change must hold everything."""
        return self._sql is not None and self._path.exists()

    def read(self) -> Presence:
        decode = msgspec.msgpack.decode
        with suppress(OSError):  # on a worker's own machine, nothing else makes it
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with self._transaction() as sql:
            devices = {name: decode(record, type=Present) for name, record in sql.execute("SELECT * FROM devices")}
            events = [
                decode(record, type=Event) for (record,) in sql.execute("SELECT record FROM events ORDER BY number")
            ]
            row = sql.execute("SELECT record FROM daemon").fetchone()
            return Presence(devices, events, decode(row[0], type=Standing) if row else Standing())

    def write(self, change: Change, *, is_whole: bool) -> None:
        """All or nothing, so that a device's zones and the events that tell of them never part."""
        encode = msgspec.msgpack.encode
        present = [(name, encode(record)) for name, record in change.devices.items() if record]
        with self._transaction() as sql:
            if is_whole:
                sql.execute("DELETE FROM devices")
                sql.execute("DELETE FROM events")
            sql.executemany("DELETE FROM devices WHERE id = ?", [(name,) for name in change.devices])
            sql.executemany("INSERT INTO devices VALUES (?, ?)", present)
            sql.executemany("INSERT INTO events VALUES (NULL, ?, ?)", [(e.id, encode(e)) for e in change.events])
            sql.executemany("DELETE FROM events WHERE id = ?", [(name,) for name in change.done])
            sql.execute("INSERT OR REPLACE INTO daemon VALUES (1, ?)", (encode(change.standing),))

    def close(self) -> None:
        if self._sql:
            self._sql.close()
        self._sql = None

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._sql if self._sql and self.is_open else self._open() as sql:
                yield sql
        except (sqlite3.Error, OSError, msgspec.DecodeError) as error:
            self.close()
            name = getattr(error, "sqlite_errorname", "")
            if isinstance(error, msgspec.DecodeError) or name.startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT")):
                with suppress(OSError):
                    self._path.replace(self._path.with_suffix(".damaged"))
            raise StoreError(f"{self._path}: {error}. Presence will not outlast a restart") from None

    def _open(self) -> sqlite3.Connection:
        self.close()
        if not self._path.exists():
            create_private(self._path).close()
        self._sql = sqlite3.connect(self._path, timeout=1, check_same_thread=False)
        if self._sql.execute("PRAGMA user_version").fetchone()[0] > FORMAT:
            raise sqlite3.DatabaseError("it is from a newer fpstream")
        self._sql.executescript(SCHEMA)
        return self._sql
