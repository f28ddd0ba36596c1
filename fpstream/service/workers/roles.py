"""What several workers of one site tell each other through the broker. Worker 0 owns the survey and the maps."""

import asyncio
import contextlib
import time
import zlib
from collections.abc import Callable

import msgspec

from fpstream.model.errors import BadMessageError, MapError
from fpstream.pipeline.step import Pipeline
from fpstream.service.logs import BadMessages, log
from fpstream.service.mqtt.link import Link
from fpstream.service.survey.map_keeper import serve
from fpstream.service.survey.marks import Marks, Scan
from fpstream.wire import mapchunks
from fpstream.wire.payloads import Parser
from fpstream.wire.survey import Mark, Sample, SampleChecker, parse_mark

ASK_S = 2.0
MAX_MAP_BYTES = 2 << 30


class Relayed(msgspec.Struct):
    """One scan that another worker collected for a mark."""

    mark: Mark
    readings: Scan


class Want(msgspec.Struct):
    has: int


_parse_relayed, _parse_want = Parser(Relayed), Parser(Want)


class Owner:
    def __init__(self, pipeline: Pipeline, link: Link, marks: Marks, bad: BadMessages) -> None:
        self._link, self._marks, self._bad, self._prefix = link, marks, bad, pipeline.config.mqtt.prefix
        self._check = SampleChecker(pipeline.site)
        self._map: tuple[int, bytes] | None = None
        self._wake = asyncio.Event()
        self.routes = {"survey/relay": self._receive_scan, "map/want": self._receive_want}

    def offer(self, version: int, data: bytes) -> None:
        self._map = version, data
        self._wake.set()

    def on_connect(self) -> None:
        self._wake.set()

    async def run(self) -> None:
        """Retained, so that a worker that restarts catches up even while this one is down."""
        sent = 0
        while True:
            await self._wake.wait()
            self._wake.clear()
            if self._map:
                version, data = self._map
                chunks = mapchunks.split(version, await asyncio.to_thread(zlib.compress, data, 1))
                for index, chunk in enumerate([*chunks, *[b""] * (sent - len(chunks))]):
                    await self._link.deliver(f"{self._prefix}/map/chunk/{index}", chunk, retain=True)
                sent = len(chunks)
                await asyncio.sleep(ASK_S / 2)

    def _receive_want(self, _topic: str, payload: bytes) -> None:
        with contextlib.suppress(BadMessageError):
            if self._map and _parse_want(payload).has != self._map[0]:
                self._wake.set()

    def _receive_scan(self, _topic: str, payload: bytes) -> None:
        try:
            relayed = _parse_relayed(payload)
            if (collection := self._marks.open.get(relayed.mark.device)) and (mark := collection.mark) == relayed.mark:
                collection.add(self._check(Sample(mark.id, mark.x, mark.y, relayed.readings)).readings)
        except BadMessageError as error:
            self._bad(None, error)


class Follower:
    def __init__(self, pipeline: Pipeline, link: Link, marks: Marks, bad: BadMessages) -> None:
        self._pipeline, self._link, self._marks, self._bad = pipeline, link, marks, bad
        self._prefix, self._joiner = pipeline.config.mqtt.prefix, mapchunks.Joiner()
        self.on_change: Callable[[], None] = lambda: None
        self._arrived: tuple[int, bytes] | None = None
        self._wake = asyncio.Event()
        self.routes = {"map/chunk/+": self._receive_chunk, "survey/mark": self._receive_mark}
        marks.on_scan = self._relay

    def on_connect(self) -> None:
        self._link.publish(f"{self._prefix}/map/want", msgspec.json.encode(Want(self._pipeline.version)))

    async def run(self) -> None:
        """Also says now and then which map it has, in case a chunk was lost."""
        while True:
            try:
                async with asyncio.timeout(ASK_S):
                    await self._wake.wait()
            except TimeoutError:
                self.on_connect()
            self._wake.clear()
            arrived, self._arrived = self._arrived, None
            if arrived:
                try:
                    data = await asyncio.to_thread(zlib.decompressobj().decompress, arrived[1], MAX_MAP_BYTES)
                    await serve(self._pipeline, arrived[0], data)
                    self.on_change()
                except (MapError, zlib.error) as error:
                    log.warning("map unusable", cause=str(error))

    def _receive_chunk(self, _topic: str, payload: bytes) -> None:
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
            elif mark.device not in marks.open and len(marks.open) < self._pipeline.config.limits.marks:
                collection, loop = marks.start(mark, time.monotonic()), asyncio.get_running_loop()
                loop.call_later(mark.seconds + marks.window_s, lambda: marks.finish(collection, time.monotonic()))

    def _relay(self, mark: Mark, scan: Scan) -> None:
        self._link.publish(f"{self._prefix}/survey/relay", msgspec.msgpack.encode(Relayed(mark, scan)), 1)
