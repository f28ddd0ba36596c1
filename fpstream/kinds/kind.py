"""What a kind of measurement provides, and what it is given."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, NamedTuple, Protocol

import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from fpstream.kinds.codebook import Codebook
from fpstream.kinds.own_sd import Rescaling
from fpstream.model.building import Building
from fpstream.model.geometry import Pose, raised
from fpstream.model.maths import wrap
from fpstream.model.numeric import Index, Mask, Real, Records
from fpstream.model.places import Places
from fpstream.model.site import AccessPoint


class Mount(Struct, frozen=True):
    """An AP's pose, as the config would say it."""

    position: tuple[float, float, float]
    heading_deg: float | None = None
    tilt_deg: float = 0.0
    roll_deg: float = 0.0
    floor: int = 0


class Viewpoint(Struct, frozen=True):
    """The pose from which geometry carries the map to other heights. `kinds.ideal.View` describes the fields."""

    position: tuple[float, float, float]
    axes: Annotated[tuple[tuple[float, float, float], ...], Meta(min_length=3, max_length=3)]
    is_line: bool
    sign: float


class Reflector(Struct, frozen=True):
    """The stretch of an upright surface that an AP's echoes were seen to come from."""

    start: tuple[float, float]
    end: tuple[float, float]


class ApFit(Struct, frozen=True):
    """What the survey and the traffic say about one AP."""

    places: int = 0
    traffic: int = 0  # readings
    rssi_1m_dbm: float | None = None
    exponent: float | None = None
    heading_error_deg: float | None = None
    mirrored: bool = False
    angle_spread_deg: float | None = None
    direct_share: float | None = None
    rssi_spread_db: float | None = None  # of a reading about the map
    element_phases_deg: tuple[float, ...] | None = None
    element_gains_db: tuple[float, ...] | None = None
    threshold_dbm: float | None = None  # under which it reports nothing
    mount: Mount | None = None
    off_m: float | None = None  # how far that is from its configured position, seen from above
    reflectors: tuple[Reflector, ...] = ()
    is_miswired: bool = False  # its angles fit no pose
    has_changed: bool = False  # since some or all of its survey, which is passed over
    viewpoint: Viewpoint | None = None
    range_offset_m: float | None = None
    range_spread_m: float | None = None
    codebook: Codebook | None = None
    delay_images: int = 0  # that its subcarriers are held against
    rescalings: dict[str, Rescaling] = {}  # of its own standard deviations, by kind

    @property
    def is_learned(self) -> bool:
        return bool(self.places or self.traffic)

    def with_rescaling(self, kind: str, rescaling: Rescaling | None) -> "ApFit":
        return replace(self, rescalings=self.rescalings | {kind: rescaling}) if rescaling else self

    def applied_to(self, ap: AccessPoint) -> AccessPoint:
        """The AP as it was found to be."""
        if not self.mount:
            return ap
        if self.mount.heading_deg is None:
            return replace(ap, position=self.mount.position, floor=self.mount.floor)
        return replace(ap, **asdict(self.mount))

    def beside(self, ap: AccessPoint) -> "ApFit":
        """With its errors measured from that AP's pose, which may have changed since the map was built."""
        if not (mount := self.mount):
            return self
        off_m = round(math.dist(mount.position[:2], ap.position[:2]), 2) if ap.position else None
        if mount.heading_deg is None or ap.heading_deg is None:
            return replace(self, off_m=off_m, heading_error_deg=None)
        return replace(
            self, off_m=off_m, heading_error_deg=round(float(wrap(mount.heading_deg - ap.heading_deg, 360)), 2)
        )

    def agrees_with(self, ap: AccessPoint) -> bool:
        fit = self.beside(ap)
        return bool(self.mount) and (fit.off_m or 0) < SAME_M and abs(fit.heading_error_deg or 0) < SAME_DEG


class Measured(NamedTuple):
    """One AP's observations of one kind in the survey."""

    place: Index
    value: Real
    xy: Real  # (N, 2) of its sample, which is within a step of its place
    sample: Index
    sector: Index
    own_variance: Real  # as the AP gave it; 0 if it did not

    def take(self, chosen: Index) -> "Measured":
        return Measured._make(column[chosen] for column in self)


class ApSurvey(NamedTuple):
    """All that one AP contributed to the survey."""

    ap: AccessPoint
    pose: Pose
    heard: Index  # the place of each of its readings
    measured: Mapping[str, Measured]  # by kind
    building: Building
    learned: Mapping[str, Any] = {}  # by kind: what calibration has found, in that kind's own terms
    has_traffic: bool = False  # and whether more than the survey went into that

    def in_view(self, floor: Index) -> Mask:
        """From which of the floors a direct path is possible."""
        return np.asarray((self.building.decks(floor, self.ap.floor) == 0) | (not self.ap.position))

    def points(self, xy: Real, floor: Index | int) -> Real:
        """(..., 3) with each one's rise above the devices of the AP's floor, as `Pose` takes them."""
        return raised(xy, self.building.rise_m(floor, self.ap.floor) if self.ap.position else 0.0)


class Residuals(NamedTuple):
    """What a trend leaves at the places that measured it, for SLR to complete."""

    place: Index
    value: Real  # (P,), or (P, features) for a sweep
    weight: Real
    variance: float  # of those values
    noise: float  # the variance between repeats at one place; 0 if the survey has too few


class Patch(NamedTuple):
    """The cells (ni, nj) of one floor that an AP reaches, with SLR's result there."""

    xy: Real  # (ni, nj, 2)
    cell_m: float
    floor: int
    is_in_view: bool  # no deck lies between it and the AP
    residual: Real  # (ni, nj), or (ni, nj, features)
    variance: Real  # of a reading about the trend plus that residual
    unvisited: Real  # 0 to 1: how far the survey has nothing to say there, so that the AP's pose must


class Trend(Protocol):
    """What physics and the survey say that one AP measures of one kind."""

    @property
    def residuals(self) -> Residuals: ...

    @property
    def is_sine(self) -> bool:
        """Whether its noise grows by `end_fire_stretch`, as a line array's does."""

    def paths(self, patch: Patch) -> Records:
        """(ni, nj, paths) of Path: the values to expect in each cell, with their gradients."""

    def noise(self, of_residuals: float) -> float:
        """A variance on the scale of its residuals, on that of its values."""

    def describe(self, fit: ApFit, variance: float) -> ApFit:
        """Add what the operator and the health check should know. `variance` is the mean over a patch."""


Trends = Sequence[Trend | None]  # by AP; None where the kind cannot be mapped


class Prediction(NamedTuple):
    """What an AP would measure in free space."""

    mean: Real
    spread: Real
    period: float = 0.0  # where that is not the kind's


class Sightings(NamedTuple):
    """What one AP measured of located devices, at one spot of floor each. NaN is "not measured"."""

    xy: Real
    value: Mapping[str, Real]  # by kind
    residual: Mapping[str, Real]  # measured less expected on the direct path, and less the device's own offset


class Trial(NamedTuple):
    """The case against one AP."""

    ap: AccessPoint
    pose: Pose
    fit: ApFit
    seen: Sightings
    is_accused: bool  # it has a finding already

    @property
    def leniency(self) -> float:
        """A finding is cleared only at half of what it took to raise it, so that it does not flap."""
        return 0.5 if self.is_accused else 1.0


RELEARNING = "It is left out until it is put right, or has been learned again"
SAME_M, SAME_DEG = 0.5, 2.0  # within which two poses are one
MISPLACED_M = 1.5  # from its position: further than anyone tapes wrongly
WITNESSES = 4  # APs in a fix, so that the others can place the device without the one on trial
MIN_SPOTS = 10  # fewer say more about the map's error at those spots than about the AP


class Verdict(NamedTuple):
    problem: str
    amount: float | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Kind(ABC):
    """An error is Student's t about one of the paths that the map expects, or else a stray.

    RSSI is special in two ways: where an AP hears follows from its trend, and each device has an offset in it.
    """

    number: int  # its place in KINDS
    name: str  # of its field on the wire,
    column: str | None = None  # and of its columns in tables, unless this is
    unit: str = "dB"
    limits: tuple[float, float]
    out_of_range_advice: str
    mapped_by: str | None = "position"  # the key of an AP that lets it be mapped with no survey
    is_sent: bool = True  # else it is only ever worked out from snapshots
    is_sweep: bool = False  # a reading has a list of values, one for each sector
    leaves_a_line: bool = False  # its fixes are often long and thin, so that it matters exactly where one can walk
    most_sd: float = 0.0  # that an AP may give as its own; 0 if the kind takes none
    accompanies: "Kind | None" = None  # if so, it makes no reading alone, and shares that kind's weight and health
    comes_from_snapshots: bool = False  # where a reading has them, they override what the AP says of this kind
    period: float = 0.0  # after which values repeat; 0 if they do not
    stray_density: float = 0.0  # of a value that belongs to no path; above 0, but for RSSI
    correlation: float = 0.0  # between APs' errors, until a survey says otherwise
    correlation_steps: tuple[float, ...] = ()  # the values that a survey chooses from, in order, that one among them
    advice: Mapping[str, str] = field(default_factory=dict)  # by the problem that `judge` names; may use {amount}
    survey_advice: Mapping[str, str] = field(default_factory=dict)  # the same for `judge_survey`

    @property
    def lead(self) -> "Kind":
        return self.accompanies or self

    @cached_property
    def sd_name(self) -> str | None:
        return f"{self.name}_sd" if self.most_sd else None

    @abstractmethod
    def fit(self, surveys: Sequence[ApSurvey], places: Places, earlier: Mapping[str, Trends]) -> Trends:
        """Each AP's trend. `earlier` holds those of the kinds before this one."""

    @abstractmethod
    def predict(self, ap: AccessPoint, pose: Pose, xy: Real, spread: float) -> Prediction | None:
        """For planning, with `spread` as the noise at its best. None if the AP would not measure this kind."""

    def bare_paths(self, *, is_in_view: bool) -> Records | None:  # noqa: B027 - most kinds have a trend or nothing
        """For an AP with a position and no trend: (paths,) of Path, to add to the geometry in every cell."""

    def judge(self, trial: Trial) -> Verdict | None:  # noqa: B027 - a kind need not have a health check
        """What is wrong with the AP, by the live traffic. All its sightings have a residual of this kind."""

    def is_relearned(self, before: ApFit, after: ApFit) -> bool:
        """Whether a new map takes an AP otherwise than the last did, so that what `judge` found no longer holds."""
        return (before.is_learned, before.has_changed) != (after.is_learned, after.has_changed)

    def judge_survey(self, fit: ApFit) -> Verdict | None:  # noqa: B027
        """Where what the map has learned contradicts the config."""
