"""Other makers' readings: ESPresense nodes, and Silicon Labs angle-of-arrival locators."""

import re
import zlib
from typing import Any

from msgspec import defstruct

from fpstream.config.schema import Config
from fpstream.kinds import AOA, ELEVATION, RSSI
from fpstream.wire.payloads import Parser, is_id
from fpstream.wire.raw import RawReading, value_type

ESPRESENSE, SILABS = "espresense/devices/", "silabs/aoa/angle/"

_Espresense: Any = defstruct("_Espresense", [("rssi", value_type(RSSI))])
_Silabs: Any = defstruct(
    "_Silabs",
    [("azimuth", value_type(AOA)), ("elevation", value_type(ELEVATION) | None, None), ("sequence", int | None, None)],
)
_parse_espresense, _parse_silabs = Parser[Any](_Espresense), Parser[Any](_Silabs)


def filters(config: Config) -> list[str]:
    return [
        f"{root}+/+" for root, adapter in ((ESPRESENSE, config.espresense), (SILABS, config.silabs)) if adapter.enabled
    ]


def names(topic: str) -> list[str]:
    """The AP and the device: <id>/<room> for ESPresense, and <locator>/<tag> for Silicon Labs."""
    if not topic.startswith((ESPRESENSE, SILABS)):
        return []
    first, second = topic.split("/")[-2:]
    ap, device = (second, first) if topic.startswith(ESPRESENSE) else (first, second)
    if not is_id(device):  # the checksum keeps apart ids that differ only in what is replaced
        device = f"{re.sub('[^A-Za-z0-9_:-]', '_', device)[:55]}-{zlib.crc32(device.encode()):08x}"
    return [ap, device]


def reading(config: Config, topic: str, payload: bytes) -> tuple[RawReading, int | None]:
    if topic.startswith(ESPRESENSE):
        return RawReading(rssi=_parse_espresense(payload).rssi), None
    report = _parse_silabs(payload)
    # A locator's z axis points out of its antennas. Face down, that is a half turn about x from an AP's frame.
    sign = -1 if config.silabs.facing == "down" else 1
    elevation = None if report.elevation is None else sign * report.elevation
    return RawReading(aoa=sign * report.azimuth, elevation=elevation), report.sequence
