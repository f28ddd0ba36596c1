"""What the config says of each device."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

import numpy as np
from msgspec.structs import asdict, replace

from fpstream.model.fixes import Fix
from fpstream.model.numeric import Real
from fpstream.model.site import DeviceTable
from fpstream.pipeline.settings import Settings

REMEMBERED = 50_000
_UNLISTED = DeviceTable("*")


class Roster:
    """Each key comes from a device's own table, or else from the first pattern that matches it."""

    def __init__(self, settings: Settings) -> None:
        tables = settings.devices
        self._by_id = {table.id: table for table in tables}
        self._patterns = [table for table in tables if table.is_pattern]
        self._usual_m, self._usual_s = float(settings.site.device_height_m), settings.tracking.lost_after_s
        self._listed_only = settings.tracking.listed_only
        self.soonest_lost_s = min([self._usual_s, *(table.lost_after_s for table in tables if table.lost_after_s)])
        self.table_of = lru_cache(REMEMBERED)(self._find)

    def is_listed(self, device: str) -> bool:
        return self.table_of(device) is not _UNLISTED

    def mix_up(self, device: str) -> str | None:
        """In words, if somebody has given a device's name for its id."""
        named = (table for table in self._by_id.values() if table.name == device and device not in self._by_id)
        table = next(named, None)
        return f"{device} is the name of {table.id}. Give the device's id" if table else None

    def why_unheard(self, device: str) -> str | None:
        is_kept_out = self._listed_only and not self.is_listed(device)
        unlisted = f"{device} is in no [[device]] table, so listed_only drops its readings" if is_kept_out else None
        return self.mix_up(device) or unlisted

    def lost_after_s(self, device: str) -> float:
        return self.table_of(device).lost_after_s or self._usual_s

    def heights_m(self, devices: Sequence[str]) -> Real:
        if not self._by_id:
            return np.full(len(devices), self._usual_m)
        heights_m = [self.table_of(device).height_m for device in devices]
        return np.array([self._usual_m if height_m is None else height_m for height_m in heights_m], float)

    def label(self, fixes: list[Fix]) -> None:
        for fix in fixes if self._by_id else ():
            table = self.table_of(fix.device)
            fix.name, fix.kind = table.name, table.kind

    def _find(self, device: str) -> DeviceTable:
        pattern = next((table for table in self._patterns if fnmatchcase(device, table.id)), _UNLISTED)
        if not (own := self._by_id.get(device)):
            return pattern
        return replace(pattern, **{key: value for key, value in asdict(own).items() if value is not None})
