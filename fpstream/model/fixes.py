"""What is published. docs/protocol.md gives each field's meaning."""

from typing import Literal

from msgspec import Struct


class Point(Struct, gc=False):
    x: float
    y: float


class Fix(Struct, gc=False, omit_defaults=True):
    """A position as published."""

    device: str
    t: float
    x: float
    y: float
    floor: int
    crlb_m: float | None
    cov: tuple[tuple[float, float], tuple[float, float]]
    r95_m: float
    aps: list[str]
    map: int
    method: str
    vx: float
    vy: float
    raw: Point
    zones: tuple[str, ...]
    z: float
    z_sd: float
    name: str | None = None
    kind: str | None = None
    latitude: float | None = None
    longitude: float | None = None


class Event(Struct, gc=False, omit_defaults=True):
    device: str
    t: float
    event: Literal["enter", "exit", "lost", "proximity_start", "proximity_end"]
    zone: str | None
    dwell_s: float | None = None  # of the stay that it ends: in the zone, on the site, or near the other
    stays: dict[str, float] | None = None  # for `lost`: the `dwell_s` of each zone that the device was in
    id: str | None = None  # given by the daemon
    rule: str | None = None  # these three are for proximity
    other: str | None = None
    distance_m: float | None = None
