"""A world on a broker: it sends the APs' and the surveyor's messages, and listens to what the daemon says."""

import asyncio
import json
import math
import time
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Callable
from operator import itemgetter
from typing import Any

import msgpack

from fpsim.scene import Ap
from fpsim.world import World, full_topic

Publish = Callable[[str, bytes, int], object]  # topic, payload, QoS
Json = dict[str, Any]

KEPT = 100_000  # fixes and events
IN_FLIGHT = 50  # survey samples
RESEND_S = 2.0
CLOCK_SLACK_S = 0.002  # between the daemon's idea of a moment and ours
TRUTHS = 300  # moments whose true positions are kept


class Session:
    """Independent of any MQTT client: give it a way to publish, and pass what `filters` match to `receive`."""

    def __init__(self, world: World, publish: Publish, prefix: str = "fpstream") -> None:
        self.world, self.prefix, self._publish = world, prefix, publish
        self.filters = [f"{prefix}/{topic}" for topic in ("status/#", "survey/ack", "fix/+", "fixes", "event/+")]
        self.status: Json = {}
        self.statuses: dict[str, Json] = {}  # by topic, which differs between workers
        self.acks: dict[str | None, Json] = {}
        self.fixes: deque[Json] = deque(maxlen=KEPT)
        self.events: deque[Json] = deque(maxlen=KEPT)
        self._truths: deque[tuple[float, dict[str, tuple[float, float]]]] = deque(maxlen=TRUTHS)
        self._count = 0
        self.tells_truth = False  # on `sim/truth`, for the live map to show

    def publish(self, topic: str, body: bytes | Json, qos: int = 0) -> None:
        """Below the prefix. A dict is sent as msgpack."""
        self._publish(full_topic(self.prefix, topic), body if isinstance(body, bytes) else msgpack.packb(body), qos)

    def receive(self, topic: str, payload: bytes, _retained: bool = False) -> None:
        if not payload or not topic.startswith(f"{self.prefix}/"):
            return
        kind = (below := topic.removeprefix(f"{self.prefix}/")).split("/")[0]
        body = json.loads(payload) if payload[:1] in b"{[" else msgpack.unpackb(payload)
        if kind == "status":
            self.statuses[below] = body
            self.status = body if below in ("status", "status/0") else self.status
        elif kind == "survey":
            self.acks[body["id"]] = body
        elif kind == "event":
            self.events.append(body)
        else:
            for fix in body if kind == "fixes" else [body]:
                truth = self._truth_at(fix["t"]).get(fix["device"])
                fix |= {"true": truth, "error_m": truth and math.dist(truth, (fix["x"], fix["y"]))}
                self.fixes.append(fix)
                self._count += 1

    async def until(self, condition: Callable[[], object], timeout_s: float = 30.0) -> None:
        deadline = time.monotonic() + timeout_s
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(f"not within {timeout_s:g} s; the last status was {self.status}")
            await asyncio.sleep(0.01)

    def transmit(self, batch: int = 0, partitions: int = 0, aps: list[Ap] | None = None) -> None:
        """Every device transmits once, where it is. An AP that a fault delays sends its messages later."""
        world, now_s = self.world, time.time()
        self._truths.append((now_s, world.truth()))
        if self.tells_truth:
            self.publish("sim/truth", world.truth())
        by_delay: dict[float, list[Ap]] = defaultdict(list)
        for ap in world.scene.aps if aps is None else aps:
            by_delay[world.arrival_s(ap) - world.time_s].append(ap)
        for delay_s, its_aps in by_delay.items():
            messages = world.messages(batch, now_s - world.time_s, partitions, its_aps)
            if delay_s:
                asyncio.get_running_loop().call_later(delay_s, self._publish_all, messages)
            else:
                self._publish_all(messages)

    async def walk(self, seconds: float, rate_hz: float = 10.0, batch: int = 0, partitions: int = 0) -> list[Json]:
        """Let the devices walk in real time. Returns the fixes that came, each with `true` and `error_m` added."""
        world, before, rounds = self.world, self._count, 0
        zero_s = time.monotonic() - world.time_s - (1 - max(ap.phase for ap in world.scene.aps)) / rate_hz
        while rounds < seconds * rate_hz:
            for aps in world.round(1 / rate_hz):
                await asyncio.sleep(zero_s + world.time_s - time.monotonic())
                self.transmit(batch, partitions, aps)
            rounds += 1
        await asyncio.sleep(zero_s + world.time_s + 1 / rate_hz - time.monotonic())
        return self._fixes_after(before)

    async def send(self, samples: list[Json], timeout_s: float = 30.0) -> list[Json]:
        """Send survey samples, again and again until each has a final answer. Returns the answers."""
        waiting, deadline = {sample["id"]: sample for sample in samples}, time.monotonic() + timeout_s
        sent_s: dict[str, float] = {}
        for name in waiting:
            self.acks.pop(name, None)
        while waiting := {
            name: sample for name, sample in waiting.items() if self.acks.get(name, {}).get("retry", True)
        }:
            if (now_s := time.monotonic()) > deadline:
                raise TimeoutError(f"{len(waiting)} survey samples were not acknowledged within {timeout_s:g} s")
            for name in list(waiting)[:IN_FLIGHT]:
                if now_s - sent_s.get(name, -math.inf) > RESEND_S:
                    sent_s[name] = now_s
                    self.publish("survey/sample", waiting[name], 1)
            await asyncio.sleep(0.01)
        return [self.acks[sample["id"]] for sample in samples]

    async def survey(self, points: int = 120, repeats: int = 3, session: str = "sim", timeout_s: float = 60.0) -> None:
        """Survey a grid on each floor, and wait until the live map holds every stored sample."""
        world = self.world
        samples = [
            s
            for floor in world.scene.floors
            for s in world.survey(world.grid_points(points, floor), repeats, floor, session)
        ]
        expected = self.status.get("samples", 0) + sum(sample["id"] not in self.acks for sample in samples)
        if refused := [ack for ack in await self.send(samples, timeout_s) if not ack["ok"]]:
            raise ValueError(f"{len(refused)} survey samples were refused: {refused[0]['error']}")
        await asyncio.sleep(0.3)  # the status follows the last acknowledgement, and may not have come before the first
        await self.until(
            lambda: self.status.get("map_samples", -1) == self.status.get("samples", 0) >= expected, timeout_s
        )

    def _fixes_after(self, count: int) -> list[Json]:
        return list(self.fixes)[max(len(self.fixes) - (self._count - count), 0) :]

    def _publish_all(self, messages: list[tuple[str, bytes]]) -> None:
        for topic, payload in messages:
            self.publish(topic, payload)

    def _truth_at(self, t: float) -> dict[str, tuple[float, float]]:
        """At the latest transmission that was made by then."""
        index = bisect_right(self._truths, t + CLOCK_SLACK_S, key=itemgetter(0))
        return self._truths[index - 1][1] if index else {}
