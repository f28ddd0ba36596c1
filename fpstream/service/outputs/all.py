"""All that the pipeline's results go to, wired together."""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path

from fpstream.config.schema import Config
from fpstream.pipeline.attendance import Attendance
from fpstream.pipeline.devices import Device
from fpstream.pipeline.results import Consumer
from fpstream.pipeline.step import Pipeline
from fpstream.service.mqtt.link import Link
from fpstream.service.outputs.history import HistoryKeeper
from fpstream.service.outputs.homeassistant import HomeAssistantFeed
from fpstream.service.outputs.outbox import Outbox, Post
from fpstream.service.outputs.presence import FileShelf, PresenceKeeper
from fpstream.service.outputs.publisher import Publisher
from fpstream.service.schedule import Task
from fpstream.storage.presence import PresenceFile
from fpstream.wire.status import own_topic


class Outputs:
    def __init__(self, config: Config, worker: int, pipeline: Pipeline, link: Link, route: Callable[..., None]) -> None:
        self._link, self._pipeline, self._worker = link, pipeline, worker
        self.publisher = Publisher(config, link, pipeline.devices)
        self.post = Post(link, config.mqtt.prefix)
        bookmark_topic = own_topic(config, "bookmark", worker)
        route(bookmark_topic, self.post.receive_bookmark, retained=True)
        self._shelf = FileShelf(PresenceFile(Path(config.storage.dir), worker))
        self.presence = PresenceKeeper(self._shelf, Outbox(self.post, bookmark_topic), self.leaves_traces)
        self.history = HistoryKeeper(config)
        self.consumers: list[Consumer] = [self.publisher]
        if not config.has_failover:  # else each partition has a keeper of its own
            self.consumers.append(self.presence.note)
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
        self.history.configure(None if self._worker else config.history)
        if config.devices != before.devices:
            self._tell_home_assistant()
        if retained_before and not self.publisher.retains:
            self.publisher.sweep_wanted.set()

    def leaves_traces(self) -> bool:
        """One process finds what it has left on the broker by looking. A worker must remember which is its own."""
        config = self.publisher.config
        return bool(config.workers and (self.publisher.retains or config.home_assistant))

    async def open(self, stack: contextlib.AsyncExitStack) -> list[Task]:
        stack.callback(self._shelf.close)
        stack.callback(self.history.close)
        if self.publisher.config.has_failover:
            once_retained = await self._lose_the_fixed_share()
        else:
            once_retained = await self.presence.restore(self._pipeline.attendance)
        self.publisher.former_filters = [topic for topic in once_retained if topic.endswith("+")]
        self._once_retained = [topic for topic in once_retained if not topic.endswith("+")]
        return [self.publisher.run, self.presence.run, self.history.run]

    def announce(self) -> None:
        """On each connection, since the broker may have lost all that it retained, or kept what is no longer so."""
        self._tell_home_assistant()
        self.presence.own([*self._retained, self.publisher.filter])
        self.publisher.sweep_wanted.set()

    def release(self, devices: list[Device]) -> None:
        """They are another worker's now."""
        if self._home:
            self._home.forget(devices)

    def follow(self, worker: int) -> None:
        """Home Assistant takes the site to be up while that one is."""
        topic = own_topic(self.publisher.config, "status", worker)
        if self._home and self._home.entities.status_topic != topic:
            self._home.entities.status_topic = topic
            self._tell_home_assistant()

    async def flush(self) -> None:
        await self.presence.flush()
        await self.history.flush()

    async def _lose_the_fixed_share(self) -> list[str]:
        """Those that this worker had before there was failover enter anew, wherever their partitions go."""
        former = Attendance(self._pipeline.settings)
        once_retained = await self.presence.restore(former)
        now_s = time.monotonic()
        self.presence.note(former.lose_all(now_s, time.time() - now_s), now_s)
        return once_retained

    def _tell_home_assistant(self) -> None:
        """Also whenever it comes back, since it only removes an entity if it sees that being cleared."""
        for topic in set(self._once_retained).difference(self._retained):
            self._link.publish(topic, b"", 1, retain=True)
        if self._home:
            self._home.announce()
