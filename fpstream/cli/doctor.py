"""fpstream doctor."""

import sys
from pathlib import Path

from fpstream.cli.client import Client
from fpstream.cli.common import DEFAULT_CONFIG, ConfigFile, run_until_stopped, show
from fpstream.config.schema import Config
from fpstream.model.errors import FpstreamError
from fpstream.pipeline.findings import survey_findings
from fpstream.radiomap.file import decode_map
from fpstream.storage import maps
from fpstream.storage.config_file import load_config
from fpstream.storage.database import FILE, Database

FIT_COLUMNS = [
    "AP",
    "places",
    "dBm at 1 m",
    "exponent",
    "heading error, °",
    "angle spread, °",
    "direct share",
    "phases calibrated",
]


def doctor(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Say what is wrong with the broker, the daemon, its APs or its survey. Exits with 1 if anything is."""
    settings, problems = load_config(config), list[str]()
    try:
        run_until_stopped(_ask_daemon(settings, problems))
    except FpstreamError as error:
        problems.append(str(error))
    try:
        problems += _read_store(settings)
    except (FpstreamError, OSError) as error:
        problems.append(str(error))
    print("\n".join(f"Problem: {problem}" for problem in dict.fromkeys(problems)) or "No problems found.")
    sys.exit(bool(problems))


async def _ask_daemon(config: Config, problems: list[str]) -> None:
    async with Client(config).open() as client:
        for topic, status in client.statuses.items():
            if not status or status.state != "online":
                problems.append(f"the daemon is not online at {topic}. Start it, or read its log.")
                continue
            print(f"{topic}: online with map {status.map}, from {status.map_samples} of {status.samples} samples.")
            problems += map(str, status.ap_problems)
            problems += [f"{cause}." for cause in (status.map_error, status.store_error) if cause]
            problems += map(_suspect, status.suspect_sessions)
        if client.status.map_samples:
            print(client.accuracy())


def _read_store(config: Config) -> list[str]:
    if not (folder := Path(config.storage.dir)).joinpath(FILE).exists():
        return []
    with Database(folder, create=False) as database, database.transaction(write=False) as sql:
        kept = maps.versions(sql)
    if not kept or not kept[0].samples:
        return []
    header = decode_map(maps.read(folder, kept[0].version)).for_aps(config.site.ap_ids).header
    rows = [
        (
            ap,
            f.places,
            f.rssi_1m_dbm,
            f.exponent,
            f.heading_error_deg,
            f.angle_spread_deg,
            f.direct_share,
            f.element_phases_deg and "yes",
        )
        for ap, f in zip(header.ap_ids, header.fits, strict=True)
    ]
    show(FIT_COLUMNS, rows)
    return [*map(str, survey_findings(header.ap_ids, header.fits)), *map(_suspect, header.quality.suspect_sessions)]


def _suspect(session: str) -> str:
    return f"session {session!r} disagrees with the rest of the survey. Check its coordinates, or remove it."
