"""The moments of a takeover that random kills seldom hit, brought about on purpose."""

import asyncio
import contextlib
import json
import signal
import time

import pytest

from fleet import nats_nodes
from fpsim import hall
from fpstream.config.schema import Mqtt, Workers
from fpstream.model.fixes import Event
from fpstream.pipeline.step import Pipeline
from fpstream.service.mqtt.link import connected
from fpstream.service.mqtt.login import Login
from fpstream.service.outputs.all import Outputs
from fpstream.service.workers.leases.buckets import Buckets, UnsureError
from fpstream.service.workers.leases.holder import Holder
from fpstream.service.workers.leases.lease import VALID_S, LapsedError, Lease
from fpstream.service.workers.leases.shares import Shares
from fpstream.service.workers.leases.shelf import PartitionShelf
from fpstream.storage.presence import Change, Standing
from rig import config_of
from support import PATIENCE_S


@pytest.fixture
def node(tmp_path):
    with nats_nodes(tmp_path, 1) as [node]:
        node.mqtt, node.urls = Mqtt(f"mqtt://127.0.0.1:{node.port}"), (f"nats://{node.clients}",)
        yield node


async def until(condition):
    async with asyncio.timeout(PATIENCE_S):
        while not condition():
            await asyncio.sleep(0.01)


async def claimed(buckets, worker):
    lease = Lease(buckets, worker, 1)
    await lease.others()
    await lease.take()
    shelf = await PartitionShelf(buckets, lease, 0).fetch()
    assert await shelf.claim()
    return shelf


@contextlib.asynccontextmanager
async def holding(node):
    """A worker with the only partition, and all that a subscriber gets."""
    config, heard = config_of(hall()), []
    async with (
        connected(node.mqtt, [("fpstream/#", 0)], lambda topic, body, _: heard.append((topic, body))),
        connected(node.mqtt, [], print) as link,
    ):
        pipeline = Pipeline(config.pipeline)
        shares = Shares(pipeline, Outputs(config, 0, pipeline, link, lambda *_, **__: None))
        holder = Holder(Workers(1, nats_urls=node.urls), 0, Login.of(node.mqtt), link, shares)
        task = asyncio.create_task(holder.run())
        try:
            await until(lambda: shares.served)
            yield link, shares, heard
        finally:
            await holder.leave()
            task.cancel()
            await asyncio.wait([task])


async def test_what_a_worker_had_in_hand_when_it_was_frozen_is_never_sent(node):
    async with holding(node) as (link, shares, heard):
        link.publish_all([("fpstream/fix/a", b"before")])
        await until(lambda: heard)
        link.publish_all([("fpstream/fix/a", b"queued")])
        time.sleep(VALID_S + 0.1)  # noqa: ASYNC251 - the freeze
        link.publish_all([("fpstream/fix/a", b"computed")])
        await until(lambda: link.connections == 2 and shares.served)
        link.publish_all([("fpstream/fix/a", b"after")])
        await until(lambda: len(heard) > 1)
        assert [body for _, body in heard] == [b"before", b"after"]


async def test_a_partition_is_handed_back_only_once_the_broker_has_its_last_fix(node, tmp_path):
    (folder := tmp_path / "broker").mkdir()
    with nats_nodes(folder, 1) as [broker]:
        node.mqtt = Mqtt(f"mqtt://127.0.0.1:{broker.port}")
        async with holding(node) as (link, shares, heard):
            broker.send(signal.SIGSTOP)
            link.publish_all([("fpstream/fix/a", b"last")])
            handing_back = asyncio.create_task(shares.hand_back({0}))
            await asyncio.wait([handing_back], timeout=0.3)
            assert not handing_back.done()
            broker.send(signal.SIGCONT)
            await handing_back
            await until(lambda: heard == [("fpstream/fix/a", b"last")])


async def test_of_workers_that_claim_a_partition_at_once_on_a_cluster_only_one_gets_it(tmp_path):
    async def race(buckets, partition):
        leases = [Lease(its, worker, 1) for worker, its in enumerate(buckets)]
        for lease in leases:
            await lease.others()
        await asyncio.gather(*(lease.take() for lease in leases))
        await (await PartitionShelf(buckets[0], leases[0], partition).fetch()).release()
        shelves = [await PartitionShelf(*its, partition).fetch() for its in zip(buckets, leases, strict=True)]
        return await asyncio.gather(*(shelf.claim() for shelf in shelves), return_exceptions=True)

    with nats_nodes(tmp_path, 3) as nodes:
        urls = tuple(f"nats://{its.clients}" for its in nodes)
        login = Login.of(Mqtt(f"mqtt://127.0.0.1:{nodes[0].port}"))
        buckets, winners = [Buckets(urls, login, worker) for worker in range(3)], []
        async with asyncio.timeout(PATIENCE_S):
            while len(winners) < 30:
                try:
                    winners.append((await race(buckets, len(winners))).count(True))
                except (UnsureError, LapsedError):  # during the first elections
                    await asyncio.sleep(0.1)
        for its in buckets:
            await its.close()
    assert max(winners) == 1


async def test_a_replaced_holder_can_store_nothing_and_the_next_sends_what_was_stored(node):
    def change(name):
        return Change({}, [Event("a", 1.0, "enter", "dock", id=name)], [], Standing())

    buckets = Buckets(node.urls, Login.of(node.mqtt), 0)
    first = await claimed(buckets, 1)
    await first.write(change("stored"), is_whole=False)
    second = await claimed(buckets, 2)
    with pytest.raises(LapsedError, match="another holder"):
        await first.write(change("too late"), is_whole=False)
    await second.release()
    await buckets.close()
    async with holding(node) as (_, _, heard):
        await until(lambda: len(heard) == 2)
        assert [(topic, json.loads(body)["id"]) for topic, body in heard] == [
            ("fpstream/event/a", "stored"),
            ("fpstream/bookmark/part/0", "stored"),
        ]
