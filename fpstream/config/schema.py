"""The config file's keys, their defaults and their checks. docs/configuration.md describes each."""

import ipaddress
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Meta, field
from msgspec.structs import replace

from fpstream.config.devices import check_devices
from fpstream.config.floors import around_the_outlines, check_floors, check_polygon, has_credible_size
from fpstream.estimators.methods import Matching
from fpstream.model.limits import ID_PATTERN, MAX_APS  # by name: within Config, `limits` is a field
from fpstream.model.site import (
    AccessPoint,
    DeviceTable,
    Floor,
    FloorTable,
    Height,
    Id,
    Metres,
    Origin,
    ProximityRule,
    Seconds,
    Site,
    Strict,
    Zone,
)
from fpstream.pipeline.settings import MAX_DEVICES, Grouping, Settings, Thinning, Tracking

Prefix = Annotated[str, Meta(pattern=rf"\A{ID_PATTERN}(/{ID_PATTERN}){{0,7}}\Z")]
File = Annotated[str, Meta(pattern=r"\A[^\x00]+\Z")]

MAX_LEASED = 256  # partitions, which a worker reads in turn when it takes some over; and so many workers


def _host_and_port(address: str) -> tuple[str, int]:
    """No host if it is malformed, and port 0 if it has none."""
    try:
        parts = urlsplit(f"//{address}")
        return (parts.hostname or "").encode("idna").decode() if parts.netloc == address else "", parts.port or 0
    except ValueError:
        return "", 0


class Mqtt(Strict, frozen=True):
    url: str | None = None
    fallback_urls: tuple[str, ...] = ()
    prefix: Prefix = "fpstream"
    embedded_port: Annotated[int, Meta(ge=1, le=65535)] = 1883
    username: str | None = None
    password_file: File | None = None
    ca_file: File | None = None
    cert_file: File | None = None
    key_file: File | None = None

    def __post_init__(self) -> None:
        if any("@" in url for url in (self.url or "", *self.fallback_urls)):
            raise ValueError("url holds credentials. Give username and password_file instead")
        if not all(host for host, _ in self.addresses):
            raise ValueError('url must look like "mqtt://host:1883" or "mqtts://host:8883"')
        if any(not self.url or url.startswith("mqtts") != self.tls for url in self.fallback_urls):
            raise ValueError("fallback_urls need a url with the same scheme. Make them all mqtt:// or all mqtts://")
        if (self.ca_file or self.cert_file) and not self.tls:
            raise ValueError("certificates are given, but url is not mqtts://. Change url, or remove them")
        if self.key_file and not self.cert_file:
            raise ValueError("has key_file but no cert_file. Add cert_file")
        if self.password_file and not self.username:
            raise ValueError("has password_file but no username. Add username")

    @property
    def tls(self) -> bool:
        return (self.url or "").startswith("mqtts")

    @property
    def addresses(self) -> list[tuple[str, int]]:
        """Hosts and ports, in the order that they are tried."""
        if self.url is None:
            return [("127.0.0.1", self.embedded_port)]
        parts = (url.removesuffix("/").partition("://") for url in (self.url, *self.fallback_urls))
        found = (_host_and_port(address if scheme in ("mqtt", "mqtts") else "") for scheme, _, address in parts)
        return [(host, port or (8883 if self.tls else 1883)) for host, port in found]


class Storage(Strict, frozen=True):
    dir: File = "state"
    keep_maps: Annotated[int, Meta(ge=2, le=1000)] = 10


class Map(Strict, frozen=True):
    rebuild_every_s: Seconds = 30.0
    learn_from_traffic: bool = True


class Output(Thinning, frozen=True):
    encoding: Literal["json", "msgpack"] = "json"
    batch: bool = False
    retain: bool = False


class Limits(Strict, frozen=True):
    payload_bytes: Annotated[int, Meta(ge=1024, le=64 << 20)] = 4 << 20  # 1,000 devices of 8 x 32 snapshots twice over
    devices: Annotated[int, Meta(ge=1, le=10**7)] = MAX_DEVICES
    marks: Annotated[int, Meta(ge=1, le=10**4)] = 64  # at once, so as many surveyors


class FloorPlan(Strict, frozen=True):
    image: File
    floor: Floor = 0
    bounds: tuple[Metres, Metres, Metres, Metres] | None = None

    def __post_init__(self) -> None:
        if not self.image.lower().endswith((".png", ".jpg", ".jpeg", ".webp")):
            raise ValueError("image must be a PNG, JPEG or WebP file. Export the drawing as one")


class SiteTable(Strict, frozen=True):
    bounds: tuple[Metres, Metres, Metres, Metres] | None = None
    device_height_m: Height = 1.2
    origin: Origin | None = None

    def __post_init__(self) -> None:
        if self.bounds and not has_credible_size(self.bounds):
            raise ValueError("bounds must be [x_min, y_min, x_max, y_max] in metres, 0.5 m to 10 km a side")


class Http(Strict, frozen=True):
    listen: str | None = None
    token_file: File | None = None
    show_truth: bool = False

    def __post_init__(self) -> None:
        if self.listen is not None and not (self.address[0] and self.address[1]):
            raise ValueError('listen must look like "127.0.0.1:8080"')

    @property
    def address(self) -> tuple[str, int]:
        return _host_and_port(self.listen or "")


class Workers(Strict, frozen=True):
    partitions: Annotated[int, Meta(ge=1, le=4096)]
    count: Annotated[int, Meta(ge=1, le=4096)] | None = None
    nats_urls: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if bool(self.count) == bool(self.nats_urls):
            raise ValueError("needs either count, for fixed shares, or nats_urls, for failover. Give one of them")
        if self.count and self.count > self.partitions:
            raise ValueError("count is larger than partitions, so a worker would have no devices. Raise partitions")
        if self.nats_urls and self.partitions > MAX_LEASED:
            raise ValueError(f"with nats_urls, there can be {MAX_LEASED} partitions at most. Lower partitions")
        for url in self.nats_urls:
            if "@" in url:
                raise ValueError("nats_urls hold credentials. Give [mqtt] username and password_file instead")
            if not (url.startswith("nats://") and _host_and_port(url.removeprefix("nats://"))[0]):
                raise ValueError('nats_urls must look like ["nats://host:4222"]. They use TLS if [mqtt] url does')

    @property
    def numbers(self) -> range:
        """That a worker may have."""
        return range(self.count or MAX_LEASED)

    def fixed_share(self, worker: int) -> range:
        """Of the partitions. None are fixed where they are held by lease."""
        return range(worker, self.partitions, self.count) if self.count else range(0)


class Adapter(Strict, frozen=True):
    enabled: bool = True


class Silabs(Adapter, frozen=True):
    facing: Literal["down", "up"] = "down"


class HomeAssistant(Strict, frozen=True):
    devices: Annotated[tuple[Id, ...], Meta(min_length=1, max_length=1000)]
    min_interval_s: Annotated[float, Meta(ge=0.1, le=86400)] = 5.0
    discovery_prefix: Prefix = "homeassistant"


class History(Strict, frozen=True):
    keep_days: Annotated[float, Meta(gt=0, le=3660)] = 30.0
    max_mb: Annotated[float, Meta(ge=1, le=1e7)] = 1000.0
    min_interval_s: Annotated[float, Meta(ge=0, le=60)] = 1.0
    min_distance_m: Annotated[float, Meta(ge=0, le=1e4)] = 0.5


class Omlox(Strict, frozen=True):
    source: Annotated[str, Meta(min_length=1, max_length=128)]
    provider_type: Literal["unknown", "uwb", "wifi", "ibeacon", "rfid", "gps", "virtual"] = "unknown"
    topic: Annotated[str, Meta(pattern=rf"\A/?{ID_PATTERN}(/{ID_PATTERN}){{0,15}}\Z")] = (
        "/omlox/json/location_updates/pub"
    )


class Config(Strict, frozen=True):
    aps: Annotated[tuple[AccessPoint, ...], Meta(min_length=1, max_length=MAX_APS)] = field(name="ap")
    site_table: SiteTable = field(default=SiteTable(), name="site")
    zones: Annotated[tuple[Zone, ...], Meta(max_length=10_000)] = field(default=(), name="zone")
    floors: tuple[FloorTable, ...] = field(default=(), name="floor")
    devices: Annotated[tuple[DeviceTable, ...], Meta(max_length=100_000)] = field(default=(), name="device")
    proximity: Annotated[tuple[ProximityRule, ...], Meta(max_length=100)] = ()
    plans: tuple[FloorPlan, ...] = field(default=(), name="plan")
    mqtt: Mqtt = Mqtt()
    storage: Storage = Storage()
    map: Map = Map()
    matching: Matching = Matching()
    grouping: Grouping = Grouping()
    tracking: Tracking = Tracking()
    output: Output = Output()
    limits: Limits = Limits()
    http: Http = Http()
    workers: Workers | None = None
    espresense: Adapter = Adapter(enabled=False)
    silabs: Silabs = Silabs(enabled=False)
    home_assistant: HomeAssistant | None = None
    history: History | None = None
    omlox: Omlox | None = None

    def __post_init__(self) -> None:
        named: dict[str, Sequence[AccessPoint | Zone | DeviceTable | ProximityRule]]
        named = {"ap": self.aps, "zone": self.zones, "device": self.devices, "proximity": self.proximity}
        for name, items in named.items():
            if twice := [item for item, count in Counter(item.id for item in items).items() if count > 1]:
                raise ValueError(f'two [[{name}]] tables have id "{twice[0]}". Give each its own')
        check_devices(self.devices, self.proximity, listed_only=self.tracking.listed_only)
        if self.workers and not self.mqtt.url:
            raise ValueError("[workers] needs a broker that all of them share. Add [mqtt] url")
        for zone in self.zones:
            check_polygon(zone.polygon, f'zone "{zone.id}": polygon')
        if self.floors:
            check_floors(self.site, self.zones)

    @property
    def site(self) -> Site:
        site = Site(self.aps, self.site_table.bounds, self.site_table.device_height_m, self.floors)
        return site if site.bounds or not self.floors else replace(site, bounds=around_the_outlines(site))

    @property
    def subscription_qos(self) -> int:
        """NATS makes a consumer for each subscription at QoS 1. With a node down, that holds up reconnecting."""
        return 0 if self.workers else 1

    @property
    def has_failover(self) -> bool:
        return bool(self.workers and self.workers.nats_urls)

    @property
    def pipeline(self) -> Settings:
        return Settings(
            site=self.site,
            zones=self.zones,
            origin=self.site_table.origin,
            matching=self.matching,
            grouping=self.grouping,
            tracking=self.tracking,
            thinning=self.output,
            max_devices=self.limits.devices,
            devices=self.devices,
            proximity=self.proximity,
        )


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
