"""The posterior density of a device's position, at any point of the map.

    log p(x | scan) = log prior(x) + w_rssi · log p(who heard it | x) + Σ over the kinds of w · log p(values | x)

up to a constant, where each w allows for the correlation between APs. A value's error is Student's t, so that one
blocked AP cannot drag the fix. A value with an age is looked up where the device was when it was measured.
"""

import math
from typing import NamedTuple

from fpstream.estimators.delays import score_delays
from fpstream.estimators.evidence import (
    DELAYS_NUMBER,
    RSSI_NUMBER,
    ErrorModel,
    Evidence,
    Gap,
    Model,
    Spot,
    Witness,
)
from fpstream.estimators.lift import lift_of, no_lift
from fpstream.kinds.ideal import Ideal
from fpstream.kinds.paths import Path
from fpstream.kinds.rssi import ALIKE_DB, ALIKE_ODDS, OUT_OF_REACH_DB, UNLIKE_DB
from fpstream.model.compiling import jitable
from fpstream.model.maths import robust_precision, student_t, wrap
from fpstream.model.matrix import Symmetric, Vector, determinant, dot, information, isotropic, mahalanobis2, plus, times
from fpstream.model.motion import drift_m2, way_s
from fpstream.model.numeric import Real, Records
from fpstream.model.observations import Observation
from fpstream.radiomap.cells import Hearing, Layer, Reach

OUT_OF_REACH = -1  # in place of a cell's number
LOG_HEARD_OUT_OF_REACH = math.log(0.003)  # below the least chance within reach, but a freak reading is no veto
LEAST_SHARE = 0.1  # of the map's variance, however sure the AP says that it is
SWEEP_TAIL = 4.0
UNMAPPED = 2.0  # a feature's variance where the map has none, over its own square
TO_THE_CORNER = 6.0  # a square's squared half diagonal, over its variance along one side
LOG_PARTLY_OPEN = math.log(0.3)
SAFE_PRODUCT = 1e150  # the square root of the largest float, so that no one more factor can overflow it


class Offset(NamedTuple):
    """How much stronger a device is than its hint says."""

    shift_db: float
    log_prior: float
    if_unlike_db: float  # the shift under the wider prior, whichever is the likelier


@jitable
def _log_product(densities: Real) -> float:
    """Σ log, with a logarithm only when the running product is about to leave the range of a float."""
    product, total = 1.0, 0.0
    for k in range(len(densities)):
        product *= densities[k]
        if not 1 / SAFE_PRODUCT < product < SAFE_PRODUCT:
            product, total = 1.0, total + math.log(product)
    return total + math.log(product)


@jitable
def spot_at(model: Model, floor_index: int, x_cells: float, y_cells: float, side_cells: float) -> Spot:
    """The coordinates count from the grid's corner."""
    i, j = int(x_cells), int(y_cells)
    side_m = side_cells * model.cell_m
    dx_m = (x_cells - i - 0.5) * model.cell_m
    dy_m = (y_cells - j - 0.5) * model.cell_m
    return Spot(floor_index, i, j, dx_m, dy_m, side_m * side_m / 12)


@jitable
def spot_then(model: Model, evidence: Evidence, spot: Spot, age_s: float) -> Spot:
    """Where a device that is at a spot now was some time ago, blurred by the doubt about its velocity."""
    if age_s == 0:
        return spot
    _, nx, ny = model.log_prior.shape
    x_cells = spot.i + 0.5 + (spot.dx_m - way_s(age_s) * evidence.velocity.x) / model.cell_m
    y_cells = spot.j + 0.5 + (spot.dy_m - way_s(age_s) * evidence.velocity.y) / model.cell_m
    then = spot_at(model, spot.floor_index, min(max(x_cells, 0.0), nx - 1e-6), min(max(y_cells, 0.0), ny - 1e-6), 0.0)
    blur_m2 = spot.blur_m2 + drift_m2(evidence.velocity_variance, age_s)
    return Spot(then.floor_index, then.i, then.j, then.dx_m, then.dy_m, blur_m2)


@jitable
def cell_of(reach: Reach, spot: Spot) -> int:
    a, b = spot.i - reach.i, spot.j - reach.j
    return a * reach.nj + b if 0 <= a < reach.ni and 0 <= b < reach.nj else OUT_OF_REACH


@jitable
def paths_at(model: Model, spot: Spot, observation: Observation) -> range:
    """The rows of `model.paths` that could have given an observation; none where the map has nothing to say."""
    layer: Layer = model.layers[spot.floor_index, observation.ap, observation.kind]
    cell = cell_of(model.reaches[spot.floor_index, observation.ap], spot)
    first = layer.first + (0 if layer.is_bare else cell * layer.paths)
    return range(first, first if cell == OUT_OF_REACH else first + layer.paths)


@jitable
def lift_at(model: Model, evidence: Evidence, spot: Spot, observation: Observation, always: bool) -> Ideal:
    """Nothing at the map's own height, unless the slope upwards is `always` wanted."""
    is_bare = model.layers[spot.floor_index, observation.ap, observation.kind].is_bare
    if is_bare or always or evidence.rise_m or evidence.rise_variance:
        return lift_of(model, spot, observation, evidence.rise_m, is_bare)
    return no_lift()


@jitable
def gradient_of(path: Path, lift: Ideal) -> Vector:
    return Vector(path.slope_x + lift.slope_x, path.slope_y + lift.slope_y)


@jitable
def error_of(path: Path, spot: Spot, observation: Observation) -> float:
    return observation.value - (path.mean + path.slope_x * spot.dx_m + path.slope_y * spot.dy_m)


@jitable
def miss_of(
    path: Path, lift: Ideal, evidence: Evidence, spot: Spot, observation: Observation, period: float
) -> tuple[float, float]:
    """The error e = z − (μ + g·d) against a path's plane, and its variance σ² + σ_own² + |g|² · blur."""
    error = error_of(path, spot, observation) - lift.value
    if 0 < period <= 2 * abs(error):
        error = wrap(error, period)
    gradient = gradient_of(path, lift)
    blur = dot(gradient, gradient) * spot.blur_m2 + lift.slope_z**2 * evidence.rise_variance
    return error, max(path.variance + observation.variance, LEAST_SHARE * path.variance) + blur


@jitable
def _log_hearing(model: Model, evidence: Evidence, spot: Spot) -> float:
    """heard_weight · Σ log P(heard) over the APs that heard it + silence_weight · Σ log P(silent) over the other
    live ones.

    The second sum starts as that of all live APs, so that the cost does not grow with the site. Every witness is taken
    out of it again: also one with nothing usable, which counts in neither sum.
    """
    heard = 0.0
    silent: float = model.log_silence[spot.floor_index, spot.i, spot.j]
    for n in range(len(evidence.witnesses)):
        witness: Witness = evidence.witnesses[n]
        reach: Reach = model.reaches[spot.floor_index, witness.ap]
        cell = cell_of(reach, spot)
        if cell == OUT_OF_REACH:
            heard += witness.has_heard * LOG_HEARD_OUT_OF_REACH
        else:
            hearing: Hearing = model.hearing[reach.first + cell]
            heard += witness.has_heard * hearing.log_heard
            silent -= model.live[witness.ap] * hearing.log_silent
    return model.heard_weight * heard + model.silence_weight * evidence.silence_counts * silent


@jitable
def _log_mixture(model: Model, evidence: Evidence, observations: Records, spot: Spot, errors: ErrorModel) -> float:
    """Σ over the observations of log(Σ over the paths of weight · t(e; σ²) + (1 − Σ weight) · the stray density)."""
    for k in range(len(observations)):
        density = errors.stray_density
        then = spot_then(model, evidence, spot, observations[k].age_s)
        lift = lift_at(model, evidence, then, observations[k], False)
        for row in paths_at(model, then, observations[k]):
            path: Path = model.paths[row]
            if path.weight > 0:
                error, variance = miss_of(path, lift, evidence, then, observations[k], errors.period)
                density += path.weight * (student_t(error, variance) - errors.stray_density)
        evidence.densities[k] = density
    return _log_product(evidence.densities[: len(observations)])


@jitable
def _log_sweep(model: Model, evidence: Evidence, features: Records, spot: Spot) -> float:
    """Student's t in F dimensions, since what spoils a sweep spoils all of its features:

        −½ log det C − ½ (ν + F) log(1 + eᵀ C⁻¹ e / ν),    C = diag σ² + blur · G Gᵀ

    G holds the gradients, so C is inverted by Woodbury's identity with two unknowns.
    """
    then = spot_then(model, evidence, spot, features[0].age_s)
    rows = paths_at(model, then, features[0])
    squares, pull, stiffness = 0.0, Vector(0.0, 0.0), isotropic(0.0)
    for k in range(len(features)):
        feature: Observation = features[k]
        error, gradient, variance = feature.value, Vector(0.0, 0.0), UNMAPPED * (1 + feature.value**2)
        if feature.sector < len(rows):
            path: Path = model.paths[rows.start + feature.sector]
            error, gradient = error_of(path, then, feature), gradient_of(path, no_lift())
            variance = path.variance + feature.variance
        evidence.densities[k] = variance
        squares += error * error / variance
        pull = Vector(pull.x + gradient.x * error / variance, pull.y + gradient.y * error / variance)
        stiffness = plus(stiffness, information(gradient, variance))
    softened = plus(isotropic(1.0), times(then.blur_m2, stiffness))
    squares -= then.blur_m2 * mahalanobis2(pull, softened)
    log_determinant = _log_product(evidence.densities[: len(features)]) + math.log(determinant(softened))
    return -0.5 * (log_determinant + (SWEEP_TAIL + len(features)) * math.log(1 + max(squares, 0.0) / SWEEP_TAIL))


@jitable
def _log_sweeps(has_patterns: bool | None, model: Model, evidence: Evidence, features: Records, spot: Spot) -> float:
    if has_patterns is None:
        return 0.0
    total, first = 0.0, 0
    for end in range(1, len(features) + 1):
        if end == len(features) or features[end].ap != features[first].ap:
            total += _log_sweep(model, evidence, features[first:end], spot)
            first = end
    return total


@jitable
def log_delays(has_patterns: bool | None, model: Model, evidence: Evidence, spot: Spot) -> tuple[float, Symmetric]:
    """Of all the scan's readings with subcarriers, and their Fisher matrix."""
    if has_patterns is None:
        return 0.0, isotropic(0.0)
    observations = evidence.observations[evidence.start[DELAYS_NUMBER] : evidence.start[DELAYS_NUMBER + 1]]
    total, fisher, first = 0.0, isotropic(0.0), 0
    for end in range(1, len(observations) + 1 if model.delay_weight else 0):
        if end == len(observations) or observations[end].ap != observations[first].ap:
            then = spot_then(model, evidence, spot, observations[first].age_s)
            cell = cell_of(model.reaches[then.floor_index, observations[first].ap], then)
            score, its_fisher = score_delays(model, evidence, observations[first:end], then, cell)
            total, fisher, first = total + score, plus(fisher, its_fisher), end
    return model.delay_weight * total, fisher


@jitable
def fit_offset(model: Model, evidence: Evidence, observations: Records, spot: Spot) -> Offset:
    """The likeliest shift b that all the RSSI errors share. Leaves those errors, before the shift, in the evidence.

    With weights wᵢ, P = Σ wᵢ and a Gaussian prior of precision λ, the shift is b = Σ wᵢ eᵢ / (P + λ), and the
    evidence for that prior is exp(½ (Σ wᵢ eᵢ)² / (P + λ)) / √(1 + P / λ). The likelier of the two priors is used.

    Two things are approximate: the weights are one step of reweighting towards Student's t, and b is then taken at
    its peak and not integrated out. The wider prior pays for that, and for its odds, in `log_prior`.
    """
    alike, unlike = 1 / ALIKE_DB**2, 1 / UNLIKE_DB**2
    errors, variances = evidence.errors, evidence.variances
    pull = precision = 0.0
    for k in range(len(observations)):
        error, variance = observations[k].value - model.weakest_dbm, OUT_OF_REACH_DB**2
        then = spot_then(model, evidence, spot, observations[k].age_s)
        for row in paths_at(model, then, observations[k]):
            lift = lift_at(model, evidence, then, observations[k], False)
            error, variance = miss_of(model.paths[row], lift, evidence, then, observations[k], 0.0)
        errors[k] = error - evidence.offset_db
        variances[k] = variance
        pull += (error - evidence.offset_db) / variance
        precision += 1 / variance
    plain_shift = pull / (precision + unlike)

    pull = precision = 0.0
    for k in range(len(observations)):  # once more, with the outliers weighed down
        weight = robust_precision(errors[k] - plain_shift, variances[k])
        pull += weight * errors[k]
        precision += weight

    firmness, log_odds = alike, 0.0
    log_gain = 0.5 * pull * pull * (1 / (precision + unlike) - 1 / (precision + alike))
    if log_gain > math.log(ALIKE_ODDS):  # else the full test below cannot pass
        against = math.log(ALIKE_ODDS * math.sqrt((1 + precision / unlike) / (1 + precision / alike)))
        if log_gain > against:
            firmness, log_odds = unlike, -against
    shift = pull / (precision + firmness)
    return Offset(shift, log_odds - 0.5 * firmness * shift * shift, pull / (precision + unlike))


@jitable
def _log_rssi(model: Model, evidence: Evidence, observations: Records, spot: Spot) -> float:
    """log prior(b) + Σ log t(e − b; σ²), at the device's likeliest offset b."""
    offset = fit_offset(model, evidence, observations, spot)
    for k in range(len(observations)):
        evidence.densities[k] = student_t(evidence.errors[k] - offset.shift_db, evidence.variances[k])
    return offset.log_prior + _log_product(evidence.densities[: len(observations)])


@jitable
def log_prior_of(model: Model, spot: Spot) -> float:
    """A spot whose centre lies in a rack may still hold some of the aisle."""
    log_prior: float = model.log_prior[spot.floor_index, spot.i, spot.j]
    if log_prior == -math.inf and len(model.gaps):
        gap: Gap = model.gaps[spot.floor_index, spot.i, spot.j]
        if gap.distance_m**2 < TO_THE_CORNER * spot.blur_m2:
            return float(gap.log_prior) + LOG_PARTLY_OPEN
    return log_prior


@jitable
def log_density(model: Model, evidence: Evidence, spot: Spot) -> float:
    """The formula at the top. A large spot blurs the map by its size, so that it does not miss a narrow peak."""
    log_prior = log_prior_of(model, spot)
    if log_prior == -math.inf:
        return -math.inf
    total: float = log_prior + evidence.weight[RSSI_NUMBER] * _log_hearing(model, evidence, spot)
    for kind in range(len(model.kinds)):
        observations = evidence.observations[evidence.start[kind] : evidence.start[kind + 1]]
        if not len(observations):
            continue
        if kind == RSSI_NUMBER:
            total += evidence.weight[kind] * _log_rssi(model, evidence, observations, spot)
        elif kind == DELAYS_NUMBER:
            total += log_delays(model.has_patterns, model, evidence, spot)[0]
        elif model.kinds[kind].is_sweep:
            total += evidence.weight[kind] * _log_sweeps(model.has_patterns, model, evidence, observations, spot)
        else:
            total += evidence.weight[kind] * _log_mixture(model, evidence, observations, spot, model.kinds[kind])
    return total
