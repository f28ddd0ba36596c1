"""What the docs show must work."""

import re
import shlex
import subprocess
import sys
import tomllib

import msgspec
import pytest

from fpsim.scene import Scene, to_toml
from fpstream.cli import app
from fpstream.config.schema import Config, parse_config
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
        parse_config(to_toml({"ap": [{"id": "a"}], "mqtt": {"url": "mqtt://broker"}} | tomllib.loads(example)))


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


@pytest.mark.parametrize(("record", "pages"), [(Config, ("configuration", "integrations")), (Scene, ("testing",))])
def test_every_key_is_documented(record, pages):
    text = "".join((ROOT / f"docs/{page}.md").read_text() for page in pages)
    keys = {key for schema in msgspec.json.schema(record)["$defs"].values() for key in schema["properties"]}
    assert {
        key for key in keys - {"elements", "spacing", "rows", "columns", "radius", "positions"} if key not in text
    } == set()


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


def test_the_fixture_example_passes_in_a_project_of_its_own(tmp_path):
    (tmp_path / "conftest.py").write_text('pytest_plugins = ["fpsim.testing"]')
    (tmp_path / "test_mine.py").write_text(blocks("python", [ROOT / "docs/testing.md"])[0])
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert "1 passed" in done.stdout, done.stdout
