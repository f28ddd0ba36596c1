"""The config file's keys, their defaults and their checks. docs/configuration.md describes each."""

import difflib
import ipaddress
import re
import tomllib
from collections import Counter
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, field

from fpstream.model import limits
from fpstream.model.errors import ConfigError
from fpstream.model.records import Method
from fpstream.model.site import AccessPoint, Floor, Id, Metres, Origin, Site, Strict, Zone

Seconds = Annotated[float, Meta(ge=0, le=86400)]
Prefix = Annotated[str, Meta(pattern=rf"\A{limits.ID_PATTERN}(/{limits.ID_PATTERN}){{0,7}}\Z")]
File = Annotated[str, Meta(pattern=r"\A[^\x00]+\Z")]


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


class Matching(Strict, frozen=True):
    method: Method = "posterior"
    k: Annotated[int, Meta(ge=1, le=1000)] = 4
    scale_by_noise: bool = False


class Grouping(Strict, frozen=True):
    window_s: Annotated[float, Meta(ge=0, le=60)] = 0.1
    max_age_s: Annotated[float, Meta(gt=0, le=600)] = 3.0


class Tracking(Strict, frozen=True):
    enabled: bool = True
    lost_after_s: Annotated[float, Meta(gt=0, le=86400)] = 30.0


class Output(Strict, frozen=True):
    encoding: Literal["json", "msgpack"] = "json"
    batch: bool = False
    min_interval_s: Seconds = 0.0
    min_distance_m: Annotated[float, Meta(ge=0, le=1e4)] = 0.0
    retain: bool = False


class Limits(Strict, frozen=True):
    payload_bytes: Annotated[int, Meta(ge=1024, le=64 << 20)] = 4 << 20  # 1,000 devices of 8 x 32 snapshots twice over
    devices: Annotated[int, Meta(ge=1, le=10**7)] = 25_000  # about 4 kB each
    marks: Annotated[int, Meta(ge=1, le=10**4)] = 64  # at once, so as many surveyors


class Plan(Strict, frozen=True):
    image: File
    floor: Floor = 0
    bounds: tuple[Metres, Metres, Metres, Metres] | None = None

    def __post_init__(self) -> None:
        if not self.image.lower().endswith((".png", ".jpg", ".jpeg", ".webp")):
            raise ValueError("image must be a PNG, JPEG or WebP file. Export the drawing as one")


class SiteTable(Strict, frozen=True):
    bounds: tuple[Metres, Metres, Metres, Metres] | None = None
    device_height_m: Annotated[float, Meta(ge=0, le=100)] = 1.2
    origin: Origin | None = None

    def __post_init__(self) -> None:
        if self.bounds and not all(0.5 <= self.bounds[n + 2] - self.bounds[n] <= 1e4 for n in (0, 1)):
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
    count: Annotated[int, Meta(ge=1, le=4096)]

    def __post_init__(self) -> None:
        if self.count > self.partitions:
            raise ValueError("count is larger than partitions, so a worker would have no devices. Raise partitions")


class Adapter(Strict, frozen=True):
    enabled: bool = True


class Silabs(Adapter, frozen=True):
    facing: Literal["down", "up"] = "down"


class HomeAssistant(Strict, frozen=True):
    devices: Annotated[tuple[Id, ...], Meta(min_length=1, max_length=1000)]
    min_interval_s: Annotated[float, Meta(ge=0.1, le=86400)] = 5.0
    discovery_prefix: Prefix = "homeassistant"


class Config(Strict, frozen=True):
    aps: Annotated[tuple[AccessPoint, ...], Meta(min_length=1, max_length=limits.MAX_APS)] = field(name="ap")
    site_table: SiteTable = field(default=SiteTable(), name="site")
    zones: Annotated[tuple[Zone, ...], Meta(max_length=10_000)] = field(default=(), name="zone")
    plans: tuple[Plan, ...] = field(default=(), name="plan")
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

    def __post_init__(self) -> None:
        for name, items in (("ap", self.aps), ("zone", self.zones)):
            if twice := [item for item, count in Counter(item.id for item in items).items() if count > 1]:
                raise ValueError(f'two [[{name}]] tables have id "{twice[0]}". Give each its own')
        if self.workers and not self.mqtt.url:
            raise ValueError("[workers] needs a broker that all of them share. Add [mqtt] url")
        for zone in self.zones:
            import shapely  # noqa: PLC0415 - only a site with zones pays for this import

            if not (polygon := shapely.Polygon(zone.polygon)).is_valid or polygon.area == 0:
                raise ValueError(f'zone "{zone.id}": polygon crosses itself or has no area. List its corners in order')

    @property
    def site(self) -> Site:
        return Site(self.aps, self.site_table.bounds, self.site_table.device_height_m)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def parse_config(text: str, name: str = "config.toml") -> Config:
    try:
        tables = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        twice = "twice" in str(error) or "overwrite" in str(error)
        fix = "Merge the two" if twice else "Check that line: text needs straight quotes, and decimals a point"
        raise ConfigError(f"{name}: {error}. {fix}.") from None
    except RecursionError:
        raise ConfigError(f"{name}: brackets are nested too deeply.") from None
    try:
        return msgspec.convert(tables, Config)
    except msgspec.ValidationError as error:
        cause = _explain(str(error), tables)
        raise ConfigError(f"{name}: {cause}{'?' if 'Did you mean' in cause else '.'}") from None


def _explain(message: str, tables: dict[str, Any]) -> str:
    """Turn msgspec's message into one that names the place as the file does, and the fix."""
    cause, _, path = message.partition(" - at `$")
    value: Any = tables
    info: Any = msgspec.inspect.type_info(Config)
    place = []
    for key, index in re.findall(r"\.(\w+)|\[(\d+)\]", path):
        value = value[key or int(index)]
        if key:
            info = next(item.type for item in info.fields if item.encode_name == key)
            place.append(key)
        elif isinstance(value, dict):
            place.append(f'"{value["id"]}"' if "id" in value else f"number {int(index) + 1}")
        info = getattr(info, "item_type", info) if index else info
        info = next((option for option in getattr(info, "types", ()) if hasattr(option, "fields")), info)
    if unknown := re.match(r"Object contains unknown field `(.*)`", cause, re.DOTALL):
        keys = [item.encode_name for item in info.fields]
        guess = difflib.get_close_matches(unknown[1].lower(), keys, 1)
        cause = f'unknown key "{unknown[1]}". ' + (f'Did you mean "{guess[0]}"' if guess else f"Use {', '.join(keys)}")
    elif missing := re.match(r"Object missing required field `(.*)`", cause):
        cause = f'"{missing[1]}" is missing. Add {"an [[ap]] table for each AP" if missing[1] == "ap" else "it"}'
    elif cause.startswith("Invalid enum"):
        cause = f"{value!r} is not known. Use one of {', '.join(map(repr, info.values))}"
    elif "matching regex" in cause and limits.ID_PATTERN[:9] not in cause:
        cause = f"{value!r} is not a path. Name one, or remove the key"
    elif "matching regex" in cause:
        cause = f"{value!r} is not allowed. Use 1 to 64 letters, digits, '_', ':' or '-'"
    elif cause.startswith("Expected"):
        words = {"`float": "a number", "`int": "a whole number", "`str": "text in quotes", "`bool": "true or false"}
        words |= {"`array": "a [list]", "`object": "a table"}
        cause = re.sub(r"(`\w+)( \| null)?`", lambda found: words.get(found[1], found[0]), cause)
        cause = f"{cause[0].lower()}{cause[1:]}. Correct that value"
    return f"{' '.join(place)}{' ' if cause.startswith('has ') else ': '}{cause}" if place else cause
