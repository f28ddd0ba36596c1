"""Readings that wait to be processed, and which of them go when there are too many."""

from collections import Counter, deque
from collections.abc import Callable

from msgspec import Struct

MAX_WAIT_S = 0.25  # the oldest reading's age at which shedding starts
STALE_S = 3 * MAX_WAIT_S  # an older one goes whoever sent it, so that no fix is a second late
MAX_COST = 64 << 20
MESSAGE_COST = 4096  # what handling any message costs, in bytes of snapshots
TAKE_COST = 1 << 20  # about ten milliseconds of work, after which the sockets get their turn


class Message(Struct, gc=False, eq=False):
    received_s: float
    topic: str
    payload: bytes

    @property
    def cost(self) -> int:
        return MESSAGE_COST + len(self.payload)


class Inbox:
    def __init__(self, ap_of: Callable[[str], str], on_shed: Callable[[Message], None], heaviness: float = 1.0) -> None:
        """`heaviness` is how many times the usual work a message may be."""
        self._take_cost = TAKE_COST / heaviness
        self._ap_of, self._on_shed = ap_of, on_shed
        self._messages: deque[Message] = deque()
        self._cost = 0

    def __len__(self) -> int:
        return len(self._messages)

    def put(self, message: Message) -> None:
        self._messages.append(message)
        self._cost += message.cost
        if self._cost > MAX_COST:
            self._shed(message.received_s)

    def take(self, now_s: float) -> list[Message]:
        """One turn's worth, oldest first."""
        if self._messages and now_s - self._messages[0].received_s > MAX_WAIT_S:
            self._shed(now_s)
        if self._cost <= self._take_cost:
            taken, self._cost = list(self._messages), 0
            self._messages.clear()
            return taken
        taken, until = [], self._cost - self._take_cost
        while self._cost > until:
            taken.append(message := self._messages.popleft())
            self._cost -= message.cost
        return taken

    def _shed(self, now_s: float) -> None:
        """Keep half, or one turn's worth."""
        budget, self._cost = max(self._cost // 2, self._take_cost), 0
        kept = set()
        for message in self._by_claim(now_s):
            if self._cost >= budget:
                break
            kept.add(message)
            self._cost += message.cost
        for message in self._messages:
            if message not in kept:
                self._on_shed(message)
        self._messages = deque(message for message in self._messages if message in kept)

    def _by_claim(self, now_s: float) -> list[Message]:
        """Every AP gets an equal share and, within it, every topic; newest first."""
        newest_first = [message for message in reversed(self._messages) if now_s - message.received_s < STALE_S]
        topic_turn, turns = {}, Counter[str]()
        for message in newest_first:
            topic_turn[message] = turns[message.topic]
            turns[message.topic] += 1
        ap_spent, spent = {}, Counter[str]()
        for message in sorted(newest_first, key=topic_turn.__getitem__):
            ap = self._ap_of(message.topic)
            ap_spent[message] = spent[ap]
            spent[ap] += message.cost
        return sorted(newest_first, key=ap_spent.__getitem__)
