"""A broker, a daemon and a simulated site, ready for a test or a benchmark."""

import asyncio
import contextlib
import tomllib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import paho.mqtt.client as paho
import tomli_w
from paho.mqtt.enums import CallbackAPIVersion

from fpsim import processes
from fpsim.crowd import Devices
from fpsim.scene import Scene
from fpsim.session import Session
from fpsim.world import World

START_S = 90.0  # a first start compiles the daemon's hot loops


class Site(Session):
    """`broker` is None for the daemon's embedded one. `config` is TOML, and its keys win over the scene's."""

    def __init__(
        self, folder: Path, scene: Scene, broker: processes.Child | None = None, config: str = "", devices: Devices = 3
    ) -> None:
        self.client = paho.Client(CallbackAPIVersion.VERSION2)
        self.broker, self.port = broker, broker.port if broker and broker.port else processes.free_port()
        self.config_file = folder / "config.toml"
        self._scene = scene
        prefix = self.write_config(config)["mqtt"].get("prefix", "fpstream")
        super().__init__(World(scene, devices), self.client.publish, prefix)
        self.daemon = processes.daemon(self.config_file)
        self.subscribed = False

    def write_config(self, config: str) -> dict[str, Any]:
        mqtt = {"url": f"mqtt://127.0.0.1:{self.port}"} if self.broker else {"embedded_port": self.port}
        tables: dict[str, Any] = {"mqtt": mqtt, "map": {"rebuild_every_s": 1}} | self._scene.site_tables()
        for key, value in tomllib.loads(config).items():
            tables[key] = tables.get(key, {}) | value if isinstance(value, dict) else value
        self.config_file.write_text(tomli_w.dumps(tables), "utf-8")
        return tables

    async def start(self) -> None:
        """Start the daemon, and wait until it is online."""
        self.status = {}
        self.daemon.start()
        await self.until(
            lambda: self._has_exited() or (self.subscribed and self.status.get("state") == "online"), START_S
        )
        if self._has_exited():
            raise RuntimeError(f"the daemon did not start: {self.daemon.log_file.read_text()}")

    @contextlib.asynccontextmanager
    async def running(self, *, start: bool = True) -> AsyncIterator["Site"]:
        loop, client = asyncio.get_running_loop(), self.client

        def on_connect(*_: object) -> None:
            client.subscribe([(topic, 1) for topic in self.filters])

        def on_message(_client: object, _data: object, message: paho.MQTTMessage) -> None:
            loop.call_soon_threadsafe(self.receive, message.topic, bytes(message.payload))

        client.on_connect, client.on_message = on_connect, on_message
        client.on_subscribe = lambda *_: setattr(self, "subscribed", True)
        client.on_disconnect = lambda *_: setattr(self, "subscribed", False)
        client.reconnect_delay_set(0.1, 0.2)  # type: ignore[arg-type]
        client.connect_async("127.0.0.1", self.port)
        client.loop_start()
        try:
            if start:
                await self.start()
            yield self
        finally:
            client.disconnect()
            await asyncio.gather(self._stop(), asyncio.to_thread(client.loop_stop))

    async def _stop(self) -> None:
        await asyncio.to_thread(self.daemon.stop)

    def _has_exited(self) -> bool:
        return self.daemon.process is not None and self.daemon.process.poll() is not None
