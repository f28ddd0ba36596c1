"""fpstream evaluate."""

from pathlib import Path
from typing import Annotated, Literal, get_args

import msgspec
from cyclopts import Parameter

from fpstream.cli.common import Height, progress, show
from fpstream.cli.locate import ApFile, Columns, SurveyFile, Track, built
from fpstream.model.errors import FpstreamError
from fpstream.model.records import Method
from fpstream.offline.locator import read_site
from fpstream.offline.scoring import Score, cross_validate, score
from fpstream.tables.scans import Layout, read_table


def evaluate(
    test: Path | None = None,
    *,
    survey: SurveyFile = None,
    aps: ApFile = None,
    method: Annotated[tuple[Literal[Method, "all"], ...], Parameter(show_default=False)] = ("posterior",),
    track: Track = False,
    json: bool = False,
    plot: Path | None = None,
    device_height_m: Height = 1.2,
    layout: Columns = Layout(),
) -> None:
    """Score fixes against a table's true positions. With no test table, cross-validate the survey by whole places.

    Parameters
    ----------
    test
        A table of readings with their true x, y and floor.
    method
        The estimator, by default posterior. Repeat it, or say all, to compare.
    json
        Print JSON: one object, or a list of them for several methods.
    plot
        Draw the error's distribution and map into this image file.
    """
    if not test and (track or not survey):
        raise FpstreamError("give a test table; or give --survey, without --track, to cross-validate it.")
    methods: list[Method] = [name for name in get_args(Method) if name in method or "all" in method]
    config, samples = read_site(survey, aps, device_height_m, layout)
    if test:
        table = read_table(test, layout)
        locator, truth, floors = built(config, samples), table.survey, table.has_floor
        with progress("Locating", len(truth) * len(methods)) as advance:
            results = {name: locator.using(name).locate_table(table, track=track, advance=advance) for name in methods}
    else:
        truth, floors = samples, True
        with progress("Cross-validating", len(truth) * len(methods)) as advance:
            results = cross_validate(config, samples, methods, advance)
    scores = [score(name, located, truth, floors=floors) for name, located in results.items()]
    if json:
        print(msgspec.json.encode(scores if len(scores) > 1 else scores[0]).decode())
    else:
        show(["", *methods], [[label, *(_cell(s, name) for s in scores)] for name, label in LABELS.items()])
    if plot:
        from fpstream.cli.figures import draw_errors  # noqa: PLC0415 - matplotlib is slow to import

        draw_errors(plot, results, truth, config.aps)


LABELS = {
    "rows": "rows",
    "fixed": "share fixed",
    "mean_m": "mean error, m",
    "median_m": "median, m",
    "p75_m": "75th percentile, m",
    "p95_m": "95th percentile, m",
    "floor_hit_rate": "floor hit rate",
    "coverage": "inside the 95% ellipse",
    "mean_r95_m": "mean r95, m",
    "mean_area_m2": "mean ellipse, m²",
}


def _cell(result: Score, name: str) -> str | None:
    value = getattr(result, name)
    return None if value is None else format(value, "d" if name == "rows" else ".2f" if "_m" in name else ".1%")
