"""Two workers share one site."""

import asyncio
import json
import signal
import zlib
from collections import Counter

import pytest

from fleet import nats_nodes
from fpsim import processes
from fpsim.site import Site
from support import ALL_HEAR, PATIENCE_S, on, transmit_anew, walk_until

WORKERS = "[workers]\npartitions = 16\ncount = 2"


@pytest.fixture
def cluster(tmp_path):
    with nats_nodes(tmp_path, 3) as nodes:
        yield nodes


async def everyone_is_fixed_once(site, **options):
    """Once fixes flow from the owner's map, a transmission gives each device one fix, from all the APs."""

    async def whole_round():
        while True:
            fixes = await transmit_anew(site, **options)
            is_whole = all((fix["map"], len(fix["aps"])) == (site.status.get("map"), 6) for fix in fixes)
            if is_whole and len({fix["device"] for fix in fixes}) == len(site.world.devices):
                return [fix["device"] for fix in fixes]

    async with asyncio.timeout(2 * PATIENCE_S):
        first = await whole_round()
        await whole_round()  # by now, any second fix of the first round has come too
    counts = Counter(fix["device"] for fix in site.fixes)
    return {counts[device] for device in first} == {1}


@on("mosquitto")
async def test_partitions_that_publishers_compute_serve_batches_marks_and_a_restarted_worker(tmp_path, fpstream_broker):
    async with Site(tmp_path, ALL_HEAR, fpstream_broker, WORKERS, devices=40).running() as site:
        second = processes.daemon(site.config_file, 1)
        second.start()
        try:
            await site.survey(12, timeout_s=180)
            assert await everyone_is_fixed_once(site, batch=10, partitions=16)
            second.stop(signal.SIGKILL)
            await site.until(lambda: site.statuses["status/1"] == {"state": "offline"})
            await site.survey(6)
            others = {name for name in site.world.devices if zlib.crc32(name.encode()) % 16 % 2}
            own = set(site.world.devices) - others
            await walk_until(site, lambda: own <= {fix["device"] for fix in site.fixes}, partitions=16)
            assert others.isdisjoint(fix["device"] for fix in site.fixes)
            second.start()
            assert await everyone_is_fixed_once(site, partitions=16)
            site.publish("survey/mark", {"id": "m", "device": min(others), "x": 1, "y": 1, "seconds": 1}, 1)
            await walk_until(site, lambda: "m" in site.acks, batch=10, partitions=16)
            assert site.acks["m"]["ok"]
        finally:
            second.stop()


@pytest.mark.long
async def test_nats_partitions_the_devices_and_fixes_resume_after_a_worker_or_a_node_is_killed(tmp_path, cluster):
    async with Site(tmp_path, ALL_HEAR, cluster[0], WORKERS, devices=40).running() as site:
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
