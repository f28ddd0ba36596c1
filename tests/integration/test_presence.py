"""Each enter, exit and lost comes once, and the broker keeps no ghost, whatever becomes of the process."""

import asyncio
import random
import signal
from collections import Counter

import aiomqtt
import numpy as np
import pytest

from support import ALL_HEAR, PATIENCE_S, configured, in_scene, on, walk_until

WEST = '[[zone]]\nid = "west"\npolygon = [[-50, -50], [15, -50], [15, 80], [-50, 80]]\n'
IN, OUT = (4, 10), (26, 10)
EXTRA_AP = '[[ap]]\nid = "added"\n'

pytestmark = [on("mosquitto"), in_scene(ALL_HEAR)]


def told(site):
    return Counter((event["device"], event["event"]) for event in site.events)


async def retained(site):
    """The devices that a new subscriber is told of."""
    async with aiomqtt.Client("127.0.0.1", site.port) as client:
        await client.subscribe("fpstream/fix/+")
        await client.subscribe("fpstream/status")  # which is retained too, and comes after them
        found = set()
        while (message := await anext(client.messages)).topic.matches("fpstream/fix/+"):
            found |= {message.topic.value.rpartition("/")[2]} if message.retain else set()
        return found


async def retains_only(site, devices):
    async with asyncio.timeout(PATIENCE_S):
        while await retained(site) != devices:
            await asyncio.sleep(0.1)


@configured("[tracking]\nlost_after_s = 3\n" + WEST)
@pytest.mark.parametrize("how", ["reload", pytest.param("stop", marks=pytest.mark.long), "kill"])
async def test_each_event_comes_once_across_a_restart(fpstream_site, how):
    """One device stays, one walks out while the daemon is away, and one leaves the site."""
    site, world = fpstream_site, fpstream_site.world
    world.xy[:], world.speed_m_s[:] = IN, 0
    await walk_until(site, lambda: len(site.events) == 3)
    if how == "reload":
        site.config_file.write_text(site.config_file.read_text() + EXTRA_AP)
        site.daemon.send(signal.SIGHUP)
        await site.until(lambda: [line["event"] for line in site.daemon.logs()].count("ready") == 2)
    else:
        site.daemon.stop(signal.SIGKILL if how == "kill" else signal.SIGTERM)
        await site.start()
    world.xy[1], world.devices[2] = OUT, "newcomer"
    world.xy[2] = OUT
    await walk_until(site, lambda: told(site)["tag3", "lost"])
    assert told(site) == Counter([*((f"tag{n}", "enter") for n in (1, 2, 3)), ("tag2", "exit"), ("tag3", "lost")])
    entered, left = (event for event in site.events if event["device"] == "tag2")
    assert left["dwell_s"] == pytest.approx(left["t"] - entered["t"], abs=0.01)
    assert list(site.events[-1]["stays"]) == ["west"]


@pytest.mark.long
@configured(WEST)
async def test_events_alternate_and_none_comes_twice_though_the_daemon_and_the_broker_are_killed(fpstream_site):
    site, world, rng = fpstream_site, fpstream_site.world, random.Random(0)
    world.speed_m_s[:] = 0

    async def cross():
        while True:
            world.xy[rng.randrange(3)] = rng.choice([IN, OUT])
            await site.walk(0.1, 40)

    crossing = asyncio.create_task(cross())
    for turn in range(8):
        before = len(site.events)
        await site.until(lambda before=before: len(site.events) > before + 2, PATIENCE_S)
        if turn == 4:  # what was in flight to a stalled broker goes out on the next connection
            site.broker.send(signal.SIGSTOP)
            await site.until(lambda: "stopped answering" in site.daemon.log_file.read_text())
            site.broker.send(signal.SIGCONT)
        else:
            site.daemon.stop(signal.SIGKILL)
            await site.start()
    crossing.cancel()
    world.xy[:] = OUT
    await walk_until(site, lambda: sum(1 if event["event"] == "enter" else -1 for event in site.events) == 0)
    assert len({event["id"] for event in site.events}) == len(site.events) > 24
    for device in world.devices:
        its = [event["event"] for event in site.events if event["device"] == device]
        assert its == ["enter", "exit"] * (len(its) // 2)


@configured("[tracking]\nlost_after_s = 2\n[output]\nretain = true")
async def test_no_retained_fix_outlasts_its_device_a_restart_or_the_setting(fpstream_site):
    site = fpstream_site
    site.publish("obs/ap1/passer", {"rssi": -60})
    await site.until(lambda: site.fixes)
    await retains_only(site, set())

    site.publish("obs/ap1/killed", {"rssi": -60})
    await site.until(lambda: len(site.fixes) == 2)
    site.daemon.stop(signal.SIGKILL)
    await site.start()
    await retains_only(site, set())

    walking = asyncio.create_task(site.walk(np.inf))
    await retains_only(site, set(site.world.devices))
    site.write_config("[tracking]\nlost_after_s = 2")
    site.daemon.send(signal.SIGHUP)
    await retains_only(site, set())

    for config, devices in (("[output]\nretain = true", site.world.devices), ('[mqtt]\nprefix = "moved"', [])):
        site.write_config(config)
        site.daemon.send(signal.SIGHUP)
        await retains_only(site, set(devices))
    walking.cancel()


@pytest.mark.long
@pytest.mark.parametrize("paused", ["daemon", "broker"])
@configured("[tracking]\nlost_after_s = 2")
async def test_after_a_pause_readings_with_no_time_give_no_fix_and_nobody_is_lost(fpstream_site, paused):
    """Each old reading is of another device, so no rhythm can give it away."""
    site, process = fpstream_site, getattr(fpstream_site, paused)
    await walk_until(site, lambda: len(site.fixes) > 12)
    walking = asyncio.create_task(site.walk(np.inf))
    process.send(signal.SIGSTOP)
    await asyncio.sleep(0.2)
    for n in range(20):
        site.publish(f"obs/ap1/old{n}", {"rssi": -60})
    await asyncio.sleep(2.5)
    process.send(signal.SIGCONT)
    before = len(site.fixes)
    await site.until(lambda: len(site.fixes) > before + 120)
    walking.cancel()
    assert not [fix for fix in site.fixes if fix["device"].startswith("old")]
    assert np.mean([fix["error_m"] <= fix["r95_m"] for fix in list(site.fixes)[before:]]) > 0.88
    assert not site.events
