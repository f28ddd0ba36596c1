"""Keeps a lease, and under it this worker's even share of the partitions.

A process that was frozen wakes up in the middle of its work, and may queue fixes for partitions that it has lost. So
the link asks `_fence` just before each write. Once the lease has lapsed, that drops the partitions and all that is
queued.
"""

import asyncio
import contextlib
import random
import time
from collections.abc import Callable

from fpstream.config.schema import Workers
from fpstream.model.errors import FpstreamError
from fpstream.service.logs import Sparing
from fpstream.service.mqtt.link import Link
from fpstream.service.mqtt.login import Login
from fpstream.service.workers.leases.buckets import Buckets, UnsureError
from fpstream.service.workers.leases.lease import LapsedError, Lease, Member
from fpstream.service.workers.leases.shares import Shares
from fpstream.service.workers.leases.shelf import PartitionShelf

RENEW_S = 0.4  # also between looks at who else has a lease
RETRY_S = 0.1
MISFIT_S = 5.0  # between the tries of a worker that does not fit the others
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
        self._next_try_s = 0.0
        self._log = Sparing()
        link.before_write = self._fence

    @property
    def error(self) -> str | None:
        return self._error or self._shares.error

    async def run(self) -> None:
        try:
            while not self._is_leaving:
                if self.is_fit() and time.monotonic() >= self._next_try_s:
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
        if self._shares.holds_any and not self._lease.is_valid:
            self._drop_all()

    def _drop_all(self) -> None:
        if self._shares.holds_any:
            self._shares.drop_all()
            self._link.drop_unsent()

    async def _hold_a_lease(self) -> None:
        """Until it lapses, or this worker leaves."""
        self._lease = lease = Lease(self._buckets, self._worker, self._partitions)
        try:
            self._refuse_misfits(await lease.others())
            await lease.take()
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._keep_renewing(lease))
                await self._keep_even(lease, tasks)
                await self._shares.hand_back(set(self._shares.served))
        except* FpstreamError as errors:
            cause: BaseException = errors
            while isinstance(cause, BaseExceptionGroup):
                cause = cause.exceptions[0]
            self._error = f"no lease: {cause}"
            if not isinstance(cause, LapsedError | UnsureError):
                self._next_try_s = time.monotonic() + MISFIT_S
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
            if self._is_leaving and not self._shares.holds_any:
                return
            lease.require()
            wait_s = RETRY_S
            if self.is_fit():
                with contextlib.suppress(UnsureError):
                    await lease.renew()
                    wait_s = RENEW_S

    async def _keep_even(self, lease: Lease, tasks: asyncio.TaskGroup) -> None:
        while not self._is_leaving:
            lease.require()  # nats-py can swallow a cancellation
            try:
                await self._even_out(lease, tasks)
                self._error = None
            except UnsureError as error:
                self._error = str(error)
                self._log.warn(self._error, "the lease store does not answer", cause=self._error)
            await asyncio.sleep(RENEW_S)

    async def _even_out(self, lease: Lease, tasks: asyncio.TaskGroup) -> None:
        everyone, shares = await lease.members(), self._shares
        if not shares.holds_any:
            self._refuse_misfits(everyone)
        members = [member for member in everyone if member.partitions == self._partitions]
        self.on_members([member.worker for member in members])
        own = quota(self._partitions, len(members), members.index(lease.member))
        if len(shares.served) > own:
            await shares.hand_back(set(sorted(shares.served)[own:]))
        elif len(shares.served) < own:
            for shelf in await self._free(lease):
                if len(shares.served) < own and await shelf.claim():
                    lease.require()
                    await shares.take(shelf, tasks)

    def _refuse_misfits(self, members: list[Member]) -> None:
        for other in members:
            if other.partitions != self._partitions:
                raise FpstreamError(
                    f"worker {other.worker} has {other.partitions} partitions. Stop all, to change them"
                )

    async def _free(self, lease: Lease) -> list[PartitionShelf]:
        """The leases are listed after the records, so a holder that is not among them has lost its own for good."""
        others = [partition for partition in range(self._partitions) if partition not in self._shares.served]
        shelves = [await PartitionShelf(self._buckets, lease, partition).fetch() for partition in others]
        alive = {member.key for member in await lease.members()}
        free = [shelf for shelf in shelves if shelf.holder not in alive]
        return random.sample(free, len(free))  # so that workers seldom go for the same one
