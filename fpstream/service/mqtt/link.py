"""A connection to the broker that mends itself. The only module that imports aiomqtt."""

import asyncio
import contextlib
import random
import secrets
import socket
import ssl
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

import aiomqtt
from paho.mqtt.client import MQTTMessage, MQTTMessageInfo

from fpstream.config.schema import Mqtt
from fpstream.model.errors import ConfigError, FpstreamError
from fpstream.service.logs import Sparing, log
from fpstream.storage.files import read_secret

TIMEOUT_S = 3.0  # a broker that takes longer to answer is stalled
BACKOFF_S = 0.1, 1.5
PROBE_S = 0.25, 2.0  # between round trips: under heavy traffic, and otherwise
BEHIND_S, BEHIND_MESSAGES = 0.5, 1000  # a round trip that waits this long behind this many messages means a backlog
RECEIVE_BUFFER_BYTES = 1 << 19  # what waits in the kernel cannot be shed
MAX_UNACKNOWLEDGED = 20_000

OnMessage = Callable[[str, bytes, bool], None]  # topic, payload, retained


class Login(NamedTuple):
    settings: Mqtt
    password: str | None
    tls: ssl.SSLContext | None

    @classmethod
    def of(cls, settings: Mqtt) -> "Login":
        """Reads the secrets. TLS always verifies the broker's certificate and name."""
        password, tls = read_secret(settings.password_file, "FPSTREAM_MQTT_PASSWORD", "mqtt-password"), None
        if settings.tls:
            key = f"ca_file {settings.ca_file}"
            try:
                tls = ssl.create_default_context(cafile=settings.ca_file)
                if settings.cert_file:
                    key = f"cert_file {settings.cert_file} or its key"
                    tls.load_cert_chain(settings.cert_file, settings.key_file, password="")
            except OSError as error:
                raise ConfigError(f"mqtt {key}: {error.strerror}. Name a readable, unencrypted PEM file.") from None
        return cls(settings, password, tls)

    def __repr__(self) -> str:
        return "Login(…)"  # never the password


class _BehindError(Exception):
    """Messages arrive faster than they can even be read."""


class Link:
    """Subscribes afresh on each connection. With `sheds`, it reconnects to drop a backlog that the broker holds."""

    def __init__(
        self, login: Login, name: str, filters: list[tuple[str, int]], on_message: OnMessage, *, sheds: bool = False
    ) -> None:
        self._login, self._name, self._filters, self._on_message, self._sheds = login, name, filters, on_message, sheds
        self.on_change: Callable[[], None] = lambda: None
        self.will: tuple[str, bytes] | None = None
        self.error: str | None = "not connected yet"
        self.connections = self.backlogs = self._received = 0
        self._client: aiomqtt.Client | None = None
        self._log = Sparing()
        self._addresses = deque(login.settings.addresses)

    @property
    def connected(self) -> bool:
        return self._client is not None

    def publish(self, topic: str, payload: bytes, qos: int = 0, *, retain: bool = False) -> MQTTMessageInfo | None:
        """Queue a message. None if there is no connection."""
        # aiomqtt's own publish waits for each message to be written, at several times the cost of its paho client's.
        receipt = self._client._client.publish(topic, payload, qos, retain) if self._client else None
        return None if receipt is None or receipt.rc else receipt

    def drain(self, until_s: float) -> bool:
        """Read what has arrived, which aiomqtt does at one message a turn of the event loop. True if time ran out."""
        before = -1
        while self._client and before != self._received:
            if time.monotonic() > until_s:
                return True
            before = self._received
            self._client._client.loop_read()
        return False

    async def deliver(self, topic: str, payload: bytes, *, retain: bool = False) -> bool:
        """Publish, and wait until the broker has it and all that was queued before."""
        with contextlib.suppress(aiomqtt.MqttError):
            if self._client:
                await self._client.publish(topic, payload, 1, retain, timeout=1.0)
                return True
        return False

    async def run(self) -> None:
        delay_s = BACKOFF_S[0]
        while True:
            started_s = time.monotonic()
            try:
                await self._serve()
            except _BehindError:
                self.backlogs += 1
                self._log.warn("behind", "overloaded: reconnecting to drop the broker's backlog of readings")
                continue
            except (aiomqtt.MqttError, OSError, FpstreamError) as error:
                self.error = "broker {}:{}: {}".format(*self._addresses[0], error)
                self._addresses.rotate(-1)
                self._log.warn(self.error, "no connection to the broker", link=self._name, cause=self.error)
                self.on_change()
            delay_s = BACKOFF_S[0] if time.monotonic() - started_s > 10 else min(2 * delay_s, BACKOFF_S[1])
            await asyncio.sleep(delay_s * random.uniform(0.7, 1))

    async def _serve(self) -> None:
        client = self._new_client()
        try:
            await client.__aenter__()
            _write_eagerly(client)
            for (topic, _), code in zip(
                self._filters, await client.subscribe(self._filters) if self._filters else (), strict=True
            ):
                if getattr(code, "is_failure", False):
                    raise FpstreamError(f"the subscription to {topic} was refused. Allow it in the broker's ACL")
            if self.error:
                log.info("connected", link=self._name, broker="{}:{}".format(*self._addresses[0]))
            self._client, self.error, self.connections = client, None, self.connections + 1
            self.on_change()
            await _first_to_end(self._probe(client), self._until_closed(client))
        except aiomqtt.MqttCodeError as error:
            if "[code:134]" in str(error) or "[code:135]" in str(error):
                raise FpstreamError(f"the credentials were refused: {error}. Check the username and password") from None
            raise
        finally:
            self._client = None
            # A goodbye would wait behind any backlog, and aiomqtt leaves a connection open when it times out.
            if connection := client._client.socket():
                with contextlib.suppress(OSError):
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)  # type: ignore[arg-type]
                client._client._sock_close()
            for future in (client._connected, client._disconnected):
                future.add_done_callback(lambda done: done.cancelled() or done.exception())

    def _new_client(self) -> aiomqtt.Client:
        settings = self._login.settings
        options = [
            (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
            (socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_BYTES),
        ]
        client = aiomqtt.Client(
            *self._addresses[0],
            username=settings.username,
            password=self._login.password,
            identifier=self._name,
            will=aiomqtt.Will(*self.will, qos=1, retain=True) if self.will else None,
            timeout=TIMEOUT_S,
            keepalive=10,
            max_inflight_messages=50,
            max_queued_outgoing_messages=MAX_UNACKNOWLEDGED,
            tls_context=self._login.tls,
            socket_options=options,
        )
        client._client.connect_timeout = TIMEOUT_S
        client._client.disable_logger()
        client._client.on_message = self._hand_over
        return client

    def _hand_over(self, _client: object, _data: object, message: MQTTMessage) -> None:
        """In place of aiomqtt's queue, which costs a task a message and drops the connection over an odd topic."""
        self._received += 1
        with contextlib.suppress(UnicodeDecodeError):
            self._on_message(message.topic, message.payload, message.retain)  # type: ignore[arg-type]

    async def _until_closed(self, client: aiomqtt.Client) -> None:
        with contextlib.suppress(aiomqtt.MqttError):
            await anext(client.messages)
        raise FpstreamError("it closed the connection")

    async def _probe(self, client: aiomqtt.Client) -> None:
        """The answer to a subscription queues behind all that the broker has sent, so it measures the backlog."""
        probed_s, probed_at = time.monotonic(), self._received
        while True:
            await asyncio.sleep(PROBE_S[0] if self._sheds and self._received != probed_at else 1.0)
            if time.monotonic() - probed_s < PROBE_S[1] and self._received - probed_at < BEHIND_MESSAGES / 2:
                continue
            probed_s, probed_at = time.monotonic(), self._received
            answer = asyncio.ensure_future(client.subscribe(f"{self._login.settings.prefix}/probe", timeout=60))
            try:
                quiet_s = 0.0
                while not answer.done():
                    before = self._received
                    await asyncio.wait([answer], timeout=BEHIND_S)
                    quiet_s = quiet_s + BEHIND_S if self._received == before else 0.0
                    if quiet_s >= TIMEOUT_S:
                        raise FpstreamError("it has stopped answering")
                    if self._sheds and not answer.done() and self._received - probed_at > BEHIND_MESSAGES:
                        raise _BehindError
                answer.result()
            finally:
                answer.cancel()


def _write_eagerly(client: aiomqtt.Client) -> None:
    """Try a write before asking the kernel to say when one is possible, which saves three system calls a fix."""
    loop, paho = asyncio.get_running_loop(), client._client

    def write() -> None:
        paho.loop_write()
        if paho.want_write() and (connection := paho.socket()):
            loop.add_writer(connection.fileno(), write)

    def on_queued(*_: object) -> None:
        loop.call_soon(write)

    paho.on_socket_register_write = on_queued


async def _first_to_end(*work: object) -> None:
    tasks: list[asyncio.Future[None]] = [asyncio.ensure_future(each) for each in work]  # type: ignore[call-overload]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for error in [task.exception() for task in done]:
            raise error or FpstreamError("it closed the connection")
    finally:
        for task in tasks:
            task.cancel()


@contextlib.asynccontextmanager
async def connected(settings: Mqtt, filters: list[tuple[str, int]], on_message: OnMessage) -> AsyncIterator[Link]:
    """A link for a command: the first connection must succeed, and later ones are retried."""
    link, changed = Link(Login.of(settings), f"fpstream-{secrets.token_hex(6)}", filters, on_message), asyncio.Event()
    link.on_change = changed.set
    task = asyncio.create_task(link.run())
    try:
        for _ in settings.addresses:
            if link.error:
                await changed.wait()
                changed.clear()
        if link.error:
            raise FpstreamError(f"{link.error}. Is {'the broker' if settings.url else 'the daemon'} running?")
        yield link
    finally:
        task.cancel()
        await asyncio.wait([task])
