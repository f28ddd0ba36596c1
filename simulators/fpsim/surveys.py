"""Surveys that are made once, and copied to each site that wants the same."""

import shutil
import tomllib
from pathlib import Path

import tomli_w
from msgspec.structs import replace

from fpsim.site import Site

MAPPED = "ap", "site", "floor"  # the tables of a config that a map depends on


class Surveys:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._made: dict[str, Path] = {}

    async def give(self, site: Site, points: int) -> None:
        """Before the site starts. The survey is of its scene with no faults."""
        if not points:
            return
        tables, scene = tomllib.loads(site.config_file.read_text("utf-8")), replace(site.world.scene, faults=())
        config = tomli_w.dumps({name: tables[name] for name in MAPPED if name in tables})
        if (key := repr((scene, config, points))) not in self._made:
            folder = self._folder / str(len(list(self._folder.iterdir())))
            folder.mkdir()
            async with Site(folder, scene, config=config).running() as surveyed:
                await surveyed.survey(points, session="earlier", timeout_s=300)
            self._made[key] = folder / "state"
        shutil.copytree(self._made[key], site.config_file.parent / tables.get("storage", {}).get("dir", "state"))
