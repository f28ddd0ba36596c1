"""The devices that are known now, within a fixed limit."""

from collections import OrderedDict
from collections.abc import Iterator

from msgspec import Struct

from fpstream.model.fixes import Fix
from fpstream.tracking.tracker import SavedTrack

CONFIRMED_AFTER = 3  # fixes; an id that is seen once or twice is mostly a passing phone's random address


class Device(Struct, gc=False):
    """All that the stages after grouping remember of one device. It is plain data, which msgspec can encode."""

    id: str
    seen_s: float
    track: SavedTrack
    fixes: int = 0
    zones: tuple[str, ...] = ()
    crossing: dict[str, int] = {}  # zone -> fixes in a row on its other side
    last_sent: Fix | None = None  # where output is thinned

    @property
    def is_confirmed(self) -> bool:
        return self.fixes >= CONFIRMED_AFTER


class Devices:
    """At the limit, unconfirmed devices make way first, so a flood of one-off ids cannot push out real ones."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.evicted = 0
        self._new: OrderedDict[str, Device] = OrderedDict()  # least recently seen first
        self._confirmed: OrderedDict[str, Device] = OrderedDict()
        self._forgotten: list[Device] = []  # confirmed ones, whose loss is still to be told

    def __len__(self) -> int:
        return len(self._new) + len(self._confirmed)

    def __iter__(self) -> Iterator[Device]:
        yield from self._new.values()
        yield from self._confirmed.values()

    def seen(self, device_id: str, now_s: float) -> Device:
        table = self._confirmed if device_id in self._confirmed else self._new
        if not (device := table.get(device_id)):
            return self.add(Device(device_id, now_s, SavedTrack.new(device_id)))
        device.seen_s = max(device.seen_s, now_s)
        table.move_to_end(device_id)
        return device

    def add(self, device: Device) -> Device:
        """One that is not known yet."""
        while len(self) >= self.limit:
            self.evicted += 1
            self._forget(self._new or self._confirmed)
        (self._confirmed if device.is_confirmed else self._new)[device.id] = device
        return device

    def count_fix(self, device: Device) -> None:
        device.fixes += 1
        if device.fixes == CONFIRMED_AFTER and self._new.get(device.id) is device:  # else it has just been evicted
            self._confirmed[device.id] = self._new.pop(device.id)

    def expire(self, before_s: float) -> list[Device]:
        """Forget those last seen before that time. Returns the confirmed ones, with any evicted since the last call."""
        for table in (self._new, self._confirmed):
            while table and next(iter(table.values())).seen_s < before_s:
                self._forget(table)
        gone, self._forgotten = self._forgotten, []
        return gone

    def _forget(self, table: OrderedDict[str, Device]) -> None:
        _, device = table.popitem(last=False)
        if device.is_confirmed:
            self._forgotten.append(device)
