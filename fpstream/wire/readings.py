"""Readings and batches, from their topics and payloads."""

import zlib
from collections.abc import Collection
from functools import lru_cache
from typing import Any, NamedTuple

from fpstream.config.schema import Config
from fpstream.model.errors import BadMessageError, UnknownApError
from fpstream.model.observations import Batch, Reading
from fpstream.wire import adapters
from fpstream.wire.batches import bad_id, parse_batch, unpack_batch
from fpstream.wire.payloads import MAX_CAUSE, Parser, is_id
from fpstream.wire.raw import OnBad, RawReading, Unpacker, seq_in, time_in

KNOWN_TOPICS = 10_000  # remembered, at about 400 bytes each: more than one process can serve with single messages


class _Address(NamedTuple):
    ap: int
    device: str | None  # none for a batch, and for a sign of life
    is_native: bool  # and not another maker's
    partition: int


class _Single(RawReading, gc=False):  # type: ignore[call-arg]
    seq: int | None = None
    t: Any = None


_parse_single = Parser(_Single)


def partition_of(device: str, partitions: int) -> int:
    return zlib.crc32(device.encode()) % partitions


def size_of(topic: str, payload: bytes) -> int:
    """How many readings a message holds, for counting those that are shed unread."""
    try:
        return len(parse_batch(payload).devices) if topic.rsplit("/", 2)[-2] == "obs" else 1
    except BadMessageError:
        return 1


class ReadingDecoder:
    """Decodes one site's readings. What is bad goes to `on_bad`."""

    def __init__(self, config: Config, on_bad: OnBad, partitions: Collection[int] | None = None) -> None:
        """Of a site's workers, each serves only some `partitions`. They may change."""
        self.partitions = partitions
        self._config, self._on_bad = config, on_bad
        self._unpacker = Unpacker(config.aps, on_bad)
        self._index = {ap.id: n for n, ap in enumerate(config.aps)}
        self._prefix = f"{config.mqtt.prefix}/"
        self._address = lru_cache(KNOWN_TOPICS)(self._read_address)

    @property
    def filters(self) -> list[str]:
        roots = ["obs"] if self.partitions is None else [f"part/{n}/obs" for n in sorted(self.partitions)]
        return [f"{self._prefix}{root}/#" for root in roots] + adapters.filters(self._config)

    def names(self, topic: str) -> list[str]:
        """The AP and, for a single reading, the device."""
        if not topic.startswith(self._prefix):
            return adapters.names(topic)
        levels = topic[len(self._prefix) :].split("/")
        return levels[3:] if levels[0] == "part" else levels[1:]

    def __call__(self, topic: str, payload: bytes, received_s: float) -> Batch | None:
        ap = None
        try:
            ap, device, is_native, partition = self._address(topic)
            if len(payload) > self._config.limits.payload_bytes:
                raise BadMessageError("limit", f"the payload has {len(payload)} bytes, past [limits] payload_bytes")
            if device is None and not is_native:
                return Batch(ap, received_s, [], alive_for_s=adapters.alive_for_s(topic, payload))
            if self.partitions is not None and partition not in self.partitions:
                # It only shows that the AP is up: every worker gets what another maker's sends.
                return Batch(ap, received_s, [Reading(device, None, [])]) if device and not is_native else None
            if device is None:
                batch: Batch | None = unpack_batch(parse_batch(payload), ap, received_s, self._unpacker, self._on_bad)
            elif is_native:
                single = _parse_single(payload)
                batch = self._unpacker.batch_of(ap, device, single, seq_in(single.seq), received_s, time_in(single.t))
            else:
                raw, seq, smoothing_s = adapters.reading(self._config, topic, payload)
                batch = Batch(ap, received_s, [Reading(device, seq, raw.observations(ap))], smoothing_s=smoothing_s)
        except BadMessageError as error:
            self._on_bad(ap, error)
            return None
        if batch:
            batch.partition = partition
        return batch

    def _read_address(self, topic: str) -> _Address:
        ap, *devices = self.names(topic) or [""]
        if ap not in self._index and is_id(ap) and topic.startswith(self._prefix):
            raise UnknownApError(ap)
        if ap not in self._index or len(devices) > 1:
            raise BadMessageError("topic", f"{topic[:MAX_CAUSE]!r} is not obs/<ap>[/<device>] with an AP of the config")
        if devices and not is_id(devices[0]):
            raise BadMessageError("topic", f"from {ap}: {bad_id(devices[0])}")
        device, is_native = devices[0] if devices else None, topic.startswith(self._prefix)
        return _Address(self._index[ap], device, is_native, self._partition_in(topic, device))

    def _partition_in(self, topic: str, device: str | None) -> int:
        if self.partitions is None or not self._config.workers:
            return 0
        if topic.startswith(self._prefix):  # and so one of the `filters`
            return int(topic[len(self._prefix) :].split("/")[1])
        return partition_of(device or "", self._config.workers.partitions)
