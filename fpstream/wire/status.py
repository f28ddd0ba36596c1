"""The daemon's status, as it is published and as commands read it."""

from msgspec import Struct

from fpstream.config.schema import Config
from fpstream.pipeline.findings import Finding

OFFLINE = b'{"state":"offline"}'


class Status(Struct):
    """docs/protocol.md gives each field's meaning."""

    state: str
    map: int = 0
    samples: int = 0
    map_samples: int = 0
    held_out_error_m: float | None = None
    next_places: tuple[tuple[float, float, int], ...] = ()
    suspect_sessions: tuple[str, ...] = ()
    ap_problems: list[Finding] = []
    map_error: str | None = None
    store_error: str | None = None


def status_topic(config: Config, worker: int) -> str:
    return f"{config.mqtt.prefix}/status" + (f"/{worker}" if config.workers else "")
