"""The commands that need no broker, and the Python API."""

import csv
import json
import os
import runpy
import subprocess
import sys

import numpy as np
import pytest

from fpsim import Fault, World, hall, load_scene
from fpsim.scene import SceneError
from fpstream import FpstreamError, Locator
from fpstream.mapping.directions import with_angles
from fpstream.model.errors import InputWarning
from fpstream.model.site import AccessPoint, Array, Site
from fpstream.offline import planning
from fpstream.offline.bound import Assumptions
from fpstream.tables.survey import write_survey
from rig import ROOT, config_of, fpstream, stored


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """survey.csv, aps.csv, and test.csv with one walk."""
    folder, world, site = (
        tmp_path_factory.mktemp("tables"),
        World(hall(3, sensitivity_dbm=-150.0), 1),
        config_of(hall(3)).site,
    )
    walk = [(world.step(0.2), world.xy[0].copy())[1] for _ in range(60)]
    for name, points in (("survey", world.grid_points(40)), ("test", np.array(walk))):
        with (folder / f"{name}.csv").open("w") as file:
            write_survey(file, with_angles(site, stored(site, world.survey(points, 1))), site.ap_ids)
    lines = (folder / "test.csv").read_text().splitlines()
    lines[5] = ",".join(lines[5].split(",")[:5] + [""] * 12)  # heard nothing
    (folder / "test.csv").write_text("\n".join(f"{line},{n * 0.2 if n else 't'}" for n, line in enumerate(lines)))
    rows = [",".join(map(str, [ap.id, *ap.position, ap.heading_deg, "ula"])) for ap in site.aps]
    (folder / "aps.csv").write_text("\n".join(["ap,x,y,z,heading_deg,array", *rows]))
    return folder


@pytest.fixture
def run(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    return lambda line: (fpstream(*line.split()), capsys.readouterr().out)[1]


def test_locate_writes_a_row_for_each_row_and_evaluate_scores_the_same_fixes(run, folder):
    rows = list(csv.DictReader(run("locate test.csv --survey survey.csv --aps aps.csv").splitlines()))
    truth = list(csv.DictReader((folder / "test.csv").read_text().splitlines()))
    assert (list(rows[0])[:4], len(rows), set(rows[4].values())) == (["x", "y", "floor", "r95_m"], 60, {""})
    errors = [np.hypot(*(float(a[k]) - float(b[k]) for k in "xy")) for a, b in zip(rows, truth, strict=True) if a["x"]]
    score = json.loads(run("evaluate test.csv --survey survey.csv --aps aps.csv --json"))
    assert score["mean_m"] == pytest.approx(np.mean(errors), abs=0.002)
    assert (score["fixed"], score["floor_hit_rate"], score["mean_m"] < 0.5) == (round(59 / 60, 4), 1, True)
    assert (
        json.loads(run("evaluate test.csv --survey survey.csv --aps aps.csv --json --track"))["mean_m"]
        < score["mean_m"]
    )


def test_rows_are_independent_without_track(run, folder):
    head, *lines = (folder / "test.csv").read_text().splitlines()
    (folder / "backwards.csv").write_text("\n".join([head, *lines[::-1]]))
    forwards, backwards = (run(f"locate {name}.csv --aps aps.csv").splitlines()[1:] for name in ("test", "backwards"))
    assert forwards == backwards[::-1]
    with pytest.raises(FpstreamError, match='row 3, column "t"'):
        run("locate backwards.csv --aps aps.csv --track")


def test_evaluate_cross_validates_compares_methods_and_draws(run, folder):
    posterior, wknn = json.loads(
        run("evaluate --survey survey.csv --aps aps.csv --method posterior --method wknn --json --plot e.png")
    )
    assert (posterior["rows"], posterior["median_m"] < wknn["median_m"] / 3) == (40, True)
    assert (folder / "e.png").read_bytes().startswith(b"\x89PNG")


def test_plan_matches_the_bound_worked_by_hand_and_finds_the_weak_side(run, folder):
    corners = [(0, 0), (20, 0), (20, 20), (0, 20)]
    site = Site(tuple(AccessPoint(f"ap{n}", (x, y, 1.2), 0.0) for n, (x, y) in enumerate(corners)), (0, 0, 20, 20))
    centre = planning.forecast(site, 0, Assumptions(rssi_db=1e3)).accuracy.bound_m[50, 50]
    assert centre == pytest.approx(np.sqrt(200) * np.radians(2), rel=0.01)  # J = 2 I / (d sigma)²
    mounts = [((0, 0, 3), 45), ((0, 10, 3), -45), ((15, 0, 3), 90)]
    lopsided = Site(
        tuple(AccessPoint(f"ap{n}", *m, array=Array("ula", 8)) for n, m in enumerate(mounts)), (0, 0, 40, 10)
    )
    plan = planning.forecast(lopsided, 0, Assumptions())
    assert plan.worst_loss.accuracy.share < plan.accuracy.share < plan.best_addition.accuracy.share
    without = [Site(tuple(other for other in lopsided.aps if other != ap), lopsided.bounds) for ap in lopsided.aps]
    assert plan.worst_loss.accuracy.share == pytest.approx(
        min(planning.forecast(s, 0, Assumptions()).accuracy.share for s in without)
    )
    assert plan.best_addition.ap.position[0] > 20
    assert "Best place for one more" in run(f"plan {ROOT / 'config.toml'}")
    assert (folder / "accuracy.png").stat().st_size > 10_000


def test_the_python_api_takes_snapshots_and_names_a_bad_reading():
    locator, world = Locator.from_config(ROOT / "config.toml"), World(hall(blockers=0, heading_error_deg=0.0), 1)
    measured = {ap.id: world.channel.measure(ap, world.xy) for ap in world.scene.aps}
    fix = locator.locate({ap: {"rssi": rssi[0], "iq": iq[0]} for ap, (rssi, iq) in measured.items()}, t=0.0)
    assert np.hypot(*(world.xy[0] - (fix.x, fix.y))) < 0.6
    assert locator.locate({}) is None
    with pytest.raises(FpstreamError, match="rssi"):
        locator.locate({"ap1": {"rssi": 20}})


def test_the_api_example_finds_its_device(monkeypatch):
    monkeypatch.chdir(ROOT)
    fix = runpy.run_path("examples/locate.py")["fix"]
    assert np.hypot(fix.x - 10, fix.y - 5) < 0.3


def test_a_scene_file_gives_the_same_traffic_for_the_same_seed_and_names_a_bad_key(tmp_path):
    scene = load_scene(ROOT / "simulators/warehouse.toml")
    assert World(scene).messages() == World(scene).messages() != World(hall(1, aps=scene.aps)).messages()
    (tmp_path / "scene.toml").write_text("sead = 3")
    with pytest.raises(SceneError, match="sead"):
        load_scene(tmp_path / "scene.toml")


@pytest.mark.parametrize(("ghz", "loss_at_1_m_db"), [(60.0, 68.0), (2.4, 40.05)])
def test_the_simulators_path_loss_is_that_of_free_space(ghz, loss_at_1_m_db):
    world = World(
        hall(blockers=0, frequency_ghz=ghz, shadowing_db=0.0, rssi_noise_db=0.0, echo_loss_db=99.0, device_height_m=2.8)
    )
    rssi, _ = world.channel.measure(world.scene.aps[4], np.array([[15.0, 10.2]]))
    assert rssi[0] == pytest.approx(25 - loss_at_1_m_db - 20, abs=0.05)


def test_the_python_api_builds_from_tables_with_the_method_asked_for(folder):
    locator = Locator.from_tables(None, folder / "aps.csv", method="doa-lf")
    fix = locator.locate({"ap1": {"aoa": -18.7}, "ap2": {"aoa": 31.3}, "ap5": {"aoa": 44.6}})
    assert (fix.method, fix.aps) == ("doa-lf", ["ap1", "ap2", "ap5"])
    assert np.hypot(fix.x - 10, fix.y - 5) < 1


def test_the_python_api_always_answers_takes_numpy_numbers_and_names_what_is_wrong(tmp_path):
    (path := tmp_path / "config.toml").write_text((ROOT / "config.toml").read_text() + "[output]\nmin_interval_s = 60")
    locator, readings = Locator.from_config(path), {"ap1": {"aoa": np.float32(-18.7), "rssi": np.int64(-60)}}
    assert [locator.locate(readings, t=t).aps for t in (0, 1)] == [["ap1"]] * 2
    assert locator.locate({"ap1": {"iq": bytes(range(64)), "shape": (np.int64(8), np.int64(1))}}, 7).device == "7"
    for arguments, cause in (
        ([{"ap9": {"rssi": -60}}], "'ap9' is not an AP"),
        ([{"ap1": {}}], "needs rssi, aoa, range, beams or iq"),
        ([{"ap1": {"iq": np.zeros((8, 4), complex)}}], "all zero"),
        ([readings, "cart", np.nan], "t is nan"),
        ([{"ap1": None}], "must map each AP"),
        ([readings, "cart", "noon"], "t is 'noon'"),
        ([readings, "a b/c"], "device id"),
        ([{"ap1": {"rssi": object()}}], "the reading of ap1"),
    ):
        with pytest.raises(FpstreamError, match=cause):
            locator.locate(*arguments)
    with pytest.raises(FpstreamError, match="'best' is not known"):
        Locator.from_tables(None, "aps.csv", method="best")


def test_tracked_output_is_the_same_under_any_hash_seed(folder):
    head, *lines = (folder / "test.csv").read_text().splitlines()
    rows = [f"{line},cart{n}" for n in range(12) for line in lines]
    (folder / "many.csv").write_text("\n".join([f"{head},device", *rows]))
    command = [sys.executable, "-m", "fpstream", "locate", "many.csv", "--aps", "aps.csv", "--track"]
    runs = [subprocess.check_output(command, cwd=folder, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12"]
    assert (len(runs[0].splitlines()), runs[0]) == (1 + len(rows), runs[1])


def test_without_matplotlib_an_image_is_refused_by_naming_the_extra(run, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    for line in ("evaluate test.csv --aps aps.csv --plot e.png", f"plan {ROOT / 'config.toml'} --out p.png"):
        with pytest.raises(FpstreamError, match=r"pip install '\.\[plot\]'"):
            run(line)
    fpstream("plan", ROOT / "config.toml")
    assert "There is no picture: images need matplotlib" in capsys.readouterr().err


def test_a_tracked_table_is_spared_a_turned_ap_as_the_daemon_would_be_and_says_so(run, folder):
    world, site = World(hall(3, blockers=0), 20), config_of(hall(3)).site
    world.faults = [Fault("turned", "ap5", 25.0)]
    walk = np.vstack([(world.step(1.0), world.xy.copy())[1] for _ in range(20)])
    with (path := folder / "turned.csv").open("w") as file:
        write_survey(file, with_angles(site, stored(site, world.survey(walk, 1))), site.ap_ids)
    head, *lines = path.read_text().splitlines()
    path.write_text("\n".join([f"{head},device,t", *(f"{line},d{n % 20},{n // 20}" for n, line in enumerate(lines))]))
    with pytest.warns(InputWarning, match="ap5 is turned .* left out"):
        run("locate turned.csv --aps aps.csv --track")


def test_readings_that_the_map_or_the_method_cannot_use_are_pointed_out(run, folder):
    (folder / "angles.csv").write_text("aoa:ap1\n10\n")
    (folder / "unturned.csv").write_text("ap,x,y\nap1,0,0\n")
    with pytest.warns(InputWarning, match="the aoa of ap1, which have no heading_deg"):
        run("locate angles.csv --aps unturned.csv")
    with pytest.warns(InputWarning, match="wknn uses only rssi"):
        run("locate angles.csv --aps aps.csv --method wknn")


def test_a_table_of_traffic_teaches_whatever_positions_it_has_or_lacks(run, folder):
    rows = list(csv.reader((folder / "survey.csv").read_text().splitlines()))
    (folder / "day.csv").write_text("\n".join(",".join(row[5:]) for row in rows))
    alone, taught, labelled = (
        json.loads(run(f"evaluate test.csv --aps aps.csv --json {traffic}"))
        for traffic in ("", "--traffic day.csv", "--traffic survey.csv")
    )
    assert taught == labelled
    assert taught["mean_r95_m"] < 0.7 * alone["mean_r95_m"]
    assert taught["median_m"] < alone["median_m"]
    (folder / "elsewhere.csv").write_text("rssi:lobby\n-60\n")
    with pytest.raises(FpstreamError, match="no readings of the site's APs"):
        run("locate test.csv --aps aps.csv --traffic elsewhere.csv")
