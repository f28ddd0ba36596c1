"""Two workers share one site."""

import asyncio
import json
import signal
from collections import Counter

import pytest

from fpsim import hall, processes
from fpsim.site import Site
from rig import ROOT, needs
from support import on

WORKERS = "[workers]\npartitions = 16\ncount = 2"


@pytest.fixture
def cluster(tmp_path):
    """Three NATS nodes on loopback, from deploy/nats.conf."""
    routes, nodes = [processes.free_port() for _ in range(3)], []
    for n in range(3):
        node = processes.Child(
            [needs("nats-server"), "-c", str(ROOT / "deploy/nats.conf")],
            tmp_path / f"nats{n}.log",
            processes.free_port(),
        )
        values = {"NAME": f"n{n}", "STORE": str(tmp_path / f"nats{n}"), "MQTT": f"127.0.0.1:{node.port}"}
        values |= {"CLIENTS": f"127.0.0.1:{processes.free_port()}", "CLUSTER": f"127.0.0.1:{routes[n]}"}
        values |= {"ROUTE_A": f"nats://127.0.0.1:{routes[n - 1]}", "ROUTE_B": f"nats://127.0.0.1:{routes[n - 2]}"}
        node.env = {f"NATS_{name}": json.dumps(value) for name, value in values.items()}
        node.start()
        nodes.append(node)
    yield nodes
    for node in nodes:
        node.stop(signal.SIGKILL)


async def everyone_is_fixed_once(site, **options):
    """Once fixes flow from the owner's map, each transmission gives each device one fix, from nearly all APs."""

    async def transmission():
        site.fixes.clear()
        site.world.step(0.6)
        site.transmit(**options)
        await asyncio.sleep(0.6)
        return Counter((fix["device"], fix["map"]) for fix in site.fixes)

    async with asyncio.timeout(180):
        while await transmission() != (once := {(name, site.status.get("map")): 1 for name in site.world.devices}):
            pass
    assert await transmission() == once
    return sum(len(fix["aps"]) for fix in site.fixes) > 5.5 * len(once)


@on("mosquitto")
async def test_partitions_that_publishers_compute_serve_batches_marks_and_a_restarted_worker(tmp_path, fpstream_broker):
    async with Site(tmp_path, hall(), fpstream_broker, WORKERS, devices=40).running() as site:
        second = processes.daemon(site.config_file, 1)
        second.start()
        try:
            await site.survey(12, timeout_s=180)
            assert await everyone_is_fixed_once(site, batch=10, partitions=16)
            second.stop(signal.SIGKILL)
            await site.until(lambda: site.statuses["status/1"] == {"state": "offline"})
            await site.survey(6)
            assert 5 < len({fix["device"] for fix in await site.walk(0.5, partitions=16)}) < 35
            others = set(site.world.devices) - {fix["device"] for fix in await site.walk(0.5, partitions=16)}
            second.start()
            assert await everyone_is_fixed_once(site, partitions=16)
            site.publish("survey/mark", {"id": "m", "device": min(others), "x": 1, "y": 1, "seconds": 0.5}, 1)
            await site.walk(2.5, 5, batch=10, partitions=16)
            assert site.acks["m"]["ok"]
        finally:
            second.stop()


async def test_nats_partitions_the_devices_and_fixes_resume_after_a_worker_or_a_node_is_killed(tmp_path, cluster):
    async with Site(tmp_path, hall(), cluster[0], WORKERS, devices=40).running() as site:
        urls = [f"mqtt://127.0.0.1:{node.port}" for node in cluster]
        (folder := tmp_path / "second").mkdir()
        text = site.config_file.read_text()
        (folder / "config.toml").write_text(
            text.replace(f'"{urls[0]}"', f'"{urls[1]}"\nfallback_urls = {json.dumps(urls[2:])}')
        )
        second = processes.daemon(folder / "config.toml", 1)
        second.start()
        try:
            await site.survey(12, timeout_s=180)
            assert await everyone_is_fixed_once(site)
            second.stop(signal.SIGKILL)
            second.start()
            assert await everyone_is_fixed_once(site)
            cluster[1].stop(signal.SIGKILL)
            assert await everyone_is_fixed_once(site)
        finally:
            second.stop()
