"""The partitions that a worker has claimed: their devices are in its pipeline, and each has a keeper of presence."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from fpstream.pipeline.devices import Device
from fpstream.pipeline.results import Results
from fpstream.pipeline.step import Pipeline
from fpstream.service.outputs.all import Outputs
from fpstream.service.outputs.outbox import Outbox
from fpstream.service.outputs.presence import PresenceKeeper
from fpstream.service.workers.leases.lease import LapsedError
from fpstream.service.workers.leases.shelf import PartitionShelf

HAND_BACK_S = 5.0


class _Share(NamedTuple):
    shelf: PartitionShelf
    keeper: PresenceKeeper
    keeping: "asyncio.Task[None]"


class Shares:
    def __init__(self, pipeline: Pipeline, outputs: Outputs) -> None:
        self._pipeline, self._outputs = pipeline, outputs
        self.served = frozenset[int]()
        self.on_change: Callable[[list[Device]], None] = lambda released: None
        self._held: dict[int, _Share] = {}  # also those that are being handed back
        self._handing_back: list[asyncio.Task[None]] = []

    @property
    def holds_any(self) -> bool:
        return bool(self._held)

    @property
    def error(self) -> str | None:
        return next(filter(None, (share.shelf.error for share in self._held.values())), None)

    async def take(self, shelf: PartitionShelf, tasks: asyncio.TaskGroup) -> None:
        post, partition = self._outputs.post, shelf.partition
        outbox = Outbox(post, f"{post.prefix}/bookmark/part/{partition}")
        keeper = PresenceKeeper(shelf, outbox, self._outputs.leaves_traces)
        await keeper.restore(self._pipeline.attendance, partition)
        self._held[partition] = _Share(shelf, keeper, tasks.create_task(keeper.run()))
        self.served |= {partition}
        self.on_change([])

    async def hand_back(self, partitions: set[int]) -> None:
        """Only once all is delivered, or the next holder would double their events and overtake their fixes."""
        self._stop_serving(partitions)
        if partitions:
            await self._outputs.post.link.flush()
        async with asyncio.TaskGroup() as tasks:
            self._handing_back = [tasks.create_task(self._hand_back(partition)) for partition in partitions]

    def drop_all(self) -> None:
        """With all that is not stored: the next holder goes on from what is."""
        for task in (*self._handing_back, *(share.keeping for share in self._held.values())):
            task.cancel()
        self._held.clear()
        self._stop_serving(set(self.served))

    def note(self, results: Results, now_s: float) -> None:
        if not (results.gone or results.changed):
            return
        parted = defaultdict[int, Results](lambda: Results([], []))
        for device in results.gone:
            parted[device.partition].gone.append(device)
        for device in results.changed:
            parted[device.partition].changed.append(device)
        partition_of = {device.id: device.partition for device in (*results.gone, *results.changed)}
        for event in (*results.earlier_events, *results.events):
            parted[partition_of[event.device]].earlier_events.append(event)
        for partition, its_results in parted.items():
            self._held[partition].keeper.note(its_results, now_s)

    async def _hand_back(self, partition: int) -> None:
        share = self._held[partition]
        if not await share.keeper.flush(HAND_BACK_S):
            raise LapsedError(f"the broker takes no events of partition {partition}. Check its ACL")
        share.keeping.cancel()
        await share.shelf.release()
        self._held.pop(partition, None)

    def _stop_serving(self, partitions: set[int]) -> None:
        if partitions:
            self.served -= partitions
            self.on_change(self._pipeline.release(partitions))
