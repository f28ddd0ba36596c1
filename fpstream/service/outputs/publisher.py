"""Publishes fixes and events."""

from collections import deque
from collections.abc import Callable

import msgspec

from fpstream.config.schema import Config
from fpstream.model.records import Event, Fix
from fpstream.service.mqtt.link import Link
from fpstream.wire.homeassistant import Trackers

MAX_HELD_EVENTS = 10_000
BATCH_FIXES = 1000  # keeps a `fixes` message well under 1 MiB


class Output:
    """A fix that finds no connection is dropped, since it would be stale. An event is kept until the broker has it."""

    def __init__(self, config: Config, link: Link, status_topic: str) -> None:
        self._link, self._prefix = link, config.mqtt.prefix
        self.settings = config.output
        self.trackers = Trackers(config.home_assistant, self._prefix, status_topic) if config.home_assistant else None
        self.fixes = self.events = 0
        self._held: deque[Event] = deque(maxlen=MAX_HELD_EVENTS)
        self._sent: deque[tuple[Event, Callable[[], bool], int]] = deque()  # with its receipt, and the connection

    def announce(self) -> None:
        for topic, payload, retain in self.trackers.discovery() if self.trackers else ():
            self._link.publish(topic, payload, 1, retain=retain)

    def __call__(self, fixes: list[Fix], events: list[Event], now_s: float) -> None:
        publish, prefix, settings = self._link.publish, self._prefix, self.settings
        encode = msgspec.json.encode if settings.encoding == "json" else msgspec.msgpack.encode
        if settings.batch:
            for start in range(0, len(fixes), BATCH_FIXES):
                publish(f"{prefix}/fixes", encode(fixes[start : start + BATCH_FIXES]))
        else:
            for fix in fixes:
                publish(f"{prefix}/fix/{fix.device}", encode(fix), retain=settings.retain)
        self.fixes += len(fixes)
        self._send(events)
        for topic, payload, retain in self.trackers.updates(fixes, events, now_s) if self.trackers else ():
            publish(topic, payload, retain=retain)

    def _send(self, events: list[Event]) -> None:
        link, prefix, held, sent = self._link, self._prefix, self._held, self._sent
        while sent and sent[0][1]():
            sent.popleft()
            self.events += 1
        if sent and sent[0][2] != link.connections:
            held.extendleft(event for event, _, _ in reversed(sent))
            sent.clear()
        held += events
        while (
            held
            and (receipt := link.publish(f"{prefix}/event/{held[0].device}", msgspec.json.encode(held[0]), 1))
            is not None
        ):
            sent.append((event := held.popleft(), receipt.is_published, link.connections))
            if self.settings.retain and event.event == "lost":
                link.publish(f"{prefix}/fix/{event.device}", b"", retain=True)
