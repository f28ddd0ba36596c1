"""Holds the tracks of many devices in arrays, a row each."""

import numpy as np

from fpstream.model.numeric import Index, Real
from fpstream.model.records import Estimates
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

    def advise(self, slots: Index, about: Real, frame: Real, priors: Real) -> None:
        kalman.advise(self._tracks, self._notes, slots, about, frame, priors)

    def update(self, slots: Index, about: Real, estimates: Estimates, steady_share: float, lag_m: float) -> Real:
        """A row for each estimate, in the columns that `filter` names; all NaN where there was none."""
        out, state = np.empty((len(slots), kalman.LEVEL + 1)), (self._tracks, self._notes, self._beliefs)
        kalman.update(*state, slots, about, estimates.table, estimates.floor_chance, steady_share, lag_m, out)
        return out
