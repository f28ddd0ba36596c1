"""Worker 0: it hands out the live map, and takes in what the others collected for marks."""

import asyncio
import contextlib
import zlib

from fpstream.config.schema import Config
from fpstream.model.errors import BadMessageError
from fpstream.service.logs import BadMessages
from fpstream.service.mqtt.link import Link
from fpstream.service.survey.marks import Marks
from fpstream.wire import mapchunks
from fpstream.wire.survey import Sample, SampleChecker
from fpstream.wire.workers import ASK_S, parse_relayed, parse_want


class Owner:
    def __init__(self, config: Config, link: Link, marks: Marks, bad: BadMessages) -> None:
        self._link, self._marks, self._bad, self._prefix = link, marks, bad, config.mqtt.prefix
        self._check = SampleChecker(config.site)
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
            if self._map and parse_want(payload).has != self._map[0]:
                self._wake.set()

    def _receive_scan(self, _topic: str, payload: bytes) -> None:
        try:
            relayed = parse_relayed(payload)
            if (collection := self._marks.open.get(relayed.mark.device)) and (mark := collection.mark) == relayed.mark:
                collection.add(self._check(Sample(mark.id, mark.x, mark.y, relayed.readings)).readings)
        except BadMessageError as error:
            self._bad(None, error)
