"""What history keeps, and what it answers."""

import csv
import json
import math
import time
from datetime import datetime
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fpstream.model.errors import FpstreamError, StoreError
from fpstream.model.times import parse_period, parse_time
from fpstream.pipeline.chronicle import Chronicle
from fpstream.pipeline.settings import Thinning
from fpstream.storage.config_file import load_config
from fpstream.storage.history import erasure, writing
from fpstream.storage.history.files import segments
from fpstream.storage.history.reading import Past
from rig import fix_at, fpstream

NOON = datetime.fromisoformat("2027-03-01T12:00Z").timestamp()
CONFIG = '[[ap]]\nid = "a"\n[history]\n[[device]]\nid = "cart"\nname = "=Cart()"\nkind = "cart"'


class Archive:
    def __init__(self, root):
        self.config, self.folder = root / "config.toml", root / "state/history"
        self.config.write_text(CONFIG)

    def keep(self, fixes, every=50):
        """As a daemon would, which writes after so many fixes and then stops."""
        chronicle, fixes = Chronicle(Thinning(1.0, 0.5)), sorted(fixes, key=lambda fix: fix.t)
        for first in range(0, len(fixes), every):
            chronicle.note(fixes[first : first + every])
            writing.add(self.folder, chronicle.take())
        chronicle.end_all()
        writing.add(self.folder, chronicle.take())

    @property
    def past(self):
        return Past(load_config(self.config))

    def size(self):
        return sum(path.stat().st_size for path in self.folder.iterdir())


@pytest.fixture
def archive(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Archive(tmp_path)


@pytest.fixture
def _in_berlin(monkeypatch):
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


def shift():
    """The cart stands in the dock from 11:50 to 12:20, then drives along x for 100 s."""
    standing = [fix_at("cart", NOON + s, -2.5, 3, zones=("dock",)) for s in range(-600, 1200, 2)]
    return standing + [fix_at("cart", NOON + 1200 + s / 2, s / 2, 3) for s in range(201)]


def test_a_still_device_keeps_a_fix_a_minute_and_is_found_at_every_moment_of_its_stay(archive):
    archive.keep(shift())
    past = archive.past
    assert len(list(past.track("cart", NOON - 600, NOON + 1199))) == 31
    assert [fix.t - NOON for fix in past.track("cart", NOON + 1200, NOON + 9999)] == list(range(1200, 1301))
    for after_s, x in ((-600, -2.5), (0.5, -2.5), (1199, -2.5), (1250.7, 50), (1329, 100)):
        assert [fix.x for fix in past.where(NOON + after_s)] == [x]
    assert past.where(NOON - 601) == past.where(NOON + 1331) == past.where(NOON, "other") == []
    assert past.last_seen("cart", NOON + 30 * 86400).x == 100


def test_a_tag_that_seldom_transmits_is_there_between_its_fixes(archive):
    archive.keep([fix_at("slow", NOON + 290 * n - 100, n) for n in range(3)] + shift())
    assert [(fix.device, fix.x) for fix in archive.past.where(NOON + 180)] == [("cart", -2.5), ("slow", 0)]


@given(st.lists(st.tuples(st.integers(1, 1500), st.booleans()), min_size=2, max_size=25), st.integers(1, 9))
def test_dwell_is_the_time_between_fixes_in_the_zone_however_it_was_written(tmp_path_factory, steps, every):
    archive, t, fixes = Archive(tmp_path_factory.mktemp("h")), NOON - 2000, []
    for gap_s, is_in in steps:
        fixes.append(fix_at("cart", t := t + gap_s, 0, zones=("dock",) * is_in))
    archive.keep(fixes, every)
    start, end = NOON - 1000, NOON + 4000
    stayed = [(a, b) for a, b in pairwise(fixes) if a.zones and b.t - a.t <= 1200]
    expected_s = sum(max(min(b.t, end) - max(a.t, start), 0) for a, b in stayed)
    assert sum(dwell.total_s for dwell in archive.past.dwell(start, end, zone="dock")) == expected_s


def test_a_stay_across_hours_is_one_visit_and_occupancy_adds_up_to_the_time_on_the_site(archive):
    archive.keep(shift())
    site, dock = archive.past.dwell(NOON - 3600, NOON + 3600)
    assert (site.zone, site.total_s, dock.visits, dock.total_s, dock.first) == (None, 1900, 1, 1800, NOON - 600)
    cells = archive.past.occupancy(NOON - 3600, NOON + 3600, 0, 1.0).cells
    assert max(cells, key=lambda cell: cell[2]) == (-3, 3, 1800)
    assert sum(seconds for _, _, seconds in cells) == 1900


@pytest.mark.parametrize(("start_s", "end_s"), [(0, 30), (40, 50), (50, 85), (100, 200)])
def test_a_still_device_counts_for_any_period_and_up_to_a_kill(archive, start_s, end_s):
    chronicle = Chronicle(Thinning(1.0, 0.5))
    for s in range(106):
        chronicle.note([fix_at("cart", NOON + s, 0)])
        writing.add(archive.folder, chronicle.take())
    assert archive.past.occupancy(NOON + start_s, NOON + end_s, 0, 1.0).cells == [(0, 0, min(end_s, 105) - start_s)]
    assert archive.past.last_seen("cart", NOON + 999).t == NOON + 105


def test_a_clock_that_jumps_makes_no_stay_and_writing_twice_changes_nothing(archive):
    chronicle = Chronicle(Thinning())
    chronicle.note(fix_at("cart", t, 0) for t in (NOON, NOON + 10, NOON + 1e8, NOON + 1e8 + 10, NOON + 100, NOON + 110))
    entries = chronicle.take()
    for _ in range(2):
        writing.add(archive.folder, entries)
    assert [(dwell.visits, dwell.total_s) for dwell in archive.past.dwell(0, 2 * NOON)] == [(3, 30)]
    assert len(list(archive.past.track("cart", 0, 2 * NOON))) == 6


def test_what_is_too_old_goes_to_the_second(archive):
    archive.keep(shift())
    writing.expire(archive.folder, NOON + 1000)
    assert archive.past.extent().first >= NOON + 1000
    assert [dwell.total_s for dwell in archive.past.dwell(0, 2 * NOON)] == [300, 200]
    assert len(segments(archive.folder)) == 1


def test_past_the_size_the_oldest_goes_even_within_the_last_hour(archive):
    archive.keep((fix_at(f"d{n}", NOON + s, s) for n in range(5) for s in range(-1000, 2000)), 5000)
    whole = archive.size()
    for share, is_first_hour_kept in ((1.0, True), (0.9, False), (0.2, False)):
        writing.trim(archive.folder, share * whole, NOON + 2000)
        extent = archive.past.extent()
        assert share * whole / 2 < archive.size() <= share * whole
        assert (extent.first < NOON, extent.last) == (is_first_hour_kept, NOON + 1999)


def test_erasing_leaves_no_byte_of_a_device_and_spares_the_others(archive, capsys):
    names = "cart", "secret-badge", "secret-badge-2"
    archive.keep((fix_at(name, NOON + s, s) for name in names[:2] for s in range(-1800, 1800)), 99)
    fpstream("history", "erase", "secret-badge")
    assert capsys.readouterr().out == "Erased 3600 fixes of secret-badge.\n"
    assert not any(b"secret" in path.name.encode() + path.read_bytes() for path in archive.folder.iterdir())
    assert len(list(archive.past.track("cart", 0, 2 * NOON))) == 3600
    with pytest.raises(FpstreamError, match="no fix of 'secret-badge-2'"):
        fpstream("history", "erase", names[2])
    fpstream("history", "erase", "--all")
    assert archive.size() == 0


@pytest.mark.parametrize("everyone", [False, True])
def test_what_a_daemon_still_holds_from_before_an_erasure_is_not_written_after_it(archive, everyone):
    archive.keep([fix_at("other", NOON, 0)])
    erasure.erase_all(archive.folder, NOON + 1250) if everyone else erasure.erase(archive.folder, "cart", NOON + 1250)
    archive.keep(shift())
    assert next(archive.past.track("cart", 0, 2 * NOON)).t == NOON + 1251
    assert [(dwell.zone, dwell.total_s) for dwell in archive.past.dwell(0, 2 * NOON, "cart")] == [(None, 50)]


def test_a_damaged_hour_or_a_stray_file_keeps_no_other_hour_from_being_written(archive):
    archive.folder.mkdir(parents=True)
    for name in ("2027-03-01T11Z.sqlite3", "2027-02-30T11Z.sqlite3"):
        (archive.folder / name).write_bytes(b"x" * 5000)
    with pytest.raises(StoreError, match="is damaged"):
        archive.keep(shift(), every=10_000)
    assert archive.past.where(NOON + 1250)


def test_a_damaged_hour_is_named_and_the_others_still_answer_and_are_erased(archive):
    archive.keep(shift())
    segments(archive.folder)[0].path.write_bytes(b"x" * 5000)
    with pytest.raises(StoreError, match=r"T11Z.sqlite3 is damaged"):
        archive.past.dwell(0, 2 * NOON)
    assert archive.past.where(NOON + 1250)
    with pytest.raises(StoreError, match="some may be left"):
        erasure.erase(archive.folder, "cart", NOON)
    assert not archive.past.where(NOON + 1250)


@pytest.mark.usefixtures("_in_berlin")
def test_the_commands_give_json_csv_and_tables(archive, capsys):
    def output(*arguments):
        fpstream("history", *arguments)
        return capsys.readouterr().out

    archive.keep(shift())
    fix = json.loads(output("where", "cart", "--at", "2027-03-01T13:20:50", "--json"))
    assert (fix["t"], fix["x"], fix["name"], fix["cov"]) == (NOON + 1250, 50, "=Cart()", [[0.01, 0], [0, 0.01]])
    day = "--from", "2027-03-01", "--to", "2027-03-01"
    assert len(json.loads(output("track", "cart", *day, "--json"))) == 132
    first = next(csv.DictReader(output("track", "cart", *day, "--csv").splitlines()))
    assert (first["time"], first["x"], first["name"]) == ("2027-03-01T12:50:00.000+01:00", "-2.5", "'=Cart()")
    assert "0:30:00" in output("dwell", "--zone", "dock", *day)
    with pytest.raises(FpstreamError, match=r"last seen at 2027-03-01T13:21:40\+01:00, at \(100.00, 3.00\)"):
        output("where", "cart", "--at", NOON + 7200)
    with pytest.raises(FpstreamError, match="is the name of cart"):
        output("track", "=Cart()")
    with pytest.raises(FpstreamError, match="no zone 'dokc'"):
        output("dwell", "--zone", "dokc", *day)


@pytest.mark.usefixtures("_in_berlin")
def test_times_are_read_as_people_type_them():
    for text in (
        "2027-03-01T12:00Z",
        "2027-03-01 13:00",
        "2027-03-01T14:00:00 02:00",
        f" {NOON:.0f}",
        "13:00",
        "12:00Z",
    ):
        assert parse_time(text, NOON + 60) == NOON
    assert parse_time("9:30", NOON - 5 * 3600) == NOON - 27.5 * 3600
    assert parse_period("08:00", "17:00", NOON) == (NOON - 5 * 3600, NOON + 4 * 3600)
    assert parse_period("22:00", "06:00", NOON) == (NOON - 15 * 3600, NOON - 7 * 3600)
    assert parse_period("20271031", "20271031", NOON) == parse_period("2027-10-31T00:00", "00:00", NOON)
    first, last = parse_period("2027-10-30T08:00", "07:30", NOON)
    assert last - first == 24.5 * 3600
    for text, cause in (
        ("2027-10-31T02:30", "clocks change"),
        (f"{NOON:.0f}000", "millisec"),
        ("3/1/2027", "not a time"),
    ):
        with pytest.raises(FpstreamError, match=cause):
            parse_time(text, NOON)


@given(st.text("0123456789-:.TZ+ W", max_size=28) | st.datetimes().map(str) | st.dates().map(str))
def test_any_text_is_a_time_or_is_refused(text):
    for start, end in ((text, None), (None, text)):
        try:
            first, last = parse_period(start, end, NOON)
        except FpstreamError:
            continue
        assert -math.inf < first <= last < math.inf
