"""What one rebuild worker leaves for the next.

It lies in a nameless file, which only the daemon and its workers have open. So it may be pickled, and it
ends with the daemon.
"""

import contextlib
import os
import pickle
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fpstream.mapping.build import Calibration
from fpstream.storage.survey import Loaded


class Memo(NamedTuple):
    loaded: Loaded  # with angles in place of its snapshots
    calibration: Calibration
    version: int  # of the map that both gave


@contextlib.contextmanager
def new_file(folder: Path) -> Iterator[int | None]:
    """Its descriptor. With none, every rebuild is a whole one."""
    with contextlib.ExitStack() as stack:
        try:
            file = stack.enter_context(tempfile.TemporaryFile(dir=folder)).fileno()
        except OSError:
            file = None
        yield file


def take(file: int) -> Memo | None:
    """Leaves the file empty."""
    with os.fdopen(file, "r+b", closefd=False) as stream:
        stream.seek(0)
        try:
            memo: Memo | None = pickle.load(stream)
        except Exception:  # there is none, a worker died writing it, or the program has been upgraded since
            memo = None
        stream.truncate(0)
    return memo


def leave(file: int, memo: Memo) -> None:
    try:
        with os.fdopen(file, "wb", closefd=False) as stream:
            stream.seek(0)
            pickle.dump(memo, stream, pickle.HIGHEST_PROTOCOL)
    except OSError:  # the disk is full, and the survey needs it more
        os.ftruncate(file, 0)
