"""fpstream map, and fpstream backup."""

import time
from pathlib import Path

from cyclopts import App

from fpstream.cli.common import DEFAULT_CONFIG, ConfigFile, show
from fpstream.storage import maps
from fpstream.storage.backup import back_up
from fpstream.storage.config_file import load_config
from fpstream.storage.database import Database

app = App("map")


@app.command(name="list")
def list_(*, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """List the kept map versions. The first is the live one."""
    with Database(Path(load_config(config).storage.dir)) as database, database.transaction(write=False) as sql:
        kept = maps.versions(sql)
    rows = [
        (e.version, time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(e.made)), e.samples, e.error_m, e.note)
        for e in kept
    ]
    show(["version", "made", "samples", "held-out error, m", "note"], rows)


@app.command
def rollback(version: int, *, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Serve an earlier map, under a new version, until the survey or the site next changes.

    Parameters
    ----------
    version
        As `fpstream map list` shows it.
    """
    from fpstream.radiomap.file import decode_map  # noqa: PLC0415

    settings = load_config(config)
    with Database(Path(settings.storage.dir), create=False) as database:
        if data := maps.read(database.folder, maps.find(database, version).version):
            decode_map(data).for_site(settings.site)
        new = maps.roll_back(database, version, settings.site, settings.storage.keep_maps)
    print(f"Map {version} is back, as version {new}.")


def backup(folder: Path, *, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Copy the survey and the maps, also while the daemon runs. The copy is itself a state folder.

    Parameters
    ----------
    folder
        A new or empty folder.
    """
    with Database(Path(load_config(config).storage.dir), create=False) as database:
        back_up(database, folder)
    print(f"Backed up to {folder}.")
