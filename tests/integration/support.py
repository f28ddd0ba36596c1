import asyncio
import contextlib
import itertools
import math
import sys
from pathlib import Path

import aiohttp
import pytest

from fpsim import hall, processes
from fpsim.site import Site

PATIENCE_S = 90  # only a failure takes this long: tests wait for what they expect, and never for a time
# With these, a group closes when its last reading comes, however slow the machine.
ALL_HEAR = hall(sensitivity_dbm=-150.0)
PATIENT = "[grouping]\nwindow_s = 30\n"


def on(*brokers):
    return pytest.mark.parametrize("fpstream_broker", brokers, indirect=True)


def configured(toml):
    return pytest.mark.parametrize("fpstream_config", [toml], ids=[""])


def in_scene(scene):
    return pytest.mark.parametrize("fpstream_scene", [scene], ids=[""])


@contextlib.asynccontextmanager
async def prepared(folder, config="", scene=None, broker=None, devices=3):
    """A site with HTTP at `site.url`, whose daemon the test starts itself."""
    port = processes.free_port()
    site = Site(folder, scene or hall(), broker, f'{config}\n[http]\nlisten = "127.0.0.1:{port}"', devices)
    site.url = f"http://127.0.0.1:{port}"
    async with site.running(start=False):
        yield site


@contextlib.asynccontextmanager
async def started(*arguments):
    """fpstream in its own process."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "fpstream", *map(str, arguments), stdin=pipe, stdout=pipe, stderr=pipe
    )
    try:
        async with asyncio.timeout(PATIENCE_S):
            yield process
    finally:
        if process.returncode is None:
            process.kill()
            await process.communicate()


async def command(*arguments, code=0, typed=b""):
    """Returns its standard output, and also its standard error if it is meant to fail."""
    async with started(*arguments) as process:
        out, err = await process.communicate(typed)
    assert process.returncode == code, (out + err).decode()
    return (out + err * bool(code)).decode()


async def http(url, method="GET", **options):
    async with aiohttp.ClientSession() as session, session.request(method, url, **options) as response:
        return response.status, await response.text()


async def metrics(site):
    lines = (await http(f"{site.url}/metrics"))[1].splitlines()
    return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))}


def children_of(pid):
    """Their ids and command lines."""
    found = {}
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            found |= {int(child): Path(f"/proc/{child}/cmdline").read_text() for child in path.read_text().split()}
    return found


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


_rounds = itertools.count()


async def transmit_anew(site, wait_s=1.0, **options):
    """Every device transmits once under a new id, so that no fix can be taken for an earlier one's.

    Returns the fixes that have come when all have one, or after `wait_s`.
    """
    names, turn = site.world.devices, next(_rounds)
    site.world.devices = new = [f"{name}-{turn}" for name in names]
    site.world.step(0.2)
    site.transmit(**options)
    truth, site.world.devices = site.world.truth(), names

    def theirs():
        return [fix for fix in site.fixes if fix["device"] in truth]

    with contextlib.suppress(TimeoutError):
        await site.until(lambda: len(theirs()) >= len(new), wait_s)
    return [fix | {"error_m": math.dist(truth[fix["device"]], (fix["x"], fix["y"]))} for fix in theirs()]


async def new_fixes(site, count=1, **options):
    """At least that many, all from readings that were sent after the call."""
    fixes = []
    async with asyncio.timeout(PATIENCE_S):
        while len(fixes) < count:
            fixes += await transmit_anew(site, **options)
    return fixes


async def walk_until(site, condition, **options):
    async with asyncio.timeout(PATIENCE_S):
        while not condition():
            await site.walk(0.1, **options)


async def metric_reaches(site, prefix, least):
    """Returns all the metrics, once those whose names start with `prefix` add up to `least`."""
    async with asyncio.timeout(PATIENCE_S):
        while True:
            counted = await metrics(site)
            if sum(value for name, value in counted.items() if name.startswith(prefix)) >= least:
                return counted
            await asyncio.sleep(0.05)
