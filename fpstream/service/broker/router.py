"""Who gets each message, and the retained ones."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple, Protocol

from fpstream.service.mqtt.packets import Message, checked_topic, matches

KNOWN_TOPICS = 20_000  # whose subscribers are remembered
LONG_TOPIC = 256  # bytes; those of longer ones are not
MAX_RETAINED_BYTES = 32 << 20  # past it, the oldest go
RETAINED_OVERHEAD = 300


class Subscription(NamedTuple):
    levels: list[bytes]
    qos: int
    not_own: bool
    keeps_retain: bool
    id_property: bytes


class Subscriber(Protocol):
    subscriptions: dict[bytes, Subscription]

    @property
    def waiting_bytes(self) -> int: ...

    def send(self, message: Message, subscription: Subscription, *, retain: bool) -> None: ...

    def close(self) -> None: ...


class Router:
    def __init__(self) -> None:
        self.clients: dict[bytes, Subscriber] = {}
        self._retained: dict[bytes, Message] = {}
        self._retained_bytes = 0
        self._known_routes = lru_cache(KNOWN_TOPICS)(self._routes)

    def forget_routes(self) -> None:
        self._known_routes.cache_clear()

    def publish(self, message: Message, sender: Subscriber) -> None:
        routes = self._known_routes if len(message.topic) <= LONG_TOPIC else self._routes
        for client, subscription in routes(message.topic):
            if client is not sender or not subscription.not_own:
                client.send(message, subscription, retain=message.retain and subscription.keeps_retain)
        if message.retain:
            self._retain(message)

    def retained_for(self, subscription: Subscription) -> Iterator[Message]:
        return (message for topic, message in self._retained.items() if matches(subscription.levels, topic.split(b"/")))

    def _routes(self, topic: bytes) -> tuple[tuple[Subscriber, Subscription], ...]:
        """A client gets one copy, however many of its subscriptions match."""
        levels, routes = checked_topic(topic).split(b"/"), []
        for client in self.clients.values():
            if its := [each for each in client.subscriptions.values() if matches(each.levels, levels)]:
                best = max(its, key=lambda each: each.qos)
                routes.append((client, best._replace(id_property=b"".join(each.id_property for each in its))))
        return tuple(routes)

    def _retain(self, message: Message) -> None:
        self._release(message.topic)
        if message.payload:
            self._retained[message.topic] = message
            self._retained_bytes += _size(message)
        while self._retained_bytes > MAX_RETAINED_BYTES:
            self._release(next(iter(self._retained)))

    def _release(self, topic: bytes) -> None:
        if message := self._retained.pop(topic, None):
            self._retained_bytes -= _size(message)


def _size(message: Message) -> int:
    return RETAINED_OVERHEAD + len(message.topic) + len(message.payload) + len(message.properties)
