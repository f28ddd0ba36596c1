import asyncio
import contextlib
import sys
from pathlib import Path

import aiohttp
import pytest

from fpsim import hall, processes
from fpsim.site import Site


def on(*brokers):
    return pytest.mark.parametrize("fpstream_broker", brokers, indirect=True)


def configured(toml):
    return pytest.mark.parametrize("fpstream_config", [toml], ids=[""])


@contextlib.asynccontextmanager
async def prepared(folder, config="", scene=None, broker=None, devices=3):
    """A site with HTTP at `site.url`, whose daemon the test starts itself."""
    port = processes.free_port()
    site = Site(folder, scene or hall(), broker, f'{config}\n[http]\nlisten = "127.0.0.1:{port}"', devices)
    site.url = f"http://127.0.0.1:{port}"
    async with site.running(start=False):
        yield site


async def command(*arguments, code=0, typed=b""):
    """Run fpstream in its own process. Returns its standard output, or its standard error if it is meant to fail."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "fpstream", *map(str, arguments), stdin=pipe, stdout=pipe, stderr=pipe
    )
    try:
        out, err = await asyncio.wait_for(process.communicate(typed), 90)
    finally:
        if process.returncode is None:
            process.kill()
    assert process.returncode == code, err.decode()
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


async def fixes_resume(site, within_s=5.0):
    async with asyncio.timeout(within_s):
        while not await site.walk(0.2):
            pass
    return True
