"""The hot loop: take whatever readings are waiting, run the pipeline, hand on the fixes."""

import asyncio
import math
import time
from collections.abc import Callable

from fpstream.model.observations import Batch
from fpstream.pipeline.step import TICK_S, Pipeline, Results
from fpstream.service.inbox import Inbox, Message
from fpstream.service.logs import Sparing
from fpstream.service.mqtt.link import Link
from fpstream.service.schedule import Alarm, Every
from fpstream.service.watchdog import Watchdog
from fpstream.wire.readings import ReadingDecoder, size_of

DRAIN_S = 0.01  # reading the socket comes first, but for no longer than a turn takes
PATIENCE_S = 0.25  # as long as a message may wait in the inbox
BUSY = 2  # messages left over from the last turn, above which the event loop hardly gets to the other connections


class Positioning:
    def __init__(self, pipeline: Pipeline, decode: ReadingDecoder) -> None:
        self.pipeline, self._decode = pipeline, decode
        self.on_batches: list[Callable[[list[Batch]], None]] = []
        self.on_results: list[Callable[[Results, float], None]] = []  # also called each tick, with or without any
        self.on_latency: Callable[[float], None] = lambda seconds: None
        self.links: list[Link] = []  # that of the readings first
        self.inbox = Inbox(lambda topic: "".join(decode.names(topic)[:1]), self._count_shed)
        self.shed = self.failures = 0
        self._alarm, self._ticks, self._watchdog = Alarm(), Every(TICK_S), Watchdog()
        self._has_unread = False  # the socket was not read to its end
        self._log = Sparing()

    def receive(self, topic: str, payload: bytes, retained: bool) -> None:
        """A retained reading is from some time past, and an empty payload only clears a topic."""
        if payload and not retained:
            self.inbox.put(Message(time.monotonic(), topic, payload))
            self._alarm.ring()

    async def run(self) -> None:
        grouper = self.pipeline.intake.grouper
        while True:
            if self._is_behind:
                await asyncio.sleep(0)
            else:
                await self._alarm.sleep_until(min(grouper.deadline_s, self._ticks.next_s, self._watchdog.next_s))
            is_tick = self._ticks.take_turn(time.monotonic())
            try:
                self._read_sockets()
                self._turn(time.monotonic(), is_tick=is_tick)
            except Exception:  # a fault of ours must not end every device's fixes
                self.failures += 1
                self._watchdog.note_failure()
                self._log.warn("failure", "the pipeline failed on some readings", exc_info=True)
            self._watchdog.feed(time.monotonic())

    @property
    def _is_behind(self) -> bool:
        return self._has_unread or len(self.inbox) > 0

    def _read_sockets(self) -> None:
        """That of the readings comes last, so that they are as fresh as can be."""
        is_busy = self._has_unread or len(self.inbox) > BUSY
        for link in self.links[::-1] if is_busy else self.links[:1]:
            self._has_unread = link.drain(time.monotonic() + DRAIN_S)

    def _turn(self, now_s: float, *, is_tick: bool) -> None:
        epoch_s = time.time() - time.monotonic()
        messages = self.inbox.take(now_s)
        decoded = [self._decode(message.topic, message.payload, message.received_s) for message in messages]
        batches = list(filter(None, decoded))
        # The rest of a burst may be waiting behind what was read, and its groups must not time out for our slowness.
        held_back_s = PATIENCE_S if self._is_behind else 0.0
        results = self.pipeline.step(batches, now_s - held_back_s, epoch_s)
        if results.fixes or results.lost or results.crossings or is_tick:
            for consumer in self.on_results:
                consumer(results, now_s)
        for observer in self.on_batches if batches else ():
            observer(batches)
        if results.fixes:
            self.on_latency(time.monotonic() + epoch_s - results.fixes[0].t)
        if results.fixes or (messages and self.pipeline.intake.grouper.deadline_s == math.inf):
            self._watchdog.note_success()  # readings have gone all the way through

    def _count_shed(self, message: Message) -> None:
        self.shed += size_of(message.topic, message.payload)
        self._log.warn("shed", "overloaded: shedding the oldest readings")
