"""Tables as people have them: long, in degrees, with units and totals."""

import csv
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fpstream.model.errors import InputWarning, TableError
from fpstream.model.geodesy import site_xy
from fpstream.model.site import Origin
from fpstream.tables.layout import Layout
from fpstream.tables.scans import read_table
from fpstream.tables.survey import samples_of
from rig import fpstream

WIDE = "x,y,rssi:a,rssi:b,range:a\n1.5,2,-60.5,-50,3\n3,4.25,-65,-70,\n"
APS = {"a": (0, 0), "b": (20, 0), "c": (20, 15), "d": (0, 15)}
ORIGIN = 48.0, 11.0


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def content(folder, text, layout=Layout()):
    (path := folder / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    samples = samples_of(read_table(path, layout), None)
    return [(s.x, s.y, {ap: (r.rssi, r.range) for ap, r in s.readings.items()}) for s in samples]


@pytest.mark.parametrize(
    "text",
    [
        "ap,rssi,range,x,y\na,-60.5,3,1.5,2\na,-65,,3,4.25\nb,-70,,3,4.25\nb,-50,,1.5,2\n",
        "time,mac,rssi,range,x,y\n0,a,-60.5,3,1.5,2\n0.01,b,-50,,1.5,2\n5,b,-70,,3,4.25\n5.01,a,-65,,3,4.25\n",
        "device,t,ap,rssi,range,x,y\np,0,a,-60.5,3,1.5,2\np,.01,b,-50,,1.5,2\nq,0,b,-70,,3,4.25\nq,.01,a,-65,,3,4.25\n",
        WIDE.replace("\n", "\nm,m,dBm,dBm,m\n", 1),
    ],
    ids=["no time", "timed", "one round a device", "units"],
)
def test_other_layouts_give_the_same_samples(tmp_path, text):
    assert content(tmp_path, text) == content(tmp_path, WIDE)


@pytest.mark.parametrize("start", ["Total,6.25", ",Total:"])
def test_a_closing_total_is_left_out_with_a_warning(tmp_path, start):
    with pytest.warns(InputWarning):
        assert content(tmp_path, f"{WIDE}{start},-125.5,-120,3\n") == content(tmp_path, WIDE)


@pytest.mark.parametrize(("units", "wrong"), [("ft,ft,dBm,dBm,m", "ft"), ("m,m,dBm,dBm,s", "s")])
def test_other_units_are_refused(tmp_path, units, wrong):
    with pytest.raises(TableError, match=f"its unit is {wrong}"):
        content(tmp_path, WIDE.replace("\n", f"\n{units}\n", 1))


def test_a_range_that_stands_for_none_is_named_but_one_cut_off_at_zero_is_read(tmp_path):
    def table(ranges):
        return "x,y,rssi:a,range:a\n" + "".join(f"{n},0,-60,{range_m}\n" for n, range_m in enumerate(ranges))

    with pytest.raises(TableError, match="--not-heard=-1"):
        content(tmp_path, table([-1, 7.5] * 10))
    assert len(content(tmp_path, table([0, 0.4, 7.5] * 10))) == 30


def test_several_values_may_mean_not_heard(tmp_path):
    text = "x,y,rssi:a,rssi:b,rssi:c,range:c\n1,2,100,-200,-50,-1\n"
    assert content(tmp_path, text, Layout(not_heard=(100, -200, -1))) == [(1, 2, {"c": (-50, None)})]


@given(st.randoms(), st.integers(1, 4), st.integers(1, 4))
def test_the_order_of_untimed_rows_does_not_change_which_readings_a_place_has(tmp_path, random, places, rounds):
    rows = [f"{ap},{-40 - 10 * place},{3 * place},0" for place in range(places) for ap in APS for _ in range(rounds)]
    random.shuffle(rows)
    found = sorted(content(tmp_path, "\n".join(["ap,rssi,x,y", *rows])), key=lambda sample: sample[0])
    whole = [(3 * place, 0, dict.fromkeys(APS, (-40 - 10 * place, None))) for place in range(places)]
    assert found == [sample for sample in whole for _ in range(rounds)]


def write_site(folder, in_degrees):
    """A survey, a test table and an AP table of ranges, whose position columns are x and y either way."""
    rng, per_deg = np.random.default_rng(1), site_xy(Origin(*ORIGIN), np.add([ORIGIN], 1e-4))[0] / 1e-4

    def place(xy):
        return list(np.divide(xy, per_deg) + ORIGIN[::-1] if in_degrees else xy)

    tables = {"aps": [["ap", "x", "y"], *([ap, *place(xy)] for ap, xy in APS.items())]}
    for name, rows in (("survey", 30), ("test", 20)):
        tables[name] = [["x", "y", *(f"range:{ap}" for ap in APS)]] + [
            [*place(xy), *np.linalg.norm(xy - list(APS.values()), axis=1) + rng.normal(0, 0.2, len(APS))]
            for xy in rng.uniform(1, 14, (rows, 2))
        ]
    for name, rows in tables.items():
        with (folder / f"{name}.csv").open("w") as file:
            csv.writer(file).writerows(rows)


def test_an_origin_turns_every_table_of_a_run_into_metres(tmp_path, capsys):
    def mean_m(in_degrees, *flags):
        write_site(tmp_path, in_degrees)
        fpstream("evaluate", "test.csv", "--survey", "survey.csv", "--aps", "aps.csv", "--json", *flags)
        return json.loads(capsys.readouterr().out)["mean_m"]

    assert mean_m(True, "--origin", "48", "11") == pytest.approx(mean_m(False), abs=0.02)
    with pytest.raises(TableError, match="--origin"):
        mean_m(True)


def test_tracking_refuses_milliseconds(tmp_path):
    write_site(tmp_path, False)
    (tmp_path / "walk.csv").write_text("t,range:a\n1700000000000,3\n1700000000200,3\n")
    with pytest.raises(TableError, match="milliseconds"):
        fpstream("locate", "walk.csv", "--aps", "aps.csv", "--track")


def test_a_table_that_was_stored_without_its_heights_imports_again(tmp_path, capsys):
    (tmp_path / "config.toml").write_text('[site]\nbounds = [0, 0, 9, 9]\n[[ap]]\nid = "a"')
    for text in ("x,y,rssi:a\n1,2,-60\n", "x,y,z,rssi:a\n1,2,0.8,-60\n3,4,0.8,-65\n"):
        (tmp_path / "t.csv").write_text(text)
        fpstream("survey", "import", "t.csv")
    assert "Imported 1 samples; 1 were there already." in capsys.readouterr().out
