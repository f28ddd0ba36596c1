"""Readings and batches, from their topics and payloads."""

import zlib

from fpstream.config.schema import Config
from fpstream.model.errors import BadMessageError
from fpstream.model.observations import Batch
from fpstream.wire import adapters
from fpstream.wire.batches import bad_id, parse_batch, unpack_batch
from fpstream.wire.payloads import MAX_CAUSE, Parser, is_id
from fpstream.wire.raw import OnBad, RawReading, Unpacker


class _Single(RawReading, gc=False):  # type: ignore[call-arg]
    seq: int | None = None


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

    def __init__(self, config: Config, on_bad: OnBad, worker: int | None = 0) -> None:
        """`worker` None stands for all of them."""
        self._config, self._on_bad = config, on_bad
        self._unpacker = Unpacker(config.aps, on_bad)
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
                cause = f"{topic[:MAX_CAUSE]!r} is not obs/<ap>[/<device>] with an AP of the config"
                raise BadMessageError("topic", cause)
            if len(payload) > self._config.limits.payload_bytes:
                raise BadMessageError("limit", f"the payload has {len(payload)} bytes, past [limits] payload_bytes")
            if len(names) == 1:
                return unpack_batch(parse_batch(payload), ap, received_s, self._unpacker, self._on_bad)
            if not is_id(device := names[1]):
                raise BadMessageError("topic", bad_id(device))
            if topic.startswith(self._prefix):
                single = _parse_single(payload)
                return self._unpacker.batch_of(ap, device, single, single.seq, received_s)
            if self._parts and partition_of(device, self._parts.stop) not in self._parts:
                return Batch(ap, received_s, [])  # every worker gets these topics, and one has the device
            raw, seq = adapters.reading(self._config, topic, payload)
            return self._unpacker.batch_of(ap, device, raw, seq, received_s)
        except BadMessageError as error:
            self._on_bad(ap, error)
            return None
