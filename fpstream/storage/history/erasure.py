"""Erases from history. A daemon may still hold entries from before, so each erasure leaves it a note to skip them."""

import fcntl
import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fpstream.model.errors import StoreError
from fpstream.model.past import Entries
from fpstream.model.times import DAY_S
from fpstream.storage.history.files import Segment, faults, in_ms, segments
from fpstream.storage.private import create_private

NOTED_S = 2 * DAY_S  # longer than any device waits to be lost
EVERYONE = "*"


def erase(folder: Path, device: str, now: float) -> int:
    """Returns how many fixes it had. A file that cannot be changed does not keep the others from being."""
    _note(folder, device, now)
    erased, failure = 0, None
    for segment in segments(folder):
        try:
            erased += _erase_from(segment, device)
        except StoreError as error:
            failure = error
    if failure:
        raise StoreError(f"{erased} fixes of {device} were erased, but some may be left. {failure}")
    return erased


def erase_all(folder: Path, now: float) -> None:
    _note(folder, EVERYONE, now)
    for segment in segments(folder):
        segment.remove()


@contextmanager
def without_erased(folder: Path, entries: Entries) -> Iterator[Entries]:
    """No erasure starts until the block ends."""
    with faults(folder):
        folder.mkdir(0o700, parents=True, exist_ok=True)
    with _locked(folder, fcntl.LOCK_SH):
        erased_at: dict[str, float] = {}
        for _, digest, t in _notes(folder):
            erased_at[digest] = max(t, erased_at.get(digest, 0.0))
        yield _after(entries, erased_at) if erased_at else entries


def forget_notes(folder: Path, now: float) -> None:
    with faults(folder):
        for path, _, t in _notes(folder):
            if abs(now - t) > NOTED_S:
                path.unlink(missing_ok=True)


def _after(entries: Entries, erased_at: dict[str, float]) -> Entries:
    devices = {kept.fix.device for kept in entries.fixes} | {span.device for span in entries.spans}
    of_all = erased_at.get(_digest(EVERYONE), 0.0)
    since = {device: max(erased_at.get(_digest(device), 0.0), of_all) for device in devices}
    fixes = [kept for kept in entries.fixes if kept.fix.t > since[kept.fix.device]]
    spans = [span for span in entries.spans if span.until > since[span.device]]
    return Entries(fixes, [span._replace(since=max(span.since, since[span.device])) for span in spans])


def _erase_from(segment: Segment, device: str) -> int:
    with segment.opened() as sql:
        if not sql:
            return 0
        erased = sql.execute("DELETE FROM fixes WHERE device = ?", (device,)).rowcount
        if erased + sql.execute("DELETE FROM stays WHERE device = ?", (device,)).rowcount:
            sql.commit()
            sql.execute("VACUUM")  # pages that were split may hold old copies of its rows
        return erased


def _note(folder: Path, device: str, now: float) -> None:
    """An empty file, which a full disk still has room for."""
    if folder.exists():
        with _locked(folder, fcntl.LOCK_EX), faults(folder):
            create_private(folder / f"erased-{_digest(device)}-{in_ms(now)}").close()


def _notes(folder: Path) -> list[tuple[Path, str, float]]:
    """Each one's file, the digest of its device, and its time."""
    named = ((path, re.fullmatch(r"erased-(\w+)-(\d+)", path.name)) for path in folder.glob("erased-*"))
    return [(path, parts[1], int(parts[2]) / 1000) for path, parts in named if parts]


def _digest(device: str) -> str:
    return hashlib.blake2b(device.encode(errors="replace"), digest_size=8).hexdigest()


@contextmanager
def _locked(folder: Path, how: int) -> Iterator[None]:
    with faults(folder):
        lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, how)
        yield
    finally:
        os.close(lock)
