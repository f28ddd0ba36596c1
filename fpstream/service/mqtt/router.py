"""Hands each message of a link to those that have asked for its topic."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

Route = Callable[[str, bytes], object]  # topic, payload


class _Entry(NamedTuple):
    handler: Route
    takes_retained: bool


class Router:
    def __init__(self, most_qos: int) -> None:
        self._most_qos = most_qos
        self.filters: list[tuple[str, int]] = []
        self._entries: dict[str, list[_Entry]] = defaultdict(list)

    def add(self, topic: str, handler: Route, qos: int = 1, *, retained: bool = False) -> None:
        """Unless `retained`, a retained message is passed over: a sample or a mark that waits there is an old order.

        A topic may end in `/+`. Then it takes retained ones, and only those topics that nobody has named in full.
        """
        if topic not in self._entries:
            self.filters.append((topic, min(qos, self._most_qos)))
        self._entries[topic].append(_Entry(handler, retained or topic.endswith("/+")))

    def __call__(self, topic: str, payload: bytes, retained: bool) -> None:
        for entry in self._entries.get(topic) or self._entries.get(f"{topic.rpartition('/')[0]}/+") or ():
            if payload and (entry.takes_retained or not retained):
                entry.handler(topic, payload)
