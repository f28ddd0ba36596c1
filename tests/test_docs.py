"""What the docs show must work."""

import re
import shlex
import subprocess
import sys
import tomllib
from collections import defaultdict

import msgspec
import tomli_w

from fpsim.scene import Scene
from fpstream.cli import app
from fpstream.config.parsing import parse_config
from fpstream.config.schema import Config
from fpstream.model.site import Array
from rig import ROOT

PAGES = [ROOT / "README.md", ROOT / "deploy/README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language, pages=PAGES):
    return [block for page in pages for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


def test_every_config_example_is_valid():
    examples = [block for block in blocks("toml") if block.startswith("[")]
    examples += [
        f'[[ap]]\nid = "a"\n{line}' for block in blocks("toml") for line in re.findall("^array.*", block, re.MULTILINE)
    ]
    assert len(examples) > 10
    for example in examples:
        parse_config(tomli_w.dumps({"ap": [{"id": "a"}], "mqtt": {"url": "mqtt://broker"}} | tomllib.loads(example)))


def test_every_command_example_parses():
    lines = [
        line
        for block in blocks("sh")
        for line in block.replace("\\\n", " ").splitlines()
        if line.startswith("fpstream ")
    ]
    assert len(lines) > 15
    for line in lines:
        app.parse_args(shlex.split(line.split(">")[0], comments=True)[1:], exit_on_error=False)


def keys_by_table(record):
    """Each table's keys, with "" for the top level. Inline tables count as part of the one that holds them."""

    def fields(info):
        options = [getattr(option, "item_type", option) for option in getattr(info, "types", [info])]
        return [field for option in options for field in getattr(option, "fields", ())]

    def within(info):
        return {key for field in fields(info) for key in (field.encode_name, *within(field.type))}

    top = fields(msgspec.inspect.type_info(record))
    tables = {field.encode_name: within(field.type) for field in top if fields(field.type)}
    return tables | {"": {field.encode_name for field in top} - set(tables)}


def documented_keys(text):
    """The names in code, by the last table that a heading, a row's first cell or a TOML header named before them."""
    found, table, in_code = defaultdict(set), "", False
    for line in text.splitlines():
        if line.startswith("```"):
            in_code = not in_code
        elif named := re.match(r"(?:## `|\| `|)\[+(\w+)\]", line):
            table = named[1]
        elif line.startswith("#") and not in_code:
            table = ""
        found[table] |= set(re.findall(r"(\w+) = " if in_code else r"`(\w+)(?:`| = )", line))
    return found


def test_every_config_key_is_documented_under_its_own_table():
    found = documented_keys(
        "".join((ROOT / f"docs/{page}.md").read_text() for page in ("configuration", "integrations"))
    )
    assert {table: missing for table, keys in keys_by_table(Config).items() if (missing := keys - found[table])} == {}


def test_every_scene_key_is_documented_under_its_own_table():
    found = documented_keys((ROOT / "docs/testing.md").read_text().partition("## Scenes")[2])
    found["ap"] |= set(Array.__struct_fields__)  # "as in the config"
    assert {table: missing for table, keys in keys_by_table(Scene).items() if (missing := keys - found[table])} == {}


def test_a_key_that_is_only_part_of_a_word_or_under_another_table_is_not_documented():
    found = documented_keys("| `[matching]` | `method` | keeps `k_max` |\n| `[output]` | `k` |")
    assert found["matching"] == {"method", "k_max"}


def test_the_architecture_page_lists_the_layers_in_the_order_that_is_enforced():
    (layers, *_) = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    table = (ROOT / "docs/architecture.md").read_text().partition("| package |")[2].partition("\n\n")[0]
    assert re.findall(r"^\| `(\w+)`", table, re.MULTILINE) == layers["layers"]


def test_every_link_leads_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page, target)
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], (
                page,
                anchor,
            )


def test_the_api_example_is_the_tested_one():
    assert blocks("python", [ROOT / "docs/python.md"])[0] in (ROOT / "examples/locate.py").read_text()


def test_the_fixture_example_passes_with_no_warning_in_a_project_of_its_own(tmp_path):
    (tmp_path / "conftest.py").write_text('pytest_plugins = ["fpsim.testing"]')
    (tmp_path / "pytest.ini").write_text(blocks("ini", [ROOT / "docs/testing.md"])[0])
    (tmp_path / "test_mine.py").write_text(blocks("python", [ROOT / "docs/testing.md"])[0])
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-W", "error"], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert ("2 passed in" in done.stdout, done.stderr) == (True, ""), done.stdout
