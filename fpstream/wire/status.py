"""The daemon's status, as it is published and as commands read it."""

from msgspec import Struct

from fpstream.config.schema import Config
from fpstream.pipeline.findings import Finding
from fpstream.wire.payloads import Parser

OFFLINE = b'{"state":"offline"}'


class Status(Struct):
    """docs/protocol.md gives each field's meaning."""

    state: str
    map: int = 0
    samples: int = 0
    map_samples: int = 0
    map_traffic: int = 0
    held_out_error_m: float | None = None
    next_places: tuple[tuple[float, float, int], ...] = ()
    suspect_sessions: tuple[str, ...] = ()
    orphaned_aps: tuple[str, ...] = ()
    ap_problems: list[Finding] = []
    map_error: str | None = None
    store_error: str | None = None
    config_error: str | None = None


class ApTiming(Struct):
    ap: str
    rate_hz: float  # of readings
    lag_s: float


class Bookmark(Struct):
    """The last event that the broker has been given."""

    id: str


parse_status, parse_timings, parse_bookmark = Parser(Status), Parser(list[ApTiming]), Parser(Bookmark)


def own_topic(config: Config, name: str, worker: int) -> str:
    """One that each worker has its own of."""
    return f"{config.mqtt.prefix}/{name}" + (f"/{worker}" if config.workers else "")
