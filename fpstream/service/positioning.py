"""The hot loop: take whatever readings are waiting, run the pipeline, hand on the fixes."""

import asyncio
import math
import time
from collections.abc import Callable

from fpstream.model.observations import Batch
from fpstream.pipeline.results import Consumer
from fpstream.pipeline.step import TICK_S, Pipeline
from fpstream.service.inbox import MAX_WAIT_S, Inbox, Message
from fpstream.service.logs import Sparing
from fpstream.service.mqtt.link import Link
from fpstream.service.schedule import Alarm, Allowance, Every
from fpstream.service.watchdog import Watchdog
from fpstream.wire import adapters
from fpstream.wire.readings import ReadingDecoder, size_of

DRAIN_S = 0.01  # reading the socket comes first, but for no longer than a turn takes
PAUSE_S = 1.0  # a turn that comes this much too late finds readings that have waited for as long
BACKLOG_S = 0.3  # after a pause or a stall, the broker sends all that it holds within this,
MAX_BACKLOG_S = 2.0  # or for as long as more keeps coming
# A turn costs as much as twenty readings, so on a busy site they are left to gather for this long. A device moves 1 cm.
TURN_S, TURNS_AT_ONCE = 0.008, 30
BUSY = 2  # messages left over from the last turn, above which the event loop hardly gets to the other connections


class Positioning:
    def __init__(self, pipeline: Pipeline, decode: ReadingDecoder) -> None:
        self.pipeline, self.decode = pipeline, decode
        self.on_batches: list[Callable[[list[Batch]], None]] = []
        self.on_results: list[Consumer] = []  # also called each tick, with or without any
        self.on_latency: Callable[[float], None] = lambda seconds: None
        self.links: list[Link] = []  # that of the readings first
        self.inbox = Inbox(lambda topic: "".join(decode.names(topic)[:1]), self._count_shed, pipeline.intake.heaviness)
        self.shed = self.failures = 0
        self._alarm, self._ticks, self._watchdog = Alarm(), Every(TICK_S), Watchdog()
        self._turns = Allowance(TURN_S, TURNS_AT_ONCE)
        self._has_unread = False  # the socket was not read to its end
        self._has_had_messages = False  # in the last turn
        self._held_until_s = -math.inf  # when the last pause or stall ended
        self._log = Sparing()

    def receive(self, topic: str, payload: bytes, retained: bool) -> None:
        """A retained reading is from some time past, and an empty payload only clears a topic."""
        if payload and (not retained or adapters.is_state(topic)):
            self.inbox.put(Message(time.monotonic(), topic, payload))
            self._alarm.ring()

    async def run(self) -> None:
        intake, read_s = self.pipeline.intake, time.monotonic()
        self.pipeline.listen_anew(read_s)
        while True:
            due_s, now_s = read_s, time.monotonic()
            is_gathering = self._has_had_messages and self._turns.is_used_up(now_s)
            for link in self.links[:1]:
                link.watch(is_wanted=not is_gathering)
            if self._is_behind:
                await asyncio.sleep(0)
            elif is_gathering:
                await asyncio.sleep(self._turns.next_s - now_s)
            else:
                due_s = max(min(intake.deadline_s, self._ticks.next_s, self._watchdog.next_s), read_s)
                await self._alarm.sleep_until(due_s)
            read_s = time.monotonic()
            self._turns.take_turn(read_s)
            is_tick = self._ticks.take_turn(read_s)
            self._note_gaps(read_s, was_paused=read_s - due_s > PAUSE_S)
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
        return self._has_unread or len(self.inbox) > 0 or bool(self.pipeline.intake.grouper.closed)

    def _note_gaps(self, now_s: float, *, was_paused: bool) -> None:
        """Tell the pipeline of times in which it could not hear, and after which old readings come."""
        intake, is_deaf = self.pipeline.intake, False
        for link in self.links[:1]:
            is_deaf = link.is_deaf or (self.decode.partitions is not None and not self.decode.partitions)
            self._held_until_s = max(self._held_until_s, now_s if link.is_stalled else link.stalled_until_s)
        if was_paused:
            self._held_until_s = now_s
        if was_paused or is_deaf:
            self.pipeline.listen_anew(now_s)
        ended_s = self._held_until_s
        if now_s < ended_s + MAX_BACKLOG_S:
            goes_on = self._has_unread and now_s < intake.backlog_until_s
            intake.backlog_until_s = max(intake.backlog_until_s, (now_s if goes_on else ended_s) + BACKLOG_S)

    def _read_sockets(self) -> None:
        """That of the readings comes last, so that they are as fresh as can be."""
        is_busy = self._has_unread or len(self.inbox) > BUSY
        for link in self.links[::-1] if is_busy else self.links[:1]:
            self._has_unread = link.drain(time.monotonic() + DRAIN_S)

    def _turn(self, now_s: float, *, is_tick: bool) -> None:
        epoch_s = time.time() - time.monotonic()
        intake = self.pipeline.intake
        messages = [] if intake.grouper.closed else self.inbox.take(now_s)
        self._has_had_messages = bool(messages)
        decoded = [self.decode(message.topic, message.payload, message.received_s) for message in messages]
        batches = list(filter(None, decoded))
        # The rest of a burst may be waiting behind what was read, and its groups must not time out for our slowness.
        held_back_s = MAX_WAIT_S if self._is_behind else 0.0
        results = self.pipeline.step(batches, now_s - held_back_s, epoch_s)
        if results.unthinned or results.gone or results.earlier_events or is_tick:
            for consumer in self.on_results:
                consumer(results, now_s)
        for observer in self.on_batches if batches else ():
            observer(batches)
        if results.fixes:
            self.on_latency(time.monotonic() - intake.oldest_arrival_s)
        if results.unthinned or (messages and intake.deadline_s == math.inf):
            self._watchdog.note_success()  # readings have gone all the way through

    def _count_shed(self, message: Message) -> None:
        self.shed += size_of(message.topic, message.payload)
        self._log.warn("shed", "overloaded: shedding the oldest readings")
