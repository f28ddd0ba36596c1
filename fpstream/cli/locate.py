"""fpstream locate."""

import math
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from fpstream.cli.common import Height, progress, say
from fpstream.config.schema import Config
from fpstream.mapping.build import build_map
from fpstream.model.records import Method, Survey
from fpstream.offline.locator import COLUMNS, Locator, read_site
from fpstream.pipeline.health import survey_findings
from fpstream.tables.scans import Layout, read_table

SurveyFile = Annotated[Path | None, Parameter(help="A table of readings at known places.")]
ApFile = Annotated[Path | None, Parameter(help="A table of the APs' positions and headings.")]
Track = Annotated[bool, Parameter(help="Follow each device from row to row. Needs the column t.")]
Columns = Annotated[Layout, Parameter("*")]


def built(config: Config, survey: Survey) -> Locator:
    """With a word on whatever looks wrong in the survey."""
    with progress("Building the map"):
        radio_map = build_map(config.site, survey)
    quality = radio_map.header.quality
    if quality.left_out:
        say(f"Left out {quality.left_out} survey rows that lie far from all the others. Check their coordinates.")
    for session in quality.suspect_sessions:
        say(f"Session {session!r} disagrees with the rest of the survey. Check its coordinates.")
    for finding in survey_findings(config.site, radio_map.header.fits):
        say(str(finding))
    return Locator(config, radio_map)


def locate(
    readings: Path,
    *,
    survey: SurveyFile = None,
    aps: ApFile = None,
    method: Method = "posterior",
    track: Track = False,
    device_height_m: Height = 1.2,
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
    locator = built(*read_site(survey, aps, device_height_m, layout)).using(method)
    with progress("Locating", len(table.rows)) as advance:
        located = locator.locate_table(table, track=track, advance=advance)
    formats = [".3f", ".3f", ".0f", ".3f", ".3f", ".6g", ".6g", ".6g", ".3f", ".3f"][: None if track else -2]
    print(",".join(COLUMNS[: len(formats)]))
    for row in located.values.tolist():
        sys.stdout.write(
            ",".join("" if math.isnan(v) else format(v, spec) for v, spec in zip(row, formats, strict=False)) + "\n"
        )
