"""Tells the broker, systemd and the log how the daemon is."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable

import msgspec

from fpstream.config.schema import Config
from fpstream.pipeline.step import Pipeline
from fpstream.service import systemd
from fpstream.service.logs import log
from fpstream.service.mqtt.link import Link
from fpstream.service.schedule import Every
from fpstream.wire.status import OFFLINE, ApTiming, Status, own_topic

GAP_S = 0.21  # under five a second, as the protocol promises
POLL_S = 1.0  # findings change with no signal
TIMINGS_S = 2.0
REPEATS_S = 5.0, 15.0  # after connecting, since NATS can end a slow subscription with the status that it began with
ECHO_S = 3.0  # Mosquitto drops what its ACL forbids without a word, so the daemon listens for its own status


class Reporter:
    def __init__(
        self, config: Config, worker: int, pipeline: Pipeline, links: tuple[Link, Link], status: Callable[[], Status]
    ) -> None:
        """`links` are the one to publish on, and that of the readings."""
        self._pipeline, self._status, self._prefix = pipeline, status, config.mqtt.prefix
        self._link, self._readings = links
        self.topic, self._timings_topic = own_topic(config, "status", worker), own_topic(config, "aps", worker)
        self.on_connect: list[Callable[[], None]] = []
        self.changed, self.online = asyncio.Event(), asyncio.Event()
        self.access_error: str | None = None
        self._sent: dict[str, bytes] = {}
        self._connection, self._unheard_since_s = 0, math.inf
        self._repeats_s: list[float] = []
        self._problems: set[tuple[str, str]] = set()
        self._said = ""
        self._is_leaving = False

    @property
    def connected(self) -> bool:
        return self._link.connected and not self._readings.error

    def receive_echo(self, _topic: str, payload: bytes) -> None:
        self._unheard_since_s, self.access_error = math.inf, None
        # A slow broker can publish the will of an abandoned connection after the next has spoken.
        if payload == OFFLINE:
            self._sent.pop(self.topic, None)
            self.changed.set()

    async def say_offline(self) -> None:
        self._is_leaving = True
        await self._link.deliver(self.topic, OFFLINE, retain=True)

    async def run(self) -> None:
        timings = Every(TIMINGS_S)
        while True:
            self.changed.clear()
            status, now_s = self._status(), time.monotonic()
            self._log_problems(status)
            if self.connected and not self._is_leaving:
                if self._connection != self._link.connections:
                    self._begin_connection(now_s)
                if self._repeats_s and now_s >= self._repeats_s[0]:
                    del self._repeats_s[0]
                    self._sent.pop(self.topic, None)
                if timings.take_turn(now_s):
                    self._publish(self._timings_topic, self._timings())
                self._publish(self.topic, status)
                self._check_echo(now_s)
                self.online.set()
            self._tell_systemd(status)
            await asyncio.sleep(GAP_S)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(POLL_S):
                    await self.changed.wait()

    def _begin_connection(self, now_s: float) -> None:
        self._sent, self._connection, self._unheard_since_s = {}, self._link.connections, now_s
        self._repeats_s = [now_s + after_s for after_s in REPEATS_S]
        for callback in self.on_connect:
            callback()

    def _timings(self) -> list[ApTiming]:
        paces = zip(self._pipeline.site.aps, self._pipeline.intake.paces.of, strict=True)
        return [ApTiming(ap.id, round(float(f"{pace.rate_hz:.2g}"), 2), round(pace.lag_s, 2)) for ap, pace in paces]

    def _publish(self, topic: str, body: object) -> None:
        payload = msgspec.json.encode(body)
        if payload != self._sent.get(topic) and self._link.publish(topic, payload, 1, retain=True) is not None:
            self._sent[topic] = payload

    def _check_echo(self, now_s: float) -> None:
        if now_s - self._unheard_since_s > ECHO_S and not self.access_error and not self._readings.is_deaf:
            self.access_error = f"the broker does not pass on {self.topic}. Allow {self._prefix}/# in its ACL"
            log.error("the broker's ACL forbids the prefix", prefix=self._prefix, cause=self.access_error)

    def _log_problems(self, status: Status) -> None:
        for finding in status.ap_problems:
            if (finding.ap, finding.problem) not in self._problems:
                log.warning("AP problem", ap=finding.ap, problem=finding.problem, detail=str(finding))
        self._problems = {(finding.ap, finding.problem) for finding in status.ap_problems}

    def _tell_systemd(self, status: Status) -> None:
        summary = f"online; map {status.map} from {status.map_samples} of {status.samples} samples"
        summary += f"; {len(self._problems)} AP problems" if self._problems else ""
        summary += f"; not reloaded: {status.config_error}" if status.config_error else ""
        if self._said != (line := self._link.error or self._readings.error or self.access_error or summary):
            self._said = line
            systemd.notify(f"STATUS={line}")
