"""Every worker but 0: while that one asks, it tells it what its page, API, history and proximity rules need."""

import asyncio
import contextlib
import math
import time

import msgspec

from fpstream.model.errors import BadMessageError
from fpstream.model.fixes import Fix
from fpstream.pipeline.devices import Device
from fpstream.pipeline.results import Results
from fpstream.service.mqtt.link import Link
from fpstream.service.sightings import Sightings
from fpstream.wire.workers import DIGEST_FIXES, DIGEST_S, WATCH_S, Digest, parse_watch

ASKED_S = 3 * WATCH_S


class Informant:
    def __init__(self, prefix: str, link: Link, sightings: Sightings) -> None:
        self._topic, self._link, self._sightings = f"{prefix}/site/digest", link, sightings
        self._latest: dict[str, Fix] = {}
        self._asked_s = -math.inf
        self._asked = asyncio.Event()
        self.routes = {"site/watch": self._receive_watch}

    def note(self, results: Results, _now_s: float) -> None:
        if self._asked.is_set():
            self._latest |= {fix.device: fix for fix in results.unthinned}

    def forget(self, devices: list[Device]) -> None:
        for device in devices:
            self._latest.pop(device.id, None)

    async def run(self) -> None:
        while await self._asked.wait():
            await asyncio.sleep(DIGEST_S)
            self._send()
            if time.monotonic() - self._asked_s > ASKED_S:
                self._asked.clear()

    def _send(self) -> None:
        fixes, self._latest, sightings = list(self._latest.values()), {}, self._sightings
        digests = [Digest(fixes[first : first + DIGEST_FIXES]) for first in range(0, len(fixes), DIGEST_FIXES)]
        sighted = [its for device in sightings.watched for its in sightings.of(device, 2 * DIGEST_S)]
        if sighted or (sightings.heard and sightings.watched):
            digests.append(Digest([], sighted, list(sightings.heard)))
            sightings.heard.clear()
        for digest in digests:
            self._link.publish(self._topic, msgspec.json.encode(digest))

    def _receive_watch(self, _topic: str, payload: bytes) -> None:
        with contextlib.suppress(BadMessageError):
            for device in parse_watch(payload).devices:
                self._sightings.watch(device)
            self._asked_s = time.monotonic()
            self._asked.set()
