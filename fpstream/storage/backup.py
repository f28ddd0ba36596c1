"""Copies the survey and the maps into a new folder, which is then either a whole state folder or none at all."""

import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from fpstream.model.errors import StoreError
from fpstream.storage import traffic
from fpstream.storage.database import FILE, UNFINISHED, Database
from fpstream.storage.private import create_private, sync_folder, write_durably


def back_up(database: Database, target: Path) -> None:
    """A new folder is filled under another name. One that exists may be a mount point, so it is marked meanwhile."""
    is_new = not target.exists()
    staging = target.with_name(f".{target.name}.partial") if is_new else target
    if not is_new and (not target.is_dir() or any(path.name != "lost+found" for path in target.iterdir())):
        raise StoreError(f"{target} exists already. Name a new or empty folder.")
    if is_new and staging.exists():  # from a run that was killed
        shutil.rmtree(staging)
    try:
        staging.mkdir(0o700, parents=True, exist_ok=not is_new)
        try:
            _fill(database, staging)
        except BaseException:
            _undo(staging, is_new=is_new)
            raise
        if is_new:
            staging.rename(target)
        sync_folder(target.parent if is_new else target)
    except (sqlite3.Error, OSError) as error:
        cause = getattr(error, "strerror", None) or error
        raise StoreError(f"{target} cannot be written: {cause}. Nothing was backed up. Is its disk full?") from None


def _fill(database: Database, folder: Path) -> None:
    create_private(folder / UNFINISHED).close()
    sync_folder(folder)
    (folder / "maps").mkdir(0o700)
    create_private(folder / FILE).close()
    with closing(sqlite3.connect(folder / FILE)) as copy:
        database.sql.backup(copy)
    for file in database.folder.glob("maps/*.npz"):
        with suppress(FileNotFoundError):  # pruned meanwhile
            write_durably(folder / "maps" / file.name, file.read_bytes())
    with suppress(FileNotFoundError):
        write_durably(folder / traffic.FILE, (database.folder / traffic.FILE).read_bytes())
    sync_folder(folder)
    (folder / UNFINISHED).unlink()


def _undo(folder: Path, *, is_new: bool) -> None:
    shutil.rmtree(folder if is_new else folder / "maps", ignore_errors=True)
    for file in (*folder.glob(f"{FILE}*"), folder / traffic.FILE, folder / UNFINISHED):
        file.unlink(missing_ok=True)
