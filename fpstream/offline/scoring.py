"""How close fixes came to the truth."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from fpstream.mapping.build import build_map
from fpstream.model.errors import TableError
from fpstream.model.fixes import Fix
from fpstream.model.matrix import CHI2_95, Symmetric, determinant, is_inside_95
from fpstream.model.numeric import Real
from fpstream.model.observations import Survey, Traffic
from fpstream.model.places import FOLDS, Places
from fpstream.model.site import Site
from fpstream.offline.locator import Locator
from fpstream.offline.own import Factory, own_fixes
from fpstream.offline.rows import Advance, locate_rows
from fpstream.pipeline.settings import Settings

Fixes = Sequence[Fix | None]  # one for each row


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
    mean_z_m: float | None = None  # over the rows with a true height


def errors_m(fixes: Fixes, truth: Survey) -> Real:
    """NaN where there is no fix."""
    xy = np.reshape([(fix.x, fix.y) if fix else (np.nan, np.nan) for fix in fixes], (-1, 2))
    errors: Real = np.linalg.norm(xy - truth.xy, axis=1)
    return errors


def score(method: str, fixes: Fixes, truth: Survey, *, floors: bool = True) -> Score:
    if not (found := [fix for fix in fixes if fix]):
        return Score(method, len(truth), 0.0)
    is_fixed = np.array([fix is not None for fix in fixes])
    error = np.array([(fix.x, fix.y) for fix in found]) - truth.xy[is_fixed]
    error_m = np.linalg.norm(error, axis=1)
    matrices = np.array([fix.cov for fix in found])
    cov = Symmetric(matrices[:, 0, 0], matrices[:, 0, 1], matrices[:, 1, 1])
    r95_m = np.array([fix.r95_m for fix in found])
    is_on_floor = np.array([fix.floor for fix in found]) == truth.floor[is_fixed]
    z_errors_m = np.abs([fix.z for fix in found] - truth.heights_m[is_fixed])
    of_errors = Score(
        method=method,
        rows=len(truth),
        fixed=_figure(is_fixed.mean()),
        mean_m=_figure(error_m.mean()),
        median_m=_figure(np.percentile(error_m, 50)),
        p75_m=_figure(np.percentile(error_m, 75)),
        p95_m=_figure(np.percentile(error_m, 95)),
        rmse_m=_figure(np.sqrt((error_m**2).mean())),
        floor_hit_rate=_figure(is_on_floor.mean()) if floors else None,
        mean_z_m=None if np.isnan(z_errors_m).all() else _figure(np.nanmean(z_errors_m)),
    )
    if np.isnan(r95_m).any():  # an estimator of one's own need not give an ellipse
        return of_errors
    return replace(
        of_errors,
        coverage=_figure(is_inside_95(error, cov).mean()),
        r95_coverage=_figure((error_m <= r95_m).mean()),
        mean_r95_m=_figure(r95_m.mean()),
        mean_area_m2=_figure(np.pi * CHI2_95 * np.sqrt(determinant(cov)).mean()),
    )


def cross_validate(
    site: Site,
    survey: Survey,
    traffic: Traffic | None,
    methods: Sequence[str],
    own: Mapping[str, Factory],
    advance: Advance,
) -> dict[str, Fixes]:
    """Each sample, located by a map that was built and calibrated without its whole place."""
    places = Places.of(survey.xy, survey.floor)
    fold = places.fold[places.of_sample]
    if len(np.unique(fold)) < FOLDS:
        raise TableError(
            f"cross-validation needs samples at {FOLDS} places or more, a metre apart. Survey more places."
        )
    by_row: dict[str, dict[int, Fix | None]] = {method: {} for method in (*methods, *own)}
    for number in range(FOLDS):
        held = np.flatnonzero(fold == number)
        rest, scans = np.flatnonzero(fold != number), survey.scans.take(held)
        locator = Locator(
            Settings(site), build_map(site, survey.take(rest), traffic=traffic), partial(survey.take, rest)
        )
        for name, factory in own.items():
            by_row[name].update(zip(held.tolist(), own_fixes(name, factory, locator, scans), strict=True))
        for method in methods:
            fixes = locate_rows(locator.using(method).new_pipeline(), scans, advance=advance)
            by_row[method].update(zip(held.tolist(), fixes, strict=True))
    return {method: [fixes[row] for row in range(len(survey))] for method, fixes in by_row.items()}


def _figure(value: float | np.floating) -> float:
    return round(float(value), 4)
