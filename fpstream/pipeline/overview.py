"""The whole site, from the fixes of all its workers: who is present, and who is near whom."""

from fpstream.model.fixes import Fix
from fpstream.pipeline.attendance import Attendance
from fpstream.pipeline.results import Results
from fpstream.pipeline.settings import Settings
from fpstream.pipeline.step import TICK_S
from fpstream.pipeline.zones.crossing import Zones


class Overview:
    """Its only events are those of proximity. Each device's own worker tells of its zones and its loss."""

    def __init__(self, settings: Settings) -> None:
        self.attendance = Attendance(settings)
        self._tick = 0.0

    def configure(self, settings: Settings) -> None:
        self.attendance.configure(settings, Zones((), None))

    def step(self, fixes: list[Fix], now_s: float, epoch_s: float) -> Results:
        attendance, devices = self.attendance, self.attendance.devices
        devices.heard_until_s = now_s
        if now_s // TICK_S != self._tick:
            self._tick = now_s // TICK_S
            devices.expire(now_s, attendance.roster)
        results = attendance.end_what_is_over(now_s, epoch_s)
        results.earlier_events = [event for event in results.earlier_events if event.event != "lost"]
        attendance.note(fixes, (), [devices.seen(fix.device, now_s) for fix in fixes], results)
        return results
