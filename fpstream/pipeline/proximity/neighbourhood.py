"""The latest fixes of some devices, filed by square cells so that those near a point are found without a search."""

import math
from itertools import chain, islice, product

from fpstream.model.fixes import Fix

Cell = tuple[int, int, int]  # floor, column, row

MOST_AROUND, MOST_NEAR = 1000, 100  # so that a heap of tags on a shelf costs little
_AROUND = sorted(product((-1, 0, 1), repeat=2), key=lambda step: abs(step[0]) + abs(step[1]))


class Neighbourhood:
    def __init__(self, reach_m: float) -> None:
        self._reach_m = reach_m
        self._cells: dict[Cell, dict[str, Fix]] = {}
        self._cell_of: dict[str, Cell] = {}

    def put(self, fix: Fix) -> None:
        self.remove(fix.device)
        cell = self._cell_of[fix.device] = self._cell(fix)
        self._cells.setdefault(cell, {})[fix.device] = fix

    def remove(self, device: str) -> None:
        if cell := self._cell_of.pop(device, None):
            del self._cells[cell][device]
            if not self._cells[cell]:
                del self._cells[cell]

    def nearest(self, fix: Fix) -> list[Fix]:
        """The others that are within reach of it, the nearest first."""
        floor, column, row = self._cell(fix)
        cells = filter(None, [self._cells.get((floor, column + right, row + up)) for right, up in _AROUND])
        around = islice(chain.from_iterable(cell.values() for cell in cells), MOST_AROUND)
        by_distance = sorted((math.hypot(other.x - fix.x, other.y - fix.y), other.device, other) for other in around)
        return [
            other for distance_m, _, other in by_distance[:MOST_NEAR] if distance_m < self._reach_m and other is not fix
        ]

    def _cell(self, fix: Fix) -> Cell:
        return fix.floor, int(fix.x // self._reach_m), int(fix.y // self._reach_m)
