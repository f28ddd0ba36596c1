"""How close fixes came to the truth."""

from collections.abc import Callable, Sequence

import numpy as np
from msgspec import Struct

from fpstream.config.schema import Config
from fpstream.estimators import uncertainty
from fpstream.mapping.build import build_map
from fpstream.model.errors import TableError
from fpstream.model.numeric import Real
from fpstream.model.places import FOLDS, Places
from fpstream.model.records import Method, Survey
from fpstream.offline.locator import COLUMNS, Located, Locator


class Score(Struct):
    """Errors are horizontal, in metres, over the rows that have a fix. Shares run from 0 to 1."""

    method: str
    rows: int
    fixed: float
    mean_m: float | None = None
    median_m: float | None = None
    p75_m: float | None = None
    p95_m: float | None = None
    rmse_m: float | None = None
    floor_hit_rate: float | None = None
    coverage: float | None = None  # of the 95% ellipse
    r95_coverage: float | None = None
    mean_r95_m: float | None = None
    mean_area_m2: float | None = None  # of the 95% ellipse


def errors_m(located: Located, truth: Survey) -> Real:
    return np.hypot(located["x"] - truth.xy[:, 0], located["y"] - truth.xy[:, 1])


def score(method: str, located: Located, truth: Survey, *, floors: bool = True) -> Score:
    found = ~np.isnan(located["x"])
    if not found.any():
        return Score(method, len(truth), 0.0)
    fixes, error = Located(located.values[found]), errors_m(located, truth)[found]
    cov = np.column_stack([fixes["cov_xx"], fixes["cov_xy"], fixes["cov_yy"]])
    inside = uncertainty.mahalanobis2(fixes.values[:, :2] - truth.xy[found], cov) <= uncertainty.CHI2_95
    area = np.pi * uncertainty.CHI2_95 * np.sqrt(cov[:, 0] * cov[:, 2] - cov[:, 1] ** 2)
    hits = (fixes["floor"] == truth.floor[found]).mean() if floors else None
    figures = [found.mean(), error.mean(), *np.percentile(error, [50, 75, 95]), np.sqrt((error**2).mean()), hits]
    figures += [inside.mean(), (error <= fixes["r95_m"]).mean(), fixes["r95_m"].mean(), area.mean()]
    return Score(method, len(truth), *(None if figure is None else round(float(figure), 4) for figure in figures))  # type: ignore[arg-type]


def cross_validate(
    config: Config, survey: Survey, methods: Sequence[Method], advance: Callable[[int], None] = lambda rows: None
) -> dict[Method, Located]:
    """Each sample, located by a map that was built and calibrated without its whole place."""
    places = Places.of(survey.xy, survey.floor)
    fold = places.fold[places.of_sample]
    if len(np.unique(fold)) < FOLDS:
        raise TableError(
            f"cross-validation needs samples at {FOLDS} places or more, a metre apart. Survey more places."
        )
    results = {method: Located(np.full((len(survey), len(COLUMNS)), np.nan)) for method in methods}
    for number in range(FOLDS):
        held = np.flatnonzero(fold == number)
        locator = Locator(config, build_map(config.site, survey.take(np.flatnonzero(fold != number))))
        for method, located in results.items():
            located.values[held] = locator.using(method).locate_rows(survey.scans.take(held), advance=advance).values
    return results
