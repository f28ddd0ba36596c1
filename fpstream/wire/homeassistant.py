"""Chosen devices as Home Assistant device trackers, announced by MQTT discovery."""

import math
import zlib
from collections.abc import Iterator

import msgspec

from fpstream.config.schema import HomeAssistant
from fpstream.model.fixes import Event, Fix

Message = tuple[str, bytes, bool]  # topic, payload, retain


class Trackers:
    """The state is a device's first zone, "home" elsewhere on the site, and "not_home" once it is lost."""

    def __init__(self, settings: HomeAssistant, prefix: str, status_topic: str) -> None:
        self._settings, self._prefix, self._status_topic = settings, prefix, status_topic
        self.birth_topic = f"{settings.discovery_prefix}/status"
        self._sent_s = dict.fromkeys(settings.devices, -math.inf)
        self._held: dict[str, Fix] = {}

    def discovery(self) -> Iterator[Message]:
        for device in self._sent_s:
            # Object ids admit no colon.
            unique = f"fpstream_{device.replace(':', '_')}_{zlib.crc32(f'{self._prefix}/{device}'.encode()):08x}"
            entity = {
                "name": None,
                "unique_id": unique,
                "device": {"identifiers": [unique], "name": device},
                "origin": {"name": "fpstream"},
                "state_topic": f"{self._prefix}/ha/{device}/state",
                "json_attributes_topic": f"{self._prefix}/ha/{device}/attributes",
                "availability_topic": self._status_topic,
                "availability_template": "{{ value_json.state }}",
            }
            yield f"{self._settings.discovery_prefix}/device_tracker/{unique}/config", msgspec.json.encode(entity), True

    def updates(self, lost: list[Event], fixes: list[Fix], now_s: float) -> Iterator[Message]:
        """A fix that comes too soon is held, so that the last one before a silence still goes out."""
        for event in lost:
            if event.device in self._sent_s:
                self._held.pop(event.device, None)
                yield f"{self._prefix}/ha/{event.device}/state", b"not_home", False
        self._held |= {fix.device: fix for fix in fixes if fix.device in self._sent_s}
        due = [device for device in self._held if now_s - self._sent_s[device] >= self._settings.min_interval_s]
        for device in due:
            fix, self._sent_s[device] = self._held.pop(device), now_s
            attributes = {"x": fix.x, "y": fix.y, "floor": fix.floor, "r95_m": fix.r95_m, "zones": fix.zones}
            if fix.latitude is not None:
                attributes |= {"latitude": fix.latitude, "longitude": fix.longitude, "gps_accuracy": fix.r95_m}
            yield f"{self._prefix}/ha/{device}/attributes", msgspec.json.encode(attributes), False
            yield f"{self._prefix}/ha/{device}/state", (fix.zones[0] if fix.zones else "home").encode(), False
