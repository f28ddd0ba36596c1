"""A world on a broker: it sends the APs' and the surveyor's messages, and listens to what the daemon says."""

import asyncio
import json
import math
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import msgpack

from fpsim.world import World

Publish = Callable[[str, bytes, int], object]  # topic, payload, QoS
Json = dict[str, Any]

KEPT = 100_000  # fixes and events
IN_FLIGHT = 50  # survey samples
RESEND_S = 2.0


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
        self._truths: deque[tuple[float, dict[str, tuple[float, float]]]] = deque(maxlen=100)
        self._count = 0
        self.tells_truth = False  # on `sim/truth`, for the live map to show

    def publish(self, topic: str, body: bytes | Json, qos: int = 0) -> None:
        """Below the prefix. A dict is sent as msgpack."""
        self._publish(f"{self.prefix}/{topic}", body if isinstance(body, bytes) else msgpack.packb(body), qos)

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
                truth = next((truth for sent, truth in reversed(self._truths) if sent <= fix["t"]), {}).get(
                    fix["device"]
                )
                fix |= {"true": truth, "error_m": truth and math.dist(truth, (fix["x"], fix["y"]))}
                self.fixes.append(fix)
                self._count += 1

    async def until(self, condition: Callable[[], object], timeout_s: float = 30.0) -> None:
        deadline = time.monotonic() + timeout_s
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(f"not within {timeout_s:g} s; the last status was {self.status}")
            await asyncio.sleep(0.01)

    def transmit(self, batch: int = 0, partitions: int = 0) -> None:
        """Every device transmits once, where it is."""
        messages = self.world.messages(batch, time.time() - self.world.time_s, partitions)
        self._truths.append((time.time(), self.world.truth()))
        if self.tells_truth:
            self.publish("sim/truth", self.world.truth())
        for topic, payload in messages:
            self.publish(topic, payload)

    async def walk(self, seconds: float, rate_hz: float = 10.0, batch: int = 0, partitions: int = 0) -> list[Json]:
        """Let the devices walk in real time. Returns the fixes that came, each with `true` and `error_m` added."""
        before, start, steps = self._count, time.monotonic(), 0
        while steps < seconds * rate_hz:
            self.world.step(1 / rate_hz)
            self.transmit(batch, partitions)
            steps += 1
            await asyncio.sleep(start + steps / rate_hz - time.monotonic())
        return list(self.fixes)[max(len(self.fixes) - (self._count - before), 0) :]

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
            s for floor in world.scene.floors for s in world.survey(world.grid_points(points), repeats, floor, session)
        ]
        expected = self.status.get("samples", 0) + sum(sample["id"] not in self.acks for sample in samples)
        if refused := [ack for ack in await self.send(samples, timeout_s) if not ack["ok"]]:
            raise ValueError(f"{len(refused)} survey samples were refused: {refused[0]['error']}")
        await asyncio.sleep(0.3)  # the status follows the last acknowledgement, and may not have come before the first
        await self.until(
            lambda: self.status.get("map_samples", -1) == self.status.get("samples", 0) >= expected, timeout_s
        )
