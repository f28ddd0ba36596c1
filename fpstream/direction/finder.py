"""Runs MUSIC for one array on batches of snapshots."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from fpstream.direction import music, tones
from fpstream.direction.layout import layout_of
from fpstream.direction.subspace import MAX_PATHS
from fpstream.model.limits import MAX_ELEMENT_GAIN_DB, MAX_TONE_PATHS
from fpstream.model.numeric import Complex, Records
from fpstream.model.site import Array


class Found(NamedTuple):
    directions: Records  # (B,) of Direction
    signals: Complex  # (B, MAX_PATHS, M) as `Scans` describes them; the rows past each one's rank are zero


class DirectionFinder:
    """A planar array reports the side that is below it, or else in front of it."""

    def __init__(self, array: Array) -> None:
        self.array, self.size = array, array.size
        self.layout = layout_of(array)
        self.workspace = music.workspace_for(self.layout)

    def work(self, snapshots: int, *, are_tones: bool = False) -> int:
        """Of one reading, in multiplications: the search of the grid, and the covariance."""
        _, elements, directions = self.layout.steering.shape
        of_tones = are_tones * self.size * (tones.WORK * snapshots + MAX_TONE_PATHS * directions)
        return int(elements * directions + self.size**2 * (16 + snapshots // 16) + of_tones)

    def __call__(self, snapshots: Complex, gains: Complex | None = None) -> Found:
        """Of B readings (B, M, snapshots). `gains` (B, M) undo element errors."""
        count, size, length = snapshots.shape
        if size != self.size:
            raise ValueError(f"the snapshots have {size} elements and the array has {self.size}")
        iq = np.ascontiguousarray(snapshots, np.complex64)
        if not iq.flags.writeable:  # the compiler would take it for another type
            iq = iq.copy()
        words = iq.view(np.int64).reshape(count, size * length)
        if self.workspace.parts.shape[-1] != length:
            self.workspace = self.workspace._replace(parts=np.empty((2, size, length), np.float32))
        if gains is None:
            gains = np.ones((count, size), complex)
        found = Found(music.Direction.zeros(count), np.zeros((count, MAX_PATHS, size), np.complex64))
        music.find_directions(iq, words, gains, self.layout, self.workspace, found.directions, found.signals)
        return found


@cache
def finder_for(array: Array) -> DirectionFinder:
    return DirectionFinder(array)


def corrections(size: int, phases_deg: Sequence[float] | None, gains_db: Sequence[float] | None) -> Complex:
    """The gains (M,) that undo the elements' errors. Errors measured on another size of array are passed over."""
    phases, gains = (
        np.array(errors) if errors and len(errors) == size else np.zeros(size) for errors in (phases_deg, gains_db)
    )
    return np.asarray(10 ** (-gains / 20) * np.exp(-1j * np.radians(phases)), complex)


def errors_of(gains: Complex) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The phases and gains that `corrections` would undo so, with neither having a part that all elements share."""
    phases_deg, gains_db = -np.degrees(np.angle(gains * gains.sum().conj())), -20 * np.log10(np.abs(gains))
    gains_db = (gains_db - np.median(gains_db)).clip(-MAX_ELEMENT_GAIN_DB, MAX_ELEMENT_GAIN_DB)
    return tuple(phases_deg.round(2).tolist()), tuple(gains_db.round(2).tolist())
