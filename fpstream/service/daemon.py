"""One config's worth of daemon: the parts, wired together, and the status that they add up to."""

import asyncio
import contextlib
import time
import zlib
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from pathlib import Path

import msgspec

from fpstream.config.schema import Config
from fpstream.pipeline.step import Pipeline
from fpstream.service import systemd
from fpstream.service.live_map import serve
from fpstream.service.logs import BadMessages, log
from fpstream.service.mqtt.link import Link
from fpstream.service.mqtt.login import Login
from fpstream.service.outputs.publisher import Publisher
from fpstream.service.positioning import Positioning
from fpstream.service.survey.desk import SurveyDesk
from fpstream.service.survey.map_keeper import MapKeeper
from fpstream.service.survey.marks import Marks
from fpstream.service.survey.store import Store
from fpstream.service.workers.follower import Follower
from fpstream.service.workers.owner import Owner
from fpstream.storage.database import Database
from fpstream.wire.readings import ReadingDecoder
from fpstream.wire.status import OFFLINE, Status, status_topic

STATUS_GAP_S = 0.21  # under five a second, as the protocol promises
STATUS_POLL_S = 1.0  # findings change with no signal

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
        # Fixed client ids make the broker end a dead connection, and publish its will, before the new one speaks.
        name = f"fpstream-{zlib.crc32(prefix.encode()):08x}-{worker}"
        self.readings = Link(
            login, f"{name}r", [(topic, 0) for topic in decoder.filters], self.positioning.receive, sheds=True
        )
        self._filters: list[tuple[str, int]] = []
        self._routes: dict[str, Route] = {}
        self.control = Link(login, f"{name}c", self._filters, self._receive)
        self.positioning.links = [self.readings, self.control]
        self._status_topic = status_topic(config, worker)
        self.control.will = self._status_topic, OFFLINE
        self.output = Publisher(config, self.control, self._status_topic)
        self.marks = Marks(config, self.pipeline.intake.liveness)
        self.positioning.on_batches.append(self.marks.observe)
        self.positioning.on_results.append(self.output)
        self.store: Store | None = None
        self.desk: SurveyDesk | None = None
        self.keeper: MapKeeper | None = None
        self._role: Owner | Follower | None = None
        self.changed, self.online = asyncio.Event(), asyncio.Event()
        self.readings.on_change = self.control.on_change = self.changed.set
        if trackers := self.output.trackers:
            self.route(trackers.birth_topic, lambda topic, payload: self.output.announce())

    @property
    def connected(self) -> bool:
        return self.control.connected and not self.readings.error

    def route(self, topic: str, handler: Route, qos: int = 1) -> None:
        self._filters.append((topic, qos))
        self._routes[topic.removesuffix("/+")] = handler

    def reconfigure(self, config: Config) -> None:
        self.config = config
        self.pipeline.configure(config.pipeline)
        self.output.settings = config.output
        if self.keeper:
            self.keeper.config = config

    def status(self) -> Status:
        pipeline, keeper = self.pipeline, self.keeper
        status = Status("online", pipeline.version, ap_problems=pipeline.findings(time.monotonic()))
        if pipeline.map:
            header = pipeline.map.header
            status.samples = status.map_samples = header.samples
            status.held_out_error_m, status.next_places = header.quality.mean_m, header.quality.next_places
            status.suspect_sessions = header.quality.suspect_sessions
        if keeper and self.desk:
            status.samples, status.map_error, status.store_error = keeper.counts.samples, keeper.error, self.desk.error
        return status

    async def open(self, stack: contextlib.AsyncExitStack) -> list[Task]:
        """Take hold of all that can fail, and load the stored map. Returns the tasks to run."""
        tasks: list[Task] = [self.positioning.run, self.readings.run, self.control.run, self._keep_status]
        if self.worker:
            self._role = Follower(self.config, self.pipeline, self.control, self.marks, self.bad)
            self._role.on_change = self.changed.set
            await serve(self.pipeline, 0, None)
        else:
            self._role = owner = Owner(self.config, self.control, self.marks, self.bad) if self.config.workers else None
            tasks += await self._open_survey(stack, owner)
        if self._role:
            tasks.append(self._role.run)
            for topic, handler in self._role.routes.items():
                self.route(f"{self.config.mqtt.prefix}/{topic}", handler)
        return tasks

    async def _open_survey(self, stack: contextlib.AsyncExitStack, owner: Owner | None) -> list[Task]:
        config, prefix = self.config, self.config.mqtt.prefix
        self.store = Store(await asyncio.to_thread(Database, Path(config.storage.dir)))
        stack.callback(self.store.close)
        self.keeper = keeper = MapKeeper(config, self.pipeline, self.store)
        keeper.on_change = self.changed.set
        if owner:
            keeper.on_map = owner.offer
        acknowledge = partial(self.control.publish, f"{prefix}/survey/ack", qos=1)
        self.desk = desk = SurveyDesk(config, self.store, self.marks, self.bad, acknowledge)
        desk.on_stored = keeper.poke
        self.route(f"{prefix}/survey/sample", lambda topic, payload: desk.receive_sample(payload))
        self.route(f"{prefix}/survey/mark", lambda topic, payload: desk.receive_mark(payload))
        await keeper.start()
        return [desk.run, keeper.run]

    def farewell(self) -> Awaitable[bool]:
        if self.desk:
            self.desk.abandon()
        return self.control.deliver(self._status_topic, OFFLINE, retain=True)

    def _receive(self, topic: str, payload: bytes, retained: bool) -> None:
        """A retained sample or mark is an old order; only a map is meant to be kept by the broker."""
        exact = self._routes.get(topic)
        if payload and not (exact and retained) and (handler := exact or self._routes.get(topic.rpartition("/")[0])):
            handler(topic, payload)

    async def _keep_status(self) -> None:
        sent, connection, said, problems = b"", 0, "", set[tuple[str, str]]()
        while True:
            self.changed.clear()
            status = self.status()
            for finding in status.ap_problems:
                if (finding.ap, finding.problem) not in problems:
                    log.warning("AP problem", ap=finding.ap, problem=finding.problem, detail=str(finding))
            problems = {(finding.ap, finding.problem) for finding in status.ap_problems}
            if self.connected:
                if connection != self.control.connections:
                    sent, connection = b"", self.control.connections
                    self.output.announce()
                    if self._role:
                        self._role.on_connect()
                payload = msgspec.json.encode(status)
                if payload != sent and self.control.publish(self._status_topic, payload, 1, retain=True) is not None:
                    sent = payload
                self.online.set()
            summary = f"online; map {status.map} from {status.map_samples} of {status.samples} samples"
            summary += f"; {len(problems)} AP problems" if problems else ""
            if said != (line := self.control.error or self.readings.error or summary):
                systemd.notify(f"STATUS={(said := line)}")
            await asyncio.sleep(STATUS_GAP_S)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(STATUS_POLL_S):
                    await self.changed.wait()
