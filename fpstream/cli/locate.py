"""fpstream locate."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from fpstream.cli.common import Height, progress, say
from fpstream.estimators.methods import DEFAULT, METHODS
from fpstream.mapping.build import build_map
from fpstream.model.fixes import Fix
from fpstream.model.observations import Survey, Traffic
from fpstream.model.site import Site
from fpstream.offline.locator import Locator
from fpstream.offline.rows import locate_table
from fpstream.pipeline.findings import survey_findings
from fpstream.pipeline.settings import Settings
from fpstream.tables.layout import Layout
from fpstream.tables.scans import read_table
from fpstream.tables.site import read_site, read_traffic

COLUMNS = "x", "y", "floor", "r95_m", "crlb_m", "cov_xx", "cov_xy", "cov_yy"

if TYPE_CHECKING:
    Method = str
else:
    Method = Literal[*METHODS]  # so that --help lists them
SurveyFile = Annotated[Path | None, Parameter(help="A table of readings at known places.")]
ApFile = Annotated[Path | None, Parameter(help="A table of the APs' positions and headings.")]
TrafficFile = Annotated[Path | None, Parameter(help="A table of readings from unknown places, to learn from.")]
Track = Annotated[bool, Parameter(help="Follow each device from row to row. Needs the column t.")]
Columns = Annotated[Layout, Parameter("*")]


def built(site: Site, survey: Survey, traffic: Traffic | None) -> Locator:
    """With a word on whatever looks wrong in the survey."""
    with progress("Building the map"):
        radio_map = build_map(site, survey, traffic=traffic)
    quality = radio_map.header.quality
    if quality.left_out:
        say(f"Left out {quality.left_out} survey rows that lie far from all the others. Check their coordinates.")
    if traffic and not radio_map.header.traffic:
        say("The traffic taught nothing: it must come from many places across the site.")
    for session in quality.suspect_sessions:
        say(f"Session {session!r} disagrees with the rest of the survey. Check its coordinates.")
    for finding in survey_findings(site, radio_map.header.fits):
        say(finding.in_short)
    return Locator(Settings(site), radio_map, lambda: survey)


def locate(
    readings: Path,
    *,
    survey: SurveyFile = None,
    aps: ApFile = None,
    traffic: TrafficFile = None,
    method: Method = DEFAULT,
    track: Track = False,
    device_height_m: Height = None,
    layout: Columns = Layout(),
) -> None:
    """Locate each row of a table, and write CSV to standard output: one row for each, empty where there is no fix.

    Parameters
    ----------
    readings
        A table of readings.
    method
        The estimator.
    """
    table = read_table(readings, layout, positions=False)
    site, samples = read_site(survey, aps, device_height_m, layout)
    locator = built(site, samples, read_traffic(traffic, site, layout)).using(method)
    with progress("Locating", len(table.rows)) as advance:
        fixes = locate_table(locator, table, track=track, advance=advance)
    columns = [*COLUMNS, *(("vx", "vy") if track else ()), "z", "z_sd"]
    print(",".join(columns))
    for scan in table.scan_of_row.tolist():
        cells = _cells(fix) if (fix := fixes[scan]) else {}
        sys.stdout.write(",".join(cells.get(column, "") for column in columns) + "\n")


def _cells(fix: Fix) -> dict[str, str]:
    (xx, xy), (_, yy) = fix.cov
    return {
        "x": f"{fix.x:.3f}",
        "y": f"{fix.y:.3f}",
        "floor": str(fix.floor),
        "r95_m": f"{fix.r95_m:.3f}",
        "crlb_m": "" if fix.crlb_m is None else f"{fix.crlb_m:.3f}",
        "cov_xx": f"{xx:.6g}",
        "cov_xy": f"{xy:.6g}",
        "cov_yy": f"{yy:.6g}",
        "z": f"{fix.z:.3f}",
        "z_sd": f"{fix.z_sd:.3f}",
        "vx": f"{fix.vx:.3f}",
        "vy": f"{fix.vy:.3f}",
    }
