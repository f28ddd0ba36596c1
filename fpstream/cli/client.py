"""A command's view of the running daemon, through the broker."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import NamedTuple, Self

from fpstream.config.schema import Config
from fpstream.model.errors import BadMessageError, FpstreamError
from fpstream.model.suggestions import Place, first_apart
from fpstream.service.mqtt.link import Link, OnMessage, connected
from fpstream.wire.status import Status, own_topic, parse_status

STATUS_WAIT_S = 2.0


class Done(NamedTuple):
    """A place that has been surveyed or skipped."""

    place: Place
    samples: float  # a map that has as many knows of it


class Client:
    link: Link

    def __init__(self, config: Config) -> None:
        self._config = config
        workers = range(config.workers.count or 1 if config.workers else 1)  # with failover, more may show up
        self.statuses: dict[str, Status | None] = {own_topic(config, "status", worker): None for worker in workers}
        self._all_known = asyncio.Event()

    @property
    def status(self) -> Status:
        return next(iter(self.statuses.values())) or Status("offline")

    @contextlib.asynccontextmanager
    async def open(self, *topics: str, on_message: OnMessage = lambda *_: None) -> AsyncIterator[Self]:
        """Follows the status, and passes on messages from `topics` below the prefix. Unreadable ones are skipped."""
        any_worker = f"{self._config.mqtt.prefix}/status/+" if self._config.has_failover else None

        def receive(topic: str, payload: bytes, retained: bool) -> None:
            with contextlib.suppress(BadMessageError):
                if topic not in self.statuses and not (any_worker and topic.startswith(any_worker.rstrip("+"))):
                    return on_message(topic, payload, retained)
                self.statuses[topic] = parse_status(payload)
                if all(self.statuses.values()):
                    self._all_known.set()
            return None

        filters = [
            *([any_worker] if any_worker else self.statuses),
            *(f"{self._config.mqtt.prefix}/{topic}" for topic in topics),
        ]
        qos = self._config.subscription_qos
        async with connected(self._config.mqtt, [(topic, qos) for topic in filters], receive) as self.link:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._all_known.wait(), STATUS_WAIT_S)
            yield self

    def require_online(self) -> None:
        if self.status.state != "online" and self._config.workers:
            raise FpstreamError("worker 0, which keeps the survey, is not online on this broker. Retry once it is.")
        if self.status.state != "online":
            raise FpstreamError("the daemon is not online on this broker. Start it with `fpstream run`.")

    def accuracy(self) -> str:
        status = self.status
        if status.held_out_error_m is None:
            return "The error is known once the map holds five places."
        return f"Cross-validated error: {status.held_out_error_m:.2f} m, from {status.map_samples} samples."

    def advice(self, done: list[Done], floor: int) -> Place | None:
        """The map's most useful next place, away from those that it does not know of. That floor's come first."""
        taken = [its.place for its in done if its.samples > self.status.map_samples]
        return first_apart(self.status.next_places, taken, floor)
