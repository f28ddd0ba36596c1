"""One SQLite file for each hour, so that age and size are bounded by removing files.

They use a rollback journal, which needs no space to be read and leaves no copy of what was erased. Numbers are whole,
at a third of the size: milliseconds, millimetres, and 10⁻⁸ m² in a covariance.
"""

import math
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple, Self

from fpstream.model.errors import StoreError
from fpstream.storage.private import create_private

FORMAT = 1
HOUR_MS = 3_600_000
BUSY_S = 10.0
SCHEMA = f"""
    PRAGMA auto_vacuum = FULL;
    BEGIN;
    CREATE TABLE fixes (t INTEGER, device TEXT, x INTEGER, y INTEGER, floor INTEGER, z INTEGER, z_sd INTEGER,
        r95 INTEGER, xx INTEGER, xy INTEGER, yy INTEGER, zones TEXT, stands_for INTEGER,
        PRIMARY KEY (t, device)) WITHOUT ROWID;
    CREATE TABLE stays (device TEXT, zone TEXT, since INTEGER, until INTEGER,
        PRIMARY KEY (device, zone, since)) WITHOUT ROWID;
    PRAGMA user_version = {FORMAT};
    COMMIT;
"""
_NAME = re.compile(r"(\d{4}-\d\d-\d\dT\d\d)Z\.sqlite3")


def in_ms(t: float) -> int:
    return math.floor(t * 1000)


def folder_of(state: str) -> Path:
    return Path(state, "history")


class Segment(NamedTuple):
    """One file. No stay in it reaches past its hour."""

    start_ms: int
    path: Path

    @classmethod
    def at(cls, folder: Path, hour: int) -> Self:
        start = datetime.fromtimestamp(hour * HOUR_MS / 1000, UTC)
        return cls(hour * HOUR_MS, folder / f"{start:%Y-%m-%dT%H}Z.sqlite3")

    @property
    def end_ms(self) -> int:
        return self.start_ms + HOUR_MS

    @contextmanager
    def opened(self, *, create: bool = False) -> Iterator[sqlite3.Connection | None]:
        """One transaction. None for a file that has gone or was never filled. Even a reader may have to roll back."""
        with faults(self.path):
            if create and not self.path.exists():
                create_private(self.path).close()
            if not (sql := self._connect()):
                yield None
                return
            with closing(sql), sql:
                if (version := sql.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
                    raise StoreError(f"{self.path} is from a newer fpstream. Upgrade this one.")
                sql.execute("PRAGMA secure_delete = ON")
                if create and not version:
                    sql.executescript(SCHEMA)
                yield sql if version or create else None

    def remove(self) -> None:
        with faults(self.path):
            self.path.unlink(missing_ok=True)
            self.path.with_name(f"{self.path.name}-journal").unlink(missing_ok=True)

    def size(self) -> int:
        with faults(self.path), suppress(FileNotFoundError):
            return self.path.stat().st_size
        return 0

    def _connect(self) -> sqlite3.Connection | None:
        try:
            return sqlite3.connect(f"{self.path.absolute().as_uri()}?mode=rw", uri=True, timeout=BUSY_S)
        except sqlite3.OperationalError:
            if self.path.exists():
                raise
            return None


class DamagedError(StoreError):
    """Trying again will not help."""


@contextmanager
def faults(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT")):
            raise DamagedError(f"{path} is damaged. Remove it, which loses that hour of history.") from None
        raise StoreError(f"{path}: {getattr(error, 'strerror', None) or error}.") from None


def segments(folder: Path) -> list[Segment]:
    """The oldest first. Other files are passed over."""
    found = []
    with faults(folder), suppress(FileNotFoundError):
        for path in folder.iterdir():
            if named := _NAME.fullmatch(path.name):
                with suppress(ValueError):
                    start = datetime.fromisoformat(f"{named[1]}:00Z")
                    found.append(Segment(in_ms(start.timestamp()), path))
    return sorted(found)
