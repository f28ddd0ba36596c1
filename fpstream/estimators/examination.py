"""A scan beside the map at its estimate: its Fisher matrix, how well it fits, and each observation's residual.

The Fisher matrix is J = Σ g gᵀ / σ² over the observations used, where g is the gradient in position of the path that
explains one best, and σ² is its noise between repeats.
"""

import math
from typing import NamedTuple

from fpstream.estimators.evidence import DELAYS_NUMBER, RSSI_NUMBER, ErrorModel, Evidence, Model, Spot, is_usable
from fpstream.estimators.likelihood import (
    LEAST_SHARE,
    fit_offset,
    gradient_of,
    lift_at,
    log_delays,
    miss_of,
    paths_at,
    spot_then,
)
from fpstream.estimators.normal import no_normal, normal_of, with_normal, write_height
from fpstream.estimators.protocol import Estimate, News, Residual
from fpstream.kinds.paths import Path
from fpstream.model.antenna import end_fire_stretch
from fpstream.model.compiling import jitable
from fpstream.model.maths import TINY, student_t, student_t_weight
from fpstream.model.matrix import Symmetric, Vector, apply, dot, information, isotropic, plus, store
from fpstream.model.numeric import Records
from fpstream.model.observations import Observation
from fpstream.radiomap.cells import Layer

MAX_SURPRISE = 9.0  # three standard deviations: one outlier must not make a whole scan look wrong
USUALLY_DIRECT = 0.5  # the direct path's weight above which a residual against it says something of the AP
PRIOR_OBSERVATIONS = 1.0  # with a misfit of 1, so that a scan of one or two cannot seem to fit perfectly
OWN_PRIOR_OBSERVATIONS = 1.5  # with a misfit of 0, so that one stray angle cannot make a device look lost
LEAST_SEEN = 0.25  # the leverage is rough, and an outlier has none
LEAST_STEEPNESS = 0.25  # of an observation's slope upwards, beside that in the plane, for it to witness the height
NO_WEIGHT = 1e-9


class _Match(NamedTuple):
    """The path that explains an observation best."""

    gradient: Vector
    slope_z: float
    surprise: float  # e² / σ² − 2 log(its share of the paths' weight): a rare path is a surprise too
    is_stray: bool  # a stray explains it better still
    expected: float  # the paths' whole weight
    direct_error: float
    direct_spread: float
    direct_gradient: Vector
    error: float
    variance: float
    share: float  # its chance, among the other paths and a stray


@jitable
def _match(model: Model, evidence: Evidence, spot: Spot, observation: Observation, shift: float) -> _Match:
    errors: ErrorModel = model.kinds[observation.kind]
    rows = paths_at(model, spot, observation)
    if errors.is_sweep:  # each feature has a path of its own
        rows = range(rows.start + observation.sector, min(rows.start + observation.sector + 1, rows.stop))
    lift = lift_at(model, evidence, spot, observation, model.sees_height)
    gradient = direct_gradient = Vector(0.0, 0.0)
    direct_spread = best_variance = 1.0
    best_density = all_density = best_error = expected = 0.0
    best_weight = NO_WEIGHT
    direct_error = math.nan
    for row in rows:
        path: Path = model.paths[row]
        error, variance = miss_of(path, lift, evidence, spot, observation, errors.period)
        error -= shift
        expected += path.weight
        if row == rows.start and path.weight > USUALLY_DIRECT:
            direct_error, direct_spread = error, math.sqrt(variance)
            direct_gradient = gradient_of(path, lift)
        density = path.weight * student_t(error, variance)
        all_density += density
        if density > best_density:
            best_density = density
            best_weight = path.weight
            best_variance = variance
            best_error = error
            gradient = gradient_of(path, lift)
    surprise = best_error**2 / best_variance + 2 * math.log((expected + NO_WEIGHT) / best_weight)
    stray_density = (1 - expected) * errors.stray_density
    is_stray = best_density <= stray_density
    share = best_density / (all_density + stray_density + TINY)
    surprise = min(surprise, MAX_SURPRISE)
    return _Match(
        gradient=gradient,
        slope_z=lift.slope_z,
        surprise=surprise,
        is_stray=is_stray,
        expected=expected,
        direct_error=direct_error,
        direct_spread=direct_spread,
        direct_gradient=direct_gradient,
        error=best_error,
        variance=best_variance,
        share=share,
    )


@jitable
def _noise(model: Model, spot: Spot, observation: Observation) -> float:
    """The variance between repeats at one place."""
    layer: Layer = model.layers[spot.floor_index, observation.ap, observation.kind]
    stretch = end_fire_stretch(observation.value) if layer.is_sine else 1.0
    noise: float = max(layer.noise * stretch**2 + observation.variance, LEAST_SHARE * layer.noise)
    return noise


@jitable
def _standardise(residual: Residual, match: _Match, spread: Symmetric, velocity: Vector) -> None:
    """The estimate follows an observation by its leverage h, which leaves the share 1 − h of its error to be seen."""
    gradient = match.direct_gradient
    leverage = residual.is_used * dot(gradient, apply(spread, gradient)) / match.direct_spread**2
    seen = math.sqrt(max(1 - leverage, LEAST_SEEN))
    residual.deviations = match.direct_error / match.direct_spread / seen
    residual.rate = dot(gradient, velocity) / match.direct_spread * seen


@jitable
def _robust_variance(match: _Match, weight: float) -> float:
    variance: float = match.variance / (weight * match.share * student_t_weight(match.error**2 / match.variance))
    return variance


@jitable
def _add_news(news: News, match: _Match, variance: float) -> None:
    store(news.information, plus(news.information, information(match.gradient, variance)))
    news.pull_x += match.gradient.x * match.error / variance
    news.pull_y += match.gradient.y * match.error / variance


@jitable
def examine(
    model: Model, evidence: Evidence, scan: Records, spot: Spot, estimate: Estimate, residuals: Records
) -> None:
    """An observation that was not used still gets its residual, so that a mended AP can be cleared.

    The misfit is the mean surprise. With its offset fitted, RSSI fits almost anywhere and would hide the misfit of the
    sharper kinds, so theirs counts if it is the larger.
    """
    rssis = evidence.observations[evidence.start[RSSI_NUMBER] : evidence.start[RSSI_NUMBER + 1]]
    # The tracker averages these under a prior of its own, so they must not be drawn to zero here as well.
    estimate.offset_db = evidence.offset_db + fit_offset(model, evidence, rssis, spot).if_unlike_db
    _, fisher = log_delays(model.has_patterns, model, evidence, spot)
    say, sharp_say = NO_WEIGHT, 0.0  # in the position
    news: News = estimate.news
    store(news.information, isotropic(0.0))
    news.pull_x = news.pull_y = 0.0
    normal = no_normal()
    witnesses = 0
    surprise = count = PRIOR_OBSERVATIONS
    sharp_surprise, sharp_count = 0.0, OWN_PRIOR_OBSERVATIONS
    for k in range(len(scan)):
        observation: Observation = scan[k]
        residual: Residual = residuals[k]
        if math.isnan(observation.value) or observation.kind == DELAYS_NUMBER:
            residual.error = math.nan
            continue
        has_offset = observation.kind == RSSI_NUMBER
        then = spot_then(model, evidence, spot, observation.age_s)
        match = _match(model, evidence, then, observation, estimate.offset_db if has_offset else 0.0)
        residual.error = match.direct_error
        residual.is_used = is_usable(model, observation)
        residual.deviations = residual.rate = 0.0
        if not has_offset and not math.isnan(match.direct_error):  # RSSI is too blunt to show a time
            _standardise(residual, match, estimate.spread, evidence.velocity)
        if not residual.is_used:
            continue
        surprise += match.expected * match.surprise
        count += match.expected
        if not has_offset:
            sharp_surprise += match.expected * match.surprise
            sharp_count += match.expected
            witnesses += (
                abs(match.slope_z) > LEAST_STEEPNESS * math.hypot(match.gradient.x, match.gradient.y) + NO_WEIGHT
            )
        if not match.is_stray:
            fisher = plus(fisher, information(match.gradient, _noise(model, then, observation)))
            its_say = dot(match.gradient, match.gradient) / match.variance
            say += its_say
            if not has_offset:
                sharp_say += its_say
                variance = _robust_variance(match, evidence.weight[observation.kind])
                normal = with_normal(normal, 1 / variance, normal_of(match.gradient, match.slope_z, match.error))
                if observation.age_s < evidence.new_within_s:
                    _add_news(estimate.news, match, variance)
    write_height(normal, estimate.height)
    estimate.height.witnesses = witnesses
    store(estimate.fisher, fisher)
    estimate.sharp_share = sharp_say / say
    estimate.misfit = max(surprise / count, sharp_surprise / sharp_count)
