"""The daemon, replay, tables and the Python API give the same fixes from the same input."""

import asyncio
import csv
import json
import tomllib

import numpy as np
import tomli_w

from fpsim import World
from fpsim.site import Site
from fpstream import Locator
from fpstream.mapping.directions import with_angles
from fpstream.storage import recording
from fpstream.tables.survey import write_survey
from rig import config_of, fpstream, stored
from support import ALL_HEAR, PATIENT

ROUNDS = 20  # enough for tracks to guide the search, and for each to have its free search twice
FIELDS = "x", "y", "vx", "vy", "r95_m", "crlb_m", "floor"


def write_table(path, world, points):
    """Tables hold no snapshots, so all four get their angles. Returns each row's readings by AP."""
    site = config_of(ALL_HEAR).site
    with path.open("w") as file:
        write_survey(file, with_angles(site, stored(site, world.survey(points, 1))), site.ap_ids)
    rows = csv.DictReader(path.read_text().splitlines())
    return [{ap: {kind: float(row[f"{kind}:{ap}"]) for kind in ("rssi", "aoa")} for ap in site.ap_ids} for row in rows]


async def from_the_daemon(folder, scans, devices):
    site = Site(folder, ALL_HEAR, config=PATIENT)
    tables = tomllib.loads(site.config_file.read_text())
    del tables["site"]["bounds"]  # which tables cannot give
    site.config_file.write_text(tomli_w.dumps(tables))
    fpstream("survey", "import", folder / "survey.csv", "--config", site.config_file)
    async with site.running():
        await site.until(lambda: site.status["map"] == 1)
        for n, (device, readings) in enumerate(zip(devices, scans, strict=True)):
            for ap, reading in readings.items():
                site.publish(f"obs/{ap}/{device}", reading | {"seq": n})
            await site.until(lambda n=n: len(site.fixes) > n)
            await asyncio.sleep(0.01)  # replay takes in closer messages together
    return list(site.fixes)


async def test_all_four_interfaces_give_the_same_fixes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    world = World(ALL_HEAR, 3)
    write_table(tmp_path / "survey.csv", world, world.grid_points(40))
    walk = np.vstack([(world.step(0.1), world.xy.copy())[1] for _ in range(ROUNDS)])
    scans, devices = write_table(table := tmp_path / "walk.csv", world, walk), world.devices * ROUNDS
    live = await from_the_daemon(tmp_path, scans, devices)
    transmissions = list(zip(devices, [fix["t"] for fix in live], scans, strict=True))

    with (tmp_path / "walk.msgpack").open("wb") as file:
        recording.write_header(file, "fpstream")
        for device, t, readings in transmissions:
            for ap, reading in readings.items():
                recording.write_message(file, t, f"fpstream/obs/{ap}/{device}", json.dumps(reading).encode())
    capsys.readouterr()
    fpstream("replay", "walk.msgpack")
    replayed = [line for line in map(json.loads, capsys.readouterr().out.splitlines()) if "x" in line]

    head, *lines = table.read_text().splitlines()
    timed = [f"{line},{device},{t!r}" for line, (device, t, _) in zip(lines, transmissions, strict=True)]
    table.write_text("\n".join([f"{head},device,t", *timed]))
    poses = [",".join(map(str, [ap.id, *ap.position, ap.heading_deg, "ula"])) for ap in ALL_HEAR.aps]
    (tmp_path / "aps.csv").write_text("\n".join(["ap,x,y,z,heading_deg,array", *poses]))
    fpstream("locate", table, "--survey", "survey.csv", "--aps", "aps.csv", "--track")
    located = list(csv.DictReader(capsys.readouterr().out.splitlines()))

    locator = Locator.from_config("config.toml", "survey.csv")
    called = [locator.locate(readings, device, t) for device, t, readings in transmissions]

    expected = np.array([[fix[field] for field in FIELDS] for fix in live])
    assert np.hypot(expected[:, 2], expected[:, 3]).mean() > 0.1  # they are tracked
    for fixes in (replayed, located, [{field: getattr(fix, field) for field in FIELDS} for fix in called]):
        np.testing.assert_allclose([[float(fix[field]) for field in FIELDS] for fix in fixes], expected, atol=0.002)
