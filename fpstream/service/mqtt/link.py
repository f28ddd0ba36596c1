"""A connection to the broker that mends itself."""

import asyncio
import contextlib
import math
import random
import secrets
import socket
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Sequence

import aiomqtt
from paho.mqtt.client import MQTTMessageInfo

from fpstream.config.schema import Mqtt
from fpstream.model.errors import FpstreamError
from fpstream.service.logs import Sparing, log
from fpstream.service.mqtt import internals
from fpstream.service.mqtt.login import Login
from fpstream.service.mqtt.packets import plain_publish

TIMEOUT_S = 3.0  # a broker that takes longer to answer is stalled
BACKOFF_S = 0.1, 1.5
PROBE_S = 0.25, 2.0  # between round trips: under heavy traffic, and otherwise
ANSWER_S = 60.0  # for a round trip behind a backlog that keeps coming
STALL_S = 1.0  # a broker that leaves a question unanswered for this long is holding readings back too
BEHIND_S, BEHIND_MESSAGES = 0.5, 1000  # a round trip that waits this long behind this many messages means a backlog
RECEIVE_BUFFER_BYTES = 1 << 19  # what waits in the kernel cannot be shed
WRITE_MESSAGES = 200  # paho copies what is left of a write each time that the socket is full
MAX_UNACKNOWLEDGED = 20_000
MAX_IN_FLIGHT = 50
KEEPALIVE_S = 10
JITTER = 0.3  # of the back-off, so that workers do not all return at once
STABLE_S = 10.0  # after a connection that lasted this long, the back-off starts over

OnMessage = internals.OnMessage


class _BehindError(Exception):
    """Messages arrive faster than they can even be read."""


class Link:
    """Subscribes afresh on each connection. With `sheds`, it reconnects to drop a backlog that the broker holds."""

    def __init__(
        self, login: Login, name: str, filters: list[tuple[str, int]], on_message: OnMessage, *, sheds: bool = False
    ) -> None:
        self._login, self._name, self._filters, self._on_message, self._sheds = login, name, filters, on_message, sheds
        self.on_change: Callable[[], None] = lambda: None
        self.before_write: Callable[[], None] = lambda: None  # the last chance to `drop_unsent`
        self.logs_connections = True
        self.will: tuple[str, bytes] | None = None
        self.error: str | None = "not connected yet"
        self.connections = self.backlogs = 0
        self.is_stalled = False  # until the broker next answers, on this connection or another
        self.stalled_until_s = -math.inf
        self._client: aiomqtt.Client | None = None
        self._reader: internals.Reader | None = None
        self._log, self._refiltered = Sparing(), asyncio.Event()
        self._addresses = deque(login.settings.addresses)

    @property
    def connected(self) -> bool:
        return self._client is not None

    @property
    def is_deaf(self) -> bool:
        return self.is_stalled or self._client is None

    @property
    def room(self) -> int:
        """How many more messages of QoS 1 would go out at once."""
        return MAX_IN_FLIGHT - internals.unacknowledged(self._client) if self._client else 0

    def refilter(self, filters: list[tuple[str, int]]) -> None:
        self._filters = filters
        self._refiltered.set()

    def drop_unsent(self) -> None:
        """It takes a new connection, if there is any such message."""
        if self._client and (internals.paho_of(self._client).want_write() or self.room < 0):
            internals.hang_up(self._client)

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """What is published within goes in one system call, so that a kill cannot come between."""
        client = self._client
        before = internals.queued(client) if client else 0
        yield
        if client:
            internals.join_queued(client, before)

    def publish(self, topic: str, payload: bytes, qos: int = 0, *, retain: bool = False) -> MQTTMessageInfo | None:
        """Queue a message. None if there is no connection."""
        receipt = internals.paho_of(self._client).publish(topic, payload, qos, retain) if self._client else None
        return None if receipt is None or receipt.rc else receipt

    def publish_all(self, messages: Sequence[tuple[str, bytes]], *, retain: bool = False) -> None:
        """Topics and payloads, at QoS 0. The topics are not checked."""
        for first in range(0, len(messages), WRITE_MESSAGES):
            some = messages[first : first + WRITE_MESSAGES]
            packets = [plain_publish(topic.encode(), payload, retain=retain) for topic, payload in some]
            if self._client:
                internals.queue_ready_made(self._client, b"".join(packets))

    def drain(self, until_s: float) -> bool:
        """Read what has arrived. True if time ran out."""
        while self._client and self._reader and self._reader.read():
            if time.monotonic() > until_s:
                return True
        return False

    def watch(self, *, is_wanted: bool) -> None:
        """Whether messages are read as they come. If not, the caller must `drain` often."""
        if self._client and self._reader:
            self._reader.watch(is_wanted=is_wanted)

    async def deliver(self, topic: str, payload: bytes, *, retain: bool = False) -> bool:
        """Publish, and wait until the broker has it and all that was queued before."""
        with contextlib.suppress(aiomqtt.MqttError):
            if self._client:
                await self._client.publish(topic, payload, 1, retain, timeout=1.0)
                return True
        return False

    async def flush(self) -> None:
        """Wait until the broker has passed on all that was queued, or has stalled."""
        with contextlib.suppress(aiomqtt.MqttError):
            if self._client:
                await self._round_trip(self._client, TIMEOUT_S)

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
            delay_s = BACKOFF_S[0] if time.monotonic() - started_s > STABLE_S else min(2 * delay_s, BACKOFF_S[1])
            await asyncio.sleep(delay_s * random.uniform(1 - JITTER, 1))

    async def _serve(self) -> None:
        client = self._new_client()
        try:
            await client.__aenter__()
            internals.write_eagerly(client, lambda: self.before_write())
            await _subscribe(client, subscribed := self._filters)
            if self.error and self.logs_connections:
                log.info("connected", link=self._name, broker="{}:{}".format(*self._addresses[0]))
            self._client, self.error, self.connections = client, None, self.connections + 1
            self._end_stall()
            self.on_change()
            await _first_to_end(
                self._probe(client), self._until_closed(client), self._follow_filters(client, subscribed)
            )
        except aiomqtt.MqttCodeError as error:
            if "[code:134]" in str(error) or "[code:135]" in str(error):
                raise FpstreamError(f"the credentials were refused: {error}. Check the username and password") from None
            raise
        finally:
            self._client = None
            internals.abort(client)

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
            keepalive=KEEPALIVE_S,
            max_inflight_messages=MAX_IN_FLIGHT,
            max_queued_outgoing_messages=MAX_UNACKNOWLEDGED,
            tls_context=self._login.tls,
            socket_options=options,
        )
        paho = internals.paho_of(client)
        paho.connect_timeout = TIMEOUT_S
        paho.disable_logger()
        self._reader = internals.Reader(client, self._on_message)
        return client

    @property
    def _received(self) -> int:
        return self._reader.messages if self._reader else 0

    def _end_stall(self) -> None:
        if self.is_stalled:
            self.is_stalled, self.stalled_until_s = False, time.monotonic()

    async def _follow_filters(self, client: aiomqtt.Client, subscribed: list[tuple[str, int]]) -> None:
        while await self._refiltered.wait():
            self._refiltered.clear()
            before, subscribed = set(subscribed), self._filters
            await _subscribe(client, sorted(set(subscribed) - before))
            if dropped := before.difference(subscribed):
                await client.unsubscribe([topic for topic, _ in dropped])

    async def _until_closed(self, client: aiomqtt.Client) -> None:
        with contextlib.suppress(aiomqtt.MqttError):
            await anext(client.messages)
        raise FpstreamError("it closed the connection")

    async def _round_trip(self, client: aiomqtt.Client, timeout_s: float) -> None:
        await client.subscribe(f"{self._login.settings.prefix}/probe", timeout=timeout_s)

    async def _probe(self, client: aiomqtt.Client) -> None:
        """The answer to a subscription queues behind all that the broker has sent, so it measures the backlog."""
        probed_s, probed_at = time.monotonic(), self._received
        while True:
            before = self._received
            await asyncio.sleep(PROBE_S[0] if self._sheds and before != probed_at else 1.0)
            is_calm = self._received - probed_at < BEHIND_MESSAGES / 2 and not (
                self._sheds and self._received == before
            )
            if time.monotonic() - probed_s < PROBE_S[1] and is_calm:
                continue
            probed_s, probed_at = time.monotonic(), self._received
            answer = asyncio.ensure_future(self._round_trip(client, ANSWER_S))
            try:
                quiet_s = 0.0
                while not answer.done():
                    before = self._received
                    await asyncio.wait([answer], timeout=BEHIND_S)
                    quiet_s = quiet_s + BEHIND_S if self._received == before else 0.0
                    self.is_stalled |= quiet_s >= STALL_S and not answer.done()
                    if quiet_s >= TIMEOUT_S:
                        raise FpstreamError("it has stopped answering")
                    if self._sheds and not answer.done() and self._received - probed_at > BEHIND_MESSAGES:
                        raise _BehindError
                answer.result()
                self._end_stall()
            finally:
                answer.cancel()


async def _subscribe(client: aiomqtt.Client, filters: list[tuple[str, int]]) -> None:
    codes = await client.subscribe(filters) if filters else ()
    for (topic, _), code in zip(filters, codes, strict=True):
        if getattr(code, "is_failure", False):
            raise FpstreamError(f"the subscription to {topic} was refused. Allow it in the broker's ACL")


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
    link.on_change, link.logs_connections = changed.set, False
    task = asyncio.create_task(link.run())
    try:
        for _ in settings.addresses:
            if link.error:
                await changed.wait()
                changed.clear()
        if link.error and "were refused" in link.error:
            raise FpstreamError(f"{link.error}.")
        if link.error:
            raise FpstreamError(f"{link.error}. Is {'the broker' if settings.url else 'the daemon'} running?")
        yield link
    finally:
        task.cancel()
        await asyncio.wait([task])
