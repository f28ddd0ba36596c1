"""Keeps a lease, and under it this worker's even share of the partitions."""

import asyncio
import contextlib
import random
from collections.abc import Callable

from fpstream.config.schema import Workers
from fpstream.model.errors import FpstreamError
from fpstream.service.logs import Sparing
from fpstream.service.mqtt.link import Link
from fpstream.service.mqtt.login import Login
from fpstream.service.workers.leases.buckets import Buckets, UnsureError
from fpstream.service.workers.leases.lease import Lease, Member
from fpstream.service.workers.leases.shares import Shares
from fpstream.service.workers.leases.shelf import PartitionShelf

RENEW_S = 0.4  # also between looks at who else has a lease
RETRY_S = 0.1
LEAVE_S = 3.0  # after which the partitions are left as a killed worker's would be


def quota(partitions: int, members: int, rank: int) -> int:
    """Those of all ranks add up to `partitions`, and differ by one at most."""
    return partitions // members + (rank < partitions % members)


class Holder:
    def __init__(self, settings: Workers, worker: int, login: Login, link: Link, shares: Shares) -> None:
        """Fixes and events go out on `link`."""
        self._partitions, self._worker, self._link, self._shares = settings.partitions, worker, link, shares
        self._buckets = Buckets(settings.nats_urls, login, worker)
        self._lease = Lease(self._buckets, worker, settings.partitions)
        self.is_fit: Callable[[], bool] = lambda: True  # to serve devices
        self.on_members: Callable[[list[int]], None] = lambda workers: None  # each time that they are looked up
        self._error: str | None = None
        self._is_leaving, self._has_left = False, asyncio.Event()
        self._log = Sparing()
        link.before_write = self._fence

    @property
    def error(self) -> str | None:
        return self._error or self._shares.error

    async def run(self) -> None:
        try:
            while not self._is_leaving:
                if self.is_fit():
                    await self._hold_a_lease()
                await asyncio.sleep(RETRY_S)
            self._has_left.set()
        finally:
            await self._buckets.close()

    async def leave(self) -> None:
        """Once the hot loop has stopped."""
        self._is_leaving = True
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._has_left.wait(), LEAVE_S)

    def _fence(self) -> None:
        """A process that was frozen wakes up in the middle of its work. None of that may reach the broker."""
        if self._shares and not self._lease.is_valid:
            self._drop_all()

    def _drop_all(self) -> None:
        if self._shares:
            self._shares.drop_all()
            self._link.drop_unsent()

    async def _hold_a_lease(self) -> None:
        """Until it lapses, or this worker leaves."""
        self._lease = lease = Lease(self._buckets, self._worker, self._partitions)
        try:
            await lease.take()
            async with asyncio.TaskGroup() as tasks:
                renewing = tasks.create_task(self._keep_renewing(lease))
                await self._keep_even(lease, tasks)
                await self._shares.hand_back(set(self._shares.served))
                renewing.cancel()
        except* FpstreamError as errors:
            cause: BaseException = errors
            while isinstance(cause, BaseExceptionGroup):
                cause = cause.exceptions[0]
            self._error = f"no lease: {cause}"
            self._log.warn(self._error, "no lease, so no partitions", cause=str(cause))
        finally:
            self._drop_all()
        with contextlib.suppress(UnsureError):
            await lease.give_up()

    async def _keep_renewing(self, lease: Lease) -> None:
        """A worker that cannot hear its readings lets its lease lapse, so that one that can takes over."""
        wait_s = RENEW_S
        while True:
            await asyncio.sleep(wait_s)
            lease.require()
            wait_s = RETRY_S
            if self.is_fit():
                with contextlib.suppress(UnsureError):
                    await lease.renew()
                    wait_s = RENEW_S

    async def _keep_even(self, lease: Lease, tasks: asyncio.TaskGroup) -> None:
        while not self._is_leaving:
            try:
                await self._even_out(lease, tasks)
                self._error = None
            except UnsureError as error:
                self._error = str(error)
                self._log.warn(self._error, "the lease store does not answer", cause=self._error)
            await asyncio.sleep(RENEW_S)

    async def _even_out(self, lease: Lease, tasks: asyncio.TaskGroup) -> None:
        members, served = await self._members(lease), self._shares.served
        own = quota(self._partitions, len(members), members.index(lease.member))
        if len(served) > own:
            await self._shares.hand_back(set(sorted(served)[own:]))
        elif len(served) < own:
            for shelf in await self._free(lease):
                if len(served) < own and await shelf.claim():
                    lease.require()
                    await self._shares.take(shelf, tasks)

    async def _members(self, lease: Lease) -> list[Member]:
        members = await lease.members()
        self.on_members([member.worker for member in members])
        other = next((member for member in members if member.partitions != self._partitions), None)
        if other and not self._shares:
            raise FpstreamError(f"worker {other.worker} has {other.partitions} partitions. Stop all, to change them")
        return [member for member in members if member.partitions == self._partitions]

    async def _free(self, lease: Lease) -> list[PartitionShelf]:
        """The leases are listed after the records, so a holder that is not among them has lost its own for good."""
        others = [partition for partition in range(self._partitions) if partition not in self._shares.served]
        shelves = [await PartitionShelf(self._buckets, lease, partition).fetch() for partition in others]
        alive = {member.key for member in await lease.members()}
        free = [shelf for shelf in shelves if shelf.holder not in alive]
        return random.sample(free, len(free))  # so that workers seldom go for the same one
