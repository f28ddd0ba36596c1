"""Pytest fixtures. Put `pytest_plugins = ["fpsim.testing"]` in conftest.py; docs/testing.md has examples."""

from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import pytest
import pytest_asyncio

from fpsim import processes
from fpsim.rooms import hall
from fpsim.scene import Scene
from fpsim.site import Site


@pytest.fixture
def fpstream_scene() -> Scene:
    """Override or parametrize this to change the site."""
    return hall()


@pytest.fixture
def fpstream_config() -> str:
    """Override or parametrize this with TOML to change the daemon's config."""
    return ""


@pytest.fixture
def fpstream_broker(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[processes.Child | None]:
    """The embedded broker, or real Mosquitto when parametrized indirectly with "mosquitto"."""
    kind = getattr(request, "param", "embedded")
    broker = {"embedded": lambda _: None, "mosquitto": processes.mosquitto}[kind](tmp_path)
    if broker:
        broker.start()
    yield broker
    if broker:
        broker.stop()


@pytest_asyncio.fixture
async def fpstream_site(
    tmp_path: Path, fpstream_scene: Scene, fpstream_broker: processes.Child | None, fpstream_config: str
) -> AsyncIterator[Site]:
    """A daemon that is online, with no survey yet, and three devices."""
    async with Site(tmp_path, fpstream_scene, fpstream_broker, fpstream_config).running() as site:
        yield site
