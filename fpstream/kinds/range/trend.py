"""Each AP's range trend. SLR completes the excess, which sets both how late a cell's ranges are and their scatter."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from fpstream.kinds.kind import ApFit, ApSurvey, Patch, Residuals
from fpstream.kinds.own_sd import Rescaling, fit_rescaling
from fpstream.kinds.paths import Path, planes
from fpstream.kinds.range.anchor import KNEE_SPREADS, MOST_EXCESS, UNSURVEYED_M, Anchor, Ranged, fit_anchor
from fpstream.model.geometry import HEIGHT_SPREAD_M
from fpstream.model.maths import group_medians, repeat_squares, shrunk_variance
from fpstream.model.numeric import Real, Records
from fpstream.model.places import MIN_REPEATS, Places, repeat_weight

STRAY_DENSITY = 1 / 60  # for each metre
STRAY_SHARE = 0.01
LATE_SCATTER = 0.8  # of how late they are
MIN_UNPOSED_PLACES = 4
WILD_SPREADS = 2.5  # beyond which a residual is the tail's, and does not count towards the scatter
LARGER = 0.7  # the quantile that one standard deviation is
FITTED_TERMS = 3
LEAST_VARIANCE = 1e-3


class Late(NamedTuple):
    """A share of the late ranges: they are later than the rest by so many of their spreads and metres."""

    share: float
    spreads: float
    metres: float


TAIL = Late(0.55, 2.0, 0.0), Late(0.45, 3.0, 3.0)
LATE_SHARE, UNSURVEYED_LATE_SHARE, BEHIND_A_DECK_SHARE, MOST_LATE_SHARE = 0.1, 0.2, 0.4, 0.6


@dataclass(frozen=True, slots=True)
class RangeTrend:
    survey: ApSurvey
    anchor: Anchor
    residuals: Residuals  # of the excess
    rescaling: Rescaling | None
    is_sine: bool = False

    def paths(self, patch: Patch) -> Records:
        """Those that are on time, then the tail."""
        anchor, points = self.anchor, self.survey.points(patch.xy, patch.floor)
        distance_m = anchor.distance_m(points)
        excess = np.minimum(anchor.growth * distance_m + patch.residual, MOST_EXCESS)
        range_m = distance_m + anchor.offset_m + anchor.knee_m * np.sinh(excess)
        variance = patch.variance * (anchor.knee_m * np.cosh(np.maximum(excess, 0))) ** 2
        variance += (HEIGHT_SPREAD_M * anchor.pose.offsets(points)[..., 2]) ** 2 / (distance_m**2 + HEIGHT_SPREAD_M**2)
        return _with_tail(planes(range_m, variance, patch.cell_m), anchor.late_share, is_in_view=patch.is_in_view)

    def noise(self, of_residuals: float) -> float:
        return of_residuals * self.anchor.knee_m**2

    def describe(self, fit: ApFit, variance: float) -> ApFit:
        spread_m = self.anchor.knee_m * np.sinh(np.sqrt(variance))
        fit = replace(fit, range_offset_m=round(self.anchor.offset_m, 2), range_spread_m=round(float(spread_m), 3))
        return fit.with_rescaling("range", self.rescaling)


def bare_paths(*, is_in_view: bool) -> Records:
    on_time = Path.zeros(())
    on_time["variance"] = UNSURVEYED_M**2
    return _with_tail(on_time, UNSURVEYED_LATE_SHARE, is_in_view=is_in_view)


def _with_tail(on_time: Records, late_share: float, *, is_in_view: bool) -> Records:
    paths, spread_m = np.repeat(on_time[..., None], 1 + len(TAIL), axis=-1), np.sqrt(on_time["variance"])
    for number, late in enumerate(TAIL, 1):
        late_m = late.spreads * spread_m + late.metres
        paths["mean"][..., number] += late_m
        paths["variance"][..., number] = (LATE_SCATTER * late_m) ** 2
    least = LATE_SHARE if is_in_view else BEHIND_A_DECK_SHARE
    shares = np.array([late.share for late in TAIL]) * np.clip(late_share, least, MOST_LATE_SHARE)
    paths["weight"] = np.append(1 - STRAY_SHARE - shares.sum(), shares)
    return paths


def fit_trends(surveys: Sequence[ApSurvey], places: Places) -> list[RangeTrend | None]:
    return [_fit(survey, places) for survey in surveys]


def _fit(survey: ApSurvey, places: Places) -> RangeTrend | None:
    """None for an AP whose ranges neither the survey nor the traffic has shown."""
    measured, anchor = survey.measured["range"], survey.learned.get("range")
    place, member, counts = np.unique(measured.place, return_inverse=True, return_counts=True)
    if not anchor and len(place) < (1 if survey.ap.position else MIN_UNPOSED_PLACES):
        return None
    points, weight = survey.points(measured.xy, places.floor[measured.place]), repeat_weight(counts)
    anchor = anchor or fit_anchor(
        survey.pose if survey.ap.position else None, Ranged(points, measured.value, (weight / counts)[member])
    )
    residual = anchor.residual(points, measured.value)
    of_place = group_medians(member, residual)
    repeats = _tamed(repeat_squares(residual - of_place[member], counts[member]))
    variance = shrunk_variance(_tamed(of_place**2) * (1 + FITTED_TERMS / max(len(place), 1)), KNEE_SPREADS**-2)
    if not survey.has_traffic:  # a few places say little of the offset
        variance += (UNSURVEYED_M / anchor.knee_m / (1 + len(place))) ** 2
    noise = float(repeats.mean()) if len(repeats) >= MIN_REPEATS else 0.0
    residuals = Residuals(place, of_place, weight, max(variance, LEAST_VARIANCE), noise)
    rescaling = fit_rescaling(anchor.knee_m * np.sinh(residual), measured.own_variance, STRAY_DENSITY)
    return RangeTrend(survey, anchor, residuals, rescaling)


def _tamed(squares: Real) -> Real:
    """Without the tail's pull."""
    return np.minimum(squares, WILD_SPREADS**2 * np.quantile(squares, LARGER)) if len(squares) else squares
