"""What a daemon has in its state folder. It may be running."""

from dataclasses import replace
from pathlib import Path

from fpstream.config.schema import Config
from fpstream.mapping.directions import configured_gains, with_angles
from fpstream.model.observations import Survey
from fpstream.radiomap.file import decode_map
from fpstream.radiomap.map import RadioMap
from fpstream.storage import maps
from fpstream.storage.database import Database
from fpstream.storage.survey import load_survey


def stored_map(config: Config, version: int | None) -> tuple[RadioMap, int] | None:
    """That version, or the newest. None where there was nothing to build it from."""
    with Database(Path(config.storage.dir), create=False) as database:
        version = maps.find(database, version).version
    return (decode_map(data), version) if (data := maps.read(Path(config.storage.dir), version)) else None


def stored_survey(config: Config) -> Survey:
    """Of the config's APs, with snapshots as their angles."""
    with Database(Path(config.storage.dir), create=False) as database:
        survey = load_survey(database, config.site.ap_ids).survey
    survey = with_angles(config.site, survey, configured_gains(config.site))
    return replace(survey, scans=survey.scans.keep(survey.scans.ap < len(config.aps)))
