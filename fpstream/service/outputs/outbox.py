"""Delivers each event once, across broken connections and restarts.

An acknowledgement can be lost with the connection or the process. So each run of events is followed by a retained
bookmark with the last one's id, and after a break the broker is asked what it had.
"""

import contextlib
import math
from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

import msgspec

from fpstream.model.errors import BadMessageError
from fpstream.model.fixes import Event
from fpstream.service.mqtt.link import Link
from fpstream.wire.status import Bookmark, parse_bookmark

MAX_HELD = 10_000  # events; past it the oldest go
MAX_QUEUED = 200_000  # likewise with a connection, where all devices may be lost at once
RUN = 20  # events; with their bookmark, fewer than a link has in flight
BOOKMARK_WAIT_S = 0.5  # a broker that has sent none by then has none


class _Run(NamedTuple):
    events: list[Event]
    has_arrived: Callable[[], bool]
    connection: int


class Post:
    """What a process's outboxes share: the link, and the bookmarks that it has heard."""

    def __init__(self, link: Link, prefix: str) -> None:
        self.link, self.prefix = link, prefix
        self.delivered = 0
        self.bookmarks: dict[str, tuple[int, str]] = {}  # by topic: the connection that it was read on, and its id

    def receive_bookmark(self, topic: str, payload: bytes) -> None:
        with contextlib.suppress(BadMessageError):  # it may come just before the link calls itself connected
            self.bookmarks[topic] = self.link.connections + (not self.link.connected), parse_bookmark(payload).id


class Outbox:
    def __init__(self, post: Post, bookmark_topic: str) -> None:
        self._post, self._link, self._bookmark_topic = post, post.link, bookmark_topic
        self.done: list[str] = []  # the ids of those delivered or given up, for the caller to empty
        self._held: deque[Event] = deque()
        self._run: _Run | None = None
        self._in_doubt = False  # some of those held may have been delivered
        self._asked: tuple[int, float] = 0, math.inf  # the connection, and since when its bookmark is awaited

    @property
    def events(self) -> list[Event]:
        """All that are not known to be delivered."""
        return [*(self._run.events if self._run else ()), *self._held]

    @property
    def is_empty(self) -> bool:
        return not (self._run or self._held)

    @property
    def is_busy(self) -> bool:
        return not self.is_empty and self._link.connected

    def add(self, events: Iterable[Event], *, in_doubt: bool = False) -> None:
        self._held += events
        self._in_doubt |= in_doubt and bool(self._held)
        while len(self._held) > (MAX_QUEUED if self._link.connected else MAX_HELD):
            self.done.append(str(self._held.popleft().id))

    def pump(self, now_s: float) -> None:
        if self._run and self._run.has_arrived():
            self._finish(self._run.events)
            self._run = None
        elif self._run and self._run.connection != self._link.connections:
            self._held.extendleft(reversed(self._run.events))
            self._run, self._in_doubt = None, True
        if self._in_doubt and self._link.connected:
            self._settle_doubt(now_s)
        if self._held and self._link.room > RUN and not (self._run or self._in_doubt):
            self._send([self._held.popleft() for _ in range(min(len(self._held), RUN))])

    def _settle_doubt(self, now_s: float) -> None:
        connection = self._link.connections
        if self._asked[0] != connection:
            self._asked = connection, now_s
        read_on, last = self._post.bookmarks.get(self._bookmark_topic, (0, ""))
        if read_on == connection:
            ids = [event.id for event in self._held]
            self._finish([self._held.popleft() for _ in range(ids.index(last) + 1 if last in ids else 0)])
        self._in_doubt = read_on != connection and now_s - self._asked[1] < BOOKMARK_WAIT_S

    def _send(self, events: list[Event]) -> None:
        link, encode = self._link, msgspec.json.encode
        with link.together():
            for event in events:
                link.publish(f"{self._post.prefix}/event/{event.device}", encode(event), 1)
            receipt = link.publish(self._bookmark_topic, encode(Bookmark(str(events[-1].id))), 1, retain=True)
        self._run = _Run(events, receipt.is_published if receipt else lambda: False, link.connections if receipt else 0)

    def _finish(self, events: list[Event]) -> None:
        self._post.delivered += len(events)
        self.done += [str(event.id) for event in events]
