"""The hot loop: take whatever readings are waiting, run the pipeline, hand on the fixes."""

import asyncio
import math
import time
from collections.abc import Callable

from fpstream.model.records import Batch, Event, Fix
from fpstream.pipeline.step import Pipeline
from fpstream.service import systemd
from fpstream.service.inbox import Inbox, Message
from fpstream.service.logs import Sparing
from fpstream.service.mqtt.link import Link
from fpstream.wire.readings import ReadingDecoder, size_of

DRAIN_S = 0.01  # reading the socket comes first, but for no longer than this
PATIENCE_S = 0.25
TICK_S = 1.0
BUSY = 2  # messages left over from the last turn
STUCK_AFTER = 3  # failed turns in a row


class Positioning:
    def __init__(self, pipeline: Pipeline, decode: ReadingDecoder) -> None:
        self.pipeline, self._decode = pipeline, decode
        self.on_batches: list[Callable[[list[Batch]], None]] = []
        self.on_results: list[Callable[[list[Fix], list[Event], float], None]] = []
        self.on_latency: Callable[[float], None] = lambda seconds: None
        self.links: list[Link] = []  # that of the readings first
        self.inbox = Inbox(lambda topic: "".join(decode.names(topic)[:1]), self._count_shed)
        self._wake = asyncio.Event()
        self._log = Sparing()
        self._failures = 0

    def receive(self, topic: str, payload: bytes, retained: bool) -> None:
        """A retained reading is from some time past, and an empty payload only clears a topic."""
        if payload and not retained:
            self.inbox.put((time.monotonic(), topic, payload))
            self._wake.set()

    async def run(self) -> None:
        """Also feeds the watchdog, so that systemd notices if this loop stops or keeps failing."""
        loop, watchdog_s = asyncio.get_running_loop(), systemd.watchdog_interval_s()
        tick_s, ping_s, unread = 0.0, 0.0, False
        timer, timer_s = loop.call_soon(self._wake.set), 0.0
        while True:
            if self.inbox or unread:
                await asyncio.sleep(0)
            else:
                wanted_s = min(self.pipeline.grouper.deadline_s, tick_s, ping_s)
                if wanted_s < timer_s or timer_s <= time.monotonic():
                    timer.cancel()
                    timer, timer_s = loop.call_at(wanted_s, self._wake.set), wanted_s
                self._wake.clear()
                await self._wake.wait()
            now_s = time.monotonic()
            try:
                # Under load, the other connections get their share here too.
                for link in self.links[::-1] if len(self.inbox) > BUSY or unread else self.links[:1]:
                    unread = link.drain(time.monotonic() + DRAIN_S)
                self._turn(time.monotonic(), tick=now_s >= tick_s, unread=unread)
            except Exception:  # a fault of ours must not end every device's fixes
                self._failures += 1
                self.pipeline.counts["failures"] += 1
                self._log.warn("failure", "the pipeline failed on some readings", exc_info=True)
            if now_s >= tick_s:
                tick_s = now_s + TICK_S
            if now_s >= ping_s:
                ping_s = now_s + (watchdog_s or math.inf) * 0.9
                if watchdog_s and self._failures < STUCK_AFTER:
                    systemd.notify("WATCHDOG=1")

    def _turn(self, now_s: float, *, tick: bool, unread: bool) -> None:
        pipeline, decode, epoch_s = self.pipeline, self._decode, time.time() - time.monotonic()
        messages = self.inbox.take(now_s)
        if batches := [batch for at_s, topic, payload in messages if (batch := decode(topic, payload, at_s))]:
            pipeline.receive(batches)
            for observer in self.on_batches:
                observer(batches)
        # The rest of a burst may be waiting behind what was read, and its groups must not time out for our slowness.
        fixes, events = pipeline.due(now_s - PATIENCE_S * bool(self.inbox or unread), epoch_s)
        if tick:
            events += pipeline.tick(now_s, epoch_s)
        if fixes or events or tick:
            for consumer in self.on_results:
                consumer(fixes, events, now_s)
        if fixes or (messages and pipeline.grouper.deadline_s == math.inf):  # readings have gone all the way through
            self._failures = 0
        if fixes:
            self.on_latency(time.monotonic() + epoch_s - fixes[0].t)

    def _count_shed(self, message: Message) -> None:
        self.pipeline.counts["shed"] += size_of(message[1], message[2])
        self._log.warn("shed", "overloaded: shedding the oldest readings")
