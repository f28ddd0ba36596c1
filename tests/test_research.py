"""The API for researchers."""

import json
import math
import re

import numpy as np
import pytest

import fpstream as api
from fpstream import FpstreamError, Locator
from rig import ROOT, fpstream

CORNERS = {"a": (0, 0, 45), "b": (30, 0, 135), "c": (30, 20, -135), "d": (0, 20, -45)}
CONFIG = "[site]\nbounds = [0, 0, 30, 20]\n" + "".join(
    f'[[ap]]\nid = "{ap}"\nposition = [{x}, {y}, 1.2]\nheading_deg = {heading}\n'
    'array = {kind = "ula", elements = 8}\n'
    for ap, (x, y, heading) in CORNERS.items()
)
LINE = {"kind": "ula", "elements": 8}


def level_dbm(ap, xy):
    return -40 - 20 * math.log10(1 + math.dist(xy, CORNERS[ap][:2]))


@pytest.fixture(autouse=True)
def _in_a_site(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config.toml").write_text(CONFIG)
    rows = [[x, y, *(level_dbm(ap, (x, y)) for ap in CORNERS)] for x in range(2, 30, 4) for y in range(2, 20, 4)]
    header = ",".join(["x,y", *(f"rssi:{ap}" for ap in CORNERS)])
    np.savetxt("survey.csv", rows, delimiter=",", header=header, comments="")


def test_the_documented_example_finds_the_angle_the_entry_and_a_bound(capsys):
    exec(re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)[1])
    angles, entry, bound = capsys.readouterr().out.splitlines()
    assert [float(angle) for angle in angles.split()] == pytest.approx([20, 20], abs=0.5)
    assert entry == "20"
    assert 0 < float(bound.split()[0]) < 2


def test_the_bound_is_that_of_the_bearings():
    offsets = np.subtract([10, 7], [corner[:2] for corner in CORNERS.values()])
    across = offsets[:, ::-1] * [-1, 1] / (offsets**2).sum(axis=1, keepdims=True) / np.radians(2)
    assert api.crlb("config.toml", [10, 7], rssi_db=1e3) == pytest.approx(np.linalg.inv(across.T @ across), rel=0.25)


def test_a_layer_holds_the_surveyed_level_at_its_coordinates():
    values, coords, dims = Locator.from_config("config.toml", "survey.csv").layer("rssi", "a")
    i, j = np.abs(coords["x"] - 14).argmin(), np.abs(coords["y"] - 10).argmin()
    assert dims == ("floor", "x", "y")
    assert values[0, i, j] == pytest.approx(level_dbm("a", (14, 10)), abs=0.5)


def test_the_example_estimator_is_scored_beside_ours(capsys):
    own = f"{ROOT}/examples/own_estimator.py:nearest"
    fpstream("evaluate", "survey.csv", "--survey", "survey.csv", "--estimator", own, "--json")
    ours, theirs = json.loads(capsys.readouterr().out)
    assert (ours["method"], theirs["rows"], theirs["mean_m"]) == ("posterior", 35, 0)


def test_nan_means_not_measured_and_a_list_is_as_good_as_an_array():
    locator, iq = Locator.from_config("config.toml"), np.ones((8, 4), complex)
    plain = locator.locate({"a": {"iq": iq}, "b": {"aoa": 0}})
    loose = locator.locate({"a": {"iq": iq.tolist()}, "b": {"aoa": 0, "rssi": math.nan}})
    assert (loose.x, loose.y) == (plain.x, plain.y)


@pytest.mark.parametrize(
    "call",
    [
        lambda: api.music(np.ones((7, 4)), LINE),
        lambda: api.music(np.zeros((8, 4)), LINE),
        lambda: api.music(np.ones((8, 4)), {"kind": "spiral"}),
        lambda: api.slr(np.full((3, 3), np.nan)),
        lambda: api.slr(np.ones((3, 3)), eta="a"),
        lambda: api.crlb("config.toml", [1, 2, 3]),
        lambda: api.crlb("config.toml", [1, 2], z=math.nan),
        lambda: api.crlb("config.toml", [1, 2], z=[1, 2]),
        lambda: api.crlb("config.toml", [1, 2], angle=2),
        lambda: Locator.from_state("config.toml"),
        lambda: Locator.from_config("config.toml").layer("rssi", ["a"]),
        lambda: Locator.from_config("config.toml").locate({"a": {"rsi": -60}}),
    ],
)
def test_bad_input_raises_our_own_error(call):
    with pytest.raises(FpstreamError):
        call()


def test_what_an_estimator_prints_stays_out_of_the_scores(tmp_path, capsys):
    (tmp_path / "loud.py").write_text("print('hi')\ndef make(locator):\n    return lambda readings: print(1) or (2, 2)")
    fpstream("evaluate", "survey.csv", "--survey", "survey.csv", "--estimator", "loud.py:make", "--json")
    assert json.loads(capsys.readouterr().out)[1]["fixed"] == 1
