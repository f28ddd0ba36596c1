"""Climbs from each peak of the posterior, with the peak as the prior and the signals as the likelihood.

The result is a sum of Gaussians, one for each peak, which replaces the estimate's position and spread.
"""

import math
from typing import NamedTuple

from fpstream.estimators.echoes.scan import EchoModel, Quadratic, Scan, ScanScore, is_scored, score_scan
from fpstream.estimators.normal import Normal, no_normal, write_height
from fpstream.estimators.peaks import RADIUS_M, Peak
from fpstream.estimators.protocol import Estimate, Estimates, HeightEvidence, Hint, News
from fpstream.kinds import AOA
from fpstream.model.compiling import compiled, jitable
from fpstream.model.matrix import (
    Symmetric,
    Vector,
    apply,
    at_least,
    determinant,
    dot,
    inverse,
    isotropic,
    outer,
    plus,
    store,
    times,
    trace,
)
from fpstream.model.numeric import Complex, Index, Records

AOA_NUMBER = AOA.number
WIDENING = 5.0  # of a peak's covariance, where the angles that made it all came from the same signals
ANGLES_SAY = 0.02  # in the height: the floor's echo bends them, and differently at each
MAX_STEPS = 3
LINEAR_M = 0.2  # after a shorter step, the likelihood is as good as the quadratic that it was taken by
MOST_PROMISED = 1.0  # nats that a last, untried step is believed to gain
LEAST_MASS = 0.5  # in the peaks together; a broader posterior has too many places to look at
MEDIAN_STEPS = 6
AS_THE_ANGLES = 2.6  # the geometric mean of the signals' misfits is usually this far under the angles' misfit
SURE_SIGNALS, SURE_MISFIT = 4, 2.0
SURE_SHARE = 0.9  # of the best peak, at which the others are no look-alikes


class _Top(NamedTuple):
    """Where a climb ended."""

    scored: ScanScore  # before its last step
    step: Vector


@jitable
def is_guided(observations: Records, hint: Hint) -> bool:
    """Whether the climb may start from the track. Not with older signals, which lean on its velocity already."""
    fresh = 0
    for k in range(len(observations)):
        fresh += observations[k].signal_size > 0 and observations[k].age_s == 0
    return fresh >= SURE_SIGNALS and not math.isnan(hint.expected_x_m)


@jitable
def _from(point: Vector, peak: Peak) -> Vector:
    return Vector(peak.x_m - point.x, peak.y_m - point.y)


@jitable
def _climb(model: EchoModel, scan: Scan, widening: float, peak: Peak, outset: Vector) -> _Top:
    """Gauss-Newton. Moves the peak to the top, and replaces its mass by the log of its new one, by Laplace's rule."""
    firmness, start = inverse(times(widening, peak.cov)), Vector(peak.x_m, peak.y_m)
    peak.x_m, peak.y_m = outset
    steps = 0
    while True:
        scored, away = score_scan(model, scan, Vector(peak.x_m, peak.y_m)), _from(start, peak)
        back = apply(firmness, away)
        pull = Vector(scored.whole.pull.x - back.x, scored.whole.pull.y - back.y)
        cov = inverse(plus(firmness, scored.whole.information))
        step = apply(cov, pull)
        peak.x_m = min(max(peak.x_m + step.x, model.corner.x), model.far_corner.x)
        peak.y_m = min(max(peak.y_m + step.y, model.corner.y), model.far_corner.y)
        steps += 1
        if steps == MAX_STEPS or dot(step, step) < LINEAR_M**2:
            break
    height = scored.log_likelihood - 0.5 * dot(away, back) + min(0.5 * dot(step, pull), MOST_PROMISED)
    peak.mass = math.log(peak.mass) + model.weight * height + 0.5 * math.log(determinant(cov) * determinant(firmness))
    store(peak.cov, cov)
    return _Top(scored, step)


@jitable
def _median(peaks: Records, best: int) -> Vector:
    """The point of least expected distance, by Weiszfeld's iteration."""
    point = Vector(peaks[best].x_m, peaks[best].y_m)
    for _ in range(MEDIAN_STEPS):
        sum_x, sum_y, total = 0.0, 0.0, 0.0
        for n in range(len(peaks)):
            away = _from(point, peaks[n])
            weight = peaks[n].mass / math.sqrt(dot(away, away) + trace(peaks[n].cov))
            sum_x += weight * away.x
            sum_y += weight * away.y
            total += weight
        point = Vector(point.x + sum_x / total, point.y + sum_y / total)
    return point


@jitable
def _spread(peaks: Records, point: Vector) -> Symmetric:
    spread = isotropic(0.0)
    for n in range(len(peaks)):
        spread = plus(spread, times(peaks[n].mass, plus(peaks[n].cov, outer(_from(point, peaks[n])))))
    return spread


@jitable
def _normalise(peaks: Records, best: int) -> None:
    """From logs to masses that sum to 1."""
    top, total = peaks[best].mass, 0.0
    for n in range(len(peaks)):
        peaks[n].mass = math.exp(peaks[n].mass - top)
        total += peaks[n].mass
    for n in range(len(peaks)):
        peaks[n].mass /= total


@jitable
def _renew(news: News, shift: Vector, widening: float, new: Quadratic, step: Vector, scale: float) -> None:
    """Both the angles' planes and the signals' quadratic are moved to the new estimate."""
    of_angles, of_signals = apply(news.information, shift), apply(new.information, step)
    news.pull_x = (news.pull_x - of_angles.x) / widening + (new.pull.x - of_signals.x) / scale
    news.pull_y = (news.pull_y - of_angles.y) / widening + (new.pull.y - of_signals.y) / scale
    store(news.information, plus(times(1 / widening, news.information), times(1 / scale, new.information)))


@jitable
def _renew_height(height: HeightEvidence, kept: float, solid: Normal, scale: float) -> None:
    """`kept` is the share of what the angles said that still counts."""
    information, pull = kept * height.information, kept * height.pull
    write_height(solid, height)
    height.information = information + height.information / scale
    height.pull = pull + height.pull / scale


@jitable
def _misfit(top: _Top, signals: int) -> float:
    return AS_THE_ANGLES * math.exp(top.scored.log_misfit / signals)


@jitable
def _refine(model: EchoModel, scan: Scan, all_peaks: Records, estimate: Estimate) -> None:
    signals = angles = count = 0
    for k in range(len(scan.observations)):
        signals += is_scored(model, scan, k)
        angles += scan.observations[k].kind == AOA_NUMBER and scan.residuals[k].is_used
    mass = 0.0
    while count < len(all_peaks) and all_peaks[count].mass > 0:
        mass += all_peaks[count].mass
        count += 1
    if not signals or mass < LEAST_MASS:
        return
    widening, peaks = 1 + (WIDENING - 1) * (signals / angles) ** 2, all_peaks[:count]
    best, expected = 0, Vector(scan.hint.expected_x_m, scan.hint.expected_y_m)
    has_guide = signals >= SURE_SIGNALS and is_guided(scan.observations, scan.hint)
    nothing = Quadratic(Vector(0.0, 0.0), isotropic(0.0))
    top = _Top(ScanScore(0.0, nothing, nothing, 0.0, no_normal()), Vector(0.0, 0.0))
    for n in range(count):
        away = _from(expected, peaks[n])
        is_expected = n == 0 and has_guide and dot(away, away) < RADIUS_M**2
        its = _climb(model, scan, widening, peaks[n], expected if is_expected else Vector(peaks[n].x_m, peaks[n].y_m))
        if n == 0 or peaks[n].mass > peaks[best].mass:
            best, top = n, its
        if is_expected and _misfit(top, signals) < SURE_MISFIT:  # the angles, the track and the signals all agree
            peaks = peaks[:1]
            break
    _normalise(peaks, best)

    point = _median(peaks, best)
    shift = Vector(point.x - estimate.x_m, point.y - estimate.y_m)
    _renew(estimate.news, shift, widening, top.scored.new, top.step, model.scale)
    _renew_height(estimate.height, (1 - signals / angles) ** 2 + ANGLES_SAY, top.scored.solid, model.scale)
    estimate.x_m, estimate.y_m = point
    store(estimate.spread, times(model.scale, _spread(peaks, point)))
    store(estimate.fisher, at_least(estimate.fisher, top.scored.whole.information))
    estimate.is_ambiguous &= peaks[best].mass < SURE_SHARE
    misfit = _misfit(top, signals)
    estimate.is_sure = peaks[best].mass > SURE_SHARE and signals >= SURE_SIGNALS and misfit < SURE_MISFIT
    estimate.misfit = min(estimate.misfit, misfit)


@compiled
def refine(
    model: EchoModel,
    start: Index,
    observations: Records,
    signals: Complex,
    hints: Records,
    peaks: Records,
    out: Estimates,
) -> None:
    """`peaks` (N, MAX_PEAKS) are used up."""
    end = 0
    for n in range(len(hints)):
        first, its = end, slice(start[n], start[n + 1])
        for k in range(start[n], start[n + 1]):
            end += observations[k].signal_size
        estimate: Estimate = out.rows[n]
        if estimate.found and first < end <= len(signals):
            scan = Scan(
                observations[its],
                out.residuals[its],
                signals[first:end],
                hints[n],
                estimate.floor_index,
                estimate.z_m - model.plane_m,
            )
            _refine(model, scan, peaks[n], estimate)
