"""The public HTTP API. Each answer's docstring and types are its description in the OpenAPI file."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from itertools import islice
from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta, field

from fpstream.model.past import Dwell, Extent, Occupancy, PastFix
from fpstream.model.site import Floor, Id, Strict
from fpstream.model.times import parse_period, parse_time
from fpstream.service.daemon import Daemon
from fpstream.service.web.guard import RefusalError
from fpstream.service.web.last_known import LastKnown, Whereabouts
from fpstream.storage.history.reading import Past

ROOT = "/api/v1"
MAX_TRACK = 20_000  # fixes, which take 10 ms to encode
READERS = 2  # of history at once

Time = Annotated[str, Meta(description="ISO 8601 or Unix seconds. With no offset, the daemon's local time.")]
T = TypeVar("T")


class Nothing(Strict, frozen=True):
    pass


class Which(Strict, frozen=True):
    state: Literal["present", "lost"] | None = None
    kind: str | None = None
    zone: Id | None = None
    floor: Floor | None = None


class One(Strict, frozen=True):
    device: Id


class Moment(Strict, frozen=True):
    at: Time
    device: Id | None = None


class Period(Strict, frozen=True, kw_only=True):
    start: Time | None = field(default=None, name="from")
    end: Time | None = field(default=None, name="to")

    @property
    def times(self) -> tuple[float, float]:
        return parse_period(self.start, self.end, time.time())


class Way(Period, frozen=True):
    device: Id


class Stays(Period, frozen=True):
    device: Id | None = None
    zone: Id | None = None


class Area(Period, frozen=True):
    floor: Floor = 0
    cell_m: Annotated[float, Meta(ge=0.1, le=100)] = 1.0


class Api:
    def __init__(self, daemon: Daemon, known: LastKnown) -> None:
        self._daemon, self._known, self._readers = daemon, known, asyncio.Semaphore(READERS)

    async def devices(self, which: Which) -> list[Whereabouts]:
        """The last known position of every device that is present, or was lost within a day."""
        self._check_zone(which.zone)
        if which.kind and all(table.kind != which.kind for table in self._daemon.config.devices):
            raise RefusalError(400, f"no [[device]] table has the kind {which.kind!r}")
        return [
            its
            for its in self._known.all(time.time())
            if which.state in (None, its.state)
            and which.kind in (None, its.fix.kind)
            and which.floor in (None, its.fix.floor)
            and which.zone in (None, *its.fix.zones)
        ]

    async def device(self, one: One) -> Whereabouts:
        """One device's last known position."""
        if not (found := self._known.of(one.device, time.time())):
            raise RefusalError(404, f"{one.device} has had no fix within a day, or since the daemon started")
        return found

    async def extent(self, _: Nothing) -> Extent:
        """The time that history covers."""
        return await self._from_history(Past.extent)

    async def where(self, moment: Moment) -> list[PastFix]:
        """The last fix by then of each device that was on the site, or of that one."""
        at = parse_time(moment.at, time.time())
        return await self._from_history(lambda past: past.where(at, moment.device))

    async def track(self, way: Way) -> list[PastFix]:
        """A device's first 20,000 stored fixes of a period. That ends now and lasts a day, unless given."""
        return await self._from_history(lambda past: list(islice(past.track(way.device, *way.times), MAX_TRACK)))

    async def dwell(self, stays: Stays) -> list[Dwell]:
        """How long each device stayed in each zone, and on the site."""
        dwells = await self._from_history(lambda past: past.dwell(*stays.times, stays.device, stays.zone))
        if not dwells:  # else it may be a zone of an earlier config
            self._check_zone(stays.zone)
        return dwells

    async def occupancy(self, area: Area) -> Occupancy:
        """The time that all devices have spent in each square of a floor."""
        return await self._from_history(lambda past: past.occupancy(*area.times, area.floor, area.cell_m))

    def _check_zone(self, name: str | None) -> None:
        if name and all(zone.id != name for zone in self._daemon.config.zones):
            raise RefusalError(400, f"there is no zone {name!r}")

    async def _from_history(self, ask: Callable[[Past], T]) -> T:
        if not (config := self._daemon.config).history:
            raise RefusalError(404, "history is off. Add a [history] table to the config")
        if self._daemon.worker:
            raise RefusalError(404, "only worker 0 has history")
        async with self._readers:
            return await asyncio.to_thread(lambda: ask(Past(config)))


Answer = Callable[[Api, Any], Awaitable[object]]
ANSWERS: dict[str, Answer] = {
    "/devices": Api.devices,
    "/devices/{device}": Api.device,
    "/history": Api.extent,
    "/history/where": Api.where,
    "/history/track": Api.track,
    "/history/dwell": Api.dwell,
    "/history/occupancy": Api.occupancy,
}
