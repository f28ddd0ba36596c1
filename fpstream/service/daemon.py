"""One config's worth of daemon: the parts, wired together, and the status that they add up to."""

import asyncio
import contextlib
import time
import zlib
from collections.abc import Callable, Coroutine
from functools import partial
from pathlib import Path

from fpstream.config.schema import Config
from fpstream.pipeline.findings import Finding
from fpstream.pipeline.step import Pipeline
from fpstream.pipeline.zones.crossing import Zones
from fpstream.service.live_map import rematch, serve
from fpstream.service.logs import BadMessages
from fpstream.service.mqtt.link import Link
from fpstream.service.mqtt.login import Login
from fpstream.service.outputs.all import Outputs
from fpstream.service.outputs.status import Reporter
from fpstream.service.positioning import Positioning
from fpstream.service.survey.desk import SurveyDesk
from fpstream.service.survey.map_keeper import MapKeeper
from fpstream.service.survey.marks import Marks
from fpstream.service.survey.store import Store
from fpstream.service.workers.follower import Follower
from fpstream.service.workers.owner import Owner
from fpstream.storage.database import Database
from fpstream.wire.readings import ReadingDecoder
from fpstream.wire.status import OFFLINE, Status

Task = Callable[[], Coroutine[None, None, None]]
Route = Callable[[str, bytes], object]


class Daemon:
    """Readings have a connection of their own, so that shedding them can never cost survey data."""

    def __init__(self, config: Config, worker: int) -> None:
        self.config, self.worker = config, worker
        prefix, login = config.mqtt.prefix, Login.of(config.mqtt)
        self.bad = BadMessages(config.site.ap_ids)
        self.pipeline = Pipeline(config.pipeline, self.bad)
        decoder = ReadingDecoder(config, self.bad, worker)
        self.positioning = Positioning(self.pipeline, decoder)
        # Fixed client ids make the broker end a dead connection when the new one comes.
        name = f"fpstream-{zlib.crc32(prefix.encode()):08x}-{worker}"
        self.readings = Link(
            login, f"{name}r", [(topic, 0) for topic in decoder.filters], self.positioning.receive, sheds=True
        )
        self._filters: list[tuple[str, int]] = []
        self._routes: dict[str, tuple[Route, bool]] = {}
        self.control = Link(login, f"{name}c", self._filters, self._receive)
        self.positioning.links = [self.readings, self.control]
        self.reporter = Reporter(config, worker, self.pipeline, (self.control, self.readings), self.status)
        self.control.will = self.reporter.topic, OFFLINE
        self.readings.on_change = self.control.on_change = self.reporter.changed.set
        self.route(self.reporter.topic, self.reporter.receive_echo)
        self.outputs = Outputs(config, worker, self.pipeline, self.control, self.route)
        self.positioning.on_results += self.outputs.consumers
        self.reporter.on_connect.append(self.outputs.announce)
        self.marks = Marks(config, self.pipeline.intake)
        self.positioning.on_batches.append(self.marks.observe)
        self.configured_at = time.time()
        self.config_error: str | None = None  # why the last reload failed
        self.store: Store | None = None
        self.desk: SurveyDesk | None = None
        self.keeper: MapKeeper | None = None
        self._role: Owner | Follower | None = None

    @property
    def connected(self) -> bool:
        return self.reporter.connected and not self.reporter.access_error

    def route(self, topic: str, handler: Route, qos: int = 1, *, retained: bool = False) -> None:
        """Unless `retained`, a retained message is passed over: a sample or a mark that waits there is an old order."""
        self._filters.append((topic, qos))
        self._routes[topic.removesuffix("/+")] = handler, retained or topic.endswith("/+")

    async def reconfigure(self, config: Config) -> None:
        """Take up what changes in place. The slow parts are made on another thread."""
        pipeline = self.pipeline
        zones = await asyncio.to_thread(Zones, config.zones, config.site.bounds)
        pipeline.configure(config.pipeline, zones)
        if config.matching != self.config.matching:
            await rematch(pipeline)
        self.config, self.configured_at = config, time.time()
        self.outputs.configure(config)
        if self.keeper:
            self.keeper.config = config

    def status(self) -> Status:
        pipeline, keeper = self.pipeline, self.keeper
        status = Status("online", pipeline.version, ap_problems=pipeline.findings(time.monotonic()))
        status.ap_problems += [Finding(ap, "unknown") for ap in self.bad.unknown_aps()]
        status.config_error = self.config_error
        if pipeline.map:
            header = pipeline.map.header
            status.samples = status.map_samples = header.samples
            status.map_traffic = header.traffic
            status.held_out_error_m, status.next_places = header.quality.mean_m, header.quality.next_places
            status.suspect_sessions, status.orphaned_aps = header.quality.suspect_sessions, header.quality.orphaned_aps
        if keeper and self.desk:
            status.samples, status.map_error = keeper.counts.samples, keeper.error
            status.store_error = keeper.store_error or self.desk.error
        status.store_error = status.store_error or self.outputs.presence.error or self.outputs.history.error
        return status

    async def open(self, stack: contextlib.AsyncExitStack) -> list[Task]:
        """Take hold of all that can fail, and load the stored map. Returns the tasks to run beside the hot loop."""
        tasks: list[Task] = [self.readings.run, self.control.run, self.reporter.run]
        if self.worker:
            self._role = Follower(self.config, self.pipeline, self.control, self.marks, self.bad)
            self._role.on_change = self.reporter.changed.set
            await serve(self.pipeline, 0, None)
        else:
            self._role = owner = Owner(self.config, self.control, self.marks, self.bad) if self.config.workers else None
            tasks += await self._open_survey(stack, owner)
        if self._role:
            tasks.append(self._role.run)
            self.reporter.on_connect.append(self._role.on_connect)
            for topic, handler in self._role.routes.items():
                self.route(f"{self.config.mqtt.prefix}/{topic}", handler)
        return tasks + await self.outputs.open(stack)

    async def _open_survey(self, stack: contextlib.AsyncExitStack, owner: Owner | None) -> list[Task]:
        config, prefix = self.config, self.config.mqtt.prefix
        self.store = Store(await asyncio.to_thread(Database, Path(config.storage.dir)))
        stack.callback(self.store.close)
        self.keeper = keeper = MapKeeper(config, self.pipeline, self.store)
        keeper.on_change = self.reporter.changed.set
        if owner:
            keeper.on_map = owner.offer
        acknowledge = partial(self.control.publish, f"{prefix}/survey/ack", qos=1)
        self.desk = desk = SurveyDesk(config, self.store, self.marks, self.bad, acknowledge)
        desk.on_stored = keeper.poke
        desk.live_map = lambda: self.pipeline.map
        self.route(f"{prefix}/survey/sample", lambda topic, payload: desk.receive_sample(payload))
        self.route(f"{prefix}/survey/mark", lambda topic, payload: desk.receive_mark(payload))
        await keeper.start()
        return [desk.run, keeper.run]

    async def farewell(self) -> None:
        """Call it once the hot loop has stopped."""
        if self.desk:
            self.desk.abandon()
        await self.outputs.flush()
        await self.reporter.say_offline()

    def _receive(self, topic: str, payload: bytes, retained: bool) -> None:
        if payload and (route := self._routes.get(topic) or self._routes.get(topic.rpartition("/")[0])):
            handler, takes_retained = route
            if takes_retained or not retained:
                handler(topic, payload)
