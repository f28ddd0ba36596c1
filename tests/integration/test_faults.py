import asyncio
import itertools
import json
import math
import os
import random
import re
import resource
import shutil
import signal

import pytest

from benchmarks.kills import kill_repeatedly
from fpsim import Fault
from support import (
    ALL_HEAR,
    PATIENCE_S,
    children_of,
    command,
    http,
    is_running,
    metric_reaches,
    metrics,
    new_fixes,
    on,
    prepared,
    walk_until,
)


@pytest.mark.long
@on("mosquitto")
async def test_fixes_resume_when_a_broker_that_was_down_killed_or_stalled_returns(tmp_path, fpstream_broker):
    broker = fpstream_broker
    broker.stop()
    async with prepared(tmp_path, '[home_assistant]\ndevices = ["tag1"]', broker=broker) as site:
        discovered = []
        site.filters.append("homeassistant/#")
        site.client.message_callback_add(
            "homeassistant/#", lambda _, __, message: discovered.append(json.loads(message.payload))
        )
        site.daemon.start()
        await site.until(lambda: any(line["event"] == "ready" for line in site.daemon.logs()), 90)
        assert (await http(f"{site.url}/healthz"))[0] == 503
        for _ in range(2):  # the second time, it comes back with nothing persisted
            site.status, discovered[:] = {}, []
            broker.start()
            await new_fixes(site)
            await site.until(lambda: site.status.get("state") == "online" and discovered)
            assert (await http(f"{site.url}/healthz"))[0] == 200
            broker.stop(signal.SIGKILL)
        broker.start()
        await new_fixes(site)
        broker.send(signal.SIGSTOP)
        await site.until(lambda: "stopped answering" in site.daemon.log_file.read_text())
        broker.send(signal.SIGCONT)
        await new_fixes(site)
        await site.until(lambda: site.status["state"] == "online")
        site.daemon.stop(signal.SIGKILL)
        await site.until(lambda: site.status == {"state": "offline"})


async def test_a_will_that_comes_late_does_not_leave_a_running_daemon_called_offline(fpstream_site):
    site, states, receive = fpstream_site, [], fpstream_site.receive
    site.receive = lambda *message: (receive(*message), states.append(site.status["state"]))
    site.client.publish("fpstream/status", b'{"state":"offline"}', 1, retain=True)
    await site.until(lambda: "offline" in states and states[-1] == "online")
    await asyncio.to_thread(site.daemon.stop)
    await site.until(lambda: states[-1] == "offline")


@pytest.mark.long
async def test_every_acknowledged_sample_survives_sigkill(tmp_path):
    assert await kill_repeatedly(tmp_path, 3) > 0


async def test_a_crashed_rebuild_is_retried_and_no_child_outlives_the_daemon(fpstream_site):
    site, pid = fpstream_site, fpstream_site.daemon.process.pid

    children, errors, receive = {}, [], site.receive
    site.receive = lambda *message: (receive(*message), errors.append(site.status.get("map_error") or ""))

    def worker():
        children.clear()
        children.update(children_of(pid))
        return [child for child, line in children.items() if "rebuild" in line]

    await site.send(site.world.survey(site.world.grid_points(6)))
    await site.until(worker)
    os.kill(next(child for child, line in children.items() if "rebuild" in line), signal.SIGKILL)
    await site.until(lambda: any("died of signal 9" in error for error in errors))
    await new_fixes(site)
    await site.until(lambda: (site.status["map_samples"], site.status["map_error"]) == (18, None))

    await site.send(site.world.survey(site.world.grid_points(300), 1))
    await site.until(worker)
    site.daemon.stop(signal.SIGKILL)
    assert len(children) == 2
    await site.until(lambda: not any(map(is_running, children)))


async def test_a_full_disk_gives_a_negative_acknowledgement_while_fixes_go_on(fpstream_site):
    site, pid = fpstream_site, fpstream_site.daemon.process.pid
    first, second = (site.world.survey(site.world.random_points(1), 1) for _ in range(2))
    await site.send(first)
    resource.prlimit(
        pid, resource.RLIMIT_FSIZE, (20_000, resource.RLIM_INFINITY)
    )  # as a full disk does, it fails writes
    site.publish("survey/sample", second[0], 1)
    await site.until(lambda: second[0]["id"] in site.acks and site.status["store_error"])
    assert (site.acks[second[0]["id"]]["ok"], site.acks[second[0]["id"]]["retry"]) == (False, True)
    await new_fixes(site)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert (await site.send(second))[0]["ok"]
    await site.until(lambda: (site.status["samples"], site.status["store_error"]) == (2, None))


async def test_a_damaged_map_is_rebuilt_and_a_second_daemon_is_refused(fpstream_site, tmp_path):
    site = fpstream_site
    await site.survey(6)
    assert str(site.daemon.process.pid) in await command("run", "--config", site.config_file, code=1)
    site.daemon.stop()
    stored = max(tmp_path.glob("state/maps/*.npz"))
    stored.write_bytes(stored.read_bytes()[:999])
    await site.start()
    await site.until(lambda: (site.status["map"], site.status["map_samples"]) == (int(stored.stem) + 1, 18))


@on("mosquitto")
async def test_retained_and_bad_messages_give_no_ghosts_and_no_flood_of_logs(tmp_path, fpstream_broker):
    async with prepared(tmp_path, broker=fpstream_broker) as site:
        await site.until(lambda: site.subscribed)
        site.client.publish("fpstream/obs/ap1/ghost", b'{"rssi": -60}', 1, retain=True).wait_for_publish()
        site.client.publish(
            "fpstream/survey/mark", b'{"id":"old","device":"tag1","x":1,"y":1,"seconds":0.1}', 1, retain=True
        )
        await site.start()
        site.publish("obs/ap1/cleared", b"")
        for n in range(300):
            site.publish(f"obs/ap{n % 9}/bad{n}", random.Random(n).randbytes(n + 1))
        await walk_until(site, lambda: len({fix["device"] for fix in site.fixes}) >= len(site.world.devices))
        counted = await metric_reaches(site, ("fpstream_bad_messages", "fpstream_shed"), 300)
        assert {fix["device"] for fix in site.fixes} == set(site.world.devices)
        assert not site.acks
        assert sum(value for name, value in counted.items() if "bad_messages" in name) <= 300
        assert all(name.startswith("fpstream_") for name in counted)
        assert 1 <= sum(line["event"] == "bad message dropped" for line in site.daemon.logs()) <= 4


@on("mosquitto")
async def test_overload_sheds_and_counts_readings_but_no_survey_data(tmp_path, fpstream_broker):
    async with prepared(tmp_path, "[output]\nbatch = true\nmin_interval_s = 100", broker=fpstream_broker) as site:
        await site.start()
        surveying = asyncio.create_task(site.send(site.world.survey(site.world.grid_points(20)), PATIENCE_S))
        flood = json.dumps({"devices": [f"d{n}" for n in range(3000)], "rssi": [-70] * 3000}).encode()
        async with asyncio.timeout(PATIENCE_S):
            for burst in itertools.count(10, 2):  # until it is too much, however fast the machine
                for _ in range(burst):
                    site.publish("obs/ap1", flood)
                await site.walk(0.1)
                has_shed = (await metrics(site))["fpstream_shed_readings_total"] > 0
                if has_shed and surveying.done() and {fix["device"] for fix in site.fixes} >= set(site.world.devices):
                    break
        assert all(ack["ok"] for ack in await surveying)
        await new_fixes(site)


async def test_samples_are_refused_once_the_state_folder_is_gone_and_fixes_go_on(fpstream_site):
    site = fpstream_site
    shutil.rmtree(site.config_file.with_name("state"))
    site.publish("survey/sample", {"id": "late", "x": 1, "y": 1, "readings": {"ap1": {"rssi": -60}}}, 1)
    await site.until(lambda: site.acks.get("late") and site.status["store_error"])
    assert (site.acks["late"]["ok"], site.acks["late"]["retry"]) == (False, True)
    assert "removed or replaced" in site.status["store_error"]
    await new_fixes(site)


@pytest.mark.long
async def test_doctor_shows_each_aps_rate_and_lag_and_names_a_late_one(tmp_path):
    async with prepared(tmp_path, scene=ALL_HEAR) as site:
        await site.start()
        site.world.faults = [Fault("late", "ap3", 0.6)]
        walking = asyncio.create_task(site.walk(math.inf, 5))
        await site.until(lambda: site.status["ap_problems"], PATIENCE_S)
        await site.until(lambda start=len(site.fixes): len(site.fixes) > start + 45)  # the table follows within 2 s
        said = await command("doctor", site.config_file, code=1)
        walking.cancel()
    rate_hz, lag_s = map(float, re.search(r"^ap3 +(\S+) +(\S+)", said, re.MULTILINE).groups())
    assert (rate_hz, lag_s) == (pytest.approx(15, rel=0.4), pytest.approx(0.6, abs=0.15))
    assert "Problem: ap3 delivers its readings" in said
