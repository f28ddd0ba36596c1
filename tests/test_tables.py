import csv
import gzip
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fpstream.kinds import RSSI
from fpstream.model.errors import InputWarning, TableError
from fpstream.model.observations import Survey
from fpstream.storage.text import read_text
from fpstream.tables.aps import read_aps
from fpstream.tables.layout import Layout
from fpstream.tables.scans import read_table
from fpstream.tables.survey import samples_of, write_survey
from rig import scans_of

CLEAN = "x,y,floor,rssi:a,rssi:b,aoa:a\n1.5,2,0,-60.5,,10\n3,4.25,1,,-70,-20.5\n"


def content(table):
    return [
        (s.x, s.y, s.floor, {ap.lower(): (r.rssi, r.aoa) for ap, r in s.readings.items()})
        for s in samples_of(table, None)
    ]


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (tmp_path / "t.csv").write_bytes(data if isinstance(data, bytes) else data.encode())
        return tmp_path / "t.csv"

    return save


@pytest.mark.parametrize(
    "data",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        ("Relevé, étage 1\n\n" + CLEAN).encode("cp1252"),
        gzip.compress(CLEAN.encode()),
        CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.upper(),
        CLEAN.replace("\n", "\n\n  \n") + ",,,,,\n,,,,,",
        CLEAN.replace(",", ", ").replace("\n", ",\r"),
        CLEAN.replace("-", "−").replace(",,", ",NaN,"),
        CLEAN.replace(",", ";").replace("\n", ';"a, b, c, d, e, f, g, h"\n'),
    ],
    ids=range(12),
)
def test_a_table_reads_the_same_however_it_was_saved(saved, data):
    assert content(read_table(saved(data))) == [
        (1.5, 2, 0, {"a": (-60.5, 10)}),
        (3, 4.25, 1, {"a": (None, -20.5), "b": (-70, None)}),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("-70", "100"), 'row 3, column "rssi:b": 100 is outside -150 to 0. If it means "not heard"'),
        ("Title\n" + CLEAN.replace("4.25", "4.2five"), "row 4, column \"y\": '4.2five' is not a number"),
        (CLEAN.replace("1.5", ""), 'row 2, column "x": there is no value'),
        (CLEAN.replace(",1,,", ",1.5,,"), 'row 3, column "floor": 1.5 is not a whole number'),
        (CLEAN.replace("4.25", '"1,234"'), "Use one decimal mark"),
        (CLEAN.replace("4.25", "4,25"), "row 3: 7 cells, and the header has 6"),
        (CLEAN[:-12], "row 3: 3 cells"),
        (CLEAN.replace("rssi:b", "RSSI:A"), "two columns are named"),
        (CLEAN.replace("x,", "east,"), 'no column "x"'),
        ("1,2,3\n", "no header row"),
        ("", "no header row"),
    ],
    ids=range(11),
)
def test_an_error_gives_the_file_the_row_and_the_column(saved, text, message):
    with pytest.raises(TableError, match=r"t\.csv") as raised:
        read_table(saved(text))
    assert message in str(raised.value)


def test_another_layout_is_read_by_naming_its_columns_and_its_sentinel(saved):
    layout = Layout("LONGITUDE", "LATITUDE", "FLOOR", rssi_columns="WAP*", not_heard=(100,))
    table = read_table(saved("WAP001,WAP002,LONGITUDE,LATITUDE,FLOOR,USERID\n100,-80,-7541.26,4864920.7,2,5\n"), layout)
    assert content(table) == [(-7541.26, 4864920.7, 2, {"wap002": (-80, None)})]


def test_a_row_that_heard_nothing_keeps_its_place(saved):
    assert np.diff(read_table(saved("rssi:a,rssi:b\n,\n-60,\n,\n"), positions=False).survey.scans.start).tolist() == [
        0,
        1,
        0,
    ]
    assert len(read_table(saved(CLEAN + "5,5,0,,,\n")).survey) == 3


@given(st.integers(0, len(CLEAN)), st.integers(0, 6), st.text(',;"\n.-e9x\t\0', max_size=3))
def test_any_damage_gives_a_sound_table_or_a_message(tmp_path_factory, at, cut, typed):
    (path := tmp_path_factory.mktemp("fuzz") / "t.csv").write_text(CLEAN[:at] + typed + CLEAN[at + cut :])
    try:
        survey = read_table(path).survey
        sound = np.isfinite(survey.xy).all() and not (survey.scans.value[survey.scans.kind == RSSI.number] > 0).any()
    except TableError as error:
        sound = str(error).startswith(str(path))
    assert sound


@given(
    st.text("=+-@'\"a1,; ", min_size=1, max_size=6).map(str.strip).filter(bool),
    st.floats(-1e6, 1e6),
    st.floats(-150, 0),
)
def test_an_export_is_safe_in_a_spreadsheet_and_reads_back_whole(tmp_path_factory, text, x, rssi):
    scans = scans_of(rssi=[[np.nan, rssi]], aoa=[[np.nan, 5.0]], elevation=[[np.nan, -30.0]])
    survey = Survey([text], [text], np.array([[x, 0.5]]), np.array([-1]), scans)
    write_survey(out := io.StringIO(), survey, ["a", "b"])
    _, (id_cell, session_cell, *_) = csv.reader(out.getvalue().splitlines())
    assert {id_cell[0], session_cell[0]}.isdisjoint("=+-@")
    (path := tmp_path_factory.mktemp("export") / "t.csv").write_text(out.getvalue())
    again = read_table(path).survey
    assert (again.ids, again.sessions, again.xy.tolist(), again.floor.tolist()) == ([text], [text], [[x, 0.5]], [-1])
    assert again.scans.observations.tolist() == survey.scans.observations.tolist()


def test_the_ap_table_needs_only_its_first_three_columns(saved):
    first, second = read_aps(saved("APs\nAP;X;Y;Heading_deg;Array\na;1,5;2;;\n\nb;3;4;90;ULA\n"), 1.2)
    assert (first.position, first.heading_deg, first.array) == ((1.5, 2, 1.2), None, None)
    assert (second.heading_deg, second.array.kind) == (90, "ula")
    with pytest.raises(TableError, match='row 3, column "ap"'):
        read_aps(saved("ap,x,y\na,1,2\nA,3,4\n"), 1.2)


def test_a_misspelt_column_is_pointed_out(saved):
    with pytest.warns(InputWarning, match="ignoring the columns level, rssi_b"):
        read_table(saved(CLEAN.replace("floor", "level").replace("rssi:b", "rssi_b")))
    with pytest.warns(InputWarning, match="ignoring the columns heading"):
        read_aps(saved("ap,x,y,heading\na,1,2,90\n"), 1.2)


@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\r\0\ufeff")),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
)
def test_unicode_text_is_never_taken_for_another_encoding(tmp_path_factory, text, encoding):
    (path := tmp_path_factory.mktemp("text") / "t.csv").write_bytes(f"x,y\n{text}".encode(encoding))
    assert read_text(path, 1 << 20, TableError) == f"x,y\n{text}"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252"])
@pytest.mark.parametrize("name", ["Büro", "é", "°°°±±", "€", "ÄÖÜ ß"])
def test_a_short_name_is_read_as_it_was_written_in_a_table_of_any_length(saved, name, encoding):
    for rows in (0, 5000):
        text = "rssi:a,device\n" + "-60,x\n" * rows + f"-60,{name}\n"
        assert read_table(saved(text.encode(encoding)), positions=False).devices[-1] == name


def test_a_table_of_one_column_is_read(saved):
    assert read_table(saved("rssi:a\n-60.5\n-61\n"), positions=False).survey.scans.value.tolist() == [-60.5, -61]


def test_rows_get_the_ids_that_the_first_release_gave_them_so_that_importing_again_adds_nothing(saved):
    assert [sample.id for sample in samples_of(read_table(saved(CLEAN)), None)] == [
        "row-f174b2e837a3cbd861d5-1",
        "row-3a8a8311c5e68fe2fdba-1",
    ]


def test_a_stray_byte_in_a_file_that_says_it_is_utf_8_is_refused(saved):
    with pytest.raises(TableError, match="Save it as UTF-8"):
        read_table(saved(CLEAN.encode("utf-8-sig") + b"K\xfcche"))
