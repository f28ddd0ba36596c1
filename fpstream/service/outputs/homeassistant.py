"""Keeps Home Assistant's entities true. All is retained, so it finds them whenever it starts or reloads."""

import math
from collections.abc import Iterable

from fpstream.config.schema import Config, HomeAssistant
from fpstream.model.fixes import Fix
from fpstream.pipeline.devices import Device
from fpstream.pipeline.results import Results
from fpstream.pipeline.step import Pipeline
from fpstream.service.mqtt.link import Link
from fpstream.wire.homeassistant import Entities, Message


class HomeAssistantFeed:
    def __init__(
        self, config: Config, settings: HomeAssistant, link: Link, pipeline: Pipeline, status_topic: str
    ) -> None:
        self._link, self._pipeline, self._interval_s = link, pipeline, settings.min_interval_s
        self._knows_all = not config.workers  # else a device that is not here may be with another worker
        self.entities = Entities(config, settings, status_topic)
        self.birth_topic = f"{settings.discovery_prefix}/status"
        self._sent_s = dict.fromkeys(settings.devices, -math.inf)
        self._latest: dict[str, Fix | None] = {}  # None for a device that has gone
        self._held: dict[str, Fix] = {}

    def announce(self) -> None:
        """States come first, so that no entity starts with an old one."""
        for name in self._sent_s:
            if fix := self._latest.get(name):
                self._publish(self.entities.at(fix))
            elif (device := self._pipeline.devices.get(name)) and device.fixes:
                self._publish(self.entities.present(name, list(device.stays), {}))
            elif self._knows_all or name in self._latest:
                self._publish(self.entities.absent(name))
            self._publish(self.entities.discovery(name, self._pipeline.roster.table_of(name)))

    def __call__(self, results: Results, now_s: float) -> None:
        """A fix that comes too soon is held, so that the last one before a silence still goes out."""
        for device in results.gone:
            if device.id in self._sent_s and device.fixes:
                self._held.pop(device.id, None)
                self._latest[device.id] = None
                self._publish(self.entities.absent(device.id))
        self._held |= {fix.device: fix for fix in results.fixes if fix.device in self._sent_s}
        for name in [name for name in self._held if now_s - self._sent_s[name] >= self._interval_s]:
            self._latest[name] = fix = self._held.pop(name)
            self._sent_s[name] = now_s
            self._publish(self.entities.at(fix))

    def forget(self, devices: Iterable[Device]) -> None:
        for device in devices:
            self._held.pop(device.id, None)
            self._latest.pop(device.id, None)

    def _publish(self, messages: Iterable[Message]) -> None:
        for topic, payload in messages:
            self._link.publish(topic, payload, retain=True)
