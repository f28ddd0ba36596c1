"""What release 0.1.0 stored opens whole.

The archive holds what that release made of a simulated room: a state folder with 40 samples, a mark of 3, two maps and
a rollback to the first; a recording; and its own export of that survey and replay of that recording.
"""

import csv
import json
import tarfile

import numpy as np
import pytest

from fpsim import hall
from fpsim.site import Site
from fpstream.radiomap.file import decode_map
from fpstream.storage import maps, samples
from fpstream.storage.database import Database
from fpstream.wire.survey import Mark
from rig import ROOT, fpstream


@pytest.fixture
def folder(tmp_path, monkeypatch):
    with tarfile.open(ROOT / "tests/data/release-0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_its_survey_exports_as_it_did(folder, capsys):
    fpstream("survey", "export")
    ours, theirs = (
        list(csv.reader(text.splitlines())) for text in (capsys.readouterr().out, (folder / "export.csv").read_text())
    )
    assert (ours[0], [row[:2] for row in ours], len(ours)) == (theirs[0], [row[:2] for row in theirs], 44)
    numbers = [np.array([row[2:] for row in rows[1:]], float) for rows in (ours, theirs)]
    assert (
        np.quantile(np.abs(numbers[0] - numbers[1]), 0.98) < 0.01
    )  # angles come from MUSIC, which may differ on a tie


def test_its_mark_and_its_maps_are_all_there(folder):
    with Database(folder / "state") as database:
        assert samples.find_mark(database.sql, Mark("m1", "tag1", 0.94, 1.01, 0, "tuesday", 0.6)) == (True, 3)
        kept = maps.versions(database.sql)
    assert [(entry.version, entry.note) for entry in kept] == [(3, "rollback to 1"), (2, ""), (1, "")]
    for entry in kept:
        data = maps.read(folder / "state", entry.version)
        header, stored = (
            decode_map(data).header,
            json.loads(np.load(folder / f"state/maps/{entry.version:08}.npz")["header"].tobytes()),
        )
        assert (header.samples, header.quality.mean_m, header.held_out_m) == (
            entry.samples,
            0.241,
            stored["held_out_m"],
        )
        assert header.trust.correlations == {
            "rssi": stored["trust"]["rssi_correlation"],
            "aoa": stored["trust"]["angle_correlation"],
        }
        assert header.trust.cov_scale == stored["trust"]["cov_scale"]
        assert list(header.fits[0].element_phases_deg) == stored["fits"][0]["element_phases_deg"]


def test_its_recording_replays_on_its_map_as_it_did(folder, capsysbinary):
    fpstream("replay", "recording.msgpack")
    texts = capsysbinary.readouterr().out, (folder / "replay.jsonl").read_bytes()
    ours, theirs = ([json.loads(line) for line in text.splitlines()] for text in texts)
    theirs = [line for line in theirs if "x" in line]  # but for an `enter` at the last fix, which now takes one more
    same = "device", "floor", "aps", "map", "method"
    assert [[line.get(key) for key in same] for line in ours] == [[line.get(key) for key in same] for line in theirs]
    near = [
        np.array([[line[key] for key in ("t", "x", "y", "crlb_m")] for line in run if "x" in line])
        for run in (ours, theirs)
    ]
    assert len(near[0]) == 32
    assert np.abs(near[0] - near[1]).mean(axis=0).max() < 0.01


async def test_the_daemon_serves_its_rolled_back_map_and_builds_on_its_survey(folder):
    config = (folder / "config.toml").read_text()
    async with Site(folder, hall(), config=config).running() as site:
        assert (site.status["map"], site.status["map_samples"], site.status["samples"]) == (3, 40, 43)
        assert site.status["map_error"] is None
        await site.send([{"id": "new", "x": 1, "y": 1, "readings": {"plain": {"rssi": -55}}}])
        await site.until(lambda: site.status["map_samples"] == 44, timeout_s=120)  # the builder may have to compile
        assert site.status["map"] == 4
