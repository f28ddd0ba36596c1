"""The process: start, signals, reloading the config, and a clean stop."""

import asyncio
import contextlib
import gc
import hashlib
import signal
import sys
from pathlib import Path

from msgspec.structs import replace

from fpstream.config.schema import Config
from fpstream.model.errors import FpstreamError
from fpstream.service import systemd
from fpstream.service.broker.child import EmbeddedBroker
from fpstream.service.daemon import Daemon
from fpstream.service.logs import Sparing, log
from fpstream.service.mqtt.login import Login
from fpstream.service.warmup import warm_up
from fpstream.service.workers.requirements import check_worker
from fpstream.storage.config_file import load_config
from fpstream.storage.database import sole_daemon
from fpstream.storage.secrets import token_of

READY_WAIT_S = 2.0  # a broker that is down must not hold up systemd's start job
YOUNG_OBJECTS = 20_000  # between collections. A batch makes thousands of lists, and none of them is in a cycle
MUTE_S = 3  # an embedded broker that has not let the daemon in for this long is started anew
# These change in place, and tracks go on.
SOFT = ("zones", "devices", "proximity", "plans", "map", "matching", "tracking", "output", "history", "omlox")


def _secrets_of(config: Config) -> bytes:
    """Changes when a password, token or certificate is replaced under its old name."""
    mqtt, digest = config.mqtt, hashlib.sha256()
    for name in filter(None, (mqtt.password_file, mqtt.ca_file, mqtt.cert_file, mqtt.key_file, config.http.token_file)):
        with contextlib.suppress(OSError):
            digest.update(Path(name).read_bytes())
    return digest.digest()


class Process:
    def __init__(self, path: Path, worker: int) -> None:
        self._path, self._worker = path, worker
        self._signals: asyncio.Queue[signal.Signals] = asyncio.Queue()
        self._broker = EmbeddedBroker()
        self._secrets = b""
        self._config_error: str | None = None
        self.ready = asyncio.Event()

    def stop(self) -> None:
        self._signals.put_nowait(signal.SIGTERM)

    async def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, self._signals.put_nowait, number)
        sys.setswitchinterval(0.001)  # a thread that loads a map must hand the interpreter back promptly
        gc.set_threshold(YOUNG_OBJECTS)
        config: Config | None = self._load()
        last_good = None
        try:
            while config:
                try:
                    last_good, config = await self._serve(config)
                except FpstreamError as error:
                    if not last_good:
                        raise
                    self._refuse(error)
                    config, last_good = last_good, None
        finally:
            self._broker.stop()
        log.info("stopped")

    def _load(self) -> Config:
        config = load_config(self._path)
        check_worker(config, self._worker)
        Login.of(config.mqtt)
        if config.http.listen:
            token_of(config)
        return config

    async def _serve(self, config: Config) -> tuple[Config, Config | None]:
        """Run until told to stop, or to take up a config that needs a fresh start. Returns the last and the next."""
        async with contextlib.AsyncExitStack() as stack:
            if self._worker == 0:
                stack.enter_context(sole_daemon(Path(config.storage.dir)))
            self._secrets = _secrets_of(config)
            daemon = Daemon(config, self._worker)
            daemon.config_error = self._config_error
            work = await daemon.open(stack)
            if config.http.listen:
                from fpstream.service.web.server import listen  # noqa: PLC0415 - aiohttp takes 0.2 s and 15 MB

                await stack.enter_async_context(listen(daemon))
            if config.mqtt.url:
                self._broker.stop()
            else:
                await self._ensure_broker(config)
                work.append(lambda: self._mind_broker(config, daemon))
            await asyncio.to_thread(warm_up, {ap.array for ap in config.aps if ap.array})
            gc.collect()
            gc.freeze()  # a full collection over the libraries' objects would stall fixes for 50 ms
            stack.callback(gc.unfreeze)
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(task()) for task in work]
                hot_loop = group.create_task(daemon.positioning.run())
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(daemon.reporter.online.wait(), READY_WAIT_S)
                systemd.notify("READY=1")
                self.ready.set()
                log.info("ready", aps=len(config.aps), method=config.matching.method, map=daemon.pipeline.version)
                following = await self._follow_signals(daemon)
                hot_loop.cancel()
                await daemon.farewell()
                for task in tasks:
                    task.cancel()
            return daemon.config, following

    async def _follow_signals(self, daemon: Daemon) -> Config | None:
        while await self._signals.get() == signal.SIGHUP:
            systemd.reloading()
            try:
                config, self._config_error = await asyncio.to_thread(self._load), None
                softened = replace(daemon.config, **{name: getattr(config, name) for name in SOFT})
                if softened != config or _secrets_of(config) != self._secrets:
                    log.info("config reloaded; restarting with it")
                    return config
                await daemon.reconfigure(config)
                log.info("config reloaded")
            except Exception as error:  # whatever is in the file, the daemon goes on
                self._refuse(error)
            daemon.config_error = self._config_error
            daemon.reporter.changed.set()
            systemd.notify("READY=1")
        systemd.notify("STOPPING=1")
        return None

    def _refuse(self, error: Exception) -> None:
        self._config_error = str(error)
        log.error("config not reloaded; the old one stays", cause=self._config_error)

    async def _ensure_broker(self, config: Config) -> None:
        await asyncio.to_thread(self._broker.ensure, config.mqtt.embedded_port, config.limits.payload_bytes)

    async def _mind_broker(self, config: Config, daemon: Daemon) -> None:
        sparing, mute_s = Sparing(), 0
        while True:
            await asyncio.sleep(1.0)
            mute_s = mute_s + 1 if daemon.control.error else 0
            if mute_s > MUTE_S:
                sparing.warn("mute", "the embedded broker does not answer; starting it anew")
                await asyncio.to_thread(self._broker.stop)
                mute_s = 0
            try:
                await self._ensure_broker(config)
            except FpstreamError as error:
                sparing.warn("broker", "the embedded broker is down", cause=str(error))
