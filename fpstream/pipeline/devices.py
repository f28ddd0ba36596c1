"""The devices that are known now, within a fixed limit."""

from collections import OrderedDict
from dataclasses import dataclass, field

CONFIRMED_AFTER = 3  # fixes


@dataclass(slots=True, eq=False)
class Device:
    """What the stages remember of one device."""

    id: str
    seen_s: float
    fixes: int = 0
    forgotten: bool = False
    slot: int = 0  # its row in the tracker; 0 for none
    zones: tuple[str, ...] = ()
    crossing: dict[str, int] = field(default_factory=dict)  # zone -> fixes in a row on its other side
    sent: tuple[float, float, float, int, tuple[str, ...]] | None = None  # t, x, y, floor and zones last published


class Devices:
    """At the limit, unconfirmed devices make way first, so a flood of one-off ids cannot push out real ones."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.evicted = 0
        self._new: OrderedDict[str, Device] = OrderedDict()
        self._confirmed: OrderedDict[str, Device] = OrderedDict()
        self._forgotten: list[Device] = []

    def __len__(self) -> int:
        return len(self._new) + len(self._confirmed)

    def seen(self, device_id: str, now_s: float) -> Device:
        table = self._confirmed if device_id in self._confirmed else self._new
        if device := table.get(device_id):
            device.seen_s = now_s
            table.move_to_end(device_id)
            return device
        while len(self) >= self.limit:
            self.evicted += 1
            self._forget(self._new or self._confirmed)
        device = table[device_id] = Device(device_id, now_s)
        return device

    def count_fix(self, device: Device) -> None:
        device.fixes += 1
        if device.fixes == CONFIRMED_AFTER and not device.forgotten:
            self._confirmed[device.id] = self._new.pop(device.id)

    def expire(self, before_s: float) -> list[Device]:
        """Forget the devices last seen before that time. Returns them, and those evicted since the last call."""
        for table in (self._new, self._confirmed):
            while table and next(iter(table.values())).seen_s < before_s:
                self._forget(table)
        gone, self._forgotten = self._forgotten, []
        return gone

    def _forget(self, table: OrderedDict[str, Device]) -> None:
        device = table.popitem(last=False)[1]
        device.forgotten = True
        self._forgotten.append(device)
