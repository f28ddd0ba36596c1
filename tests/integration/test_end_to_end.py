import asyncio
import json
import re
import signal
import statistics
import sys

import msgpack
import numpy as np
from msgspec.structs import replace

from fpsim import World
from rig import ROOT
from support import ALL_HEAR, PATIENCE_S, PATIENT, command, configured, in_scene, new_fixes, on, started, walk_until

FIELDS = {
    "device",
    "t",
    "x",
    "y",
    "floor",
    "crlb_m",
    "cov",
    "r95_m",
    "aps",
    "map",
    "method",
    "vx",
    "vy",
    "raw",
    "zones",
}


def median_error(fixes):
    return statistics.median(fix["error_m"] for fix in fixes)


@on("embedded", "mosquitto")
@in_scene(ALL_HEAR)
@configured(PATIENT)
async def test_a_survey_improves_the_fixes_while_they_flow_and_a_restart_serves_its_map(fpstream_site):
    site = fpstream_site
    site.world = World(ALL_HEAR, 40)
    before = await new_fixes(site, 80)
    assert set(before[0]) == FIELDS | {"z", "z_sd", "true", "error_m"}
    assert {fix["map"] for fix in before} == {0}

    surveying, during = asyncio.create_task(site.survey(120, timeout_s=3 * PATIENCE_S)), []
    while not surveying.done():
        during += await new_fixes(site)
        await asyncio.sleep(0.2)  # a flood would starve the rebuild, which yields to the daemon
    await surveying
    after = await new_fixes(site, 80, batch=10)
    assert during[0]["map"] == 0
    assert (site.status["samples"], site.status["map_samples"]) == (360, 360)
    assert median_error(after) < min(0.25, median_error(before))

    version = site.status["map"]
    assert await asyncio.to_thread(site.daemon.stop) == 0
    if site.broker:
        await site.until(lambda: site.status == {"state": "offline"})
    await site.start()
    assert (site.status["map"], site.status["map_samples"]) == (version, 360)
    assert {fix["map"] for fix in await new_fixes(site)} == {version}
    assert {line["level"] for line in site.daemon.logs()} == {"info"}


@configured('[matching]\nmethod = "doa-lf"\n[grouping]\nwindow_s = 0\n[output]\nencoding = "msgpack"')
@in_scene(ALL_HEAR)
async def test_the_published_pipeline_gives_a_fix_on_every_message(fpstream_site):
    site = fpstream_site
    await site.survey(120, repeats=1)
    site.world = World(site.world.scene, 20)
    site.transmit()
    await site.until(lambda: len(site.fixes) == len(site.world.devices) * len(site.world.scene.aps))
    assert {fix["method"] for fix in site.fixes} == {"doa-lf"}
    assert median_error({fix["device"]: fix for fix in site.fixes}.values()) < 2


@on("mosquitto")
@in_scene(ALL_HEAR)
@configured(
    PATIENT + '[output]\nbatch = true\n[[zone]]\nid = "all"\npolygon = [[-50, -50], [80, -50], [80, 80], [-50, 80]]'
)
async def test_batches_of_1000_devices_give_one_whole_fix_each_on_the_batched_topic(fpstream_site):
    site, topics = fpstream_site, set()
    site.world = World(replace(site.world.scene, snapshots=8), 1000)
    receive, site.receive = (
        site.receive,
        lambda topic, payload: (topics.add(topic.split("/")[1]), receive(topic, payload)),
    )
    site.transmit(batch=1000)
    await site.until(lambda: len(site.fixes) >= 1000 and len(site.events) > 900)
    assert len({fix["device"] for fix in site.fixes}) == len(site.fixes) == 1000
    assert {len(fix["aps"]) for fix in site.fixes} == {6}
    assert "fix" not in topics


@on("mosquitto")
async def test_samples_and_marks_are_acknowledged_as_the_protocol_says(fpstream_site):
    site = fpstream_site
    sample = {"id": "s1", "x": 1, "y": 2, "readings": {"ap1": {"rssi": -60}, "ap2": {"aoa": 3}}}

    async def answer(topic, body, name):
        site.acks.clear()
        site.publish(f"survey/{topic}", body, 1)
        await walk_until(site, lambda: name in site.acks)
        return site.acks[name]["ok"], site.acks[name]["retry"]

    assert await answer("sample", json.dumps(sample).encode(), "s1") == (True, False)
    assert await answer("sample", sample, "s1") == (True, False)
    assert await answer("sample", sample | {"x": 5}, "s1") == (False, False)
    assert await answer("sample", sample | {"id": "s2", "x": 5000}, "s2") == (False, False)
    huge = sample | {"id": "s3", "readings": {"ap1": {"rssi": -50, "shape": [10**20, 1]}}}
    assert await answer("sample", json.dumps(huge).encode(), "s3") == (False, False)
    assert await answer("sample", b"\xc1", None) == (False, False)
    await site.until(lambda: site.status["samples"] == 1)

    mark = {"id": "m1", "device": "tag1", "x": 3, "y": 4, "seconds": 1.0, "session": "walk"}
    assert await answer("mark", mark, "m1") == (True, False)
    taken = site.acks["m1"]["samples"]
    assert await answer("mark", mark, "m1") == (True, False)
    assert await answer("mark", mark | {"x": 9}, "m1") == (False, False)
    assert await answer("mark", mark | {"id": "m2", "device": "nobody", "seconds": 0.1}, "m2") == (False, True)
    site.publish("survey/mark", mark | {"id": "m3", "seconds": 60}, 1)
    assert await answer("mark", mark | {"id": "m3", "cancel": True}, "m3") == (False, False)
    await site.until(lambda: site.status["samples"] == 1 + taken)

    rows = (await command("survey", "export", "--config", site.config_file)).splitlines()
    assert len(rows) == 2 + taken
    assert rows[-1].startswith(f"m1.{taken},walk,3.0,4.0,0,")
    assert "aoa:ap1" in rows[0]


async def test_commands_change_the_survey_and_the_map_of_a_running_daemon(fpstream_site, tmp_path):
    site, config = fpstream_site, ("--config", fpstream_site.config_file)
    (tmp_path / "extra.csv").write_text("x,y,rssi:ap1\n1,2,-55\n5,6,-65\n")
    await command("survey", "import", tmp_path / "extra.csv", *config)
    await site.until(lambda: site.status["map_samples"] == 2)
    await command("survey", "remove", "extra", *config)
    await site.until(lambda: (site.status["map"], site.status["map_samples"]) == (2, 0))
    await command("map", "rollback", 1, *config)
    await site.until(lambda: (site.status["map"], site.status["map_samples"]) == (3, 2))
    await command("backup", tmp_path / "copy", *config)
    assert {fix["map"] for fix in await new_fixes(site)} == {3}


@on("mosquitto")
@configured(PATIENT)
async def test_a_program_that_knows_only_the_protocol_can_survey_and_get_fixes(fpstream_site):
    port, script = str(fpstream_site.port), ROOT / "tests/integration/outsider.py"
    process = await asyncio.create_subprocess_exec(sys.executable, "-I", script, port, stdout=asyncio.subprocess.PIPE)
    fix = json.loads((await asyncio.wait_for(process.communicate(), PATIENCE_S))[0])
    assert fix["map"] > 0
    assert np.hypot(fix["x"] - 11.3, fix["y"] - 7.7) < 0.3


async def test_the_example_publisher_and_subscriber_work(fpstream_site):
    async def example(name, *arguments):
        line = sys.executable, ROOT / "examples" / name, fpstream_site.port, *arguments
        return await asyncio.create_subprocess_exec(*map(str, line), stdout=asyncio.subprocess.PIPE)

    fpstream_site.write_config("[grouping]\nwindow_s = 0\nmax_age_s = 600\n[tracking]\nenabled = false")
    fpstream_site.daemon.send(signal.SIGHUP)
    await fpstream_site.until(lambda: [line["event"] for line in fpstream_site.daemon.logs()].count("ready") == 2)
    subscriber = await example("subscriber.py")
    try:
        async with asyncio.timeout(PATIENCE_S):
            await subscriber.stdout.readline()
            for ap, angle_deg in (("ap1", -18.7), ("ap2", 31.3), ("ap5", 44.6)):
                assert await (await example("ap_publisher.py", ap, angle_deg)).wait() == 0
                device, x, y, *_ = (await subscriber.stdout.readline()).split()
    finally:
        subscriber.kill()
        await subscriber.wait()
    assert (device, np.hypot(float(x) - 10, float(y) - 5) < 0.4) == (b"cart-7", True)


async def test_the_operators_commands_record_replay_watch_mark_and_diagnose(fpstream_site, tmp_path):
    site, config, recording = fpstream_site, ("--config", fpstream_site.config_file), tmp_path / "day.msgpack"
    walking = asyncio.create_task(site.walk(600))
    try:
        async with started("record", recording, *config) as recorder, started("watch", *config) as watcher:
            watched = set()
            while len(watched) < len(site.world.devices):
                watched |= set((await watcher.stdout.readline()).decode().split()[:1])
            await site.until(lambda: recording.exists() and recording.stat().st_size > 200_000)
            for process in (recorder, watcher):
                process.terminate()
                await process.communicate()
        assert (recorder.returncode, watcher.returncode) == (0, 0)
        marked = await command("survey", "mark", "tag1", "--seconds", 1, *config, typed=b"\n4 5\nq\n")
        assert "No problems found" in await command("doctor", *config)
    finally:
        walking.cancel()
    assert watched == set(site.world.devices)
    assert len(re.findall(r"Stored \d+ samples", marked)) == 2

    first, second = await asyncio.gather(*(command("replay", recording, "--map", 0, *config) for _ in range(2)))
    replayed = [json.loads(line) for line in first.splitlines()]
    assert first == second
    assert len(replayed) >= 12
    gaps = [
        min(np.hypot(fix["raw"]["x"] - live["raw"]["x"], fix["raw"]["y"] - live["raw"]["y"]) for live in site.fixes)
        for fix in replayed
    ]
    assert np.median(gaps) < 0.1
    assert recording.stat().st_mode & 0o077 == 0


@on("mosquitto")
async def test_simulate_surveys_and_walks_the_site_of_a_config(fpstream_site):
    await command(
        "simulate", "--config", fpstream_site.config_file, "--survey-points", 6, "--seconds", 1, "--devices", 2
    )
    await fpstream_site.until(lambda: fpstream_site.status["map_samples"] == 18)
    await fpstream_site.until(lambda: {fix["device"] for fix in fpstream_site.fixes} == {"tag1", "tag2"})


async def test_the_demo_shows_fixes_and_how_to_watch_them():
    shown = await command("demo", "--seconds", 1)
    assert re.search(r"mosquitto_sub -h 127.0.0.1 -p \d+", shown)
    assert min(map(float, re.findall(r"fixes: ([\d.]+) m", shown))) < 4  # a guess would be 13 m off


@on("mosquitto")
@configured("[espresense]\n[silabs]\n[grouping]\nwindow_s = 0")
async def test_other_makers_readings_give_fixes(fpstream_site):
    site = fpstream_site
    site.client.publish("espresense/devices/irk:12ab/ap1", json.dumps({"rssi": -61.5, "distance": 3}))
    site.client.publish("silabs/aoa/angle/ap2/ble-pd-01", json.dumps({"azimuth": 10, "elevation": 20, "sequence": 1}))
    site.publish("obs/ap3/plain", msgpack.packb({"rssi": -70}))
    await site.until(lambda: len(site.fixes) == 3)
    assert {fix["device"]: fix["aps"] for fix in site.fixes} == {
        "irk:12ab": ["ap1"],
        "ble-pd-01": ["ap2"],
        "plain": ["ap3"],
    }
