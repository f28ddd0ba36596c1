"""The records that pass between stages. Hot stages take many at once, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain
from typing import Literal, NamedTuple, Self

import numpy as np
from msgspec import Struct

from fpstream.model.numeric import Complex, Index, Mask, Real

# The columns of a reading's values: dBm, degrees and degrees squared. NaN is "not measured".
RSSI, AOA, AOA_VAR, ELEVATION, ELEVATION_VAR = range(5)
COLUMNS = 5

Method = Literal["posterior", "doa-lf", "wknn", "knn", "nn"]


@dataclass(frozen=True, slots=True)
class Scans:
    """N scans, each holding what the APs measured of one device at one moment.

    Scan n owns readings start[n]:start[n + 1]. An AP with no reading did not hear the device. A reading whose
    values are all NaN says "unknown": that AP's silence is no evidence.
    """

    start: Index  # (N + 1,)
    ap: Index  # (K,)
    values: Real  # (K, COLUMNS)

    def __len__(self) -> int:
        return len(self.start) - 1

    @classmethod
    def of(cls, scans: Sequence[dict[int, list[float]]]) -> Self:
        """From one {AP index: values} a scan."""
        start = np.array([0, *accumulate(map(len, scans))])
        ap = np.array([*chain.from_iterable(scans)], np.int64)
        flat = chain.from_iterable(chain.from_iterable(map(dict.values, scans)))
        return cls(start, ap, np.fromiter(flat, np.float64, len(ap) * COLUMNS).reshape(-1, COLUMNS))

    @property
    def owner(self) -> Index:
        """(K,) the scan that each reading belongs to."""
        return np.repeat(np.arange(len(self)), self.start[1:] - self.start[:-1])

    def readings_of(self, rows: Index) -> Index:
        counts = self.start[rows + 1] - self.start[rows]
        readings: Index = np.repeat(self.start[rows] - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
        return readings

    def take(self, rows: Index) -> "Scans":
        readings = self.readings_of(rows)
        start = np.concatenate(([0], np.cumsum(self.start[rows + 1] - self.start[rows])))
        return Scans(start, self.ap[readings], self.values[readings])

    def keep(self, readings: Mask) -> "Scans":
        """The same scans with only the chosen readings."""
        return Scans(np.concatenate(([0], np.cumsum(readings)))[self.start], self.ap[readings], self.values[readings])


@dataclass(frozen=True, slots=True)
class Survey:
    """Scans taken at known places."""

    ids: list[str]
    sessions: list[str]
    xy: Real  # (N, 2)
    floor: Index  # (N,)
    scans: Scans
    snapshots: dict[int, Complex] = field(default_factory=dict)  # reading -> (elements, snapshots)

    def __len__(self) -> int:
        return len(self.ids)

    @classmethod
    def empty(cls) -> Self:
        return cls([], [], np.empty((0, 2)), np.empty(0, np.int64), Scans.of([]))

    def with_readings(self, chosen: Mask) -> "Survey":
        number = np.cumsum(chosen) - 1
        snapshots = {int(number[reading]): iq for reading, iq in self.snapshots.items() if chosen[reading]}
        return Survey(self.ids, self.sessions, self.xy, self.floor, self.scans.keep(chosen), snapshots)

    def take(self, rows: Index) -> "Survey":
        old = self.scans.readings_of(rows).tolist() if self.snapshots else []
        snapshots = {new: self.snapshots[reading] for new, reading in enumerate(old) if reading in self.snapshots}
        ids, sessions = [self.ids[row] for row in rows], [self.sessions[row] for row in rows]
        return Survey(ids, sessions, self.xy[rows], self.floor[rows], self.scans.take(rows), snapshots)


# The columns of an estimate. Covariances take three: xx, xy and yy in square metres.
X_M, Y_M, COV, CRLB_M = 0, 1, 2, 5  # NaN where there is no estimate, and where the Fisher matrix is singular
SPREAD, FISHER = 6, 9  # the posterior's own covariance, which COV is calibrated from; and the Fisher matrix
MISFIT, OFFSET_DB, FLOOR_INDEX = 12, 13, 14  # the mean squared misfit of its features; the device's RSSI offset
AMBIGUOUS = 15  # 1 if the posterior has separate peaks
ESTIMATE_COLUMNS = 16


class Estimates(NamedTuple):
    """One untracked estimate a scan."""

    table: Real  # (N, ESTIMATE_COLUMNS)
    floor_chance: Real  # (N, floors of the map)
    residuals: Real  # (K, 3) measured minus expected RSSI and direct angle, and the variance of an RSSI that was used

    @property
    def xy(self) -> Real:
        return self.table[:, :COV]


class Batch(Struct, gc=False):
    """One AP's readings of several devices, checked. A single reading is a batch of one, and a heartbeat of none."""

    ap: int
    received_s: float
    devices: list[str]
    seqs: list[int | None]
    values: list[list[float]]  # COLUMNS each
    snapshots: Complex | None = None  # (devices, elements, snapshots)


class Point(Struct, gc=False):
    x: float
    y: float


class Fix(Struct, gc=False, omit_defaults=True):
    """A position as published. docs/protocol.md gives each field's meaning."""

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
    latitude: float | None = None
    longitude: float | None = None


class Event(Struct, gc=False):
    device: str
    t: float
    event: Literal["enter", "exit", "lost"]
    zone: str | None
