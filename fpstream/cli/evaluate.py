"""fpstream evaluate."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
from cyclopts import Parameter

from fpstream.cli.common import Height, figures, progress, show
from fpstream.cli.locate import ApFile, Columns, Method, SurveyFile, Track, TrafficFile, built
from fpstream.estimators.methods import DEFAULT, METHODS
from fpstream.model.errors import FpstreamError
from fpstream.offline.own import load_factory, own_fixes
from fpstream.offline.rows import locate_table
from fpstream.offline.scoring import Fixes, Score, cross_validate, score
from fpstream.tables.layout import Layout
from fpstream.tables.scans import read_table
from fpstream.tables.site import read_site, read_traffic

if TYPE_CHECKING:
    MethodOrAll = str
else:
    MethodOrAll = Literal[Method, "all"]


def evaluate(
    test: Path | None = None,
    *,
    survey: SurveyFile = None,
    aps: ApFile = None,
    traffic: TrafficFile = None,
    method: Annotated[tuple[MethodOrAll, ...], Parameter(show_default=False)] = (DEFAULT,),
    estimator: Annotated[tuple[str, ...], Parameter(show_default=False)] = (),
    track: Track = False,
    json: bool = False,
    plot: Path | None = None,
    device_height_m: Height = None,
    layout: Columns = Layout(),
) -> None:
    """Score fixes against a table's true positions. With no test table, cross-validate the survey by whole places.

    Parameters
    ----------
    test
        A table of readings with their true x, y and floor.
    method
        The estimator, by default posterior. Repeat it, or say all, to compare.
    estimator
        One of your own to score beside it, as FILE.py:FUNCTION. Repeat it for several.
    json
        Print JSON: one object, or a list of them for several methods.
    plot
        Draw the error's distribution and map into this image file.
    """
    if not test and (track or not survey):
        raise FpstreamError("give a test table; or give --survey, without --track, to cross-validate it.")
    draw_errors = figures().draw_errors if plot else None  # before the work, in case it cannot be had
    methods = [name for name in METHODS if name in method or "all" in method]
    own = {name: load_factory(name) for name in estimator}
    site, samples = read_site(survey, aps, device_height_m, layout)
    unlabelled = read_traffic(traffic, site, layout)
    results: dict[str, Fixes]
    if test:
        table = read_table(test, layout)
        locator, truth, floors = built(site, samples, unlabelled), table.survey, table.has_floor
        with progress("Locating", len(truth) * len(methods)) as advance:
            results = {name: locate_table(locator.using(name), table, track=track, advance=advance) for name in methods}
        scans = table.indexed_by(site.ap_ids)[0].survey.scans
        results |= {name: own_fixes(name, factory, locator, scans) for name, factory in own.items()}
    else:
        truth, floors = samples, True
        with progress("Cross-validating", len(truth) * len(methods)) as advance:
            results = cross_validate(site, samples, unlabelled, methods, own, advance)
    scores = [score(name, fixes, truth, floors=floors) for name, fixes in results.items()]
    if json:
        print(msgspec.json.encode(scores if len(scores) > 1 else scores[0]).decode())
    else:
        show(
            ["", *results],
            [
                [label, *(_cell(s, name) for s in scores)]
                for name, label in LABELS.items()
                if name != "mean_z_m" or truth.z is not None
            ],
        )
    if draw_errors:
        draw_errors(plot, results, truth, site.aps)


LABELS = {
    "rows": "rows",
    "fixed": "share fixed",
    "mean_m": "mean error, m",
    "median_m": "median, m",
    "p75_m": "75th percentile, m",
    "p95_m": "95th percentile, m",
    "mean_z_m": "mean error in height, m",
    "floor_hit_rate": "floor hit rate",
    "coverage": "inside the 95% ellipse",
    "mean_r95_m": "mean r95, m",
    "mean_area_m2": "mean ellipse, m²",
}


def _cell(result: Score, name: str) -> str | None:
    value = getattr(result, name)
    return None if value is None else format(value, "d" if name == "rows" else ".2f" if "_m" in name else ".1%")
