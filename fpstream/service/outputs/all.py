"""All that the pipeline's results go to, wired together."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Coroutine
from pathlib import Path

from fpstream.config.schema import Config
from fpstream.pipeline.step import Pipeline, Results
from fpstream.service.mqtt.link import Link
from fpstream.service.outputs.history import HistoryKeeper
from fpstream.service.outputs.homeassistant import HomeAssistantFeed
from fpstream.service.outputs.outbox import Outbox
from fpstream.service.outputs.presence import POLL_S, PresenceKeeper
from fpstream.service.outputs.publisher import Publisher
from fpstream.storage.presence import PresenceFile
from fpstream.wire.status import own_topic

FLUSH_S = 1.0  # events that are not delivered by then wait for the next start


class Outputs:
    def __init__(self, config: Config, worker: int, pipeline: Pipeline, link: Link, route: Callable[..., None]) -> None:
        self._link = link
        self.publisher = Publisher(config, link, pipeline.devices)
        bookmark_topic = own_topic(config, "bookmark", worker)
        self.outbox = Outbox(link, config.mqtt.prefix, bookmark_topic)
        route(bookmark_topic, self.outbox.receive_bookmark, retained=True)
        self.presence = PresenceKeeper(PresenceFile(Path(config.storage.dir), worker), pipeline, self.outbox)
        self.history = HistoryKeeper(config, worker)
        self.consumers: list[Callable[[Results, float], None]] = [self.publisher, self.presence.note, self.history.note]
        self._home: HomeAssistantFeed | None = None
        if config.home_assistant:
            status_topic = own_topic(config, "status", worker)
            self._home = home = HomeAssistantFeed(config, config.home_assistant, link, pipeline, status_topic)
            self.consumers.append(home)
            route(home.birth_topic, lambda topic, payload: self._tell_home_assistant())
        self._retained = self._home.entities.topics() if self._home else []
        self._once_retained: list[str] = []
        self.configure(config)

    def configure(self, config: Config) -> None:
        before, retained_before = self.publisher.config, self.publisher.retains
        self.publisher.config = config
        self.history.configure(config.history)
        if config.devices != before.devices:
            self._tell_home_assistant()
        if retained_before and not self.publisher.retains:
            self.publisher.sweep_wanted.set()
        # One process finds what it has left on the broker by looking. A worker must remember which of it is its own.
        self.presence.keeps_all = bool(config.workers and (self.publisher.retains or config.home_assistant))

    async def open(self, stack: contextlib.AsyncExitStack) -> list[Callable[[], Coroutine[None, None, None]]]:
        stack.callback(self.presence.close)
        stack.callback(self.history.close)
        once_retained = await self.presence.restore()
        self.publisher.former_filters = [topic for topic in once_retained if topic.endswith("+")]
        self._once_retained = [topic for topic in once_retained if not topic.endswith("+")]
        return [self.publisher.run, self.presence.run, self.history.run]

    def announce(self) -> None:
        """On each connection, since the broker may have lost all that it retained, or kept what is no longer so."""
        self._tell_home_assistant()
        self.presence.own([*self._retained, self.publisher.filter])
        self.publisher.sweep_wanted.set()

    async def flush(self) -> None:
        await self.presence.save()
        until_s = time.monotonic() + FLUSH_S
        while self.outbox.is_busy and time.monotonic() < until_s:
            self.outbox.pump(time.monotonic())
            await asyncio.sleep(POLL_S)
        await self.presence.save(is_last=True)
        await self.history.flush()

    def _tell_home_assistant(self) -> None:
        """Also whenever it comes back, since it only removes an entity if it sees that being cleared."""
        for topic in set(self._once_retained).difference(self._retained):
            self._link.publish(topic, b"", 1, retain=True)
        if self._home:
            self._home.announce()
