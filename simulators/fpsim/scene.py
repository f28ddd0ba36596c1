"""Scenes: the room, its APs and its radio conditions, in code or in TOML."""

import math
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import replace

from fpsim.faults import Fault, check_aps

Positive = Annotated[float, Meta(gt=0, le=1e5)]
Spread = Annotated[float, Meta(ge=0, le=1e3)]
Side = Annotated[int, Meta(ge=2, le=256)]

Share = Annotated[float, Meta(ge=0, le=1)]
Polygon = Annotated[tuple[tuple[float, float], ...], Meta(min_length=3)]
Sent = Literal["rssi", "iq", "aoa", "range", "beams"]
ID_PATTERN = "[A-Za-z0-9_:-]{1,64}"
OUTER_WALL_DB = 40.0
MOUNTING = "id", "position", "heading_deg", "tilt_deg", "roll_deg", "floor", "array"  # as in a daemon's config


class SceneError(Exception):
    """A scene file is missing or wrong."""


class Record(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Array(Record, frozen=True):
    """As in the daemon's config. Lengths are in wavelengths."""

    kind: Literal["ula", "ura", "uca", "custom"]
    elements: Side | None = None
    spacing: Positive = 0.5
    rows: Side | None = None
    columns: Side | None = None
    radius: Positive | None = None
    positions: tuple[tuple[float, float, float], ...] | None = None

    def __post_init__(self) -> None:
        if not self.layout():
            raise ValueError("the array has no elements. Give elements, rows and columns, or positions")

    def layout(self) -> list[tuple[float, float, float]]:
        count, step = self.elements or 0, self.spacing
        if self.kind == "ula":
            return [(0, m * step, 0) for m in range(count)]
        if self.kind == "ura":
            return [(r * step, c * step, 0) for r in range(self.rows or 0) for c in range(self.columns or 0)]
        if self.kind == "uca" and count:
            radius, turn = self.radius or step / 2 / math.sin(math.pi / count), math.tau / count
            return [(radius * math.cos(m * turn), radius * math.sin(m * turn), 0) for m in range(count)]
        return list(self.positions or ())


class Ap(Record, frozen=True):
    id: Annotated[str, Meta(pattern=rf"\A{ID_PATTERN}\Z")]
    position: tuple[float, float, float]
    heading_deg: float = 0.0
    tilt_deg: float = 0.0
    roll_deg: float = 0.0
    floor: int = 0
    gain_db: float = 0.0
    sensitivity_dbm: float | None = None  # in place of the scene's
    array: Array | None = None
    sends: Annotated[tuple[Sent, ...], Meta(min_length=1)] = ("rssi", "iq")  # `iq` takes an array
    sectors: Side = 32  # of its sweep
    tells_sd: bool = False  # of its own angles and ranges
    phase: Annotated[float, Meta(ge=0, lt=1)] = 0.0  # the share of a round by which it measures early
    every: Annotated[int, Meta(ge=1)] = 1  # it reports one round in this many
    stamps: tuple[Literal["t", "seq"], ...] = ("t", "seq")
    espresense: bool = False  # it reports as such a node does

    def __post_init__(self) -> None:
        """msgspec checks types only where it decodes, and tests write these by hand."""
        for name, given, known in (("sends", self.sends, get_args(Sent)), ("stamps", self.stamps, ("t", "seq"))):
            if isinstance(given, str) or not set(given) <= set(known):
                raise ValueError(f"{name} is {given!r}. Give a tuple with some of {', '.join(known)}")


class Blocker(Record, frozen=True):
    """An upright cylinder, such as a pillar or a rack."""

    x: float
    y: float
    radius_m: Positive = 0.5
    loss_db: Spread = 20.0


class Wall(Record, frozen=True):
    """A partition that weakens what passes through it and reflects some of it."""

    start: tuple[float, float]
    end: tuple[float, float]
    loss_db: Spread = 12.0
    echo_loss_db: Spread | None = None  # in place of the scene's


class Floor(Record, frozen=True):
    """As in the daemon's config. Its edges keep devices in, and neither block nor reflect."""

    number: int
    elevation_m: float | None = None
    outline: Polygon | None = None
    keep_out: tuple[Polygon, ...] = ()

    @property
    def outer_edges(self) -> list[Wall]:
        return _ring(self.outline or ())


def _ring(corners: Sequence[tuple[float, float]]) -> list[Wall]:
    return [Wall(corners[n - 1], corners[n], OUTER_WALL_DB) for n in range(len(corners))]


class Scene(Record, frozen=True):
    aps: Annotated[tuple[Ap, ...], Meta(min_length=1)] = msgspec.field(name="ap")
    size_m: tuple[Positive, Positive] = (30.0, 20.0)
    corner_m: tuple[float, float] = (0.0, 0.0)
    outline: Polygon | None = None  # the room, within the bounds
    seed: Annotated[int, Meta(ge=0)] = 0
    frequency_ghz: Positive = 60.0
    path_loss_exponent: Positive = 2.0
    power_dbm: float = 25.0  # sent, with both antennas' gains
    noise_dbm: float = -85.0  # at each element
    sensitivity_dbm: float = -92.0
    range_m: Positive = 1e5
    shadowing_db: Spread = 2.0
    shadowing_length_m: Positive = 3.0
    fading_db: Spread = 0.0  # like shadowing, but over a hand's breadth, so that no survey can map it
    rssi_noise_db: Spread = 1.5
    echo_loss_db: Spread = 8.0  # of one reflection from a wall
    floor_echo_loss_db: Spread | None = None  # none: the floor does not reflect
    floor_loss_db: Spread = 15.0
    floor_height_m: Positive = 3.5
    heading_error_deg: Spread = 2.0  # standard deviations, drawn once for each AP or element
    phase_error_deg: Spread = 6.0
    gain_error_db: Spread = 0.5
    taped_m: Spread = 0.0  # how far each AP's position in `site_tables` is from the truth,
    taped_deg: Spread = 0.0  # and each of its heading, tilt and roll
    snapshots: Annotated[int, Meta(ge=1, le=4096)] = 32
    tone_spacing_hz: Annotated[float, Meta(gt=0, le=1e10)] | None = None  # with it, the snapshots are subcarriers
    angle_noise_deg: Spread = 2.0  # of an AP's own angles
    range_noise_m: Spread = 0.15
    range_offset_m: Spread = 1.0  # drawn once for each AP
    range_tail_m: Spread = 3.0  # the mean by which a tenth of the ranges are late
    told_sd_share: Positive = 0.5  # of the true standard deviation, that an AP owns up to
    sweep_noise_db: Spread = 1.0
    sweep_gain_db: Spread = 5.0  # drawn anew for each sweep
    lost_sectors: Share = 0.1
    device_height_m: float = 1.2
    speed_m_s: Spread = 1.0
    floor_tables: tuple[Floor, ...] = msgspec.field(default=(), name="floor")
    blockers: tuple[Blocker, ...] = msgspec.field(default=(), name="blocker")
    walls: tuple[Wall, ...] = msgspec.field(default=(), name="wall")
    faults: tuple[Fault, ...] = msgspec.field(default=(), name="fault")

    def __post_init__(self) -> None:
        check_aps(self.faults, self.ap_ids)

    @property
    def ap_ids(self) -> list[str]:
        return [ap.id for ap in self.aps]

    @property
    def floors(self) -> list[int]:
        return sorted({ap.floor for ap in self.aps} | {table.number for table in self.floor_tables})

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        (x, y), (width, depth) = self.corner_m, self.size_m
        return x, y, x + width, y + depth

    @property
    def outer_walls(self) -> list[Wall]:
        x0, y0, x1, y1 = self.bounds
        return _ring(self.outline or ((x0, y0), (x1, y0), (x1, y1), (x0, y1)))

    def edges(self, floor: int) -> list[Wall]:
        """That no device on that floor crosses; none where it is the whole rectangle."""
        if not (table := next((table for table in self.floor_tables if table.number == floor), None)):
            return self.outer_walls if self.outline else []
        return [*(table.outer_edges or self.outer_walls), *(edge for area in table.keep_out for edge in _ring(area))]

    def site_tables(self) -> dict[str, Any]:
        """The tables of a daemon config that describes this scene as its installer believes it."""
        aps = [
            {key: value for key, value in msgspec.to_builtins(ap).items() if key in MOUNTING}
            | {"heading_deg": ap.heading_deg}
            for ap in map(self._as_taped, self.aps)
        ]
        tables = {"site": {"bounds": self.bounds, "device_height_m": self.device_height_m}, "ap": aps}
        if self.floor_tables:
            tables["floor"] = msgspec.to_builtins(self.floor_tables)
        return tables | ({"espresense": {}} if any(ap.espresense for ap in self.aps) else {})

    def with_aps(self, **changes: Any) -> "Scene":
        """The same change to every AP."""
        return replace(self, aps=tuple(replace(ap, **changes) for ap in self.aps))

    def out_of_step(self) -> "Scene":
        """With the APs measuring one after another, spread evenly over each round."""
        return replace(self, aps=tuple(replace(ap, phase=n / len(self.aps)) for n, ap in enumerate(self.aps)))

    def _as_taped(self, ap: Ap) -> Ap:
        if not self.taped_m and not self.taped_deg:
            return ap
        rng = np.random.default_rng([self.seed, 6, self.aps.index(ap)])
        way = rng.normal(0, (1, 1, 0.3))  # heights are easier to measure
        x, y, z = (ap.position + self.taped_m * way / np.linalg.norm(way)).tolist()
        angles_deg = np.array([ap.heading_deg, ap.tilt_deg, ap.roll_deg]) + self.taped_deg * rng.choice((-1, 1), 3)
        heading_deg, tilt_deg, roll_deg = angles_deg.tolist()
        return replace(ap, position=(x, y, z), heading_deg=heading_deg, tilt_deg=tilt_deg, roll_deg=roll_deg)


def load_scene(path: Path) -> Scene:
    try:
        return msgspec.convert(tomllib.loads(path.read_text(encoding="utf-8-sig")), Scene)
    except UnicodeDecodeError:
        raise SceneError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, tomllib.TOMLDecodeError, msgspec.ValidationError, RecursionError) as error:
        cause = str(error).replace(" - at `$.", ", at `").replace("Object contains unknown field", "a scene has no key")
        raise SceneError(f"{path}: {cause}") from None
