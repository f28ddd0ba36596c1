"""Readings and batches, from their topics and payloads."""

import math
import zlib
from collections.abc import Callable
from typing import Annotated, Any

from msgspec import Meta, Struct

from fpstream.config.schema import Config
from fpstream.model import limits
from fpstream.model.errors import BadMessageError
from fpstream.model.numeric import Complex
from fpstream.model.records import AOA, AOA_VAR, RSSI, Batch
from fpstream.wire import adapters
from fpstream.wire.payloads import Format, Parser, Reading, check_elements, is_id, no_array, snapshots_of

# A batch's entries are checked one by one, so that a bad one cannot harm its neighbours.
Entries = Annotated[list[Any], Meta(max_length=limits.MAX_BATCH_DEVICES)]
RANGES = {
    "rssi": (limits.RSSI_MIN_DBM, limits.RSSI_MAX_DBM),
    "aoa": (-limits.MAX_ANGLE_DEG, limits.MAX_ANGLE_DEG),
    "elevation": (-90.0, 90.0),
}
NAN = math.nan
OnBad = Callable[[int | None, BadMessageError], None]


class _Single(Reading, gc=False):
    seq: int | None = None


class _Many(Struct, gc=False):
    devices: Entries
    rssi: Entries | None = None
    aoa: Entries | None = None
    elevation: Entries | None = None
    seq: Entries | None = None
    iq: memoryview | None = None
    shape: tuple[int, int, int] | None = None
    format: Format = "cf32_le"


_parse_single, _parse_many = Parser(_Single), Parser(_Many)


def partition_of(device: str, partitions: int) -> int:
    return zlib.crc32(device.encode()) % partitions


def values_of(reading: Reading) -> list[float]:
    rssi, aoa, elevation = reading.rssi, reading.aoa, reading.elevation
    return [
        NAN if rssi is None else rssi,
        NAN if aoa is None else aoa,
        0.0,
        NAN if elevation is None else elevation,
        0.0,
    ]


def size_of(topic: str, payload: bytes) -> int:
    """How many readings a message holds, for counting those that are shed unread."""
    try:
        return len(_parse_many(payload).devices) if topic.rsplit("/", 2)[-2] == "obs" else 1
    except BadMessageError:
        return 1


class ReadingDecoder:
    """Decodes one site's readings. What is bad goes to `on_bad`, with its AP where that is known."""

    def __init__(self, config: Config, on_bad: OnBad, worker: int | None = 0) -> None:
        """`worker` None stands for all of them."""
        self._config, self._on_bad, self._aps = config, on_bad, config.aps
        self._index = {ap.id: n for n, ap in enumerate(config.aps)}
        self._prefix = f"{config.mqtt.prefix}/"
        workers = config.workers
        self._parts = range(worker, workers.partitions, workers.count) if workers and worker is not None else None
        roots = ["obs"] if self._parts is None else [f"part/{n}/obs" for n in self._parts]
        self.filters = [f"{self._prefix}{root}/#" for root in roots] + adapters.filters(config)

    def names(self, topic: str) -> list[str]:
        """The AP and, for a single reading, the device."""
        if not topic.startswith(self._prefix):
            return adapters.names(topic)
        levels = topic[len(self._prefix) :].split("/")
        return levels[3:] if levels[0] == "part" else levels[1:]

    def __call__(self, topic: str, payload: bytes, received_s: float) -> Batch | None:
        names = self.names(topic)
        ap = self._index.get(names[0]) if names else None
        try:
            if ap is None or len(names) > 2:
                raise BadMessageError("topic", f"{topic[:200]!r} is not obs/<ap>[/<device>] with an AP of the config")
            if len(payload) > self._config.limits.payload_bytes:
                raise BadMessageError("limit", f"the payload has {len(payload)} bytes, past [limits] payload_bytes")
            if len(names) == 1:
                return self._many(ap, payload, received_s)
            if not is_id(device := names[1]):
                raise BadMessageError("topic", _bad_id(device))
            if topic.startswith(self._prefix):
                reading: Reading = (single := _parse_single(payload))
                seq = single.seq
            elif self._parts and partition_of(device, self._parts.stop) not in self._parts:
                return Batch(ap, received_s, [], [], [])  # every worker gets these topics, and one has the device
            else:
                reading, seq = adapters.reading(self._config, topic, payload)
            snapshots = (
                None
                if reading.iq is None
                else self._usable(ap, snapshots_of(reading.iq, reading.shape, reading.format))
            )
            if snapshots is None and reading.rssi is None and reading.aoa is None:
                return None
            return Batch(ap, received_s, [device], [seq], [values_of(reading)], snapshots)
        except BadMessageError as error:
            self._on_bad(ap, error)
            return None

    def _usable(self, ap: int, snapshots: Complex) -> Complex | None:
        point = self._aps[ap]
        if point.array is None:
            self._on_bad(ap, no_array(point))
            return None
        check_elements(point, snapshots.shape[1])
        return snapshots

    def _many(self, ap: int, payload: bytes, received_s: float) -> Batch:
        many = _parse_many(payload)
        devices, count, snapshots = many.devices, len(many.devices), None
        for name in (*RANGES, "seq"):
            if (entries := getattr(many, name)) is not None and len(entries) != count:
                raise BadMessageError("shape", f"{name} has {len(entries)} entries for {count} devices")
        if many.iq is not None and count:
            if many.shape and many.shape[0] != count:
                raise BadMessageError("shape", f"shape starts with {many.shape[0]} for {count} devices")
            snapshots = self._usable(ap, snapshots_of(many.iq, many.shape and many.shape[1:], many.format, count))  # type: ignore[arg-type]
        faults = {
            n: _bad_id(device) for n, device in enumerate(devices) if type(device) is not str or not is_id(device)
        }
        rssis, aoas, elevations = (_numbers(name, getattr(many, name), count, faults) for name in RANGES)
        values = [
            [rssi, aoa, 0.0, elevation, 0.0] for rssi, aoa, elevation in zip(rssis, aoas, elevations, strict=True)
        ]
        seqs = [seq if type(seq) is int else None for seq in many.seq or [None] * count]
        if snapshots is None:
            empty = (n for n, row in enumerate(values) if math.isnan(row[RSSI]) and math.isnan(row[AOA]))
            faults = dict.fromkeys(empty, "a reading needs rssi, aoa or iq") | faults
        if faults:
            for n, cause in faults.items():
                self._on_bad(ap, BadMessageError("field", f"entry {n} of the batch: {cause}"))
            good = [n for n in range(count) if n not in faults]
            devices, seqs, values = [devices[n] for n in good], [seqs[n] for n in good], [values[n] for n in good]
            snapshots = snapshots[good] if snapshots is not None and good else None
        return Batch(ap, received_s, devices, seqs, values, snapshots)


def as_sent(batch: Batch, row: int) -> Reading | None:
    """One reading of a batch in the form that the survey stores. None if its snapshots were unusable."""
    rssi, aoa, _, elevation, _ = (None if math.isnan(value) else value for value in batch.values[row])
    if batch.snapshots is None:
        return Reading(rssi, aoa, elevation)
    snapshots = batch.snapshots[row]
    usable = not math.isnan(batch.values[row][AOA_VAR])
    return Reading(rssi, iq=snapshots.tobytes(), shape=snapshots.shape) if usable else None


def _numbers(name: str, entries: list[Any] | None, count: int, faults: dict[int, str]) -> list[float]:
    if entries is None:
        return [NAN] * count
    low, high = RANGES[name]
    numbers = [entry if type(entry) in (float, int) and low <= entry <= high else NAN for entry in entries]
    if NAN in numbers:  # by identity
        cause = f"{name} is not a number from {low:g} to {high:g}"
        faults |= {n: cause for n, entry in enumerate(entries) if numbers[n] is NAN and entry is not None}
    return numbers


def _bad_id(device: object) -> str:
    shown = repr(device[:80]) if isinstance(device, str) else f"of type {type(device).__name__}"
    return f"device id {shown} does not match {limits.ID_PATTERN}"
