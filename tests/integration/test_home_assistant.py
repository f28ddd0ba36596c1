"""Against the real Home Assistant, which `make test-long` installs."""

import asyncio
import contextlib
import json
import os
import signal
from pathlib import Path

import pytest

from fpsim.site import Site
from rig import ROOT
from support import ALL_HEAR, PATIENCE_S

PYTHON = ROOT / ".venv/home-assistant/bin/python"
CONFIG = """
[tracking]
lost_after_s = 2
[home_assistant]
devices = {devices}
min_interval_s = 0.1
[[zone]]
id = "kitchen"
polygon = [[-50, -50], [80, -50], [80, 80], [-50, 80]]
"""
ORIGIN = "[site]\norigin = { latitude = 60.0, longitude = 10.0 }\n"


@contextlib.asynccontextmanager
async def home_assistant(folder, port):
    if not PYTHON.exists() and not os.environ.get("FPSTREAM_NO_SKIP"):
        pytest.skip("Home Assistant is not installed")
    pipe, script = asyncio.subprocess.PIPE, Path(__file__).with_name("home_assistant.py")
    process = await asyncio.create_subprocess_exec(
        PYTHON, "-P", script, folder / "home", str(port), stdin=pipe, stdout=pipe
    )

    async def shows(expected, order="states", meanwhile=lambda: asyncio.sleep(0.1)):
        """Waits until those entities have those states, with None for one that is not there. Returns all."""
        async with asyncio.timeout(PATIENCE_S):
            while True:
                process.stdin.write(f"{order}\n".encode())
                states, order = json.loads(await process.stdout.readline()), "states"
                if {name: states.get(name, {}).get("state") for name in expected} == expected:
                    return states
                await meanwhile()

    try:
        yield shows
    finally:
        process.kill()
        await process.wait()


@pytest.mark.long
@pytest.mark.parametrize(
    ("fpstream_broker", "origin"),
    [("embedded", ""), ("mosquitto", ORIGIN)],
    indirect=["fpstream_broker"],
    ids=["plain", "origin"],
)
async def test_home_assistant_never_keeps_a_ghost(tmp_path, fpstream_broker, origin):
    here = {"device_tracker.tag1": "home", "sensor.tag1_room": "kitchen", "person.owner": "home", "zone.home": "1"}
    away = {
        "device_tracker.tag1": "not_home",
        "sensor.tag1_room": "not_home",
        "person.owner": "not_home",
        "zone.home": "0",
    }
    site = Site(tmp_path, ALL_HEAR, fpstream_broker, origin + CONFIG.format(devices=["tag1", "spare"]), devices=1)

    def walking():
        return site.walk(0.1)

    async with site.running(), home_assistant(tmp_path, site.port) as shows:
        await shows(away | {"device_tracker.spare": "not_home"})
        states = await shows(here, meanwhile=walking)
        assert ("latitude" in states["device_tracker.tag1"]) == bool(origin)
        states = await shows(away)
        assert not {"x", "latitude"} & states["device_tracker.tag1"].keys()
        await shows(away, order="reload")

        await shows(here, meanwhile=walking)
        site.daemon.stop(signal.SIGKILL)  # it leaves meanwhile, and the spare is taken out of the config
        await shows({"device_tracker.tag1": "unavailable"})
        site.write_config(origin + CONFIG.format(devices=["tag1"]))
        await site.start()
        await shows(away | {"device_tracker.spare": None, "sensor.spare_room": None})
