"""What the config says of each device."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

import numpy as np

from fpstream.model.fixes import Fix
from fpstream.model.numeric import Real
from fpstream.model.site import DeviceTable

REMEMBERED = 50_000
_UNLISTED = DeviceTable("*")


class Roster:
    """A device's own id goes before the patterns, and of those the first that matches counts."""

    def __init__(self, tables: Sequence[DeviceTable], usual_height_m: float) -> None:
        self._by_id, self._usual_m = {table.id: table for table in tables}, float(usual_height_m)
        self._patterns = [table for table in tables if table.is_pattern]
        self._table_of = lru_cache(REMEMBERED)(self._find)

    def heights_m(self, devices: Sequence[str]) -> Real:
        if not self._by_id:
            return np.full(len(devices), self._usual_m)
        heights_m = [self._table_of(device).height_m for device in devices]
        return np.array([self._usual_m if height_m is None else height_m for height_m in heights_m], float)

    def label(self, fixes: list[Fix]) -> None:
        for fix in fixes if self._by_id else ():
            table = self._table_of(fix.device)
            fix.name, fix.kind = table.name, table.kind

    def _find(self, device: str) -> DeviceTable:
        matches = (table for table in self._patterns if fnmatchcase(device, table.id))
        return self._by_id.get(device) or next(matches, _UNLISTED)
