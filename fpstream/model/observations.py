"""What the APs measured: observations, and the readings, scans and surveys that they come in."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
from msgspec import Struct

from fpstream.model.numeric import Complex, Index, Mask, Real, Record, Records

_NO_SIGNALS = np.empty(0, np.complex64)
MOSTLY_NEW = 0.6  # a scan of more novelty than this is taken as if all its readings were new


class Observation(Record, gc=False):
    """One number that one AP measured of one device."""

    ap: int  # its index in the site
    kind: int  # the `number` of one of `fpstream.kinds.KINDS`
    value: float  # in the kind's unit
    variance: float = 0.0  # this value's own, on top of the map's
    age_s: float = 0.0  # how long before its scan's moment it was measured
    signal_size: int = 0  # how many of its scans' `signals` go with it
    sector: int = 0  # within its sweep

    @classmethod
    def unknown(cls, ap: int) -> Self:
        """Stands for an AP that was not silent and yet gave no value, as when its packet may have been lost."""
        return cls(ap, 0, math.nan)


class Reading(Struct, gc=False):
    """What one AP measured of one transmission. One that is dropped loses its observations."""

    device: str
    seq: int | None
    observations: list[Observation]
    earlier_s: float = 0.0  # than its batch's `t`
    # The pipeline fills in the rest.
    checksum: float | None = None  # of its snapshots
    signal: bytes = b""  # from them too
    time_s: float = 0.0  # when it was measured, on the daemon's clock
    gap_s: float = 0.0  # since the same AP's last reading of the device; 0 if there was none


class Batch(Struct, gc=False):
    """One message's readings, checked. A single reading is a batch of one, and a heartbeat a batch of none."""

    ap: int
    received_s: float
    readings: list[Reading]
    snapshots: Complex | None = None  # (readings, elements, snapshots)
    t: float | None = None  # when the newest was measured, on the AP's own clock
    smoothing_s: float = 0.0  # each value is a mean over this long
    alive_for_s: float | None = None  # where the message only says how long the AP may be taken to be up
    tone_spacing_hz: float | None = None  # where the snapshots are subcarriers
    partition: int = 0  # of its devices, where there are workers


class Scans(Struct, frozen=True, gc=False):
    """N scans, each holding what all APs measured of one transmission. An AP with no observation did not hear it.

    Scan n owns observations[start[n]:start[n + 1]]. Within it, an AP's observations stand together: one of a kind,
    or one for each sector of a sweep.

    An angle from snapshots comes with their signal: a few rows V (rank, elements), where Vᵀ V* is the covariance
    without its noise. They are scaled so that their own error has a variance of 1 at each element.
    """

    start: Index  # (N + 1,)
    observations: Records  # (K,) of Observation
    signals: Complex = _NO_SIGNALS  # single precision, flat, in the order of the observations

    def __len__(self) -> int:
        return len(self.start) - 1

    @classmethod
    def of(cls, scans: Iterable[Sequence[Observation]], signals: Complex = _NO_SIGNALS) -> Self:
        """Each scan is packed as it comes, so that a large survey is never all Python objects."""
        start = [0]

        def counted(scan: Sequence[Observation]) -> Sequence[Observation]:
            start.append(start[-1] + len(scan))
            return scan

        observations = Observation.array(chain.from_iterable(map(counted, scans)))
        return cls(np.array(start), observations, signals)

    @classmethod
    def sorted_from(cls, count: int, owner: Index, observations: Records, signals: Complex = _NO_SIGNALS) -> Self:
        """From observations in any order, and the scan that each belongs to."""
        order = np.lexsort((observations["kind"], observations["ap"], owner))
        start = np.searchsorted(owner[order], np.arange(count + 1))
        return cls(start, observations.take(order), _signals_of(observations, signals, order))

    @classmethod
    def joined(cls, *parts: "Scans") -> Self:
        start = np.concatenate([[0], *(np.diff(part.start) for part in parts)]).cumsum()
        observations = np.concatenate([part.observations for part in parts]).view(parts[0].observations.dtype)
        return cls(start, observations, np.concatenate([part.signals for part in parts]))

    @property
    def ap(self) -> Index:
        aps: Index = self.observations["ap"]
        return aps

    @property
    def kind(self) -> Index:
        kinds: Index = self.observations["kind"]
        return kinds

    @property
    def value(self) -> Real:
        values: Real = self.observations["value"]
        return values

    @property
    def owner(self) -> Index:
        """(K,) the scan that each observation belongs to."""
        return np.repeat(np.arange(len(self)), np.diff(self.start))

    @property
    def opens_reading(self) -> Mask:
        """(K,) true for the first observation of each AP in each scan."""
        opens: Mask = (np.diff(self.owner, prepend=-1) != 0) | (np.diff(self.ap, prepend=-1) != 0)
        return opens

    def is_of(self, kind: int) -> Mask:
        """(K,) true for the observations that have a value of that kind."""
        chosen: Mask = (self.kind == kind) & ~np.isnan(self.value)
        return chosen

    def take(self, rows: Index) -> "Scans":
        counts = self.start[rows + 1] - self.start[rows]
        return self._of_observations(np.concatenate(([0], np.cumsum(counts))), _runs(self.start[rows], counts))

    def keep(self, chosen: Mask) -> "Scans":
        """The same scans with only the chosen observations."""
        kept_before = np.concatenate(([0], np.cumsum(chosen)))
        return self._of_observations(kept_before[self.start], np.flatnonzero(chosen))

    def without_signals(self, chosen: Mask) -> "Scans":
        """A copy, in which the chosen observations have none."""
        observations = self.observations.copy()
        observations["signal_size"][chosen] = 0
        return Scans(self.start, observations, _signals_of(self.observations, self.signals, np.flatnonzero(~chosen)))

    def with_unknown(self, owner: Index, ap: Index) -> "Scans":
        """With those APs, which those scans must lack, as neither heard nor silent."""
        blanks = Observation.array([Observation.unknown(0)]).repeat(len(ap))
        blanks["ap"] = ap
        observations = np.append(self.observations, blanks).view(blanks.dtype)
        return Scans.sorted_from(len(self), np.append(self.owner, owner), observations, self.signals)

    def signals_of(self, chosen: Index, elements: int) -> Complex:
        """(chosen, greatest rank, elements) for observations of one array, filled up with rows of zeros."""
        ranks = self.observations["signal_size"][chosen] // elements
        signals = np.zeros((len(chosen), ranks.max(initial=1), elements), np.complex64)
        is_filled = np.arange(signals.shape[1]) < ranks[:, None]
        signals[is_filled] = _signals_of(self.observations, self.signals, chosen).reshape(-1, elements)
        return signals

    def _of_observations(self, start: Index, taken: Index) -> "Scans":
        return Scans(start, self.observations.take(taken), _signals_of(self.observations, self.signals, taken))


def _runs(firsts: Index, counts: Index) -> Index:
    """Runs of consecutive indices, one after another."""
    runs: Index = np.repeat(firsts - counts.cumsum() + counts, counts) + np.arange(counts.sum())
    return runs


def _signals_of(observations: Records, signals: Complex, taken: Index) -> Complex:
    if not len(signals):
        return signals
    sizes = observations["signal_size"]
    if (np.diff(taken) > 0).all():  # a mask takes an eighth of the memory that indices do
        is_taken = np.zeros(len(sizes), bool)
        is_taken[taken] = True
        return signals[is_taken.repeat(sizes)]
    return signals[_runs((sizes.cumsum() - sizes)[taken], sizes[taken])]


class Timing(Record, gc=False):
    """When a scan was taken, and what follows from how it was put together."""

    time_s: float
    novelty: float = 1.0  # the share of its readings that no earlier scan had
    silence_counts: bool = True  # false while the APs have not all had time to report
    doubt_s: float = 0.0  # the standard deviation of `time_s`
    smoothing_s: float = 0.0  # its values are means over this long
    is_told: bool = True  # false for one that only helps the track, between two fixes


class Transmissions(Struct, gc=False):
    """Scans of named devices: readings that have been grouped."""

    devices: Sequence[str]
    timings: Records  # (N,) of Timing
    scans: Scans
    are_timed: bool = True  # if not, no time passes, no track follows them, and no AP is judged by them
    partitions: Sequence[int] = ()  # of the devices; all 0 if there are none


class Traffic(NamedTuple):
    """Scans from unknown places. Their signals are as the arrays gave them."""

    scans: Scans
    velocity: Real  # (N, 2) of each one's device, which says where it was for an observation with an age
    rise_m: float = 0.0  # of its devices, above the height that the map is drawn for

    @classmethod
    def of(cls, scans: Scans) -> Self:
        return cls(scans, np.zeros((len(scans), 2)))

    def take(self, rows: Index) -> "Traffic":
        return Traffic(self.scans.take(rows), self.velocity[rows], self.rise_m)


@dataclass(frozen=True, slots=True)
class Survey:
    """Scans taken at known places. One is called a sample."""

    ids: list[str]
    sessions: list[str]
    xy: Real  # (N, 2)
    floor: Index  # (N,)
    scans: Scans
    snapshots: Sequence[dict[int, Complex]] = ()  # for each sample, if any has some: AP -> (elements, snapshots)
    z: Real | None = None  # (N,) above the floor, with NaN where it is not given
    tone_spacings_hz: Sequence[dict[int, float]] = ()  # like the snapshots, of those that are subcarriers

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def heights_m(self) -> Real:
        return np.full(len(self), np.nan) if self.z is None else self.z

    @classmethod
    def empty(cls) -> Self:
        return cls([], [], np.empty((0, 2)), np.empty(0, np.int64), Scans.of([]))

    @classmethod
    def joined(cls, *parts: "Survey") -> Self:
        snapshots = [its for part in parts for its in part.snapshots or [{}] * len(part)]
        spacings_hz = [its for part in parts for its in part.tone_spacings_hz or [{}] * len(part)]
        return cls(
            ids=[name for part in parts for name in part.ids],
            sessions=[name for part in parts for name in part.sessions],
            xy=np.concatenate([part.xy for part in parts]),
            floor=np.concatenate([part.floor for part in parts]),
            scans=Scans.joined(*(part.scans for part in parts)),
            snapshots=snapshots if any(snapshots) else (),
            tone_spacings_hz=spacings_hz if any(spacings_hz) else (),
            z=np.concatenate([part.heights_m for part in parts]),
        )

    def take(self, rows: Index) -> "Survey":
        return Survey(
            ids=[self.ids[row] for row in rows],
            sessions=[self.sessions[row] for row in rows],
            xy=self.xy[rows],
            floor=self.floor[rows],
            scans=self.scans.take(rows),
            snapshots=[self.snapshots[row] for row in rows] if self.snapshots else (),
            tone_spacings_hz=[self.tone_spacings_hz[row] for row in rows] if self.tone_spacings_hz else (),
            z=self.heights_m[rows],
        )
