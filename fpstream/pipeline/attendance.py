"""Which devices are present, in which zones and near which others, and the events that tell of it."""

from collections.abc import Iterable

from fpstream.model.fixes import Event, Fix
from fpstream.model.matrix import Symmetric
from fpstream.pipeline.devices import CONFIRMED_AFTER, Device, Devices
from fpstream.pipeline.proximity.encounters import Encounters
from fpstream.pipeline.results import Results
from fpstream.pipeline.roster import Roster
from fpstream.pipeline.settings import Settings
from fpstream.pipeline.zones.crossing import Zones, leave


class Attendance:
    def __init__(self, settings: Settings) -> None:
        self.devices = Devices(settings.max_devices)
        self.configure(settings, Zones((), None))

    def configure(self, settings: Settings, zones: Zones) -> None:
        self.roster = Roster(settings)
        self.devices.limit = settings.max_devices
        self._zones = zones
        self._encounters = Encounters(settings.proximity, self.roster, self.devices)
        self._has_new_settings = True

    def take_in(self, device: Device) -> None:
        """One that another process knew, perhaps under other settings."""
        self.devices.add(device)
        if device.encounters or not self._zones.ids.issuperset(device.stays):
            self._has_new_settings = True

    def end_what_is_over(self, now_s: float, epoch_s: float) -> Results:
        """The stays and encounters that a reload has done away with, and all of the devices that have gone."""
        results = Results(self.devices.take_gone(), [])
        if not (self._has_new_settings or results.gone):
            return results
        t, events = now_s + epoch_s, results.earlier_events
        if self._has_new_settings:
            self._has_new_settings = False
            events += self._encounters.adopt(t, results.gone)
            for device in self.devices:
                device.rest = None  # it knows how far the old edges are
                events += [leave(device, zone, t) for zone in list(device.stays) if zone not in self._zones.ids]
        events += self._encounters.part(results.gone, t, epoch_s)
        results.changed += filter(None, (self.devices.get(event.device) for event in events))
        events += [_loss_of(device, now_s, epoch_s) for device in results.gone if device.is_confirmed]
        return results

    def lose_all(self, now_s: float, epoch_s: float) -> Results:
        gone = self.devices.remove({device.partition for device in self.devices})
        return Results(gone, [_loss_of(device, now_s, epoch_s) for device in gone if device.is_confirmed])

    def note(self, fixes: list[Fix], covs: Iterable[Symmetric], devices: list[Device], results: Results) -> None:
        """Each fix has its device, and the covariance that zones go by. It gains its name, kind and zones."""
        for device in devices:
            device.fixes += 1
            if device.fixes <= CONFIRMED_AFTER:
                results.changed.append(device)
                if device.fixes == CONFIRMED_AFTER:
                    self.devices.confirm(device)
        self.roster.label(fixes)
        results.unthinned = fixes
        results.events = self._zones.update(fixes, covs, devices) + self._encounters.update(fixes)
        if results.events:
            self._confirm_those_told_of(results, devices)

    def _confirm_those_told_of(self, results: Results, fixed: list[Device]) -> None:
        """What was told to start must be told to end. Some of the `fixed` may have been evicted since."""
        by_id = {device.id: device for device in fixed}
        for name in dict.fromkeys(name for event in results.events for name in (event.device, event.other) if name):
            device = by_id.get(name) or self.devices[name]
            self.devices.confirm(device)
            results.changed.append(device)


def _loss_of(device: Device, now_s: float, epoch_s: float) -> Event:
    """Its stays ended when it was last seen."""
    stays = {zone: round(max(device.seen_s + epoch_s - since, 0.0), 3) for zone, since in device.stays.items()}
    return Event(device.id, now_s + epoch_s, "lost", None, round(device.seen_s - device.since_s, 3), stays)
