"""All that one of a site's several workers does beyond what a single daemon does, wired together."""

import contextlib
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from fpstream.config.schema import Config, Workers
from fpstream.model.errors import BadMessageError
from fpstream.pipeline.devices import Device
from fpstream.pipeline.findings import Finding
from fpstream.service.logs import BadMessages
from fpstream.service.mqtt.link import Link
from fpstream.service.mqtt.login import Login
from fpstream.service.mqtt.router import Route, Router
from fpstream.service.outputs.all import Outputs
from fpstream.service.outputs.status import Reporter
from fpstream.service.positioning import Positioning
from fpstream.service.schedule import Task
from fpstream.service.sightings import Sightings
from fpstream.service.survey.marks import Marks
from fpstream.service.workers.deputy import Deputy
from fpstream.service.workers.follower import Follower
from fpstream.service.workers.gatherer import Gatherer
from fpstream.service.workers.informant import Informant
from fpstream.service.workers.owner import Owner
from fpstream.wire.status import Status, findings_of_all, parse_status, unserved

if TYPE_CHECKING:
    from fpstream.service.workers.leases.holder import Holder


class Parts(NamedTuple):
    """Of the daemon."""

    control: Link
    readings: Link
    router: Router
    positioning: Positioning
    outputs: Outputs
    reporter: Reporter
    marks: Marks
    sightings: Sightings
    bad: BadMessages


class Team:
    def __init__(self, config: Config, settings: Workers, worker: int, parts: Parts) -> None:
        self._prefix, self._settings, self._worker, self._parts = config.mqtt.prefix, settings, worker, parts
        self.on_released: list[Callable[[list[Device]], None]] = [parts.outputs.release]
        self._tasks: list[Task] = []
        self._others: dict[str, Status] = {}  # by topic
        self.owner: Owner | None = None
        self.gatherer: Gatherer | None = None
        self._follower: Follower | None = None
        self._deputy: Deputy | None = None
        self._holder: Holder | None = None
        if worker:
            self._follow(config)
        else:
            self._lead(config)
        if settings.nats_urls:
            self._hold_leases(config)

    def configure(self, config: Config) -> None:
        if self.gatherer:
            self.gatherer.configure(config)

    async def open(self, stack: contextlib.AsyncExitStack) -> list[Task]:
        return self._tasks + (await self.gatherer.open(stack) if self.gatherer else [])

    async def leave(self) -> None:
        if self._holder:
            await self._holder.leave()
        if self.gatherer:
            await self.gatherer.presence.flush()

    def add_to(self, status: Status) -> None:
        status.partitions = sorted(self._parts.positioning.decode.partitions or ())
        status.lease_error = self._holder.error if self._holder else None
        if self.gatherer:
            status.store_error = status.store_error or self.gatherer.presence.error

    def findings(self, own: Status) -> list[Finding]:
        """On worker 0, those of the whole site."""
        return findings_of_all([own, *self._others.values()])

    def shortfall(self, own: Status) -> str | None:
        return None if self._worker else unserved([own, *self._others.values()], self._settings.partitions)

    def _lead(self, config: Config) -> None:
        parts = self._parts
        self.owner = Owner(config, parts.control, parts.marks, parts.bad)
        self.gatherer = Gatherer(config, parts.outputs.post, parts.sightings, parts.bad)
        self._route(self.owner.routes | {"status/+": self._receive_status})
        self._route(self.gatherer.routes)
        parts.router.add(f"{self._prefix}/bookmark/site", parts.outputs.post.receive_bookmark, retained=True)
        parts.positioning.on_results.append(self.gatherer.note)
        parts.reporter.on_connect.append(self.owner.on_connect)
        self._tasks.append(self.owner.run)

    def _follow(self, config: Config) -> None:
        parts = self._parts
        self._follower = follower = Follower(config, parts.positioning.pipeline, parts.control, parts.marks, parts.bad)
        follower.on_change = parts.reporter.changed.set
        informant = Informant(self._prefix, parts.control, parts.sightings)
        self._route(follower.routes)
        self._route(informant.routes)
        parts.positioning.on_results.append(informant.note)
        parts.reporter.on_connect.append(follower.on_connect)
        self.on_released.append(informant.forget)
        self._tasks += [follower.run, informant.run]

    def _hold_leases(self, config: Config) -> None:
        from fpstream.service.workers.leases.holder import Holder  # noqa: PLC0415 - nats-py is an extra
        from fpstream.service.workers.leases.shares import Shares  # noqa: PLC0415

        parts = self._parts
        shares = Shares(parts.positioning.pipeline, parts.outputs)
        shares.on_change = lambda released: self._serve(shares.served, released)
        parts.positioning.on_results.append(shares.note)
        self._holder = Holder(self._settings, self._worker, Login.of(config.mqtt), parts.control, shares)
        self._holder.is_fit, self._holder.on_members = self._is_fit, self._note_members
        self._tasks.append(self._holder.run)
        self._route({"bookmark/part/+": parts.outputs.post.receive_bookmark})
        if self._worker:
            self._deputy = Deputy(self._prefix, parts.control)
            self._route(self._deputy.routes)

    def _route(self, routes: Mapping[str, Route]) -> None:
        for topic, handler in routes.items():
            self._parts.router.add(f"{self._prefix}/{topic}", handler)

    def _is_fit(self) -> bool:
        is_deaf = self._parts.control.is_deaf or self._parts.readings.is_deaf
        return not is_deaf and (not self._follower or self._follower.has_caught_up)

    def _serve(self, partitions: frozenset[int], released: list[Device]) -> None:
        parts = self._parts
        parts.positioning.decode.partitions = partitions
        parts.readings.refilter([(topic, 0) for topic in parts.positioning.decode.filters])
        parts.reporter.changed.set()
        for callback in self.on_released:
            callback(released)

    def _note_members(self, workers: list[int]) -> None:
        self._parts.outputs.follow(min(workers))
        if self._deputy and min(workers) == self._worker:
            self._deputy.answer()

    def _receive_status(self, topic: str, payload: bytes) -> None:
        number = topic.rpartition("/")[2]
        if number.isdecimal() and number != "0" and int(number[:5]) in self._settings.numbers:
            with contextlib.suppress(BadMessageError):
                self._others[topic] = parse_status(payload)
