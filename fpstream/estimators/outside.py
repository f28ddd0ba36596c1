"""The odds that a device which RSSI places on the map is in truth beyond its edge, where the posterior does not look.

Such a device is faint, but so is one in a pocket. Only the pattern tells them apart, and often it cannot: from afar,
the APs hear it more alike. So the scan is also scored at points around the map, by each AP's path loss. Under either
answer the errors are Gaussian about a shared offset, which is integrated out.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from fpstream.estimators.evidence import RSSI_NUMBER
from fpstream.estimators.protocol import Estimate, Estimates, Residual
from fpstream.kinds import RSSI
from fpstream.kinds.rssi import ALIKE_DB, ALIKE_ODDS, UNLIKE_DB
from fpstream.kinds.rssi.path_loss import PRIOR, Coefficients, PathLoss
from fpstream.kinds.rssi.trend import UNSURVEYED_DB
from fpstream.model.compiling import compiled, jitable
from fpstream.model.maths import TINY
from fpstream.model.matrix import Vector, determinant, isotropic, outer, plus, store, times
from fpstream.model.numeric import Index, Real, Records
from fpstream.model.observations import Observation
from fpstream.radiomap.grid import Grid
from fpstream.radiomap.map import RadioMap

RINGS_M = 3.0, 6.0, 10.0, 16.0  # from the map's edge. Nearer, the fix's own ellipse reaches the device
MAX_RING_POINTS = 100
PRIOR_ODDS = 0.1
UNSURVEYED_ODDS = 0.06  # with no level to go by, the odds hardly move, and every ellipse is wide already
WALL_DB, WALL_SPREAD_DB = 2.0, 6.0  # the offset of a device outdoors: an outer wall, and its own strength
UNSURVEYED_LEVEL_DB = 40.0
BEYOND_DB = 2.5  # how much worse path loss predicts out there than the map does inside
SURE = 8.0  # the most that one scan's log odds may be, either way
BLUNT = 0.5  # with a larger share of sharper kinds, the misfit shows a device that is off the map


class Surroundings(NamedTuple):
    xy: Real  # (P, 2)
    rssi_dbm: Real  # (P, APs)
    variance: Real  # (APs,) of a reading about the map
    area_m2: float  # of the map
    prior_odds: float
    level_db: float  # the doubt of the map's own level

    @classmethod
    def of(cls, radio_map: RadioMap) -> Self:
        header = radio_map.header
        grid, xy = header.grid, _rings(header.grid)
        rssi_dbm = np.zeros((len(xy), len(header.fits)))
        for ap in range(len(header.fits)):
            if source := _source(radio_map, ap):
                rssi_dbm[:, ap] = _outdoors_dbm(source, grid, xy)
        variance = np.array([fit.rssi_spread_db or UNSURVEYED_DB for fit in header.fits]) ** 2
        area_m2 = float(np.exp(radio_map.cells.log_prior).sum()) * grid.cell_m**2
        if not header.samples and not header.traffic:
            return cls(xy, rssi_dbm, variance, area_m2, UNSURVEYED_ODDS, UNSURVEYED_LEVEL_DB)
        return cls(xy, rssi_dbm, variance, area_m2, PRIOR_ODDS, 0.0)


def _rings(grid: Grid) -> Real:
    """Their points are as far apart as they are from the edge."""
    x_min, y_min, x_max, y_max = grid.bounds
    rings = []
    for out_m in RINGS_M:
        xs = np.array([x_min - out_m, x_max + out_m])[[0, 1, 1, 0, 0]]
        ys = np.array([y_min - out_m, y_max + out_m])[[0, 0, 1, 1, 0]]
        along_m = np.append(0, np.hypot(np.diff(xs), np.diff(ys)).cumsum())
        count = min(round(along_m[-1] / min(out_m, RINGS_M[1]) * 1.5), MAX_RING_POINTS)
        at_m = np.linspace(0, along_m[-1], count, endpoint=False)
        rings.append(np.column_stack([np.interp(at_m, along_m, xs), np.interp(at_m, along_m, ys)]))
    return np.vstack(rings)


def _outdoors_dbm(source: PathLoss, grid: Grid, xy: Real) -> Real:
    """The AP's own path loss, which has the inner walls in it, as far as the map's edge; and open air from there."""
    at = np.array([source.x, source.y])
    low, high = np.reshape(grid.bounds, (2, 2))
    way = xy - at
    indoors = (np.where(way > 0, high - at, at - low) / (np.abs(way) + 1e-9)).min(axis=1)
    at_edge, floor, open_air = (
        at + indoors[:, None] * way,
        min(grid.floors, key=abs),
        source._replace(coefficients=PRIOR),
    )
    return source.rssi_dbm(at_edge, floor) + open_air.rssi_dbm(xy, floor) - open_air.rssi_dbm(at_edge, floor)


def _source(radio_map: RadioMap, ap: int) -> PathLoss | None:
    """An AP is taken to be where the map has it loudest."""
    layers = {index: radio_map.paths(index, ap, RSSI)["mean"] for index in radio_map.floor_indices(ap)}
    if not (layers := {index: means[..., 0] for index, means in layers.items() if means.size}):
        return None
    index = max(layers, key=lambda each: layers[each].max())
    window, grid, fit = radio_map.window(index, ap), radio_map.header.grid, radio_map.header.fits[ap]
    cell = np.add(np.unravel_index(layers[index].argmax(), window.shape), (window.i, window.j))
    x, y = grid.centres(cell).tolist()
    coefficients = Coefficients(
        fit.rssi_1m_dbm or PRIOR.rssi_1m_dbm, fit.exponent or PRIOR.exponent, PRIOR.floor_loss_db
    )
    return PathLoss(x, y, 1.0, grid.floors[index], coefficients)


class _Errors(NamedTuple):
    """Sums over a scan's RSSI errors e, of variance σ²."""

    precision: float  # Σ 1 / σ²
    pull: float  # Σ e / σ²
    cost: float  # Σ (e² / σ² + log σ²)


@jitable
def _with(errors: _Errors, error: float, variance: float, log_variance: float) -> _Errors:
    cost = error * error / variance + log_variance
    return _Errors(errors.precision + 1 / variance, errors.pull + error / variance, errors.cost + cost)


@jitable
def _log_evidence(errors: _Errors, offset_db: float) -> float:
    """With a shared offset of that standard deviation, up to a constant."""
    explained = errors.pull**2 / (errors.precision + offset_db**-2)
    return -0.5 * (errors.cost - explained + math.log(1 + errors.precision * offset_db**2))


@jitable
def is_blunt(estimate: Estimate) -> bool:
    return estimate.found and estimate.sharp_share < BLUNT


@jitable
def _counts(observation: Observation, residual: Residual) -> bool:
    return observation.kind == RSSI_NUMBER and residual.is_used and not math.isnan(residual.error)


@jitable
def _weigh(around: Surroundings, scan: Records, residuals: Records, usual_db: float, estimate: Estimate) -> None:
    inside, aps, log_variances = _Errors(0.0, 0.0, 0.0), 0, 0.0
    for k in range(len(scan)):
        if _counts(scan[k], residuals[k]):
            variance = around.variance[scan[k].ap]
            inside = _with(inside, residuals[k].error + estimate.offset_db - usual_db, variance, math.log(variance))
            log_variances += math.log(variance + BEYOND_DB**2)
            aps += 1
    if not aps:
        return
    if_unlike = _log_evidence(inside, math.hypot(UNLIKE_DB, around.level_db))
    odds_alike = ALIKE_ODDS * math.exp(
        min(_log_evidence(inside, math.hypot(ALIKE_DB, around.level_db)) - if_unlike, SURE)
    )
    share_of_map = min(2 * math.pi * math.sqrt(determinant(estimate.spread)) / around.area_m2, 1.0)
    log_inside = if_unlike + math.log((1 + odds_alike) / (1 + ALIKE_ODDS) * share_of_map + TINY)

    total, moment, offset_db = TINY, isotropic(0.0), math.hypot(WALL_SPREAD_DB, around.level_db)
    for point in range(len(around.xy)):
        outside = _Errors(0.0, 0.0, log_variances)
        for k in range(len(scan)):
            if _counts(scan[k], residuals[k]):
                error = scan[k].value - usual_db + WALL_DB - around.rssi_dbm[point, scan[k].ap]
                outside = _with(outside, error, around.variance[scan[k].ap] + BEYOND_DB**2, 0.0)
        odds = math.exp(min(_log_evidence(outside, offset_db) - log_inside, 50 * SURE))
        total += odds
        away = Vector(around.xy[point, 0] - estimate.x_m, around.xy[point, 1] - estimate.y_m)
        moment = plus(moment, times(odds, outer(away)))
    estimate.log_inside = -min(max(math.log(around.prior_odds * total / len(around.xy)), -SURE), SURE)
    store(estimate.if_outside, times(1 / total, moment))


@compiled
def weigh_outside(
    around: Surroundings, start: Index, observations: Records, hints: Records, estimates: Estimates
) -> None:
    for n in range(len(estimates.rows)):
        estimate: Estimate = estimates.rows[n]
        if is_blunt(estimate):
            first, end = start[n], start[n + 1]
            _weigh(around, observations[first:end], estimates.residuals[first:end], hints[n].indoor_offset_db, estimate)
