"""The state folder and its SQLite database: opening, checking and locking."""

import fcntl
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Self

from fpstream.model.errors import StoreError
from fpstream.storage.private import create_private

FILE = "survey.sqlite3"
APPLICATION_ID = 0x66707374  # "fpst"
UNFINISHED = "backup.partial"  # within a folder that is being filled
BUSY_S, BUSY_POLL_S = 10.0, 0.005
# Step n takes a database from schema version n to n + 1. Add steps; never change one.
MIGRATIONS = (
    (
        "CREATE TABLE samples (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, session TEXT NOT NULL,"
        " x REAL NOT NULL, y REAL NOT NULL, floor INTEGER NOT NULL, readings BLOB NOT NULL)",
        "CREATE INDEX samples_by_session ON samples (session, floor, x, y)",
        "CREATE TABLE marks (id TEXT PRIMARY KEY, session TEXT NOT NULL,"
        " content BLOB NOT NULL, samples INTEGER NOT NULL)",
        "CREATE TABLE maps (version INTEGER PRIMARY KEY AUTOINCREMENT, made REAL NOT NULL, samples INTEGER NOT NULL,"
        " revision INTEGER NOT NULL, removals INTEGER NOT NULL, site TEXT NOT NULL, error_m REAL, note TEXT NOT NULL)",
        "CREATE TABLE survey (samples INTEGER NOT NULL, revision INTEGER NOT NULL, removals INTEGER NOT NULL)",
        "INSERT INTO survey VALUES (0, 0, 0)",
        f"PRAGMA application_id = {APPLICATION_ID}",
    ),
    ("CREATE TABLE retired (ap TEXT PRIMARY KEY, last_sample INTEGER NOT NULL, revision INTEGER NOT NULL)",),
    ("ALTER TABLE samples ADD COLUMN z REAL",),
)


class Database:
    """Several processes may hold one at once. Within a process, use it from one thread at a time."""

    def __init__(self, folder: Path, *, create: bool = True, verify: bool = True) -> None:
        self.folder, self.path = folder, folder / FILE
        with self.faults():
            if (folder / UNFINISHED).exists():
                raise StoreError(f"{folder} is a backup that was never finished. Remove it, and make another.")
            if self.path.exists() and self.path.stat().st_size:
                self._check(verify=verify)
            elif any(folder.glob("maps/*.npz")):
                raise StoreError(f"{self.path} is missing or empty, but maps lie beside it. Restore it from a backup.")
            elif not create:
                raise StoreError(f"{folder} holds no survey yet. Run the daemon or import a survey first.")
            folder.mkdir(0o700, parents=True, exist_ok=True)
            if not self.path.exists():  # closing a descriptor of an open database would drop its locks
                with suppress(FileExistsError):
                    create_private(self.path, exclusive=True).close()
            self.sql = sqlite3.connect(self.path, timeout=BUSY_S, isolation_level=None, check_same_thread=False)
            self.sql.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;"
                " PRAGMA cache_size = -16000; SELECT count(*) FROM sqlite_schema"
            )
            self._files = self._identities()
            if _version(self.sql) < len(MIGRATIONS):
                with self.transaction():
                    for step in MIGRATIONS[_version(self.sql) :]:
                        for statement in step:
                            self.sql.execute(statement)
                    self.sql.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.sql.close()

    @contextmanager
    def faults(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            damaged = getattr(error, "sqlite_errorname", "").startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT"))
            raise (self._damaged(str(error)) if damaged else StoreError(f"{self.folder}: {error}.")) from None

    @contextmanager
    def transaction(self, *, write: bool = True) -> Iterator[sqlite3.Connection]:
        """All or nothing, and on disk when the block ends."""
        with self.faults(), self._in_place(), _sole_writer(self.folder) if write else nullcontext():
            self.sql.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            try:
                yield self.sql
                self.sql.commit()
            finally:
                self.sql.rollback()

    @contextmanager
    def _in_place(self) -> Iterator[None]:
        """SQLite goes on writing to a file that has been deleted, and reports success."""
        self._check_in_place()
        yield
        self._check_in_place()

    def _check_in_place(self) -> None:
        if self._identities() != self._files:
            raise StoreError(f"{self.path} was removed or replaced while in use. Restart the daemon")

    def _identities(self) -> list[tuple[int, int]]:
        """Of the database and its log. No other file can get them while these are open."""
        found = []
        for path in (self.path, self.path.with_name(f"{FILE}-wal")):
            with suppress(FileNotFoundError, NotADirectoryError):
                status = path.stat()
                found.append((status.st_dev, status.st_ino))
        return found

    def _check(self, *, verify: bool) -> None:
        """Read-only, so that a database that is refused stays as it was."""
        with closing(sqlite3.connect(f"{self.path.absolute().as_uri()}?mode=ro", uri=True, timeout=BUSY_S)) as sql:
            version, owner = _version(sql), sql.execute("PRAGMA application_id").fetchone()[0]
            if version > len(MIGRATIONS):
                cause = f"has schema version {version}, from a newer fpstream; this one reads up to {len(MIGRATIONS)}"
                raise StoreError(f"{self.path} {cause}. Upgrade fpstream. The file is untouched.")
            if owner != APPLICATION_ID and sql.execute("SELECT count(*) FROM sqlite_schema").fetchone()[0]:
                raise StoreError(f"{self.path} is not an fpstream database. Choose another [storage] dir.")
            if verify and (verdict := sql.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise self._damaged(" ".join(verdict.split()))

    def _damaged(self, cause: str) -> StoreError:
        return StoreError(f"{self.path} is damaged ({cause}). Restore it from a backup. The file is untouched.")


@contextmanager
def _sole_writer(folder: Path) -> Iterator[None]:
    """Before 3.51.3, SQLite can lose pages if one connection commits while another checkpoints the write-ahead log.

    Checkpoints run within a commit, but after SQLite has let go of its own write lock. This one covers both.
    """
    lock, until_s = os.open(folder, os.O_RDONLY), time.monotonic() + BUSY_S
    try:
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > until_s:
                    raise StoreError(f"{folder}: another process is writing to the survey. Try again.") from None
                time.sleep(BUSY_POLL_S)
        yield
    finally:
        os.close(lock)


def _version(sql: sqlite3.Connection) -> int:
    return int(sql.execute("PRAGMA user_version").fetchone()[0])


@contextmanager
def sole_daemon(folder: Path) -> Iterator[None]:
    """Hold the state folder against a second daemon. The kernel lets go when the process ends, however it ends."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        lock = os.open(folder / "daemon.lock", os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise StoreError(f"{folder}: {error.strerror}. Set [storage] dir to a folder that can be written.") from None
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            first = os.read(lock, 20).decode(errors="replace").strip()
            raise StoreError(
                f"{folder} is in use by the daemon with process id {first}. Stop that one first."
            ) from None
        with suppress(OSError):  # a full disk must not keep fixes from flowing
            os.pwrite(lock, f"{os.getpid():<19}\n".encode(), 0)
        yield
    finally:
        os.close(lock)
