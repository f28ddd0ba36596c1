"""The latest fixes of some devices, filed by square cells so that those near a point are found without a search."""

from collections.abc import Iterator
from itertools import product

from fpstream.model.fixes import Fix

Cell = tuple[int, int, int]  # floor, column, row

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

    def around(self, fix: Fix) -> Iterator[Fix]:
        """All that are within reach of it, and some more. The nearer cells come first."""
        floor, column, row = self._cell(fix)
        for right, up in _AROUND:
            if fixes := self._cells.get((floor, column + right, row + up)):
                yield from fixes.values()

    def _cell(self, fix: Fix) -> Cell:
        return fix.floor, int(fix.x // self._reach_m), int(fix.y // self._reach_m)
