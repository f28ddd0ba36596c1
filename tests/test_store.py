import csv
import fcntl
import io
import os
import shutil
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fpsim import World, hall
from fpstream.mapping.build import build
from fpstream.model.errors import FpstreamError, MapError, StoreError, TableError
from fpstream.model.fixes import Event
from fpstream.radiomap.file import decode_map
from fpstream.service.survey.rebuild import Job, rebuild
from fpstream.storage import backup, database, maps, removal, samples
from fpstream.storage.config_file import load_config
from fpstream.storage.database import FILE, Database
from fpstream.storage.presence import Change, PresenceFile, Present, Standing
from fpstream.storage.survey import load_survey
from fpstream.tables.csvfile import as_text, from_text
from fpstream.wire.raw import RawReading
from fpstream.wire.survey import Mark
from rig import ROOT, config_of, fpstream, stored

TABLE = "x,y,rssi:ap1,rssi:AP2\n1,2,-60,-70\n1,2,-60,-70\n9,9,-75,\n"


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fpstream("init")
    (tmp_path / "monday.csv").write_text(TABLE)
    return tmp_path


def exported(capsys):
    capsys.readouterr()
    fpstream("survey", "export")
    return capsys.readouterr().out.splitlines()


def test_importing_twice_stores_once_and_a_session_can_be_listed_and_removed(site, capsys):
    for _ in range(2):
        fpstream("survey", "import", "monday.csv")
    rows = exported(capsys)
    assert rows[0].startswith("id,session,x,y,floor,rssi:ap1,rssi:ap2")
    assert [row.split(",")[1:7] for row in rows[2:]] == [
        ["monday", "1.0", "2.0", "0", "-60.0", "-70.0"],
        ["monday", "9.0", "9.0", "0", "-75.0", ""],
    ]
    (site / "again.csv").write_text("\n".join(rows))
    fpstream("survey", "import", "again.csv")
    fpstream("survey", "list")
    assert capsys.readouterr().out.split()[-4:] == ["monday", "3", "2", "0"]
    fpstream("survey", "remove", "monday")
    assert len(exported(capsys)) == 1
    with pytest.raises(FpstreamError, match="no session"):
        fpstream("survey", "remove", "monday")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TABLE + "300,2,-60,\n", r"row 5.*outside the site's bounds"),
        (TABLE.replace("AP2", "ap99"), "no AP ap99"),
        ("id,x,y,rssi:ap1\na,1,2,-60\na,1,2,-61\n", r"row 3.*other content"),
    ],
)
def test_an_import_is_all_or_nothing(site, capsys, text, cause):
    (site / "bad.csv").write_text(text)
    with pytest.raises(TableError, match=cause):
        fpstream("survey", "import", "bad.csv")
    assert len(exported(capsys)) == 1


def test_snapshots_are_kept_as_received():
    (message,) = (world := World(hall())).survey(world.random_points(1), 1)
    (snapshots,) = stored(config_of(hall()).site, [message]).snapshots
    assert [iq.tobytes() for iq in snapshots.values()] == [reading["iq"] for reading in message["readings"].values()]


def newer(path):
    with closing(sqlite3.connect(path)) as sql:
        sql.execute("PRAGMA user_version = 99")


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (newer, "from a newer fpstream"),
        (lambda path: path.write_bytes(b"not a database" * 500), "damaged"),
        (
            lambda path: path.write_bytes(path.read_bytes()[:4096] + b"\xff" * 4096 + path.read_bytes()[8192:]),
            "damaged",
        ),
        (lambda path: path.write_bytes(path.read_bytes()[:9000]), "damaged"),
    ],
)
def test_a_damaged_or_newer_database_is_refused_and_left_untouched(site, harm, cause):
    fpstream("survey", "import", "monday.csv")
    harm(path := site / "state" / FILE)
    before = path.read_bytes()
    with pytest.raises(StoreError, match=cause):
        Database(site / "state")
    assert path.read_bytes() == before


def test_map_versions_only_grow_and_old_ones_are_pruned_rolled_back_and_backed_up(site, capsys):
    fpstream("survey", "import", "monday.csv")
    job = Job(config_of(hall()).site, str(site / "state"), keep=3)
    assert [rebuild(job) for _ in range(4)] == [1, 2, 3, 4]
    with pytest.raises(StoreError, match="Kept versions: 4, 3, 2"):
        fpstream("map", "rollback", 1)
    fpstream("map", "rollback", 2)
    fpstream("map", "list")
    assert "rollback to 2" in capsys.readouterr().out
    fpstream("backup", site / "copy")
    with Database(site / "copy") as copy:
        assert len(load_survey(copy, [])[0]) == 3
        assert maps.read(copy.folder, maps.find(copy, None).version) == maps.read(site / "state", 2)
    assert [path for path in site.glob("[sc]*[ey]/**/*") if path.stat().st_mode & 0o077] == []


def test_a_store_from_the_first_release_opens_whole(tmp_path):
    with closing(sqlite3.connect(tmp_path / FILE)) as sql:
        sql.executescript((ROOT / "tests/data/store-1.sql").read_text())
    with Database(tmp_path) as database:
        survey, ap_ids, counts, *_ = load_survey(database, [])
    assert (survey.ids, survey.sessions, ap_ids, counts.samples) == (["s1"], ["first"], ["a", "b"], 1)
    assert (survey.xy.tolist(), survey.scans.value[survey.scans.ap == 0].tolist()) == (
        [[1.5, 2.0]],
        [-60.0, 10.0, -30.0],
    )
    assert survey.snapshots[0][1].tolist() == [[1 + 2j], [3 + 4j]]


def test_a_mark_whose_sample_ids_were_imported_is_refused_whole(site):
    (site / "old.csv").write_text("id,x,y,rssi:ap1\nm1.2,1,2,-60\n")
    fpstream("survey", "import", "old.csv")
    with Database(site / "state") as database:
        with database.transaction() as sql:
            assert not samples.add_mark(sql, Mark("m1", "tag", 5, 5), [{"ap1": RawReading(-70.0)}] * 3)
        assert load_survey(database, [])[0].ids == ["m1.2"]


def test_a_table_in_another_layout_imports_into_a_config_made_from_it(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "raw.csv").write_text("WAP1,WAP2,LON,LAT\n100,-80,-7541.2,4864920.7\n")
    fpstream("init", "--aps-from", "raw.csv", "--rssi-columns", "WAP*")
    columns = "--x-column", "LON", "--y-column", "LAT", "--rssi-columns", "WAP*"
    fpstream("survey", "import", "raw.csv", *columns, "--not-heard", 100)
    assert exported(capsys)[1].endswith(",raw,-7541.2,4864920.7,0,,-80.0")


@pytest.mark.parametrize("is_replaced", [False, True])
def test_nothing_is_stored_in_a_folder_that_was_removed_or_replaced(site, is_replaced):
    fpstream("survey", "import", "monday.csv")
    fpstream("backup", "copy")
    with Database(site / "state") as held:
        shutil.rmtree(site / "state")
        if is_replaced:
            (site / "copy").rename(site / "state")
        with pytest.raises(StoreError, match="removed or replaced"), held.transaction() as sql:
            removal.remove_session(sql, "monday")


def test_no_connection_commits_while_another_may_be_checkpointing(site, monkeypatch):
    monkeypatch.setattr(database, "BUSY_S", 0.05)
    with Database(site / "state") as first:
        folder = os.open(first.folder, os.O_RDONLY)
        fcntl.flock(folder, fcntl.LOCK_EX)  # as a writer holds it, until its commit has returned
        with pytest.raises(StoreError, match="another process is writing"), first.transaction() as sql:
            removal.remove_session(sql, "monday")
        assert samples.sessions(first) == []
        os.close(folder)


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("ending", [OSError(28, "No space left on device"), "killed"], ids=["full", "killed"])
def test_a_backup_that_does_not_finish_leaves_no_state_folder(site, monkeypatch, exists, ending):
    fpstream("survey", "import", "monday.csv")
    rebuild(Job(load_config(site / "config.toml").site, "state", 2))
    target = site / "copy"
    if exists:
        target.mkdir()

    def fail(*_):
        raise OSError(28, "") if ending == "killed" else ending

    with monkeypatch.context() as patch:
        patch.setattr(backup, "write_durably", fail)
        if ending == "killed":
            patch.setattr(backup, "_undo", lambda *_, **__: None)
        with pytest.raises(StoreError, match="copy cannot be written"):
            fpstream("backup", "copy")
    if exists and ending == "killed":
        with pytest.raises(StoreError, match="never finished"):
            Database(target)
    else:
        assert (target.exists(), list(target.glob("*"))) == (exists, [])
        fpstream("backup", "copy")
        with Database(target, create=False) as copy:
            assert maps.find(copy, None).samples == 3


def test_the_survey_of_renamed_aps_is_named_and_can_be_carried_over(site, capsys):
    def rebuilt():
        version = rebuild(Job(load_config(site / "config.toml").site, "state", 10))
        return decode_map(maps.read(site / "state", version)).header

    fpstream("survey", "import", "monday.csv")
    before, config = rebuilt(), site / "config.toml"
    config.write_text(config.read_text().replace('"ap', '"new'))
    header = rebuilt()
    assert (header.samples, header.quality.orphaned_aps) == (0, ("ap1", "ap2"))  # and poses still give fixes
    with pytest.raises(MapError, match="none of the map's APs"):
        fpstream("map", "rollback", 1)
    for n in (1, 2):
        fpstream("survey", "rename-ap", f"ap{n}", f"new{n}")
    header = rebuilt()
    assert (header.fits, header.quality.orphaned_aps) == (before.fits, ())
    with pytest.raises(StoreError, match="two APs"):
        fpstream("survey", "rename-ap", "new1", "new2")


@given(st.text("a=+-@'\";,|\t 1", max_size=8).map(str.strip))
def test_a_name_stays_text_whichever_separator_a_spreadsheet_takes_and_is_read_back(name):
    csv.writer(line := io.StringIO()).writerow(["id", as_text(name), "end"])
    for separator in ",;\t|":
        (cells,) = csv.reader([line.getvalue()], delimiter=separator)
        assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]
    assert from_text(as_text(name)) == name


def test_presence_is_read_back_and_a_damaged_file_is_put_aside(tmp_path):
    present, event = Present(1.0, 2.0, True, {"dock": 1.5}, 45.0), Event("cart", 1.5, "enter", "dock", id="a-1")
    with closing(PresenceFile(tmp_path, 0)) as file:
        file.write(Change({"cart": present, "gone": present}, [event], [], Standing()), is_whole=False)
        file.write(Change({"gone": None}, [], [], Standing(3.0)), is_whole=False)
    with closing(PresenceFile(tmp_path, 0)) as file:
        presence = file.read()
    assert (presence.devices, presence.events, presence.standing.alive) == ({"cart": present}, [event], 3.0)

    (tmp_path / "presence-0.sqlite3").write_text("no database " * 100)
    with closing(PresenceFile(tmp_path, 0)) as file:
        with pytest.raises(StoreError, match="not a database"):
            file.read()
        assert file.read().devices == {}


def test_one_aps_old_readings_are_retired_and_brought_back_and_the_others_stay(site, capsys):
    def readings():
        return [row.split(",")[5:7] for row in exported(capsys)[1:]]

    (site / "tuesday.csv").write_text("x,y,rssi:ap1,rssi:ap2\n3,3,-50,-51\n")
    for day in ("monday", "tuesday"):
        fpstream("survey", "import", f"{day}.csv")
    whole = readings()
    fpstream("survey", "retire-ap", "ap1", "--before", "tuesday")
    assert readings() == [["", "-70.0"], ["", "-70.0"], ["", ""], ["-50.0", "-51.0"]]
    fpstream("survey", "retire-ap", "ap1", "--undo")
    assert readings() == whole

    fpstream("survey", "retire-ap", "ap1")
    fpstream("survey", "retire-ap", "ap1", "--before", "tuesday")
    fpstream("survey", "list")
    assert "4 readings of ap1 are retired" in capsys.readouterr().out.splitlines()[-1]
    fpstream("survey", "remove", "tuesday")
    fpstream("survey", "import", "tuesday.csv")
    assert [row[0] for row in readings()] == ["", "", "", "-50.0"]
    for mistake in (["ap9"], ["ap1", "--before", "sunday"], ["ap2", "--undo"]):
        with pytest.raises(FpstreamError, match=mistake[0] if len(mistake) < 3 else "sunday"):
            fpstream("survey", "retire-ap", *mistake)


def test_a_rollback_during_a_build_stands(site, monkeypatch):
    def rolling_back(*arguments):
        fpstream("map", "rollback", 1)
        return build(*arguments)

    fpstream("survey", "import", "monday.csv")
    job = Job(config_of(hall()).site, str(site / "state"), keep=3)
    rebuild(job)
    monkeypatch.setattr("fpstream.service.survey.rebuild.build", rolling_back)
    assert rebuild(job) is None
    with Database(site / "state") as database:
        assert maps.find(database, None).is_rollback
