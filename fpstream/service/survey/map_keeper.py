"""Keeps the live map current: rebuilds it when the survey or the traffic has news, and swaps in the newest."""

import asyncio
import contextlib
import math
import sqlite3
import time
from collections.abc import Callable
from pathlib import Path

from fpstream.config.schema import Config
from fpstream.model.errors import FpstreamError, MapError
from fpstream.pipeline.step import Pipeline
from fpstream.service.live_map import serve
from fpstream.service.logs import Sparing, log
from fpstream.service.survey import memo, rebuild
from fpstream.service.survey.rebuilder import run_rebuild
from fpstream.service.survey.store import Store
from fpstream.service.survey.traffic_keeper import TrafficKeeper
from fpstream.storage import maps, samples

POLL_S = 1.0  # commands change the store from other processes
QUIET_S = 0.5
EAGER_GROWTH = 1.25  # a survey that has grown this much, and gone quiet, does not wait for the rebuild interval
RETRY_S = 1.0, 300.0


class MapKeeper:
    def __init__(self, config: Config, pipeline: Pipeline, store: Store) -> None:
        self.config = config
        self._pipeline, self._store, self._site_key = pipeline, store, maps.site_key(pipeline.site)
        self._traffic = TrafficKeeper(pipeline, store.database.folder)
        self.on_change: Callable[[], None] = lambda: None
        self.on_map: Callable[[int, bytes], None] = lambda version, data: None
        self.counts = samples.Counts(0, 0, 0)
        self.error: str | None = None
        self.store_error: str | None = None
        self.rebuilds = {"ok": 0, "rejected": 0, "failed": 0}
        self.rebuild_s = 0.0
        self._newest: maps.Version | None = None
        self._damaged = False
        self._changed_s = self._built_s = self._retry_at_s = -math.inf
        self._retry_s, self._rejected_revision = RETRY_S[0], -1
        self._rebuilding: asyncio.Task[None] | None = None
        self._wake, self._log = asyncio.Event(), Sparing()

    @property
    def rebuilding(self) -> bool:
        return self._rebuilding is not None and not self._rebuilding.done()

    def poke(self) -> None:
        self._wake.set()

    async def start(self) -> None:
        await self._look()
        if not self._pipeline.map:
            await serve(self._pipeline, self._pipeline.version, None)

    async def run(self) -> None:
        with memo.new_file(self._store.database.folder) as memo_file:
            await self._keep_current(memo_file)

    async def _keep_current(self, memo_file: int | None) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                try:
                    await self._look()
                    self.store_error = None
                except FpstreamError as error:
                    self.store_error = str(error)
                    self._log.warn("look", "the store cannot be read", cause=str(error))
                stale = self._is_stale()
                if stale and not (self.rebuilding or self.store_error) and self._is_due(time.monotonic()):
                    self._rebuilding = tasks.create_task(self._rebuild(memo_file))
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(QUIET_S / 2 if stale else POLL_S):
                        await self._wake.wait()
                self._wake.clear()

    async def _look(self) -> None:
        def state(sql: sqlite3.Connection) -> tuple[samples.Counts, list[maps.Version], list[samples.Retired]]:
            return samples.counts(sql), maps.versions(sql), samples.retired(sql)

        counts, kept, retired = await self._store.run(state)
        if counts != self.counts:
            self.counts, self._changed_s = counts, time.monotonic()
            self.on_change()
        if kept and kept[0] != self._newest:
            self._newest = newest = kept[0]
            try:
                data = await asyncio.to_thread(maps.read, Path(self._store.database.folder), newest.version)
                if newest.samples and not data:
                    raise MapError("the stored map is empty")
                await serve(self._pipeline, newest.version, data)
                self._damaged, self.error = False, None
                self.on_map(newest.version, data)
            except MapError as error:
                self._damaged, self.error = True, f"map {newest.version}: {error}. Rebuilding it from the survey"
                self._pipeline.version = self._pipeline.version or newest.version
                log.warning("map unusable", cause=self.error)
            self.on_change()
        await self._traffic.switch(on=self.config.map.learn_from_traffic)
        self._traffic.retire(retired)

    def _is_stale(self) -> bool:
        return self._is_outdated() or (self._is_learning and self._traffic.has_news())

    def _is_outdated(self) -> bool:
        """For any reason but the traffic."""
        if self.counts.revision == self._rejected_revision:
            return False
        if not (newest := self._newest):
            return self.counts.samples > 0
        return (
            self.counts.revision != newest.revision
            or self._damaged
            or newest.site != self._site_key
            or self._must_unlearn
        )

    @property
    def _is_learning(self) -> bool:
        """Traffic does not undo a rollback."""
        return not (self._newest and self._newest.is_rollback)

    @property
    def _must_unlearn(self) -> bool:
        radio_map = self._pipeline.map
        return bool(
            radio_map and radio_map.header.traffic and self._is_learning and not self.config.map.learn_from_traffic
        )

    def _is_due(self, now_s: float) -> bool:
        newest = self._newest
        eager = not newest or self._damaged or newest.removals != self.counts.removals
        eager = eager or bool(newest and self.counts.samples > EAGER_GROWTH * newest.samples)
        eager = eager or self._must_unlearn or (self._is_learning and self._traffic.has_news(urgent=True))
        waited = now_s - self._built_s >= self.config.map.rebuild_every_s
        return now_s >= self._retry_at_s and (waited or (eager and now_s - self._changed_s >= QUIET_S))

    async def _rebuild(self, memo_file: int | None) -> None:
        started_s, revision, storage = time.monotonic(), self.counts.revision, self.config.storage
        self._built_s = started_s
        learns, is_for_traffic = self.config.map.learn_from_traffic, not self._is_outdated()
        has_news = self._traffic.has_news()
        await self._traffic.save()
        job = rebuild.Job(
            self._pipeline.site,
            storage.dir,
            storage.keep_maps,
            learns=learns,
            is_for_traffic=is_for_traffic,
            has_traffic_news=has_news,
            memo_file=memo_file,
        )
        code, cause = await run_rebuild(job)
        self.rebuild_s = time.monotonic() - started_s
        outcome = {0: "ok", rebuild.REJECTED: "rejected"}.get(code, "failed")
        self.rebuilds[outcome] += 1
        if outcome == "failed":  # perhaps by chance, so try again soon; a rejection waits for the survey to change
            self._built_s, self._retry_at_s = -math.inf, time.monotonic() + self._retry_s
            self._retry_s = min(2 * self._retry_s, RETRY_S[1])
        else:
            self._retry_s, self._rejected_revision = RETRY_S[0], revision if code else -1
        if code:
            self.error = cause
            log.warning(f"rebuild {outcome}; the old map stays live", cause=cause)
        self.on_change()
        self.poke()
