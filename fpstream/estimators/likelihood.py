"""The likelihood of a scan at any point of the map, as compiled loops.

Every density is Student's t, so that one blocked AP cannot drag the fix, and so that no loop needs an exponential.
"""

import math
from typing import NamedTuple

from fpstream.model.numeric import Index, Real, compiled
from fpstream.model.records import AOA, RSSI
from fpstream.radiomap.map import (
    ANGLES_AT,
    LEVELS_AT,
    LOG_HEARD,
    LOG_SILENT,
    MEAN,
    PATHS,
    SLOPE_X,
    SLOPE_Y,
    VARIANCE,
    WEIGHT,
)

OUT_OF_REACH_LOG = math.log(0.003)  # the chance of being heard outside an AP's window
OUT_OF_REACH_DB2 = 64.0
ALIKE_PRECISION = 1 / 2.0**2  # of the RSSI offset of a device that is like the survey's
UNLIKE_PRECISION = 1 / 10.0**2
UNLIKE_ODDS = 3.0**2  # against a device being unlike it; squared, as the scores are doubled there
STRAY_DENSITY = 1 / 240  # per degree, of an angle that belongs to no path
T7_PEAK = 0.385  # Student's t density at zero, with 7 degrees of freedom

STRENGTH_DB, SILENCE, BOX = range(3)  # a prior: the device's RSSI offset, whether silence counts, where to search
X, Y, SIZE, LEVEL, SCORE, MASS = range(6)  # a leaf: a square of one floor, in cells from the lattice's corner


class Model(NamedTuple):
    """The map's arrays and the numbers that go with them."""

    windows: Index
    levels: Real
    angles: Real
    noise: Real
    log_prior: Real
    log_silence: Real  # (floors, nx, ny) the chance that no live AP hears a device there
    live: Real  # (APs,) 1 or 0
    x_m: float  # of the lattice's corner
    y_m: float
    cell_m: float
    root_cells: float
    weakest_dbm: float
    rssi_correlation: float
    heard_weight: float
    silence_weight: float
    angle_correlation: float


@compiled
def _angle_density(angles: Real, cell: int, angle: float, own: float, dx: float, dy: float, blur: float) -> float:
    """The mixture over a cell's paths, relative to a stray angle's density."""
    density, stray = 0.0, 1.0
    for path in range(PATHS):
        weight = angles[cell, path, WEIGHT]
        if weight > 0:
            sx, sy = angles[cell, path, SLOPE_X], angles[cell, path, SLOPE_Y]
            error = angle - angles[cell, path, MEAN] - sx * dx - sy * dy
            error -= 360.0 * math.floor(error * (1 / 360.0) + 0.5)
            variance = angles[cell, path, VARIANCE] + own + blur * (sx * sx + sy * sy)
            close = variance / (variance + error * error * (1 / 7))
            density += weight * (close * close) * (close * close) / math.sqrt(variance)
            stray -= weight
    return density * (T7_PEAK / STRAY_DENSITY) + stray


@compiled
def _score(model: Model, aps: Index, values: Real, prior: Real, leaves: Real, scratch: Real) -> None:
    """Fill each leaf's SCORE with the log of the posterior density. A large leaf blurs the map by its size."""
    windows, levels, angles = model.windows, model.levels, model.angles
    rssis = bearings = 0
    for k in range(len(aps)):
        rssis += not math.isnan(values[k, RSSI])
        bearings += not math.isnan(values[k, AOA])
    rssi_weight = 1 / (1 + model.rssi_correlation * max(rssis - 1, 0))
    angle_weight = 1 / (1 + model.angle_correlation * max(bearings - 1, 0))
    for leaf in range(len(leaves)):
        level, i, j = int(leaves[leaf, LEVEL]), int(leaves[leaf, X]), int(leaves[leaf, Y])
        if model.log_prior[level, i, j] == -math.inf:
            leaves[leaf, SCORE] = -math.inf
            continue
        dx, dy = (leaves[leaf, X] - i - 0.5) * model.cell_m, (leaves[leaf, Y] - j - 0.5) * model.cell_m
        side_m = leaves[leaf, SIZE] * model.cell_m
        blur = side_m * side_m * (1 / 12)
        heard, silent, used = 0.0, float(model.log_silence[level, i, j]), 0
        angle_log, angle_product, pull, precision = 0.0, 1.0, 0.0, UNLIKE_PRECISION
        for k in range(len(aps)):
            ap, rssi = aps[k], values[k, RSSI]
            di, dj = i - windows[level, ap, 0], j - windows[level, ap, 1]
            told = not (math.isnan(rssi) and math.isnan(values[k, AOA]))
            error, variance = rssi - prior[STRENGTH_DB] - model.weakest_dbm, OUT_OF_REACH_DB2
            if 0 <= di < windows[level, ap, 2] and 0 <= dj < windows[level, ap, 3]:
                local = di * windows[level, ap, 3] + dj
                cell = windows[level, ap, LEVELS_AT] + local
                heard += levels[cell, LOG_HEARD] * told
                silent -= levels[cell, LOG_SILENT] * model.live[ap]
                sx, sy = levels[cell, SLOPE_X], levels[cell, SLOPE_Y]
                error = rssi - prior[STRENGTH_DB] - levels[cell, MEAN] - sx * dx - sy * dy
                variance = levels[cell, VARIANCE] + blur * (sx * sx + sy * sy)
                for kind in range(2):
                    first, angle = windows[level, ap, ANGLES_AT + kind], values[k, AOA + 2 * kind]
                    if first >= 0 and not math.isnan(angle):
                        own = values[k, AOA + 2 * kind + 1]
                        angle_product *= _angle_density(angles, first + local, angle, own, dx, dy, blur)
                if not 1e-200 < angle_product < 1e200:
                    angle_log, angle_product = angle_log + math.log(angle_product), 1.0
            else:
                heard += OUT_OF_REACH_LOG * told
            if not math.isnan(rssi):
                scratch[used, 0], scratch[used, 1] = error, 1 / variance
                pull += error * scratch[used, 1]
                precision += scratch[used, 1]
                used += 1
        # The device's own offset is fitted at each point, once plainly and once more without the outliers.
        offset, pull, precision = pull / precision, 0.0, 0.0
        for k in range(used):
            error = scratch[k, 0] - offset
            trust = scratch[k, 1] * 8 / (7 + error * error * scratch[k, 1])
            pull += trust * scratch[k, 0]
            precision += trust
        # Most devices are much like the survey's, and some are not: the likelier of the two priors is used.
        alike, unlike = ALIKE_PRECISION, UNLIKE_PRECISION
        odds = UNLIKE_ODDS * (1 + precision / unlike) / (1 + precision / alike)
        gain = pull * pull * (1 / (precision + unlike) - 1 / (precision + alike))
        firmness, rssi_product = (unlike, odds) if gain > 3 and gain > math.log(odds) else (alike, 1.0)
        offset = pull / (precision + firmness)
        rssi_log = offset * offset * firmness
        for k in range(used):
            error = scratch[k, 0] - offset
            far = 1 + error * error * scratch[k, 1] * (1 / 7)
            far *= far
            far *= far
            rssi_product *= far * far * (1 / scratch[k, 1])
            if not 1e-150 < rssi_product < 1e150:
                rssi_log, rssi_product = rssi_log + math.log(rssi_product), 1.0
        hearing = model.heard_weight * heard + model.silence_weight * prior[SILENCE] * silent
        score = rssi_weight * (hearing - 0.5 * (rssi_log + math.log(rssi_product)))
        if bearings:
            score += angle_weight * (angle_log + math.log(angle_product))
        leaves[leaf, SCORE] = score + model.log_prior[level, i, j]
