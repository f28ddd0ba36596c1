"""The site as its operator describes it."""

import math
from typing import Annotated, Literal

from msgspec import Meta, Struct

from fpstream.model import limits

Id = Annotated[str, Meta(pattern=rf"\A{limits.ID_PATTERN}\Z")]
Metres = Annotated[float, Meta(ge=-limits.MAX_COORDINATE_M, le=limits.MAX_COORDINATE_M)]
Degrees = Annotated[float, Meta(ge=-limits.MAX_ANGLE_DEG, le=limits.MAX_ANGLE_DEG)]
Floor = Annotated[int, Meta(ge=-limits.MAX_FLOOR, le=limits.MAX_FLOOR)]
Count = Annotated[int, Meta(ge=2, le=limits.MAX_ELEMENTS)]
Wavelengths = Annotated[float, Meta(ge=0.01, le=limits.MAX_APERTURE_WAVELENGTHS)]
Offset = Annotated[float, Meta(ge=-limits.MAX_APERTURE_WAVELENGTHS, le=limits.MAX_APERTURE_WAVELENGTHS)]
Seconds = Annotated[float, Meta(ge=0, le=86400)]
Timeout = Annotated[float, Meta(gt=0, le=86400)]
Height = Annotated[float, Meta(ge=0, le=limits.MAX_HEIGHT_M)]
ToneSpacing = Annotated[float, Meta(ge=1, le=1e10)]
Polygon = Annotated[tuple[tuple[Metres, Metres], ...], Meta(min_length=3, max_length=1000)]
Bounds = tuple[float, float, float, float]
EVERYWHERE: Bounds = -math.inf, -math.inf, math.inf, math.inf


class Strict(Struct, frozen=True, forbid_unknown_fields=True):
    """An immutable record that refuses keys it does not know."""


class Array(Strict, frozen=True):
    """An antenna array. Lengths are in wavelengths."""

    kind: Literal["ula", "ura", "uca", "custom"]
    elements: Count | None = None
    spacing: Wavelengths = 0.5
    rows: Count | None = None
    columns: Count | None = None
    radius: Wavelengths | None = None
    positions: tuple[tuple[Offset, Offset, Offset], ...] | None = None

    def __post_init__(self) -> None:
        keys = {"ula": ["elements"], "uca": ["elements"], "ura": ["rows", "columns"], "custom": ["positions"]}
        needed = keys[self.kind]
        if any(getattr(self, key) is None for key in needed):
            raise ValueError(f'a "{self.kind}" array needs {" and ".join(needed)}. Add what is missing')
        allowed = [*needed, "radius"] if self.kind == "uca" else needed
        for key in ("rows", "columns", "radius", "positions"):
            if key not in allowed and getattr(self, key) is not None:
                raise ValueError(f'a "{self.kind}" array has no {key}. Remove it, or change kind')
        if self.elements not in (None, self.size):
            raise ValueError(f"elements is {self.elements} but the layout has {self.size}. Remove elements")
        if not (3 if self.kind == "uca" else 2) <= self.size <= limits.MAX_ELEMENTS:
            raise ValueError(f"an array has 2 to {limits.MAX_ELEMENTS} elements, and a circle at least 3")
        if self.positions and len(set(self.positions)) < self.size:
            raise ValueError("two elements share a position. Give each its own [x, y, z]")

    @property
    def size(self) -> int:
        if self.rows and self.columns:
            return self.rows * self.columns
        return len(self.positions) if self.positions is not None else self.elements or 0


class AccessPoint(Strict, frozen=True):
    id: Id
    position: tuple[Metres, Metres, Metres] | None = None
    heading_deg: Degrees | None = None
    tilt_deg: Degrees = 0.0
    roll_deg: Degrees = 0.0
    floor: Floor = 0
    array: Array | None = None
    position_sd_m: Annotated[float, Meta(ge=0, le=100)] | None = None  # along each axis
    element_phases_deg: tuple[Degrees, ...] | None = None  # how far each element leads, as measured beforehand
    element_gains_db: (
        tuple[Annotated[float, Meta(ge=-limits.MAX_ELEMENT_GAIN_DB, le=limits.MAX_ELEMENT_GAIN_DB)], ...] | None
    ) = None

    def __post_init__(self) -> None:
        for key in ("element_phases_deg", "element_gains_db"):
            if (values := getattr(self, key)) is not None and not self.array:
                raise ValueError(f"has {key} but no array. Add the array, or remove {key}")
            if values is not None and self.array and len(values) != self.array.size:
                raise ValueError(
                    f"{key} has {len(values)} values, and the array {self.array.size} elements. Give one each"
                )
        if self.heading_deg is not None and self.position is None:
            raise ValueError("has heading_deg but no position. Add position = [x, y, z], or remove heading_deg")


class Zone(Strict, frozen=True):
    id: Id
    polygon: Polygon
    floor: Floor = 0
    height_m: tuple[Height, Height] | None = None  # the lowest and the highest that is in it

    def __post_init__(self) -> None:
        if self.height_m and self.height_m[0] >= self.height_m[1]:
            raise ValueError("height_m must be [lowest, highest]. Put the smaller first")


class FloorTable(Strict, frozen=True):
    number: Floor
    elevation_m: Annotated[float, Meta(ge=-1e4, le=1e4)] | None = None
    outline: Polygon | None = None  # nobody is outside it,
    keep_out: Annotated[tuple[Polygon, ...], Meta(max_length=10_000)] = ()  # nor inside these


class DeviceTable(Strict, frozen=True):
    id: Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_:*?-]{1,64}\Z")]  # or a pattern of ids
    name: Annotated[str, Meta(max_length=128)] | None = None
    kind: Annotated[str, Meta(max_length=64)] | None = None
    height_m: Height | None = None
    lost_after_s: Timeout | None = None

    @property
    def is_pattern(self) -> bool:
        return "*" in self.id or "?" in self.id


class ProximityRule(Strict, frozen=True):
    id: Id
    kinds: tuple[str, str]
    within_m: Annotated[float, Meta(ge=0.1, le=1000)]


class Origin(Strict, frozen=True):
    """Where the site's (0, 0) lies on the WGS 84 ellipsoid."""

    latitude: Annotated[float, Meta(ge=-89, le=89)]
    longitude: Annotated[float, Meta(ge=-180, le=180)]
    rotation_deg: Degrees = 0.0  # of the site's +x, counter-clockwise from east


class Site(Struct, frozen=True):
    """What positioning needs to know. Readings name an AP by its index in `aps`."""

    aps: tuple[AccessPoint, ...]
    bounds: Bounds | None = None
    device_height_m: float = 1.2
    floors: tuple[FloorTable, ...] = ()  # with none, a survey may name any floor

    @property
    def floor_numbers(self) -> list[int]:
        """Those that the config names."""
        return sorted({floor.number for floor in self.floors} | {ap.floor for ap in self.aps})

    @property
    def ap_ids(self) -> list[str]:
        return [ap.id for ap in self.aps]

    def admits(self, x: float, y: float, margin_m: float) -> bool:
        """Whether a place is inside the bounds, give or take that much."""
        x_min, y_min, x_max, y_max = self.bounds or EVERYWHERE
        return x_min - margin_m <= x <= x_max + margin_m and y_min - margin_m <= y <= y_max + margin_m
