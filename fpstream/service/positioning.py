"""The hot loop: take whatever readings are waiting, run the pipeline, hand on the fixes."""

import asyncio
import math
import time
from collections.abc import Callable

from fpstream.model.records import Batch, Event, Fix
from fpstream.pipeline import Pipeline
from fpstream.service import systemd
from fpstream.service.inbox import Inbox, Message
from fpstream.service.logs import Sparing
from fpstream.wire.readings import ReadingDecoder, size_of

DRAIN_S = 0.01  # reading the socket comes first, but for no longer than this
TICK_S = 1.0
STUCK_AFTER = 3  # failed turns in a row


class Positioning:
    def __init__(self, pipeline: Pipeline, decode: ReadingDecoder) -> None:
        self.pipeline, self._decode = pipeline, decode
        self.on_batches: list[Callable[[list[Batch]], None]] = []
        self.on_results: list[Callable[[list[Fix], list[Event], float], None]] = []
        self.on_latency: Callable[[float], None] = lambda seconds: None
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
        tick_s = ping_s = 0.0
        timer, timer_s = loop.call_soon(self._wake.set), 0.0
        while True:
            if not self.inbox:
                wanted_s = min(self.pipeline.grouper.deadline_s, tick_s, ping_s)
                if wanted_s < timer_s or timer_s <= time.monotonic():
                    timer.cancel()
                    timer, timer_s = loop.call_at(wanted_s, self._wake.set), wanted_s
                self._wake.clear()
                await self._wake.wait()
            # The client reads one message each time round the event loop: go round until a turn brings none.
            waiting, until_s = -1, time.monotonic() + DRAIN_S
            while waiting != len(self.inbox) and time.monotonic() < until_s:
                waiting = len(self.inbox)
                await asyncio.sleep(0)
            now_s = time.monotonic()
            try:
                self._turn(now_s, tick=now_s >= tick_s)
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

    def _turn(self, now_s: float, *, tick: bool) -> None:
        pipeline, decode, epoch_s = self.pipeline, self._decode, time.time() - time.monotonic()
        messages = self.inbox.take(now_s)
        if batches := [batch for at_s, topic, payload in messages if (batch := decode(topic, payload, at_s))]:
            pipeline.receive(batches)
            for observer in self.on_batches:
                observer(batches)
        # A window has not ended while readings that arrived within it are still waiting.
        fixes, events = pipeline.due(self.inbox.oldest_s or now_s, epoch_s)
        if tick:
            events += pipeline.tick(now_s, epoch_s)
        if fixes or events or tick:
            for consumer in self.on_results:
                consumer(fixes, events, now_s)
        if fixes:
            self._failures = 0
            self.on_latency(time.monotonic() + epoch_s - fixes[0].t)

    def _count_shed(self, message: Message) -> None:
        self.pipeline.counts["shed"] += size_of(message[1], message[2])
        self._log.warn("shed", "overloaded: shedding the oldest readings")
