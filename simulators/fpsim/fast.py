"""A site on a clock of its own, which runs as fast as the work allows.

The daemon's pipeline runs under `fpstream replay`, and what it gives is published as the daemon would.
"""

import asyncio
import itertools
import json
import math
import socket
import sys
import time
import tomllib
from asyncio.subprocess import PIPE, Process
from bisect import bisect_right
from operator import itemgetter
from pathlib import Path

import msgpack

from fpsim import processes
from fpsim.crowd import Devices
from fpsim.scene import Scene, SceneError
from fpsim.session import TRUTHS, Json
from fpsim.site import Site
from fpsim.world import Moment, full_topic

STEP_MOMENTS, STEP_FIXES = TRUTHS // 2, 2000  # the most that is done at once
MAX_PACKET_BYTES = 8 << 20
DAEMON_ONLY = (
    "http",
    "history",
    "home_assistant",
    "omlox",
    "workers",
    "output.batch",
    "output.encoding",
    "output.retain",
)


class _NoDaemon(processes.Child):
    def stop(self, number: int = 0) -> int | None:
        raise SceneError("a fast site has no daemon to stop or start. Use fpstream_surveyed_site")


class FastSite(Site):
    """Its times start at the present. `world.time_s` says how far they have run since."""

    def __init__(
        self, folder: Path, scene: Scene, broker: processes.Child | None = None, config: str = "", devices: Devices = 3
    ) -> None:
        tables = tomllib.loads(config)
        if asked := {*tables, *(f"output.{key}" for key in tables.get("output", ()))}.intersection(DAEMON_ONLY):
            raise SceneError(f"{min(asked)} needs the daemon itself. Use fpstream_site or fpstream_surveyed_site")
        super().__init__(folder, scene, broker, config, devices)
        self.daemon = _NoDaemon([], self.daemon.log_file)
        self.start_s = float(round(time.time()))
        self._children: list[Process] = []
        self._on_the_way: list[tuple[float, str, bytes]] = []
        self._event_ids = map("fast-{}".format, itertools.count(1))
        self._unheard = 0  # of what has been published

    @property
    def now_s(self) -> float:
        """As a Unix time, like the `t` of fixes and events."""
        return self.start_s + self.world.time_s

    async def start(self) -> None:
        if self._children:
            self.daemon.stop()
        if not self.broker:
            with socket.create_server(("127.0.0.1", self.port)) as listener:
                await self._spawn("fpstream.service.broker", listener.fileno(), MAX_PACKET_BYTES, keep=listener)
        await self._spawn("fpstream", "replay", "/dev/stdin", "--stepped", "--config", self.config_file)
        await self._replay([{"fpstream_recording": 1, "prefix": self.prefix}])
        await self.until(lambda: self.subscribed)
        self.client.publish(f"{self.prefix}/status", b'{"state":"online"}', 1, retain=True)
        await self.until(lambda: self.status)

    async def walk(self, seconds: float, rate_hz: float = 1.0, batch: int = 1000, partitions: int = 0) -> list[Json]:
        """Let that much simulated time pass. Returns the fixes, once the broker has passed on all of them."""
        if partitions:
            raise SceneError("a fast site has no workers, and so no partitions")
        world, before, moments = self.world, self._count, []
        for _ in range(math.ceil(round(seconds * rate_hz, 6))):
            for aps in world.round(1 / rate_hz):
                moments.append(world.moment(aps))
                self._truths.append((self.now_s, world.truth()))
            if len(moments) >= min(STEP_MOMENTS, STEP_FIXES / max(len(world.devices), 1)):
                await self._step(moments, batch)
                moments = []
        await self._step(moments, batch)
        return self._fixes_after(before)

    async def send(self, samples: list[Json], timeout_s: float = 30.0) -> list[Json]:
        raise SceneError("a fast site is surveyed before it starts. Override the fixture fpstream_survey_points")

    def receive(self, topic: str, payload: bytes, _retained: bool = False) -> None:
        super().receive(topic, payload)
        self._unheard -= topic.startswith((f"{self.prefix}/fix/", f"{self.prefix}/event/"))

    async def _step(self, moments: list[Moment], batch: int) -> None:
        sent = self.world.arrivals(moments, batch, self.start_s)
        self._on_the_way += [(at_s, full_topic(self.prefix, topic), payload) for at_s, topic, payload in sent]
        self._on_the_way.sort(key=itemgetter(0))
        due = bisect_right(self._on_the_way, self.now_s, key=itemgetter(0))
        arrived, self._on_the_way = self._on_the_way[:due], self._on_the_way[due:]
        for line in await self._replay(list(arrived)):
            self._pass_on(line)
        await self.until(lambda: self._unheard <= 0)

    async def _replay(self, values: list[object]) -> list[bytes]:
        """Returns a line for each fix and event up to now."""
        replay, lines = self._children[-1], []
        assert replay.stdin
        assert replay.stdout
        replay.stdin.write(b"".join(map(msgpack.packb, [*values, (self.now_s, "", b"")])))
        while (line := await replay.stdout.readline()) != b"\n":
            if not line:
                raise RuntimeError(f"the pipeline has ended: {self.daemon.log_file.read_text()}")
            lines.append(line.rstrip())
        return lines

    def _pass_on(self, line: bytes) -> None:
        body = json.loads(line)
        self._unheard += 1
        if "event" in body:
            self.publish(f"event/{body['device']}", json.dumps(body | {"id": next(self._event_ids)}).encode(), 1)
        else:
            self.publish(f"fix/{body['device']}", line)

    async def _spawn(self, module: str, *arguments: object, keep: socket.socket | None = None) -> None:
        """Each ends when its standard input closes."""
        command = sys.executable, "-P", "-m", module, *map(str, arguments)
        with self.daemon.log_file.open("ab") as log:
            child = await asyncio.create_subprocess_exec(
                *command, stdin=PIPE, stdout=PIPE, stderr=log, pass_fds=[keep.fileno()] if keep else []
            )
        self._children.append(child)

    async def _stop(self) -> None:
        while self._children:
            await self._children.pop().communicate(b"")
