"""One config's worth of daemon: the parts, wired together, and the status that they add up to."""

import asyncio
import contextlib
import time
import zlib
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from fpstream.config.schema import Config
from fpstream.pipeline.findings import Finding
from fpstream.pipeline.settings import Settings
from fpstream.pipeline.step import Pipeline
from fpstream.pipeline.zones.crossing import Zones
from fpstream.service.live_map import rematch, serve
from fpstream.service.logs import BadMessages
from fpstream.service.mqtt.link import Link
from fpstream.service.mqtt.login import Login
from fpstream.service.mqtt.router import Router
from fpstream.service.outputs.all import Outputs
from fpstream.service.outputs.status import Reporter
from fpstream.service.positioning import Positioning
from fpstream.service.schedule import Task
from fpstream.service.sightings import Sightings
from fpstream.service.survey.desk import SurveyDesk
from fpstream.service.survey.map_keeper import MapKeeper
from fpstream.service.survey.marks import Marks
from fpstream.service.survey.store import Store
from fpstream.service.workers.team import Parts, Team
from fpstream.storage.database import Database
from fpstream.wire.readings import ReadingDecoder
from fpstream.wire.status import OFFLINE, Status


class Daemon:
    """Readings have a connection of their own, so that shedding them can never cost survey data."""

    def __init__(self, config: Config, worker: int) -> None:
        self.config, self.worker = config, worker
        prefix, login, workers = config.mqtt.prefix, Login.of(config.mqtt), config.workers
        self.bad = BadMessages(config.site.ap_ids)
        self.pipeline = Pipeline(_own_settings(config), self.bad)
        decoder = ReadingDecoder(config, self.bad, workers.fixed_share(worker) if workers else None)
        self.positioning = Positioning(self.pipeline, decoder)
        # Fixed client ids make the broker end a dead connection when the new one comes.
        name = f"fpstream-{zlib.crc32(prefix.encode()):08x}-{worker}"
        self.readings = Link(
            login, f"{name}r", [(topic, 0) for topic in decoder.filters], self.positioning.receive, sheds=True
        )
        router = Router(config.subscription_qos)
        self.route = router.add
        self.control = Link(login, f"{name}c", router.filters, router)
        self.positioning.links = [self.readings, self.control]
        self.reporter = Reporter(config, worker, self.pipeline, (self.control, self.readings), self.status)
        self.control.will = self.reporter.topic, OFFLINE
        self.readings.on_change = self.control.on_change = self.reporter.changed.set
        self.route(self.reporter.topic, self.reporter.receive_echo)
        self.outputs = Outputs(config, worker, self.pipeline, self.control, self.route)
        self.positioning.on_results += self.outputs.consumers
        self.reporter.on_connect.append(self.outputs.announce)
        self.marks, self.sightings = Marks(config, self.pipeline.intake), Sightings(self.pipeline)
        self.positioning.on_batches += [self.marks.observe, self.sightings.note]
        self.team = Team(config, workers, worker, self._parts(router)) if workers else None
        gatherer = self.team.gatherer if self.team else None
        self.on_overview = gatherer.consumers if gatherer else self.positioning.on_results  # as much as it sees
        self.on_overview.append(self.outputs.history.note)
        self.configured_at = time.time()
        self.config_error: str | None = None  # why the last reload failed
        self.store: Store | None = None
        self.desk: SurveyDesk | None = None
        self.keeper: MapKeeper | None = None

    @property
    def connected(self) -> bool:
        return self.reporter.connected and not self.reporter.access_error

    async def reconfigure(self, config: Config) -> None:
        """Take up what changes in place. The slow parts are made on another thread."""
        pipeline = self.pipeline
        zones = await asyncio.to_thread(Zones, config.zones, config.site.bounds)
        pipeline.configure(_own_settings(config), zones)
        if config.matching != self.config.matching:
            await rematch(pipeline)
        self.config, self.configured_at = config, time.time()
        self.outputs.configure(config)
        if self.team:
            self.team.configure(config)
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
        if self.team:
            self.team.add_to(status)
        return status

    async def open(self, stack: contextlib.AsyncExitStack) -> list[Task]:
        """Take hold of all that can fail, and load the stored map. Returns the tasks to run beside the hot loop."""
        tasks: list[Task] = [self.readings.run, self.control.run, self.reporter.run]
        self.pipeline.listen_anew(time.monotonic())
        if self.worker:
            await serve(self.pipeline, 0, None)
        else:
            tasks += await self._open_survey(stack)
        if self.team:
            tasks += await self.team.open(stack)
        return tasks + await self.outputs.open(stack)

    async def _open_survey(self, stack: contextlib.AsyncExitStack) -> list[Task]:
        config, prefix = self.config, self.config.mqtt.prefix
        self.store = Store(await asyncio.to_thread(Database, Path(config.storage.dir)))
        stack.callback(self.store.close)
        self.keeper = keeper = MapKeeper(config, self.pipeline, self.store)
        keeper.on_change = self.reporter.changed.set
        if self.team and self.team.owner:
            keeper.on_map = self.team.owner.offer
        acknowledge = partial(self.control.publish, f"{prefix}/survey/ack", qos=1)
        self.desk = desk = SurveyDesk(config, self.store, self.marks, self.bad, acknowledge)
        desk.on_stored = keeper.poke
        desk.why_unheard = lambda device: self.pipeline.roster.why_unheard(device)
        desk.live_map = lambda: self.pipeline.map
        self.route(f"{prefix}/survey/sample", lambda topic, payload: desk.receive_sample(payload))
        self.route(f"{prefix}/survey/mark", lambda topic, payload: desk.receive_mark(payload))
        await keeper.start()
        return [desk.run, keeper.run]

    async def farewell(self) -> None:
        """Call it once the hot loop has stopped."""
        if self.desk:
            self.desk.abandon()
        if self.team:
            await self.team.leave()
        await self.outputs.flush()
        await self.reporter.say_offline()

    def _parts(self, router: Router) -> Parts:
        return Parts(
            control=self.control,
            readings=self.readings,
            router=router,
            positioning=self.positioning,
            outputs=self.outputs,
            reporter=self.reporter,
            marks=self.marks,
            sightings=self.sightings,
            bad=self.bad,
        )


def _own_settings(config: Config) -> Settings:
    """With workers, the proximity rules are applied where all their fixes meet."""
    return replace(config.pipeline, proximity=()) if config.workers else config.pipeline
