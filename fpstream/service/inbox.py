"""Readings that wait to be processed, and which of them go when there are too many."""

from collections import Counter, deque
from collections.abc import Callable

MAX_WAIT_S = 0.25  # the oldest reading's age at which shedding starts
MAX_COST = 64 << 20
MESSAGE_COST = 4096  # what handling any message costs, in bytes of snapshots
TAKE_COST = 1 << 20  # about ten milliseconds of work, after which the sockets get their turn

Message = tuple[float, str, bytes]  # arrival, topic, payload


class Inbox:
    def __init__(self, ap_of: Callable[[str], str], on_shed: Callable[[Message], None]) -> None:
        self._ap_of, self._on_shed = ap_of, on_shed
        self._messages: deque[Message] = deque()
        self._cost = 0

    def __len__(self) -> int:
        return len(self._messages)

    def put(self, message: Message) -> None:
        self._messages.append(message)
        self._cost += MESSAGE_COST + len(message[2])
        if self._cost > MAX_COST:
            self._shed(message[0])

    def take(self, now_s: float) -> list[Message]:
        if self._messages and now_s - self._messages[0][0] > MAX_WAIT_S:
            self._shed(now_s)
        if self._cost <= TAKE_COST:
            taken, self._cost = list(self._messages), 0
            self._messages.clear()
            return taken
        taken, until = [], self._cost - TAKE_COST
        while self._messages and self._cost > until:
            taken.append(message := self._messages.popleft())
            self._cost -= MESSAGE_COST + len(message[2])
        return taken

    def _shed(self, now_s: float) -> None:
        """Keep half, or one turn's worth. Every AP keeps an equal share and, within it, every device; newest first."""
        messages, used = list(self._messages), Counter[str]()
        costs = [MESSAGE_COST + len(payload) for _, _, payload in messages]
        by_device = []
        for n in reversed(range(len(messages))):
            if now_s - messages[n][0] < 3 * MAX_WAIT_S:
                by_device.append((used[messages[n][1]], -n))
                used[messages[n][1]] += 1
        by_ap, used = [], Counter[str]()
        for _, n in sorted(by_device):
            ap = self._ap_of(messages[-n][1])
            by_ap.append((used[ap], n))
            used[ap] += costs[-n]
        budget, kept, self._cost = max(self._cost // 2, TAKE_COST), set(), 0
        for _, n in sorted(by_ap):
            if self._cost >= budget:
                break
            kept.add(-n)
            self._cost += costs[-n]
        self._messages = deque(messages[n] for n in sorted(kept))
        for n in set(range(len(messages))) - kept:
            self._on_shed(messages[n])
