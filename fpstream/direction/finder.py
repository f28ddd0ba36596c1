"""Runs MUSIC for one array on batches of snapshots."""

from functools import cache
from typing import NamedTuple

import numpy as np

from fpstream.direction import music
from fpstream.direction.layout import layout_of
from fpstream.model.numeric import Complex, Records
from fpstream.model.site import Array


class Found(NamedTuple):
    directions: Records  # (B,) of Direction
    wavefronts: Complex  # (B, M) what is left across the elements once the strongest path's phases are removed


class DirectionFinder:
    """A planar array reports the side that is below it, or else in front of it."""

    def __init__(self, array: Array) -> None:
        self.size = array.size
        self._layout = layout_of(array)
        self._work = music.workspace_for(self._layout)

    def work(self, snapshots: int) -> int:
        """Of one reading, in multiplications: the search of the grid, and the covariance."""
        _, elements, directions = self._layout.steering.shape
        return int(elements * directions + self.size**2 * (16 + snapshots // 16))

    def __call__(self, snapshots: Complex, gains: Complex | None = None) -> Found:
        """Of B readings (B, M, snapshots). `gains` (B, M) are unit phasors that undo element errors."""
        count, size, length = snapshots.shape
        if size != self.size:
            raise ValueError(f"the snapshots have {size} elements and the array has {self.size}")
        iq = np.ascontiguousarray(snapshots, np.complex64)
        if not iq.flags.writeable:  # the compiler would take it for another type
            iq = iq.copy()
        words = iq.view(np.int64).reshape(count, size * length)
        if self._work.parts.shape[-1] != length:
            self._work = self._work._replace(parts=np.empty((2, size, length), np.float32))
        if gains is None:
            gains = np.ones((count, size), complex)
        found = Found(music.Direction.zeros(count), np.zeros((count, size), complex))
        music.find_directions(iq, words, gains, self._layout, self._work, found.directions, found.wavefronts)
        return found


@cache
def finder_for(array: Array) -> DirectionFinder:
    return DirectionFinder(array)


def corrections(phase_errors_deg: tuple[float, ...] | None, size: int) -> Complex:
    """The gains (M,) that undo measured phase errors. Errors measured on another size of array are passed over."""
    known = phase_errors_deg if phase_errors_deg and len(phase_errors_deg) == size else np.zeros(size)
    return np.exp(-1j * np.radians(known))
