"""Pytest fixtures. Put `pytest_plugins = ["fpsim.testing"]` in conftest.py; docs/testing.md has examples."""

from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import pytest
import pytest_asyncio

from fpsim import processes
from fpsim.crowd import Devices
from fpsim.fast import FastSite
from fpsim.rooms import hall
from fpsim.scene import Scene
from fpsim.site import Site
from fpsim.surveys import Surveys

Parts = tuple[Path, Scene, processes.Child | None, str, Devices]  # that a site is made of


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


@pytest.fixture
def fpstream_devices() -> Devices:
    """Override or parametrize this with a number, or with a list of ids."""
    return 3


@pytest.fixture
def fpstream_survey_points() -> int:
    """The places on each floor that a site is surveyed at before the test; 0 for no survey."""
    return 120


@pytest.fixture(scope="session")
def _fpstream_surveys(tmp_path_factory: pytest.TempPathFactory) -> Surveys:
    return Surveys(tmp_path_factory.mktemp("fpstream-surveys"))


@pytest.fixture
def _fpstream_parts(
    tmp_path: Path,
    fpstream_scene: Scene,
    fpstream_broker: processes.Child | None,
    fpstream_config: str,
    fpstream_devices: Devices,
) -> Parts:
    return tmp_path, fpstream_scene, fpstream_broker, fpstream_config, fpstream_devices


@pytest_asyncio.fixture
async def fpstream_site(_fpstream_parts: Parts) -> AsyncIterator[Site]:
    """A daemon that is online, with no survey yet."""
    async with Site(*_fpstream_parts).running() as site:
        yield site


@pytest_asyncio.fixture
async def fpstream_surveyed_site(
    _fpstream_parts: Parts, _fpstream_surveys: Surveys, fpstream_survey_points: int
) -> AsyncIterator[Site]:
    """A daemon that starts with a map."""
    await _fpstream_surveys.give(site := Site(*_fpstream_parts), fpstream_survey_points)
    async with site.running():
        yield site


@pytest_asyncio.fixture
async def fpstream_fast_site(
    _fpstream_parts: Parts, _fpstream_surveys: Surveys, fpstream_survey_points: int
) -> AsyncIterator[FastSite]:
    """A surveyed site whose `walk` takes no longer than its work."""
    await _fpstream_surveys.give(site := FastSite(*_fpstream_parts), fpstream_survey_points)
    async with site.running():
        yield site
