"""Publishes fixes and events."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from fpstream.config.schema import Config
from fpstream.model.fixes import Event
from fpstream.pipeline.step import Results
from fpstream.service.mqtt.link import Link
from fpstream.wire.homeassistant import Trackers

MAX_HELD_EVENTS = 10_000
BATCH_FIXES = 1000  # keeps a `fixes` message well under 1 MiB


class _Sent(NamedTuple):
    event: Event
    has_arrived: Callable[[], bool]
    connection: int


class Publisher:
    """A fix that finds no connection is dropped, since it would be stale. An event is kept until the broker has it."""

    def __init__(self, config: Config, link: Link, status_topic: str) -> None:
        self._link, self._prefix = link, config.mqtt.prefix
        self.settings = config.output
        self.trackers = Trackers(config.home_assistant, self._prefix, status_topic) if config.home_assistant else None
        self.fixes = self.events = 0
        self._held: deque[Event] = deque(maxlen=MAX_HELD_EVENTS)
        self._sent: deque[_Sent] = deque()

    def announce(self) -> None:
        for topic, payload, retain in self.trackers.discovery() if self.trackers else ():
            self._link.publish(topic, payload, 1, retain=retain)

    def __call__(self, results: Results, now_s: float) -> None:
        publish, prefix, settings, fixes = self._link.publish, self._prefix, self.settings, results.fixes
        if results.lost:  # first, since a device that is lost may be back in the same step
            self._send(results.lost)
        encode = msgspec.json.encode if settings.encoding == "json" else msgspec.msgpack.encode
        if settings.batch:
            for start in range(0, len(fixes), BATCH_FIXES):
                publish(f"{prefix}/fixes", encode(fixes[start : start + BATCH_FIXES]))
        else:
            for fix in fixes:
                publish(f"{prefix}/fix/{fix.device}", encode(fix), retain=settings.retain)
        self.fixes += len(fixes)
        if results.crossings or self._held or self._sent:
            self._send(results.crossings)
        for topic, payload, retain in self.trackers.updates(results.lost, fixes, now_s) if self.trackers else ():
            publish(topic, payload, retain=retain)

    def _send(self, events: list[Event]) -> None:
        link, prefix, held, sent = self._link, self._prefix, self._held, self._sent
        while sent and sent[0].has_arrived():
            sent.popleft()
            self.events += 1
        if sent and sent[0].connection != link.connections:
            held.extendleft(unanswered.event for unanswered in reversed(sent))
            sent.clear()
        held += events
        while held:
            event = held[0]
            if (receipt := link.publish(f"{prefix}/event/{event.device}", msgspec.json.encode(event), 1)) is None:
                break
            sent.append(_Sent(held.popleft(), receipt.is_published, link.connections))
            if self.settings.retain and event.event == "lost":
                link.publish(f"{prefix}/fix/{event.device}", b"", retain=True)
