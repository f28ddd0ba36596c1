"""Writing files that only their owner can read."""

import os
from pathlib import Path
from typing import BinaryIO


def create_private(path: Path, *, exclusive: bool = False) -> BinaryIO:
    flags = os.O_WRONLY | os.O_CREAT | (os.O_EXCL if exclusive else os.O_TRUNC)
    return os.fdopen(os.open(path, flags, 0o600), "wb")


def write_durably(path: Path, data: bytes) -> None:
    """The file is whole and on disk when this returns, and absent or as before if it does not."""
    partial = path.with_suffix(".partial")
    try:
        with create_private(partial) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    folder = os.open(path, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
