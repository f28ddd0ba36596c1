"""One AP's reading as it is sent and as the survey stores it: a field for each kind, and perhaps snapshots."""

import math
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, defstruct

from fpstream.kinds import KINDS, LEADING_KINDS, SENT_KINDS, Kind
from fpstream.model import limits
from fpstream.model.errors import BadMessageError
from fpstream.model.numeric import Complex
from fpstream.model.observations import Batch, Observation, Reading
from fpstream.model.site import AccessPoint, ToneSpacing

Size = Annotated[int, Meta(ge=0, lt=1 << 31)]
Format = Literal["cf32_le", "ci16_le"]
OnBad = Callable[[int | None, BadMessageError], None]  # with the AP, where that is known

SAMPLE_BYTES = {"cf32_le": 8, "ci16_le": 4}
MAX_SEQ = 1 << 64  # more counts nothing
MAX_TIME = 1e12  # more is not in seconds
SD_DIGITS = 9
NEEDS = f"a reading needs {', '.join(kind.name for kind in LEADING_KINDS)} or iq"
NOT_FROM_SNAPSHOTS = tuple(kind for kind in KINDS if not kind.comes_from_snapshots)


def value_type(kind: Kind) -> Any:
    low, high = kind.limits
    value = Annotated[float, Meta(ge=low, le=high)]
    return Annotated[list[value | None], Meta(max_length=limits.MAX_SECTORS)] if kind.is_sweep else value


FIELD_TYPES: dict[str, Any] = {kind.name: value_type(kind) for kind in SENT_KINDS}
FIELD_TYPES |= {kind.sd_name: Annotated[float, Meta(ge=0, le=kind.most_sd)] for kind in SENT_KINDS if kind.sd_name}
_Values: Any = defstruct("_Values", [(name, its | None, None) for name, its in FIELD_TYPES.items()], gc=False)
_leading_values = attrgetter(*(kind.name for kind in LEADING_KINDS))
_NO_VALUES = (None,) * len(LEADING_KINDS)


class RawReading(_Values, gc=False, omit_defaults=True):  # type: ignore[misc, call-arg]
    iq: bytes | None = None
    shape: tuple[Size, Size] | None = None
    format: Format = "cf32_le"
    tone_spacing_hz: ToneSpacing | None = None

    def __post_init__(self) -> None:
        if self.beams is not None and self.beams.count(None) == len(self.beams):  # type: ignore[has-type]
            self.beams = None
        if self.iq is None and not self.has_values:
            raise ValueError(NEEDS)

    @property
    def has_values(self) -> bool:
        """Whether it would be a reading without its snapshots."""
        return bool(_leading_values(self) != _NO_VALUES)

    def observations(self, ap: int, kinds: tuple[Kind, ...] = SENT_KINDS) -> list[Observation]:
        found = []
        for kind in kinds:
            if (value := getattr(self, kind.name)) is None:
                continue
            if kind.is_sweep:
                found += sectors_of(ap, kind, value)
            else:
                sd = kind.sd_name and getattr(self, kind.sd_name)
                found.append(Observation(ap, kind.number, value, sd * sd if sd else 0.0))
        return found


def sectors_of(ap: int, kind: Kind, sweep: list[float | None]) -> list[Observation]:
    return [Observation(ap, kind.number, db, 0.0, 0.0, 0, n) for n, db in enumerate(sweep) if db is not None]


def fields_of(observations: Iterable[Observation]) -> dict[str, Any]:
    """The reverse of `RawReading.observations`."""
    fields: dict[str, Any] = {}
    for observation in observations:
        kind = KINDS[observation.kind]
        if kind.is_sweep:
            sweep = fields.setdefault(kind.name, [])
            sweep += [None] * (observation.sector + 1 - len(sweep))
            sweep[observation.sector] = observation.value
        else:
            fields[kind.name] = observation.value
        if kind.sd_name and observation.variance:
            fields[kind.sd_name] = round(math.sqrt(observation.variance), SD_DIGITS)
    return fields


def snapshots_of(iq: bytes | memoryview, shape: tuple[int, ...] | None, form: Format, devices: int = 1) -> Complex:
    """(devices, elements, snapshots). `shape` is the last two."""
    if not shape:
        raise BadMessageError("shape", "iq needs a shape")
    elements, count = shape
    if not (1 <= elements <= limits.MAX_ELEMENTS and 1 <= count <= limits.MAX_SNAPSHOTS):
        most = f"{limits.MAX_ELEMENTS} elements and {limits.MAX_SNAPSHOTS} snapshots"
        raise BadMessageError("limit", f"shape {list(shape)} is empty or past the limit of {most}")
    if len(iq) != (needed := devices * elements * count * SAMPLE_BYTES[form]):
        raise BadMessageError("shape", f"iq has {len(iq)} bytes, and its shape in {form} needs {needed}")
    if form == "ci16_le":
        return np.frombuffer(iq, "<i2").astype(np.float32).view(np.complex64).reshape(devices, elements, count)
    return np.ndarray((devices, elements, count), np.complex64, iq)


def check_elements(point: AccessPoint, snapshots: Complex) -> None:
    _, elements, _ = snapshots.shape
    if point.array and point.array.size != elements:
        cause = f"iq has {elements} elements, and the array of {point.id} has {point.array.size}"
        raise BadMessageError("shape", cause)


def time_in(field: object) -> float | None:
    """A reading is of use without its `t`, so one that is no time is passed over."""
    return field if (type(field) is float or type(field) is int) and abs(field) < MAX_TIME else None


def seq_in(field: object) -> int | None:
    return field if type(field) is int and -MAX_SEQ < field < MAX_SEQ else None


def no_array(point: AccessPoint) -> BadMessageError:
    return BadMessageError("shape", f"iq cannot be used, because {point.id} has no array in the config")


class Unpacker:
    """Turns the raw readings of a site's APs into batches. What is passed over goes to `on_bad`."""

    def __init__(self, aps: tuple[AccessPoint, ...], on_bad: OnBad) -> None:
        self._aps, self._on_bad = aps, on_bad
        self._elements = [ap.array and ap.array.size for ap in aps]

    def usable(self, ap: int, snapshots: Complex) -> Complex | None:
        """None for an AP with no array, whose readings may still have other values."""
        if snapshots.shape[1] == self._elements[ap]:
            return snapshots
        check_elements(self._aps[ap], snapshots)
        self._on_bad(ap, no_array(self._aps[ap]))
        return None

    def batch_of(
        self, ap: int, device: str, raw: RawReading, seq: int | None, received_s: float, t: float | None = None
    ) -> Batch | None:
        snapshots = None if raw.iq is None else self.usable(ap, snapshots_of(raw.iq, raw.shape, raw.format))
        if snapshots is None and not raw.has_values:
            return None
        observations = raw.observations(ap, SENT_KINDS if snapshots is None else NOT_FROM_SNAPSHOTS)
        return Batch(
            ap, received_s, [Reading(device, seq, observations)], snapshots, t, tone_spacing_hz=raw.tone_spacing_hz
        )


def as_sent(batch: Batch, row: int) -> RawReading | None:
    """One reading of a batch that the pipeline has taken in. None if its snapshots were unusable."""
    if not (observations := batch.readings[row].observations):
        return None
    if batch.snapshots is None:
        return RawReading(**fields_of(observations))
    own = fields_of(observation for observation in observations if not KINDS[observation.kind].comes_from_snapshots)
    return RawReading(
        **own,
        iq=batch.snapshots[row].tobytes(),
        shape=batch.snapshots[row].shape,
        tone_spacing_hz=batch.tone_spacing_hz,
    )
