"""A command's view of the running daemon, through the broker."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator
from typing import Self

from fpstream.config.schema import Config
from fpstream.model.errors import BadMessageError, FpstreamError
from fpstream.service.mqtt.link import Link, OnMessage, connected
from fpstream.wire.status import Status, own_topic, parse_status

STATUS_WAIT_S = 2.0


class Client:
    link: Link

    def __init__(self, config: Config) -> None:
        self._config = config
        workers = range(config.workers.count if config.workers else 1)
        self.statuses: dict[str, Status | None] = {own_topic(config, "status", worker): None for worker in workers}
        self._all_known = asyncio.Event()

    @property
    def status(self) -> Status:
        return next(iter(self.statuses.values())) or Status("offline")

    @contextlib.asynccontextmanager
    async def open(self, *topics: str, on_message: OnMessage = lambda *_: None) -> AsyncIterator[Self]:
        """Follows the status, and passes on messages from `topics` below the prefix. Unreadable ones are skipped."""

        def receive(topic: str, payload: bytes, retained: bool) -> None:
            with contextlib.suppress(BadMessageError):
                if topic not in self.statuses:
                    return on_message(topic, payload, retained)
                self.statuses[topic] = parse_status(payload)
                if all(self.statuses.values()):
                    self._all_known.set()
            return None

        filters = [*self.statuses, *(f"{self._config.mqtt.prefix}/{topic}" for topic in topics)]
        async with connected(self._config.mqtt, [(topic, 1) for topic in filters], receive) as self.link:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._all_known.wait(), STATUS_WAIT_S)
            yield self

    def require_online(self) -> None:
        if self.status.state != "online":
            raise FpstreamError("the daemon is not online on this broker. Start it with `fpstream run`.")

    def accuracy(self) -> str:
        status = self.status
        if status.held_out_error_m is None:
            return "The error is known once the map holds five places."
        return f"Cross-validated error: {status.held_out_error_m:.2f} m, from {status.map_samples} samples."

    def advice(self, done: list[tuple[float, float, int]], floor: int) -> tuple[float, float, int] | None:
        """The map's most useful next place, among those not surveyed since it was built. That floor's come first."""
        left = (p for p in self.status.next_places if all(p[2] != d[2] or math.dist(p, d) > 1 for d in done))
        return min(left, key=lambda place: place[2] != floor, default=None)
