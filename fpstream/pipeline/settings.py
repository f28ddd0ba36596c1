"""The part of the config that the pipeline obeys. docs/configuration.md describes each key."""

from typing import Annotated

from msgspec import Meta, Struct

from fpstream.estimators.methods import Matching
from fpstream.model.site import DeviceTable, Origin, ProximityRule, Seconds, Site, Strict, Timeout, Zone

MAX_DEVICES = 25_000  # about 6 kB each


class Grouping(Strict, frozen=True):
    window_s: Annotated[float, Meta(ge=0, le=60)] = 0.1
    max_age_s: Annotated[float, Meta(gt=0, le=600)] | None = None


class Tracking(Strict, frozen=True):
    enabled: bool = True
    lost_after_s: Timeout = 30.0
    listed_only: bool = False


class Thinning(Strict, frozen=True):
    min_interval_s: Seconds = 0.0
    min_distance_m: Annotated[float, Meta(ge=0, le=1e4)] = 0.0


class Settings(Struct, frozen=True):
    site: Site
    zones: tuple[Zone, ...] = ()
    origin: Origin | None = None
    matching: Matching = Matching()
    grouping: Grouping = Grouping()
    tracking: Tracking = Tracking()
    thinning: Thinning = Thinning()
    max_devices: int = MAX_DEVICES
    devices: tuple[DeviceTable, ...] = ()
    proximity: tuple[ProximityRule, ...] = ()
