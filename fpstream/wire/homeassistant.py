"""Chosen devices in Home Assistant, by MQTT discovery: a device tracker and a room sensor for each."""

import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from fpstream.config.schema import Config, HomeAssistant
from fpstream.model.fixes import Fix
from fpstream.model.site import DeviceTable

Message = tuple[str, bytes]  # a topic and its payload, to be retained

HOME, AWAY = "home", "not_home"


class Entities:
    """The state is a device's first zone, "home" elsewhere on the site, and "not_home" while it is not there."""

    def __init__(self, config: Config, settings: HomeAssistant, status_topic: str) -> None:
        self._settings, self._prefix, self.status_topic = settings, config.mqtt.prefix, status_topic
        self._has_origin = config.site_table.origin is not None

    def topics(self) -> list[str]:
        """All that it retains."""
        devices = self._settings.devices
        return [
            topic
            for device in devices
            for topic, _ in (*self.discovery(device, DeviceTable(device)), *self.absent(device))
        ]

    def discovery(self, device: str, table: DeviceTable) -> Iterator[Message]:
        # Object ids admit no colon.
        unique = f"fpstream_{device.replace(':', '_')}_{zlib.crc32(f'{self._prefix}/{device}'.encode()):08x}"
        name = f"{table.name} {device}" if table.name and table.is_pattern else table.name or device
        shared = {
            "device": {"identifiers": [unique], "name": name} | ({"model": table.kind} if table.kind else {}),
            "origin": {"name": "fpstream"},
            "state_topic": f"{self._prefix}/ha/{device}/state",
            "availability_topic": self.status_topic,
            "availability_template": "{{ value_json.state }}",
        }
        tracker = {
            "name": None,
            "unique_id": unique,
            "value_template": f"{{{{ '{AWAY}' if value == '{AWAY}' else '{HOME}' }}}}",
            "json_attributes_topic": f"{self._prefix}/ha/{device}/attributes",
            "source_type": "router",  # as a GPS tracker, it would overrule a person's other trackers while away
        }
        room = {"name": "Room", "unique_id": f"{unique}_room", "icon": "mdi:floor-plan"}
        for platform, entity in (("device_tracker", tracker), ("sensor", room)):
            yield f"{self._settings.discovery_prefix}/{platform}/{unique}/config", msgspec.json.encode(shared | entity)

    def at(self, fix: Fix) -> Iterator[Message]:
        attributes: dict[str, Any] = {"x": fix.x, "y": fix.y, "floor": fix.floor, "r95_m": fix.r95_m}
        if fix.kind:
            attributes["kind"] = fix.kind
        if fix.latitude is not None:
            attributes |= {"latitude": fix.latitude, "longitude": fix.longitude, "gps_accuracy": fix.r95_m}
        return self.present(fix.device, fix.zones, attributes)

    def present(self, device: str, zones: Sequence[str], attributes: dict[str, Any]) -> Iterator[Message]:
        """Home Assistant counts who is at home by `in_zones`, which it can only work out from coordinates."""
        attributes = attributes | {"zones": zones} | ({} if "latitude" in attributes else {"in_zones": ["zone.home"]})
        return self._state(device, zones[0] if zones else HOME, attributes)

    def absent(self, device: str) -> Iterator[Message]:
        """Home Assistant keeps coordinates until it is given some that are no numbers."""
        no_place = {"latitude": None, "longitude": None} if self._has_origin else {}
        return self._state(device, AWAY, {"zones": [], "in_zones": []} | no_place)

    def _state(self, device: str, state: str, attributes: dict[str, Any]) -> Iterator[Message]:
        yield f"{self._prefix}/ha/{device}/attributes", msgspec.json.encode(attributes)
        yield f"{self._prefix}/ha/{device}/state", state.encode()
