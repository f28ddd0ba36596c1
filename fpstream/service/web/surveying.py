"""The page's part in a survey: marks and their fate, the places so far, and where to go next."""

import asyncio
import time
from collections import deque
from typing import Annotated, NamedTuple

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from fpstream.model.errors import BadMessageError
from fpstream.model.site import Floor, Id, Metres
from fpstream.model.suggestions import Place, first_apart, is_apart, room_m
from fpstream.service.daemon import Daemon
from fpstream.service.survey.desk import SurveyDesk
from fpstream.service.survey.store import Store
from fpstream.service.web.guard import RefusalError, as_json
from fpstream.storage import removal, samples
from fpstream.wire.payloads import Parser
from fpstream.wire.survey import Ack, parse_mark

MAX_PLACES = 20_000
REMEMBERED_CANCELS = 256
HELD_S = 120.0  # a place stays a surveyor's for this long after their page last asked, since a phone goes to sleep


class _Asking(Struct):
    surveyor: Id
    floor: Floor
    skipped: Annotated[list[tuple[Metres, Metres, Floor]], Meta(max_length=200)] = []


class _Removal(Struct):
    """Of a mark, or else of a place."""

    mark: Id | None = None
    place: tuple[Metres, Metres, Floor] | None = None


class _Held(NamedTuple):
    place: Place
    asked_s: float
    samples: int  # in the survey, when it was given


_parse_asking, _parse_removal = Parser(_Asking), Parser(_Removal)


class Surveying:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._held: dict[str, _Held] = {}  # by surveyor
        self._cancelled: deque[str] = deque(maxlen=REMEMBERED_CANCELS)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/api/mark", self._mark),
            web.get("/api/mark/{id}", self._fate),
            web.get("/api/places", self._places),
            web.post("/api/remove", self._remove),
            web.post("/api/suggestion", self._suggestion),
        ]

    def _owned(self) -> tuple[SurveyDesk, Store]:
        if not (self._daemon.desk and self._daemon.store):
            raise RefusalError(409, "only worker 0 has the survey")
        return self._daemon.desk, self._daemon.store

    async def _mark(self, request: web.Request) -> web.Response:
        """A request can be held up or sent twice. It must not start a mark once the surveyor may have walked on."""
        desk, _ = self._owned()
        config = self._daemon.config
        try:
            mark = parse_mark(await request.read())
        except BadMessageError as error:
            return as_json(Ack(None, False, str(error)), 400)
        is_late = time.time() > float(request.query.get("not_after", "inf"))
        if mark.cancel:
            self._cancelled.append(mark.id)
        elif (is_late or mark.id in self._cancelled) and not desk.progress(mark.id):
            return as_json(await desk.outcome(mark.id) or Ack(mark.id, False, "it came too late. Record again"))
        if config.workers:  # the device may be another worker's
            self._daemon.control.publish(f"{config.mqtt.prefix}/survey/mark", msgspec.json.encode(mark), 1)
        return as_json(await asyncio.shield(desk.mark(mark)))

    async def _fate(self, request: web.Request) -> web.Response:
        """Unlike a mark that is sent again, this can never start a recording."""
        desk, _ = self._owned()
        name = request.match_info["id"]
        if progress := desk.progress(name):
            return as_json({"running": progress})
        return as_json({"ack": await desk.outcome(name)})

    async def _places(self, _request: web.Request) -> web.Response:
        _, store = self._owned()
        return as_json(await store.run(lambda sql: samples.places(sql, MAX_PLACES)))

    async def _remove(self, request: web.Request) -> web.Response:
        desk, store = self._owned()
        asked = _parse_removal(await request.read())
        mark, place = asked.mark, asked.place
        if mark:
            removed = await store.run(lambda sql: removal.remove_mark(sql, mark), write=True)
        else:
            removed = await store.run(lambda sql: removal.remove_place(sql, *place), write=True) if place else 0
        desk.on_stored()
        return as_json({"removed": removed})

    async def _suggestion(self, request: web.Request) -> web.Response:
        """It stays the same while the surveyor walks there, and no other is sent near it."""
        desk, store = self._owned()
        asking = _parse_asking(await request.read())
        status, held = self._daemon.status(), self._held.get(asking.surveyor)
        known = min(status.map_samples, held.samples) if held else status.map_samples
        lately = await store.run(lambda sql: samples.places_after(sql, known))
        now_s, room = time.monotonic(), room_m(status.next_places)
        self._held = {name: its for name, its in self._held.items() if now_s - its.asked_s < HELD_S}
        self._held.pop(asking.surveyor, None)
        taken = [*lately, *asking.skipped, *(its.place for its in self._held.values())]
        if held and held.place[2] == asking.floor and is_apart(held.place, taken, room / 2):
            self._held[asking.surveyor] = held._replace(asked_s=now_s)
        elif place := first_apart(status.next_places, [*taken, *desk.places], asking.floor):
            self._held[asking.surveyor] = _Held(place, now_s, status.samples)
        held = self._held.get(asking.surveyor)
        return as_json(held and held.place)
