"""The daemon's status, as it is published and as commands read it."""

from collections.abc import Iterable

from msgspec import UNSET, Struct, UnsetType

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
    partitions: list[int] | UnsetType = UNSET  # these two only with workers
    lease_error: str | UnsetType | None = UNSET


class ApTiming(Struct):
    ap: str
    rate_hz: float  # of readings
    lag_s: float


class Bookmark(Struct):
    """The last event that the broker has been given."""

    id: str


parse_status, parse_timings, parse_bookmark = Parser(Status), Parser(list[ApTiming]), Parser(Bookmark)


def findings_of_all(statuses: Iterable[Status]) -> list[Finding]:
    """Of a site's workers, each problem once. An AP that one of them hears is not silent."""
    serving = [status for status in statuses if status.state == "online" and status.partitions != []]
    found = [{(finding.ap, finding.problem): finding for finding in status.ap_problems} for status in serving]
    merged = {key: finding for its in reversed(found) for key, finding in its.items()}
    return [finding for key, finding in merged.items() if key[1] != "silent" or all(key in its for its in found)]


def unserved(statuses: Iterable[Status], partitions: int) -> str | None:
    """In words, if there are any partitions that no worker has."""
    served = {partition for status in statuses for partition in status.partitions or ()}
    if not (missing := len(set(range(partitions)) - served)):
        return None
    return f"{missing} of {partitions} partitions have no worker, so their devices get no fixes."


def own_topic(config: Config, name: str, worker: int) -> str:
    """One that each worker has its own of."""
    return f"{config.mqtt.prefix}/{name}" + (f"/{worker}" if config.workers else "")
