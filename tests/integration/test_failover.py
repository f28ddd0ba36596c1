"""Workers that hold their partitions by lease, on real NATS nodes."""

import asyncio
import json
import signal
import time

import pytest

from fleet import PARTITIONS, Fleet, nats_nodes, wreck, wreck_at_random
from support import PATIENCE_S, command, http


@pytest.fixture
def node(tmp_path):
    with nats_nodes(tmp_path, 1) as nodes:
        yield nodes


async def asked(fleet, path, worker=0):
    status, text = await http(f"http://127.0.0.1:{fleet.http_ports[worker]}{path}")
    assert status == 200, text
    return json.loads(text)


async def until_answer(fleet, path, condition):
    async with asyncio.timeout(PATIENCE_S):
        while not condition(answer := await asked(fleet, path)):
            await asyncio.sleep(0.1)
    return answer


async def test_stays_move_with_their_partitions_as_workers_join_freeze_die_and_leave(tmp_path, node):
    async with Fleet(tmp_path, node).running(0, 1) as fleet:
        fleet.start(7)
        await fleet.even(0, 1, 7)
        await wreck(fleet, "worker", 1, is_kill=False)
        fleet.workers[7].stop(signal.SIGKILL)
        await fleet.even(0, 1)
        assert await asyncio.to_thread(fleet.workers[0].stop) == 0
        await fleet.even(1)
        await fleet.all_fixed(after_s=1)
        await fleet.until(lambda: len(fleet.told) > 2 * len(fleet.world.devices), PATIENCE_S)
        assert (fleet.broken_stays(), fleet.doubled(), fleet.fixes_out_of_order()) == ({}, set(), 0)
        assert "Traceback" not in "".join(worker.log_file.read_text() for worker in fleet.workers.values())


async def test_while_the_surveys_owner_is_down_fixes_go_on_and_senders_are_told_to_retry(tmp_path, node):
    async with Fleet(tmp_path, node, home_assistant={"devices": ["tag1"]}).running(0, 1, 2) as fleet:
        discovered = []
        fleet.clients[0].message_callback_add("homeassistant/#", lambda *got: discovered.append(got[2].payload))
        fleet.clients[0].subscribe("homeassistant/#")
        fleet.publish("survey/mark", {"id": "running", "device": "tag1", "x": 1, "y": 1, "seconds": 60}, 1)
        await until_answer(fleet, "/api/mark/running", lambda answer: "running" in answer)
        fleet.workers[0].stop(signal.SIGKILL)
        [sample] = fleet.world.survey(fleet.world.random_points(1), 1)
        fleet.publish("survey/sample", sample, 1)
        await fleet.until(lambda: len(fleet.acks) == 2, PATIENCE_S)
        assert {(ack["ok"], ack["retry"]) for ack in fleet.acks.values()} == {(False, True)}
        await fleet.all_fixed(after_s=0.5)
        await fleet.until(lambda: json.loads(discovered[-1])["availability_topic"] == "fpstream/status/1", PATIENCE_S)
        said = await command("doctor", "--config", fleet.config_of(1), code=1)
        assert "not online at fpstream/status/0" in said
        fleet.start(0)
        assert (await fleet.send([sample], PATIENCE_S))[0]["ok"]


async def test_worker_0_shows_the_whole_site_and_applies_proximity_rules_across_workers(tmp_path, node):
    tables = {"history": {}, "device": [{"id": "*", "kind": "cart"}]}
    tables["proximity"] = [{"id": "near", "kinds": ["cart", "cart"], "within_m": 4}]
    async with Fleet(tmp_path, node, **tables).running(0, 1) as fleet:
        everyone = set(fleet.world.devices)
        await until_answer(fleet, "/api/v1/devices", lambda known: {its["fix"]["device"] for its in known} == everyone)
        for device in fleet.world.devices[:8]:
            await until_answer(fleet, f"/api/live?device={device}", lambda live: len(live["bearings"]) == 6)
        await until_answer(fleet, f"/api/v1/history/where?at={time.time()}", lambda past: len(past) == len(everyone))

        def met_across_workers():
            starts = [event for event in fleet.told.values() if event["event"] == "proximity_start"]
            return any((event["device"] in of_worker_1) != (event["other"] in of_worker_1) for event in starts)

        of_worker_1 = {its["fix"]["device"] for its in await asked(fleet, "/api/v1/devices", worker=1)}
        assert 0 < len(of_worker_1) < len(everyone)
        await fleet.until(met_across_workers, PATIENCE_S)
        said = await command("doctor", "--config", fleet.config_of(1))
        assert said.count(f"It serves {PARTITIONS // 2} partitions") == 2


async def test_a_worker_that_cannot_reach_the_leases_or_counts_other_partitions_serves_none_and_says_why(
    tmp_path, node
):
    async with Fleet(tmp_path, node).running(0) as fleet:
        url = f"nats://{node[0].clients}"
        for number, partitions, its_url in ((1, 8, url), (2, PARTITIONS, f"nats://127.0.0.1:{fleet.http_ports[0]}")):
            fleet.tables["workers"] = {"partitions": partitions, "nats_urls": [its_url]}
            fleet.start(number)
        await fleet.until(
            lambda: all(fleet.statuses.get(f"status/{n}", {}).get("lease_error") for n in (1, 2)), PATIENCE_S
        )
        said = await command("doctor", "--config", fleet.config_of(0), code=1)
        assert "worker 0 has 16 partitions" in said
        assert f"nats://127.0.0.1:{fleet.http_ports[0]}" in said
        assert "which no worker reads" not in said
        assert "which no worker reads" in await command("doctor", "--config", fleet.config_of(1), code=1)
        assert [len(share) for share in fleet.shares(0, 1, 2)] == [PARTITIONS, 0, 0]


@pytest.mark.long
async def test_thirty_kills_and_pauses_of_workers_and_nodes_leave_every_stay_whole(tmp_path):
    with nats_nodes(tmp_path, 3) as nodes:
        async with Fleet(tmp_path, nodes).running(0, 1, 2) as fleet:
            await wreck_at_random(fleet, "worker", 22, seed=1)
            assert (fleet.broken_stays(), fleet.doubled(), fleet.fixes_out_of_order()) == ({}, set(), 0)
            await wreck_at_random(fleet, "node", 8, seed=1)
            assert fleet.broken_stays() == {}
