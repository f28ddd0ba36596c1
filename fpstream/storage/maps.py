"""Map versions: a row each in the database, and a file each beside it."""

import hashlib
import sqlite3
import time
from pathlib import Path
from typing import NamedTuple

import msgspec

from fpstream.model.errors import MapError, StoreError
from fpstream.model.site import Site
from fpstream.storage import samples
from fpstream.storage.database import Database
from fpstream.storage.private import write_durably

ROLLBACK = "rollback to"


class OvertakenError(Exception):
    """A rollback came while the map was being built."""


class Version(NamedTuple):
    version: int
    made: float
    samples: int
    revision: int  # of the survey that it answers to
    removals: int
    site: str
    error_m: float | None = None  # the mean at held-out places
    note: str = ""

    @property
    def is_rollback(self) -> bool:
        return self.note.startswith(ROLLBACK)


def site_key(site: Site) -> str:
    """Changes whenever anything that a map is built from, other than the survey, does."""
    return hashlib.sha256(msgspec.json.encode(site)).hexdigest()[:16]


def versions(sql: sqlite3.Connection) -> list[Version]:
    """Newest first."""
    return [Version(*row) for row in sql.execute("SELECT * FROM maps ORDER BY version DESC")]


def read(folder: Path, version: int) -> bytes:
    """Empty where there was nothing to build a map from."""
    try:
        return _path(folder, version).read_bytes()
    except OSError as error:
        raise MapError(f"the stored map cannot be read: {error.strerror}") from None


def add(database: Database, entry: Version, data: bytes, keep: int, after: int | None = None) -> int:
    """Store a map as the newest version, unless one has come since `after`. Its file is on disk before its row is."""
    with database.transaction() as sql:
        if after is not None and sql.execute("SELECT 1 FROM maps WHERE version > ?", (after,)).fetchone():
            raise OvertakenError
        (database.folder / "maps").mkdir(0o700, exist_ok=True)
        version = sql.execute("INSERT INTO maps VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", entry[1:]).lastrowid or 0
        write_durably(_path(database.folder, version), data)
        sql.execute("DELETE FROM maps WHERE version <= ?", (version - keep,))
    with database.faults():
        for file in database.folder.glob("maps/*.npz"):
            if file.stem.isdigit() and int(file.stem) <= version - keep:
                file.unlink(missing_ok=True)
    return version


def find(database: Database, version: int | None) -> Version:
    """That version, or the newest."""
    with database.transaction(write=False) as sql:
        kept = versions(sql)
    if entry := next((entry for entry in kept if version in (None, entry.version)), None):
        return entry
    raise StoreError(f"there is no map {version}. Kept versions: {', '.join(str(e.version) for e in kept) or 'none'}.")


def roll_back(database: Database, version: int, site: Site, keep: int) -> int:
    """Bring an old map back under a new version. It stays until the survey or the site next changes."""
    entry = find(database, version)
    with database.transaction(write=False) as sql:
        revision = samples.counts(sql).revision
    entry = entry._replace(made=time.time(), revision=revision, site=site_key(site), note=f"{ROLLBACK} {version}")
    return add(database, entry, read(database.folder, version), keep)


def _path(folder: Path, version: int) -> Path:
    return folder / "maps" / f"{version:08d}.npz"
