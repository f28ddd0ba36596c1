"""Other makers' readings: ESPresense nodes, and Silicon Labs angle-of-arrival locators."""

import math
import re
import zlib
from typing import Any, NamedTuple

from msgspec import defstruct

from fpstream.config.schema import Config
from fpstream.kinds import AOA, ELEVATION, RSSI
from fpstream.wire.payloads import Parser, is_id
from fpstream.wire.raw import RawReading, seq_in, value_type

ESPRESENSE, SILABS = "espresense/devices/", "silabs/aoa/angle/"
ESPRESENSE_ROOMS = "espresense/rooms/"
ESPRESENSE_MEAN_S = 15.0  # a node's `rssi` is the mean over this long
TELEMETRY_LASTS_S = 60.0  # a node sends it every 15 s

_Espresense: Any = defstruct("_Espresense", [("rssi", value_type(RSSI))])
_Silabs: Any = defstruct(
    "_Silabs",
    [
        ("azimuth", value_type(AOA)),
        ("elevation", value_type(ELEVATION) | None, None),
        ("sequence", int | None, None),
        ("azimuth_stdev", Any, None),
        ("elevation_stdev", Any, None),
    ],
)
_parse_espresense, _parse_silabs = Parser[Any](_Espresense), Parser[Any](_Silabs)


class Adapted(NamedTuple):
    raw: RawReading
    seq: int | None = None
    smoothing_s: float = 0.0


def filters(config: Config) -> list[str]:
    wanted = [f"{SILABS}+/+"] if config.silabs.enabled else []
    if config.espresense.enabled:
        wanted += [f"{ESPRESENSE}+/+", f"{ESPRESENSE_ROOMS}+/status", f"{ESPRESENSE_ROOMS}+/telemetry"]
    return wanted


def is_state(topic: str) -> bool:
    """Whether its retained message still holds."""
    return topic.startswith(ESPRESENSE_ROOMS) and topic.endswith("/status")


def alive_for_s(topic: str, payload: bytes) -> float:
    """A node's status is retained, and its last will takes it back."""
    if not is_state(topic):
        return TELEMETRY_LASTS_S
    return math.inf if payload == b"online" else 0.0


def smoothing_s(config: Config) -> float:
    """The longest that any of the site's readings may be averaged over."""
    return ESPRESENSE_MEAN_S if config.espresense.enabled else 0.0


def names(topic: str) -> list[str]:
    """The AP and the device: <id>/<room> for ESPresense, and <locator>/<tag> for Silicon Labs."""
    if topic.startswith(ESPRESENSE_ROOMS):
        return topic.split("/")[2:3]
    if not topic.startswith((ESPRESENSE, SILABS)):
        return []
    first, second = topic.split("/")[-2:]
    ap, device = (second, first) if topic.startswith(ESPRESENSE) else (first, second)
    if not is_id(device):  # the checksum keeps apart ids that differ only in what is replaced
        device = f"{re.sub('[^A-Za-z0-9_:-]', '_', device)[:55]}-{zlib.crc32(device.encode()):08x}"
    return [ap, device]


def reading(config: Config, topic: str, payload: bytes) -> Adapted:
    if topic.startswith(ESPRESENSE):
        return Adapted(RawReading(rssi=_parse_espresense(payload).rssi), smoothing_s=ESPRESENSE_MEAN_S)
    report = _parse_silabs(payload)
    # A locator's z axis points out of its antennas. Face down, that is a half turn about x from an AP's frame.
    sign = -1 if config.silabs.facing == "down" else 1
    elevation = None if report.elevation is None else sign * report.elevation
    aoa_sd, elevation_sd = _sd_in(report.azimuth_stdev), _sd_in(report.elevation_stdev)
    raw = RawReading(aoa=sign * report.azimuth, elevation=elevation, aoa_sd=aoa_sd, elevation_sd=elevation_sd)
    return Adapted(raw, seq_in(report.sequence))


def _sd_in(field: object) -> float | None:
    """An angle is of use without it, so one that is no standard deviation is passed over."""
    return min(field, AOA.most_sd) if (type(field) is float or type(field) is int) and field > 0 else None
