import pytest
from hypothesis import given
from hypothesis import strategies as st

from fpstream.config.parsing import parse_config
from fpstream.model.errors import ConfigError
from fpstream.storage.config_file import load_config
from fpstream.storage.secrets import read_secret
from rig import ROOT, fpstream

AP = '[[ap]]\nid = "hall"\n'
EXAMPLE = (ROOT / "config.toml").read_text()


def test_init_writes_the_example_config_which_is_valid_and_is_never_overwritten(tmp_path, capsys):
    fpstream("init", path := tmp_path / "site.toml")
    assert path.read_text() == EXAMPLE
    fpstream("check", "--config", path)
    assert "is valid: 6 APs" in capsys.readouterr().out
    assert load_config(path).storage.dir == str(tmp_path / "state")
    with pytest.raises(ConfigError, match="exists already"):
        fpstream("init", path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (AP + "heading_deg = 4", 'ap "hall" has heading_deg but no position. Add position = [x, y, z], or remove'),
        (AP + "positon = [1, 2, 3]", 'ap "hall": unknown key "positon". Did you mean "position"'),
        (AP + "position = [1, 2]", 'ap "hall" position: expected a [list] of length 3'),
        (AP + "position = [1, nan, 3]", 'ap "hall" position: expected a number'),
        (AP + 'array = { kind = "ura", rows = 4 }', "needs rows and columns"),
        (AP + 'array = { kind = "line" }', "Use one of 'custom', 'uca', 'ula', 'ura'"),
        (AP + '[matching]\nmethod = "best"', "matching: method 'best' is not known. Use one of 'posterior', 'doa-lf'"),
        (AP + "element_phases_deg = [0, 5]", "has element_phases_deg but no array"),
        (
            AP + 'array = { kind = "ula", elements = 3 }\nelement_gains_db = [0, 1]',
            "2 values, and the array 3 elements",
        ),
        (AP + AP, 'two [[ap]] tables have id "hall"'),
        ('[[ap]]\nid = "a/b"', "Use 1 to 64 letters"),
        ("[site]", "Add an [[ap]] table"),
        (AP + "[MQTT]", 'Did you mean "mqtt"'),
        (AP + '[mqtt]\nurl = "localhost"', 'url must look like "mqtt://'),
        (AP + '[mqtt]\nurl = "mqtt://h:port"', 'url must look like "mqtt://'),
        (AP + '[mqtt]\nurl = "mqtt://me:hunter2@h"', "url holds credentials"),
        (AP + '[mqtt]\nurl = "mqtt://h"\nca_file = "ca.pem"', "url is not mqtts"),
        (AP + '[grouping]\nwindow_s = "0.1"', "grouping window_s: expected a number, got text in quotes"),
        (AP + "[grouping]\nwindow_s = 0,1", "line 4"),
        (AP + "[site]\nbounds = [0, 30, 0, 20]", "bounds must be [x_min, y_min, x_max, y_max]"),
        (AP + '[[zone]]\nid = "z"\npolygon = [[0, 0], [1, 1], [1, 0], [0, 1]]', "crosses itself"),
        (AP + "[workers]\ncount = 2\npartitions = 4", "Add [mqtt] url"),
        ("a = " + "[" * 5000, "nested too deeply"),
    ],
    ids=lambda text: text[-25:],
)
def test_an_error_names_the_key_the_cause_and_the_fix(text, message):
    with pytest.raises(ConfigError) as raised:
        parse_config(text)
    assert message in str(raised.value)
    assert "hunter2" not in str(raised.value)


@given(st.integers(0, len(EXAMPLE)), st.integers(0, 12), st.text('[]{}="x0.,-\n', max_size=4))
def test_any_typo_gives_a_config_or_a_message(at, cut, typed):
    try:
        outcome = parse_config(EXAMPLE[:at] + typed + EXAMPLE[at + cut :]).aps
    except ConfigError as error:
        outcome = str(error).startswith("config.toml: ")
    assert outcome


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r")])
def test_a_config_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "a.toml").write_text(EXAMPLE)
    (tmp_path / "b.toml").write_text("# Café, 45°\n" + EXAMPLE, encoding, newline=newline)
    assert load_config(tmp_path / "a.toml") == load_config(tmp_path / "b.toml")


def test_secrets_come_from_a_file_then_the_environment_then_systemd(tmp_path, monkeypatch):
    (tmp_path / "file").write_text("from file\r\n")
    (tmp_path / "credential").write_text("from systemd")
    assert read_secret(None, "A_SECRET", "credential") is None
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    assert read_secret(None, "A_SECRET", "credential") == "from systemd"
    monkeypatch.setenv("A_SECRET", "from environment")
    assert read_secret(None, "A_SECRET", "credential") == "from environment"
    assert read_secret(str(tmp_path / "file"), "A_SECRET", "credential") == "from file"


def test_a_secret_is_utf_8_or_refused_and_never_guessed_at(tmp_path):
    (path := tmp_path / "secret").write_bytes("pässword\n".encode("utf-8-sig"))
    assert read_secret(str(path), "A_SECRET", "credential") == "pässword"
    for encoding in ("cp1252", "utf-16"):
        path.write_bytes("pässword".encode(encoding))
        with pytest.raises(ConfigError, match="not UTF-8"):
            read_secret(str(path), "A_SECRET", "credential")


def test_init_writes_any_folder_name_as_text(tmp_path):
    fpstream("init", path := tmp_path / "site.toml", "--state-dir", name := 'a "b" \\ é \x7f 📁')
    assert load_config(path).storage.dir == str(tmp_path / name)


def test_http_off_loopback_needs_a_token(tmp_path):
    (path := tmp_path / "config.toml").write_text(AP + '[http]\nlisten = "0.0.0.0:8080"')
    with pytest.raises(ConfigError, match="Add token_file"):
        fpstream("check", path)
