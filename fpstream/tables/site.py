"""A site from tables alone."""

import warnings
from pathlib import Path

import numpy as np

from fpstream.model.errors import InputWarning, TableError
from fpstream.model.observations import Survey, Traffic
from fpstream.model.site import AccessPoint, Site
from fpstream.tables.aps import read_aps
from fpstream.tables.csvfile import fold, some
from fpstream.tables.layout import Layout
from fpstream.tables.scans import read_table


def read_survey(path: Path, site: Site, layout: Layout = Layout()) -> Survey:
    """With the readings of the site's APs only."""
    table, _ = read_table(path, layout, is_survey=True).indexed_by(site.ap_ids)
    return table.survey


def read_traffic(path: Path | None, site: Site, layout: Layout = Layout()) -> Traffic | None:
    """Any positions that the table has are not read."""
    if not path:
        return None
    table = read_table(path, layout, positions=False)
    indexed, unknown = table.indexed_by(site.ap_ids)
    if not len(indexed.survey.scans.observations):
        raise TableError(f"{path}: it has no readings of the site's APs, such as {site.ap_ids[0]!r}.")
    if unknown:
        ignored = f"the readings of {some(unknown)}, which neither the survey nor the AP table has"
        warnings.warn(f"{path}: ignoring {ignored}.", InputWarning, stacklevel=2)
    return Traffic.of(indexed.survey.scans)


def _usual_height_m(survey: Survey) -> float:
    given_m = survey.heights_m[~np.isnan(survey.heights_m)]
    return float(np.quantile(given_m, 0.5, method="lower")) if len(given_m) else Site(()).device_height_m


def read_site(
    survey: Path | None, aps: Path | None, device_height_m: float | None, layout: Layout = Layout()
) -> tuple[Site, Survey]:
    """Its APs are those of the AP table and of the survey. Devices are by default at the survey's middle height."""
    table, samples = survey and read_table(survey, layout, is_survey=True), Survey.empty()
    if device_height_m is None:
        device_height_m = _usual_height_m(table.survey if table else samples)
    points = read_aps(aps, device_height_m, layout) if aps else []
    if table:
        posed = {fold(ap.id) for ap in points}
        if not len(table.survey.scans.observations) and not points:
            raise TableError(f"{survey}: the survey has no readings.")
        if points and not posed & set(map(fold, table.ap_ids)):
            raise TableError(f"{aps}: none of its APs is in {survey}, which has {table.ap_ids[0]!r}. Use the same ids.")
        points += [AccessPoint(ap) for ap in table.ap_ids if fold(ap) not in posed]
        points.sort(key=lambda ap: fold(ap.id))  # so that the order of columns cannot change a result
        table, _ = table.indexed_by([ap.id for ap in points])
        samples = table.survey
    if not points:
        raise TableError("there is nothing to build a map from. Give --survey, --aps or both.")
    return Site(tuple(points), device_height_m=device_height_m), samples
