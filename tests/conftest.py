import os
import sys

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from fpsim import hall, house
from rig import Rig, needs

pytest_plugins = ["fpsim.testing"]

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=60, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def surveyed_hall():
    return Rig.surveyed(hall(3))


@pytest.fixture(scope="session")
def open_hall():
    """With no blockers, and every AP hearing everything: for claims about single places and exact counts."""
    return Rig.surveyed(hall(3, blockers=0, echo_loss_db=15.0, power_dbm=35.0, sensitivity_dbm=-150.0))


@pytest.fixture(scope="session")
def surveyed_house():
    """Four places a room. Its nodes report out of step, with no `t` and no `seq`."""
    return Rig.surveyed(house(4).with_aps(stamps=()).out_of_step(), 24)


@pytest.fixture
def rig(surveyed_hall):
    """The surveyed hall, with a fresh pipeline and ten walking devices."""
    return surveyed_hall.fresh()


def pytest_runtest_setup(item):
    if hasattr(item, "callspec") and item.callspec.params.get("fpstream_broker") == "mosquitto":
        needs("mosquitto")


def pytest_addoption(parser):
    parser.addoption("--redraw", type=int, default=0, help="draw all simulated halls, walks and noise anew")


def pytest_configure(config):
    """A test that passes only for the usual draw rests on luck, and may fail on a machine that rounds otherwise."""
    if salt := config.getoption("redraw"):
        seeded = np.random.default_rng

        def redrawn(seed=None):
            is_simulation = sys._getframe(1).f_globals["__name__"].startswith(("fpsim", "test_"))
            return seeded([salt, *np.ravel(seed)] if is_simulation else seed)

        np.random.default_rng = redrawn


def pytest_collection_modifyitems(items):
    """The longest test mostly waits for a cluster's elections, so it starts first."""
    items.sort(key=lambda item: "nats" not in item.name)
