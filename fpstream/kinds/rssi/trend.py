"""Each AP's RSSI trend, and the scatter about it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from fpstream.kinds.kind import ApFit, ApSurvey, Patch, Residuals
from fpstream.kinds.paths import planes
from fpstream.kinds.rssi.path_loss import (
    PRIOR,
    UNPLACED_HEIGHT_M,
    Coefficients,
    LearnedLevel,
    Levels,
    PathLoss,
    Where,
    find_source,
    fit_path_loss,
)
from fpstream.model.maths import group_means, repeat_squares, shrunk_variance
from fpstream.model.numeric import Index, Real, Records
from fpstream.model.places import MIN_REPEATS, Places, repeat_weight

UNSURVEYED_DB = 7.0  # shadowing, and a level at 1 m that is only a guess
LEARNED_SPREAD = Coefficients(3.0, 0.4, 3.0)  # how far a survey may be from what traffic has shown
LEAST_SPREAD_DB = 0.5  # RSSI is mostly reported in whole dB
DEFAULT_WEAKEST_DBM = -95.0  # a usual sensitivity
WEAKEST_QUANTILE = 0.02  # passes over a few freak readings
COEFFICIENTS = 3  # fitted to the same places, which makes their residuals look smaller than they are

# How many values of its own it takes to outweigh each prior. An AP's repeats come in bursts, so more of them.
SITE_PRIOR_PLACES, AP_PRIOR_PLACES, AP_PRIOR_REPEATS = 10, 20, 100

# The scatter may grow with the level: weak readings scatter less, since the weakest go unheard.
GROWTH_MIN_PLACES = COEFFICIENTS + 1
GROWTH_RANGE_DB = 12.0  # from an AP's mean level; a few places right under it must not set the slope
GROWTH_PRIOR_DB2 = 3000.0  # the ridge that holds it at zero until some twenty places span that range
GROWTH_LIMITS = 0.5, 2.0  # of the factor on the variance


@dataclass(frozen=True, slots=True)
class RssiTrend:
    path_loss: PathLoss
    residuals: Residuals
    usual_dbm: float | None  # the trend's mean over the places that measured it
    growth: float  # the share by which the variance grows for each dB above that
    from_pose: PathLoss | None = None  # what holds where the survey has not been
    learned: LearnedLevel | None = None
    is_sine: bool = False

    def paths(self, patch: Patch) -> Records:
        rssi_dbm = self.path_loss.rssi_dbm(patch.xy, patch.floor) + patch.residual
        variance = patch.variance
        if self.usual_dbm is not None:
            variance = variance * np.clip(1 + self.growth * (rssi_dbm - self.usual_dbm), *GROWTH_LIMITS)
        if self.from_pose:
            rssi_dbm += patch.unvisited * (self.from_pose.rssi_dbm(patch.xy, patch.floor) - rssi_dbm)
            variance = variance + patch.unvisited * np.maximum(_unsurveyed_db(self.learned) ** 2 - variance, 0)
        return planes(rssi_dbm, variance, patch.cell_m)[..., None]

    def noise(self, of_residuals: float) -> float:
        return of_residuals

    def describe(self, fit: ApFit, variance: float) -> ApFit:
        fit = replace(fit, rssi_spread_db=round(variance**0.5, 2))
        if self.learned:
            fit = replace(fit, threshold_dbm=round(self.learned.threshold_dbm, 1))
        elif self.usual_dbm is None:
            return fit
        fitted = self.path_loss.coefficients
        return replace(fit, rssi_1m_dbm=round(fitted.rssi_1m_dbm, 2), exponent=round(fitted.exponent, 2))


class _OwnFit(NamedTuple):
    """From one AP's readings alone, at each place where it measured an RSSI."""

    path_loss: PathLoss
    place: Index
    trend_dbm: Real
    residual_db: Real  # of the place's mean
    weight: Real
    repeats_db2: Real  # for each sample at a place that has several


def weakest_level_dbm(surveys: Sequence[ApSurvey]) -> float:
    rssi_dbm = np.concatenate([survey.measured["rssi"].value for survey in surveys])
    if len(rssi_dbm):
        return float(np.quantile(rssi_dbm, WEAKEST_QUANTILE))
    thresholds_dbm = (level.threshold_dbm for survey in surveys if (level := survey.learned.get("rssi")))
    return min(thresholds_dbm, default=DEFAULT_WEAKEST_DBM)


def fit_trends(surveys: Sequence[ApSurvey], places: Places) -> list[RssiTrend | None]:
    """None for an AP with neither a position nor a reading. APs with few readings lean on the site's scatter."""
    weakest_dbm = weakest_level_dbm(surveys)
    learned = _at_the_surveys_level(surveys, places)
    fits = [_fit_alone(survey, places, weakest_dbm, level) for survey, level in zip(surveys, learned, strict=True)]
    known = [fit for fit in fits if fit]
    site_variance = shrunk_variance(np.concatenate([[], *map(_squares, known)]), UNSURVEYED_DB**2, SITE_PRIOR_PLACES)
    repeats_db2 = np.concatenate([[], *(fit.repeats_db2 for fit in known)])
    site_noise = float(repeats_db2.mean()) if len(repeats_db2) >= MIN_REPEATS else 0.0
    growth = _growth(known)

    shared = _shared_coefficients(
        [fit for fit, survey in zip(fits, surveys, strict=True) if fit and survey.ap.position], places
    )

    def pooled(fit: _OwnFit, survey: ApSurvey, level: LearnedLevel | None) -> RssiTrend:
        noise = shrunk_variance(fit.repeats_db2, site_noise, AP_PRIOR_REPEATS) if site_noise else 0.0
        variance, usual_dbm = _unsurveyed_db(level) ** 2, None
        if len(fit.place):
            variance = max(shrunk_variance(_squares(fit), site_variance, AP_PRIOR_PLACES), LEAST_SPREAD_DB**2)
            usual_dbm = float(fit.trend_dbm.mean())
        from_pose = fit.path_loss._replace(coefficients=shared) if survey.ap.position else None
        from_pose = level.path_loss if level else from_pose
        path_loss = from_pose if from_pose and not len(fit.place) else fit.path_loss
        residuals = Residuals(fit.place, fit.residual_db, fit.weight, variance, noise)
        return RssiTrend(path_loss, residuals, usual_dbm, growth, from_pose, level)

    return [fit and pooled(fit, survey, level) for fit, survey, level in zip(fits, surveys, learned, strict=True)]


def _unsurveyed_db(learned: LearnedLevel | None) -> float:
    return learned.spread_db if learned else UNSURVEYED_DB


def _at_the_surveys_level(surveys: Sequence[ApSurvey], places: Places) -> list[LearnedLevel | None]:
    """What traffic has shown, shifted by how much stronger the survey's device is than the usual one."""
    learned: list[LearnedLevel | None] = [survey.learned.get("rssi") for survey in surveys]
    excess_db = [np.empty(0)]
    for survey, level in zip(surveys, learned, strict=True):
        if level:
            place, rssi_dbm = survey.measured["rssi"].place, survey.measured["rssi"].value
            excess_db.append(rssi_dbm - level.path_loss.rssi_dbm(places.xy[place], places.floor[place]))
    every_db = np.concatenate(excess_db)
    shift_db = float(every_db.mean()) if len(every_db) else 0.0
    return [level and level._replace(path_loss=level.path_loss.louder(shift_db)) for level in learned]


def _fit_alone(survey: ApSurvey, places: Places, weakest_dbm: float, learned: LearnedLevel | None) -> _OwnFit | None:
    measured, pose, heard = survey.measured["rssi"], survey.pose, np.unique(survey.heard)
    place, member, counts = np.unique(measured.place, return_inverse=True, return_counts=True)
    mean_dbm = group_means(member, measured.value)
    levels = Levels(places.xy[place], places.floor[place], mean_dbm, repeat_weight(counts))
    if learned:
        path_loss = fit_path_loss(learned.path_loss, levels, LEARNED_SPREAD)
    elif survey.ap.position:
        path_loss = fit_path_loss(PathLoss.at(pose, survey.ap.floor, survey.building), levels)
    elif len(place):
        silent = Where(np.delete(places.xy, heard, axis=0), np.delete(places.floor, heard))
        path_loss = find_source(levels, silent, weakest_dbm, places.spacing_m, survey.building)
    elif len(heard):  # it measured other kinds alone, and is somewhere among the places that it heard
        x, y = places.xy[heard].mean(axis=0)
        path_loss = PathLoss(x, y, UNPLACED_HEIGHT_M, int(places.floor[heard[0]]), building=survey.building)
    else:
        return None
    trend_dbm = path_loss.rssi_dbm(levels.xy, levels.floor)
    repeats_db2 = repeat_squares(measured.value - mean_dbm[member], counts[member])
    return _OwnFit(path_loss, place, trend_dbm, mean_dbm - trend_dbm, levels.weight, repeats_db2)


def _shared_coefficients(posed: list[_OwnFit], places: Places) -> Coefficients:
    """The prior's, at the level that the survey's device has over all APs."""
    excess_db = [np.empty(0)]
    for fit in posed:
        expected_dbm = fit.path_loss._replace(coefficients=PRIOR).rssi_dbm(
            places.xy[fit.place], places.floor[fit.place]
        )
        excess_db.append(fit.trend_dbm + fit.residual_db - expected_dbm)
    every_db = np.concatenate(excess_db)
    return PRIOR._replace(rssi_1m_dbm=PRIOR.rssi_1m_dbm + float(every_db.mean())) if len(every_db) else PRIOR


def _squares(fit: _OwnFit) -> Real:
    return fit.residual_db**2 * (1 + COEFFICIENTS / max(len(fit.place), 1))


def _growth(fits: list[_OwnFit]) -> float:
    """The ridge slope of each squared residual, as a share of its AP's mean one, against the level."""
    rich = [fit for fit in fits if len(fit.place) >= GROWTH_MIN_PLACES and fit.residual_db.any()]
    above_db = np.concatenate([[], *(fit.trend_dbm - fit.trend_dbm.mean() for fit in rich)])
    above_db = above_db.clip(-GROWTH_RANGE_DB, GROWTH_RANGE_DB)
    shares = np.concatenate([[], *(fit.residual_db**2 / np.mean(fit.residual_db**2) for fit in rich)])
    return float(above_db @ shares / (above_db @ above_db + GROWTH_PRIOR_DB2))
