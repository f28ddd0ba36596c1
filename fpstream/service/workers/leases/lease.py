"""A worker's lease: a key that it keeps renewing. Once it has lapsed, it is never valid again."""

import math
import secrets
import time
from typing import NamedTuple, Self

from fpstream.model.errors import FpstreamError
from fpstream.service.workers.leases.buckets import Bucket, Buckets, UnsureError

TTL_S = 2.5
VALID_S = 2.0  # from sending a renewal; the rest allows for the nodes' clocks and for what is on its way
LEASES = Bucket("leases", TTL_S)


class LapsedError(FpstreamError):
    """Other workers may have taken over the partitions."""


class Member(NamedTuple):
    worker: int
    partitions: int  # that its config has
    token: str

    @property
    def key(self) -> str:
        return f"{self.worker}.{self.partitions}.{self.token}"

    @classmethod
    def of(cls, key: str) -> Self | None:
        match key.split("."):
            case worker, partitions, token if worker.isdecimal() and partitions.isdecimal():
                return cls(int(worker), int(partitions), token)
        return None


def _now_s() -> float:
    """This clock runs on while the machine is suspended."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Lease:
    def __init__(self, buckets: Buckets, worker: int, partitions: int) -> None:
        self._buckets = buckets
        self.member = Member(worker, partitions, secrets.token_hex(8))
        self._revision = 0
        self._until_s = -math.inf

    @property
    def is_valid(self) -> bool:
        return _now_s() < self._until_s

    def require(self) -> None:
        if not self.is_valid:
            raise LapsedError(f"it could not be renewed for {VALID_S:g} s")

    def forfeit(self, cause: str) -> LapsedError:
        self._until_s = -math.inf
        return LapsedError(cause)

    async def others(self) -> list[Member]:
        """Before it is taken. This also connects, which would else count against its time."""
        return list(filter(None, map(Member.of, (await self._buckets.keys(LEASES)).names)))

    async def take(self) -> None:
        self._until_s = _now_s() + VALID_S
        await self.renew()

    async def renew(self) -> None:
        sent_s, key = _now_s(), self.member.key
        self.require()
        while not (revision := await self._buckets.swap(LEASES, key, b"", self._revision)):
            # It has expired, or an earlier renewal took effect and its answer was lost.
            self._revision = (await self._buckets.get(LEASES, key)).revision
            if not self._revision:
                raise self.forfeit("it has expired")
            self.require()
        self.require()
        self._revision, self._until_s = revision, sent_s + VALID_S

    async def members(self) -> list[Member]:
        """All that have a lease now, in order."""
        written, keys = self._revision, await self._buckets.keys(LEASES)
        if keys.revision < written or self.member.key not in keys.names:
            raise UnsureError("a node that is out of date has answered")
        return sorted(filter(None, map(Member.of, keys.names)))

    async def give_up(self) -> None:
        """So that the others need not wait for it to expire."""
        self._until_s = -math.inf
        if self._revision:
            await self._buckets.remove(LEASES, self.member.key)
