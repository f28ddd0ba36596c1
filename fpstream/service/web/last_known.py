"""Each device's latest fix, in memory."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from fpstream.model.fixes import Fix
from fpstream.model.times import DAY_S
from fpstream.pipeline.devices import Device
from fpstream.pipeline.results import Results


class Whereabouts(Struct, gc=False):
    """A device's last known position. `age_s` is the time since that fix."""

    state: Literal["present", "lost"]
    age_s: float
    fix: Fix


class LastKnown:
    """One that is lost stays for a day, unless it was only seen in passing."""

    def __init__(self, most_lost: int) -> None:
        self._most_lost = most_lost
        self.present: dict[str, Fix] = {}
        self._lost: OrderedDict[str, tuple[float, Fix]] = OrderedDict()  # with when, the oldest first
        self._back: set[str] = set()  # present again, after they were lost

    def __len__(self) -> int:
        return len(self.present) + len(self._lost)

    def note(self, results: Results, now_s: float) -> None:
        for device in results.gone:
            if (fix := self.present.pop(device.id, None)) and (device.is_confirmed or device.id in self._back):
                self._lost[device.id] = now_s, fix
            self._back.discard(device.id)
        for fix in results.unthinned:
            self.present[fix.device] = fix
            if self._lost.pop(fix.device, None):
                self._back.add(fix.device)
        while self._lost and (len(self._lost) > self._most_lost or now_s - next(iter(self._lost.values()))[0] > DAY_S):
            self._lost.popitem(last=False)

    def forget(self, devices: list[Device]) -> None:
        for device in devices:
            self.present.pop(device.id, None)
            self._back.discard(device.id)

    def of(self, device: str, t: float) -> Whereabouts | None:
        if fix := self.present.get(device):
            return Whereabouts("present", _age_s(fix, t), fix)
        if device in self._lost:
            _, fix = self._lost[device]
            return Whereabouts("lost", _age_s(fix, t), fix)
        return None

    def all(self, t: float) -> Iterator[Whereabouts]:
        """Those that are present, and then the lost, the latest first."""
        for fix in self.present.values():
            yield Whereabouts("present", _age_s(fix, t), fix)
        for _, fix in reversed(self._lost.values()):
            yield Whereabouts("lost", _age_s(fix, t), fix)


def _age_s(fix: Fix, t: float) -> float:
    return max(round(10 * (t - fix.t)), 0) / 10
