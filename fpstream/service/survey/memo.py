"""What one rebuild worker leaves for the next.

It lies in a nameless file in memory, which only the daemon and its workers have open. So it may be pickled, and it
ends with the daemon.
"""

import os
import pickle
from typing import NamedTuple

from fpstream.mapping.build import Calibration
from fpstream.storage.survey import Loaded


class Memo(NamedTuple):
    loaded: Loaded  # with angles in place of its snapshots
    calibration: Calibration
    version: int  # of the map that both gave


def new_file() -> int:
    return os.memfd_create("fpstream-rebuild")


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
    with os.fdopen(file, "wb", closefd=False) as stream:
        stream.seek(0)
        pickle.dump(memo, stream, pickle.HIGHEST_PROTOCOL)
