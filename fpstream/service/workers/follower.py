"""Every worker but 0: it takes its map from the broker, and relays what it collects for marks."""

import asyncio
import contextlib
import math
import time
import zlib
from collections.abc import Callable

import msgspec

from fpstream.config.schema import Config
from fpstream.model.errors import BadMessageError, MapError
from fpstream.pipeline.step import Pipeline
from fpstream.service.live_map import serve
from fpstream.service.logs import BadMessages, log
from fpstream.service.mqtt.link import Link
from fpstream.service.survey.marks import Marks, Scan
from fpstream.wire import mapchunks
from fpstream.wire.survey import Mark, parse_mark
from fpstream.wire.workers import ASK_S, Relayed, Want

MAX_MAP_BYTES = 2 << 30  # unpacked; above what the limit on a map's cells allows
QUIET_S = 0.5  # the broker has sent what it retains of a map once no chunk has come for this long


class Follower:
    def __init__(self, config: Config, pipeline: Pipeline, link: Link, marks: Marks, bad: BadMessages) -> None:
        self._pipeline, self._link, self._marks, self._bad = pipeline, link, marks, bad
        self._prefix, self._max_marks = config.mqtt.prefix, config.limits.marks
        self._joiner = mapchunks.Joiner()
        self.on_change: Callable[[], None] = lambda: None
        self._arrived: tuple[int, bytes] | None = None
        self._wake = asyncio.Event()
        self.routes = {"map/chunk/+": self._receive_chunk, "survey/mark": self._receive_mark}
        marks.on_scan = self._relay
        self._quiet_from_s = math.inf
        self._is_loading = self._has_caught_up = False

    @property
    def has_caught_up(self) -> bool:
        """It has had the map that there was when it started, if any. Until then its fixes would be worse."""
        is_busy = self._arrived or self._is_loading or time.monotonic() < self._quiet_from_s
        self._has_caught_up |= self._pipeline.version > 0 or not is_busy
        return self._has_caught_up

    def on_connect(self) -> None:
        self._quiet_from_s = time.monotonic() + QUIET_S
        self._ask()

    def _ask(self) -> None:
        self._link.publish(f"{self._prefix}/map/want", msgspec.json.encode(Want(self._pipeline.version)))

    async def run(self) -> None:
        """Also says now and then which map it has, in case a chunk was lost."""
        while True:
            try:
                async with asyncio.timeout(ASK_S):
                    await self._wake.wait()
            except TimeoutError:
                self._ask()
            self._wake.clear()
            arrived, self._arrived = self._arrived, None
            if arrived:
                (version, packed), self._is_loading = arrived, True
                try:
                    data = await asyncio.to_thread(zlib.decompressobj().decompress, packed, MAX_MAP_BYTES)
                    await serve(self._pipeline, version, data)
                    self.on_change()
                except (MapError, zlib.error) as error:
                    log.warning("map unusable", cause=str(error))
                self._is_loading = False

    def _receive_chunk(self, _topic: str, payload: bytes) -> None:
        self._quiet_from_s = time.monotonic() + QUIET_S
        try:
            self._arrived = self._joiner.add(payload) or self._arrived
            self._wake.set()
        except (BadMessageError, MapError) as error:
            self._bad(None, BadMessageError("map", str(error)))

    def _receive_mark(self, _topic: str, payload: bytes) -> None:
        with contextlib.suppress(BadMessageError):  # the owner answers
            mark, marks = parse_mark(payload), self._marks
            if mark.cancel:
                marks.open.pop(mark.device, None)
            elif mark.device not in marks.open and len(marks.open) < self._max_marks:
                collection, loop = marks.start(mark, time.monotonic()), asyncio.get_running_loop()
                loop.call_at(collection.end_s, marks.finish, collection)

    def _relay(self, mark: Mark, scan: Scan) -> None:
        self._link.publish(f"{self._prefix}/survey/relay", msgspec.msgpack.encode(Relayed(mark, scan)), 1)
