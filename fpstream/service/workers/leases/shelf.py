"""A partition's record: who holds it, and its presence.

Each write names the revision that it follows. So a worker that has been replaced can store nothing, and hence publish
no new event. But a cluster of NATS 2.9 may accept several such writes that come at once, so a claim takes a ticket too.
"""

import asyncio
import time
from typing import Self

import msgspec
from msgspec import Struct

from fpstream.model.errors import FpstreamError
from fpstream.service.logs import log
from fpstream.service.workers.leases.buckets import Bucket, Buckets, UnsureError
from fpstream.service.workers.leases.lease import LEASES, Lease
from fpstream.storage.presence import Change, Presence

FORMAT = 1
RECORDS = Bucket("partitions")
GAP_S = 0.05  # between writes, each of which holds all of the partition
GIVE_UP_S = 30.0  # events pile up meanwhile


class _Record(Struct):
    format: int = FORMAT
    holder: str | None = None  # the key of its lease
    presence: msgspec.Raw = msgspec.Raw(msgspec.msgpack.encode(Presence()))


class PartitionShelf:
    is_open = True

    def __init__(self, buckets: Buckets, lease: Lease, partition: int) -> None:
        self._buckets, self._lease, self.partition = buckets, lease, partition
        self._record, self._revision = _Record(), 0
        self._presence = Presence()
        self._written_s = 0.0
        self.error: str | None = None

    @property
    def holder(self) -> str | None:
        return self._record.holder

    async def fetch(self) -> Self:
        value, self._revision = await self._buckets.get(RECORDS, str(self.partition))
        try:
            self._record = msgspec.msgpack.decode(value, type=_Record) if value else _Record()
        except msgspec.DecodeError as error:
            self._set_aside(error)
        return self

    async def claim(self) -> bool:
        """Once it has been fetched, and its holder was then found to have no lease. False if another was quicker."""
        if self._record.format > FORMAT:
            raise FpstreamError(f"partition {self.partition} was stored by a newer fpstream. Upgrade this worker")
        try:
            self._presence = msgspec.msgpack.decode(self._record.presence, type=Presence)
        except msgspec.DecodeError as error:
            self._set_aside(error)
        return await self._take_the_ticket() and await self._put(self._lease.member.key)

    async def read(self) -> Presence:
        return self._presence

    async def write(self, change: Change, *, is_whole: bool) -> None:
        before = Presence() if is_whole else self._presence
        devices = {name: present for name, present in (before.devices | change.devices).items() if present}
        done = set(change.done)
        events = [event for event in (*before.events, *change.events) if event.id not in done]
        self._presence = Presence(devices, events, change.standing)
        await asyncio.sleep(self._written_s + GAP_S - time.monotonic())
        if not await self._put(self._lease.member.key):
            raise self._lease.forfeit(f"partition {self.partition} has another holder")
        self._written_s = time.monotonic()

    async def release(self) -> None:
        await self._put(None)

    async def _take_the_ticket(self) -> bool:
        """Only one worker can create a key. It expires like a lease, in case that one gets no further."""
        ticket = f"claim.{self.partition}.{self._revision}"
        return bool(await self._buckets.swap(LEASES, ticket, b"", revision=0))

    async def _put(self, holder: str | None) -> bool:
        """It tries until the outcome is certain. False if the partition is not this worker's."""
        record = _Record(FORMAT, holder, msgspec.Raw(msgspec.msgpack.encode(self._presence)))
        value, until_s = msgspec.msgpack.encode(record), time.monotonic() + GIVE_UP_S
        while time.monotonic() < until_s:
            self._lease.require()
            try:
                if revision := await self._buckets.swap(RECORDS, str(self.partition), value, self._revision):
                    self._record, self._revision, self.error = record, revision, None
                    return True
                tried = self._revision
                await self.fetch()
                if self._revision <= tried:
                    self._revision = tried
                    raise UnsureError("a node that is out of date has answered")
                if self.holder != self._lease.member.key:  # else a try of its own took effect
                    return False
            except UnsureError as error:
                self.error = str(error)
                await asyncio.sleep(GAP_S)
        raise self._lease.forfeit(f"partition {self.partition} could not be stored for {GIVE_UP_S:g} s: {self.error}")

    def _set_aside(self, error: Exception) -> None:
        log.warning(
            "a partition's record is damaged, so its devices start anew", partition=self.partition, cause=str(error)
        )
        self._record, self._presence = _Record(), Presence()
