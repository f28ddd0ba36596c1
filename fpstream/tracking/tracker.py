"""Holds the tracks of many devices in arrays, a row each."""

import numpy as np

from fpstream.model.numeric import Index, Real
from fpstream.tracking import filter as kalman


class Tracker:
    def __init__(self) -> None:
        self._tracks = np.zeros((1, kalman.MODELS + 1, 4, 5))
        self._notes = np.zeros((1, kalman.NOTES))
        self._beliefs = np.zeros((1, 1))
        self._floors: tuple[int, ...] = ()
        self._free: list[int] = []

    def use_floors(self, floors: tuple[int, ...]) -> None:
        """A map with other floors starts every track anew."""
        if floors != self._floors:
            self._floors, self._beliefs = floors, np.zeros((len(self._notes), len(floors)))
            self._notes[:] = 0

    def open(self) -> int:
        if not self._free:
            size = len(self._notes)
            self._free = list(range(2 * size - 1, size - 1, -1))
            arrays = self._tracks, self._notes, self._beliefs
            self._tracks, self._notes, self._beliefs = (np.concatenate([a, np.zeros_like(a)]) for a in arrays)
        slot = self._free.pop()
        self._notes[slot] = 0
        return slot

    def close(self, slot: int) -> None:
        if slot:
            self._free.append(slot)

    def advise(self, slots: Index, times_s: Real, frame: Real, priors: Real) -> None:
        kalman.advise(self._tracks, self._notes, slots, times_s, frame, priors)

    def update(self, slots: Index, fixes: Real, floor_chance: Real, steady_share: float) -> Real:
        """See `filter.update` for the columns in and out."""
        out = np.empty((len(slots), 8))
        kalman.update(self._tracks, self._notes, self._beliefs, slots, fixes, floor_chance, steady_share, out)
        return out
