"""The site's two key-value buckets. All that uses nats-py is here."""

import asyncio
import contextlib
import hashlib
from collections import deque
from collections.abc import AsyncIterator
from typing import NamedTuple

import nats.errors
from nats.aio.client import Client
from nats.js import errors
from nats.js.kv import KeyValue

from fpstream.model.errors import FpstreamError
from fpstream.service.mqtt.login import Login

TIMEOUT_S = 0.7  # so that a renewal can be tried on a second node before the lease lapses
CREATE_S = 5.0
REPLICAS = 3
NO_ANSWER = "no answer. If that lasts, check that it is a client port, and what the user may publish"
NOT_CLUSTERED = 10074  # JetStream's code


class UnsureError(FpstreamError):
    """The store has not answered, so a write may yet take effect."""


class Bucket(NamedTuple):
    role: str
    ttl_s: float | None = None  # of each key, from its last write


class Entry(NamedTuple):
    value: bytes
    revision: int  # 0 for a key that is not there


class Keys(NamedTuple):
    names: list[str]
    revision: int  # the newest that they reflect


class Buckets:
    """After any failure it turns to the next of the `urls`, and never to a node that is not among them."""

    def __init__(self, urls: tuple[str, ...], login: Login, first: int) -> None:
        self._urls, self._login = deque(urls), login
        self._urls.rotate(-first)
        self._site = hashlib.sha256(login.settings.prefix.encode()).hexdigest()[:16]
        self._client: Client | None = None
        self._open: dict[Bucket, KeyValue] = {}
        self._connecting = asyncio.Lock()
        self._closing: set[asyncio.Task[None]] = set()

    async def get(self, bucket: Bucket, key: str) -> Entry:
        async with self._using(bucket) as (_, store):
            try:
                entry = await store.get(key)
            except errors.KeyNotFoundError as missing:
                return Entry(b"", missing.entry.revision if missing.entry else 0)
            return Entry(entry.value or b"", entry.revision or 0)

    async def swap(self, bucket: Bucket, key: str, value: bytes, revision: int) -> int | None:
        """Write, if the key is still at that revision. Returns the new one."""
        async with self._using(bucket) as (_, store):
            with contextlib.suppress(errors.KeyWrongLastSequenceError):
                return await store.update(key, value, revision)
        return None

    async def keys(self, bucket: Bucket) -> Keys:
        """From the stream's state, since the client's own listing needs a consumer, which takes seconds to place."""
        name = self._name(bucket)
        async with self._using(bucket) as (client, _):
            info = await client.jsm(timeout=TIMEOUT_S).stream_info(f"KV_{name}", subjects_filter=f"$KV.{name}.>")
        return Keys(
            [subject.removeprefix(f"$KV.{name}.") for subject in info.state.subjects or ()], info.state.last_seq
        )

    async def remove(self, bucket: Bucket, key: str) -> None:
        """With no marker left, which `keys` would list."""
        name = self._name(bucket)
        async with self._using(bucket) as (client, _):
            await client.jsm(timeout=TIMEOUT_S).purge_stream(f"KV_{name}", subject=f"$KV.{name}.{key}")

    async def close(self) -> None:
        if self._client:
            self._leave(self._client)
        await asyncio.gather(*self._closing)

    def _name(self, bucket: Bucket) -> str:
        return f"fpstream-{self._site}-{bucket.role}"

    @contextlib.asynccontextmanager
    async def _using(self, bucket: Bucket) -> AsyncIterator[tuple[Client, KeyValue]]:
        client = await self._connected()
        url = self._urls[0]
        try:
            store = self._open.get(bucket) or await self._find(client, bucket)
            if client is self._client:
                self._open[bucket] = store
            yield client, store
        except nats.errors.MaxPayloadError:
            raise UnsureError(
                f"{url}: a partition's presence is past its max_payload. Raise that, or partitions"
            ) from None
        except (nats.errors.Error, OSError) as error:
            self._leave(client)
            raise UnsureError(f"{url}: {_cause(error)}") from None

    async def _find(self, client: Client, bucket: Bucket) -> KeyValue:
        name, streams = self._name(bucket), client.jetstream(timeout=TIMEOUT_S)
        with contextlib.suppress(errors.BucketNotFoundError):
            return await streams.key_value(name)
        patient = client.jetstream(timeout=CREATE_S)
        try:
            await patient.create_key_value(bucket=name, ttl=bucket.ttl_s, replicas=REPLICAS)
        except errors.APIError as error:
            if error.err_code != NOT_CLUSTERED:
                raise
            await patient.create_key_value(bucket=name, ttl=bucket.ttl_s)
        return await streams.key_value(name)

    async def _connected(self) -> Client:
        async with self._connecting:
            if not self._client:
                self._client = await self._connect()
            return self._client

    async def _connect(self) -> Client:
        client, login, url = Client(), self._login, self._urls[0]
        causes: list[Exception] = []

        async def note(error: Exception) -> None:
            causes.append(error)

        try:
            async with asyncio.timeout(TIMEOUT_S):
                await client.connect(
                    url,
                    error_cb=note,
                    name="fpstream",
                    allow_reconnect=False,
                    max_reconnect_attempts=1,
                    reconnect_time_wait=0,
                    user=login.settings.username,
                    password=login.password,
                    tls=login.tls,
                )
        except (nats.errors.Error, OSError) as error:
            self._urls.rotate(-1)
            self._discard(client)
            raise UnsureError(f"{url}: {_cause(causes[0] if causes else error)}") from None
        return client

    def _leave(self, client: Client) -> None:
        if client is self._client:
            self._client, self._open = None, {}
            self._urls.rotate(-1)
            self._discard(client)

    def _discard(self, client: Client) -> None:
        task = asyncio.create_task(_close(client))
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)


async def _close(client: Client) -> None:
    with contextlib.suppress(Exception):  # it may be in any state, and is of no more use
        await asyncio.wait_for(client.close(), TIMEOUT_S)


def _cause(error: Exception) -> str:
    if isinstance(error, errors.ServiceUnavailableError | errors.NoStreamResponseError):
        return "JetStream is off, or has no leader"
    return NO_ANSWER if isinstance(error, TimeoutError) else str(error)
