"""Worker 0: it gathers all workers' fixes, for the page, the API, history and the proximity rules."""

import asyncio
import contextlib
import time
from pathlib import Path

import msgspec

from fpstream.config.schema import Config
from fpstream.model.errors import BadMessageError
from fpstream.model.fixes import Fix
from fpstream.pipeline.overview import Overview
from fpstream.pipeline.results import Consumer, Results
from fpstream.service.logs import BadMessages, Sparing
from fpstream.service.outputs.outbox import Outbox, Post
from fpstream.service.outputs.presence import FileShelf, PresenceKeeper
from fpstream.service.positioning import PAUSE_S
from fpstream.service.schedule import Every, Task
from fpstream.service.sightings import Sightings
from fpstream.storage.presence import PresenceFile
from fpstream.wire.payloads import is_id
from fpstream.wire.workers import DIGEST_S, WATCH_S, Watch, parse_digest

FIXES_A_STEP = 500  # a few milliseconds, after which the hot loop gets its turn
SKEW_S = 3600.0  # a fix that is further from now would spoil history


class Gatherer:
    def __init__(self, config: Config, post: Post, sightings: Sightings, bad: BadMessages) -> None:
        self._config, self._link, self._sightings, self._bad = config, post.link, sightings, bad
        self._overview = Overview(config.pipeline)
        self._shelf = FileShelf(PresenceFile(Path(config.storage.dir), "site"))
        self.presence = PresenceKeeper(self._shelf, Outbox(post, f"{post.prefix}/bookmark/site"))
        self.consumers: list[Consumer] = []
        self.routes = {"site/digest": self._receive_digest}
        self._latest: dict[str, Fix] = {}
        self._watched: list[str] = []
        self._asks, self._log = Every(WATCH_S), Sparing()

    @property
    def _is_wanted(self) -> bool:
        return bool(self._config.http.listen or self._config.history or self._config.proximity)

    def configure(self, config: Config) -> None:
        self._config = config
        self._overview.configure(config.pipeline)

    async def open(self, stack: contextlib.AsyncExitStack) -> list[Task]:
        stack.callback(self._shelf.close)
        self._overview.attendance.devices.listen_anew(time.monotonic())
        await self.presence.restore(self._overview.attendance)
        return [self._run, self.presence.run]

    def note(self, results: Results, _now_s: float) -> None:
        """This worker's own."""
        if self._is_wanted:
            self._latest |= {fix.device: fix for fix in results.unthinned}

    async def _run(self) -> None:
        devices = self._overview.attendance.devices
        while True:
            now_s = time.monotonic()
            if self._link.is_deaf or now_s - devices.heard_until_s > PAUSE_S + DIGEST_S:
                devices.listen_anew(now_s)
            self._ask(now_s)
            fixes, self._latest = list(self._latest.values()), {}
            for first in range(0, len(fixes) or 1, FIXES_A_STEP):
                self._step(fixes[first : first + FIXES_A_STEP])
                await asyncio.sleep(0)
            await asyncio.sleep(DIGEST_S if self._is_wanted else PAUSE_S)

    def _ask(self, now_s: float) -> None:
        before, self._watched = set(self._watched), self._sightings.watched
        if self._is_wanted and (self._asks.take_turn(now_s) or not before.issuperset(self._watched)):
            self._link.publish(f"{self._config.mqtt.prefix}/site/watch", msgspec.json.encode(Watch(self._watched)))

    def _step(self, fixes: list[Fix]) -> None:
        now_s = time.monotonic()
        try:
            results = self._overview.step(fixes, now_s, time.time() - now_s)
            for consumer in (self.presence.note, *self.consumers):
                consumer(results, now_s)
        except Exception:  # it must not end this worker's fixes
            self._log.warn("failure", "the overview failed on some fixes", exc_info=True)

    def _receive_digest(self, _topic: str, payload: bytes) -> None:
        try:
            digest, t = parse_digest(payload), time.time()
            if not all(is_id(fix.device) and abs(fix.t - t) < SKEW_S for fix in digest.fixes):
                raise BadMessageError("field", "a worker's fix has a bad id, or its clock is over an hour off")
        except BadMessageError as error:
            self._bad(None, error)
            return
        self._sightings.merge(digest)
        if len(self._latest) < self._config.limits.devices:
            self._latest |= {fix.device: fix for fix in digest.fixes}
