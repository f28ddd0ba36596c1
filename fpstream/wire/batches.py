"""A message with one AP's readings of several devices. A bad entry is dropped alone."""

import re
from typing import Annotated, Any

from msgspec import Meta, ValidationError, convert, defstruct

from fpstream.kinds import LEADING_KINDS, SENT_KINDS, Kind
from fpstream.model import limits
from fpstream.model.errors import BadMessageError
from fpstream.model.numeric import Complex
from fpstream.model.observations import Batch, Observation, Reading
from fpstream.model.site import ToneSpacing
from fpstream.wire.payloads import Parser, is_id
from fpstream.wire.raw import FIELD_TYPES, NEEDS, Format, OnBad, Unpacker, sectors_of, seq_in, snapshots_of, time_in

Entries = Annotated[list[Any], Meta(max_length=limits.MAX_BATCH_DEVICES)]
Faults = dict[int, str]  # by entry

SHOWN_ID = 80  # characters of a bad id: enough to see why
_SEQS, _TEXTS = list[Annotated[int, Meta(ge=0, le=1 << 62)]], list[str]
_are_ids = re.compile(f"{limits.ID_PATTERN}(?:,{limits.ID_PATTERN})*+").fullmatch
_VALUES = {name: list[its | None] for name, its in FIELD_TYPES.items()}  # type: ignore[valid-type]
_LEADING = frozenset(kind.number for kind in LEADING_KINDS)
_Lists: Any = defstruct("_Lists", [(name, Entries | None, None) for name in FIELD_TYPES], gc=False, kw_only=True)


class RawBatch(_Lists, gc=False):  # type: ignore[misc, call-arg]
    devices: Entries
    seq: Entries | None = None
    t: Any = None  # one time, or one for each device
    iq: memoryview | None = None
    shape: tuple[int, int, int] | None = None
    format: Format = "cf32_le"
    tone_spacing_hz: ToneSpacing | None = None


parse_batch = Parser(RawBatch)


def bad_id(device: object) -> str:
    shown = repr(device[:SHOWN_ID]) if isinstance(device, str) else f"of type {type(device).__name__}"
    return f"device id {shown} does not match {limits.ID_PATTERN}"


def unpack_batch(raw: RawBatch, ap: int, received_s: float, unpacker: Unpacker, on_bad: OnBad) -> Batch:
    count = len(raw.devices)
    for name in (*FIELD_TYPES, "seq"):
        if (entries := getattr(raw, name)) is not None and len(entries) != count:
            raise BadMessageError("shape", f"{name} has {len(entries)} entries for {count} devices")
    readings = [Reading(device, seq, []) for device, seq in zip(raw.devices, _seqs(raw), strict=True)]
    batch = Batch(ap, received_s, readings, _snapshots(raw, ap, unpacker), _newest_time(raw, readings))
    batch.tone_spacing_hz = raw.tone_spacing_hz
    faults = _bad_ids(raw.devices)
    for kind in SENT_KINDS:
        if entries := getattr(raw, kind.name):
            faults |= _add_sweeps(batch, kind, entries) if kind.is_sweep else _add_values(batch, kind, entries)
            if kind.sd_name and (sds := getattr(raw, kind.sd_name)):
                faults |= _add_sds(batch, kind, sds)
    if batch.snapshots is None:
        for n, reading in enumerate(readings):
            if _LEADING.isdisjoint([observation.kind for observation in reading.observations]):
                faults.setdefault(n, NEEDS)
    for n, cause in faults.items():
        on_bad(ap, BadMessageError("field", f"entry {n} of the batch: {cause}"))
    return _without(batch, faults) if faults else batch


def _conforms(entries: list[Any], expected: Any) -> bool:
    """All at once, which spares a sound batch a look at each entry."""
    try:
        convert(entries, expected)
    except ValidationError:
        return False
    return True


def _seqs(raw: RawBatch) -> list[int | None]:
    if not raw.seq:
        return [None] * len(raw.devices)
    return raw.seq if _conforms(raw.seq, _SEQS) else list(map(seq_in, raw.seq))


def _bad_ids(devices: list[Any]) -> Faults:
    if _conforms(devices, _TEXTS) and (ids := ",".join(devices)).count(",") < len(devices) and _are_ids(ids):
        return {}
    return {n: bad_id(device) for n, device in enumerate(devices) if type(device) is not str or not is_id(device)}


def _snapshots(raw: RawBatch, ap: int, unpacker: Unpacker) -> Complex | None:
    count = len(raw.devices)
    if raw.iq is None or not count:
        return None
    if raw.shape and raw.shape[0] != count:
        raise BadMessageError("shape", f"shape starts with {raw.shape[0]} for {count} devices")
    return unpacker.usable(ap, snapshots_of(raw.iq, raw.shape[1:] if raw.shape else None, raw.format, count))


def _newest_time(raw: RawBatch, readings: list[Reading]) -> float | None:
    """Also tells each reading how much earlier its own is."""
    if not isinstance(raw.t, list):
        return time_in(raw.t)
    times = [t for t in map(time_in, raw.t) if t is not None]
    if not times or len(times) != len(readings):
        return None
    newest = max(times)
    for reading, t in zip(readings, times, strict=True):
        reading.earlier_s = newest - t
    return newest


def _add_values(batch: Batch, kind: Kind, entries: list[Any]) -> Faults:
    low, high = kind.limits
    is_overridden = kind.comes_from_snapshots and batch.snapshots is not None
    faults, ap, number = {}, batch.ap, kind.number
    if not _conforms(entries, _VALUES[kind.name]):
        for n, entry in enumerate(entries):
            if not (entry is None or (type(entry) in (float, int) and low <= entry <= high)):
                faults[n], entries[n] = f"{kind.name} is not a number from {low:g} to {high:g}", None
    for reading, entry in zip(batch.readings, () if is_overridden else entries, strict=False):
        if entry is not None:
            reading.observations.append(Observation(ap, number, entry))
    return faults


def _add_sds(batch: Batch, kind: Kind, sds: list[Any]) -> Faults:
    """To the observations that were added last."""
    faults = {}
    for n, (reading, sd) in enumerate(zip(batch.readings, sds, strict=True)):
        if type(sd) in (float, int) and 0 <= sd <= kind.most_sd:
            if reading.observations and reading.observations[-1].kind == kind.number:
                reading.observations[-1].variance = sd * sd
        elif sd is not None:
            faults[n] = f"{kind.sd_name} is not a number from 0 to {kind.most_sd:g}"
    return faults


def _add_sweeps(batch: Batch, kind: Kind, entries: list[Any]) -> Faults:
    if (sectors := sum(len(entry) for entry in entries if type(entry) is list)) > limits.MAX_BATCH_SECTORS:
        cause = f"a batch has {sectors} sectors, past the limit of {limits.MAX_BATCH_SECTORS}. Send smaller ones"
        raise BadMessageError("limit", cause)
    (low, high), faults = kind.limits, {}
    for n, entry in enumerate(entries):
        try:
            if entry is not None:
                batch.readings[n].observations += sectors_of(batch.ap, kind, convert(entry, FIELD_TYPES[kind.name]))
        except ValidationError:
            faults[n] = (
                f"{kind.name} is not a list of up to {limits.MAX_SECTORS} nulls or numbers from {low:g} to {high:g}"
            )
    return faults


def _without(batch: Batch, faults: Faults) -> Batch:
    good = [n for n in range(len(batch.readings)) if n not in faults]
    snapshots = batch.snapshots[good] if batch.snapshots is not None and good else None
    return Batch(
        batch.ap,
        batch.received_s,
        [batch.readings[n] for n in good],
        snapshots,
        batch.t,
        tone_spacing_hz=batch.tone_spacing_hz,
    )
