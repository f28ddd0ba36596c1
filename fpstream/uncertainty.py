"""From the Cramér-Rao bound to an ellipse that holds the device 95% of the time.

The Fisher matrix is J = Σ g gᵀ / σ² over the features used, where g is a feature's gradient in position.
Covariances are rows of (xx, xy, yy).
"""

import math

import numpy as np

from fpstream.matching.likelihood import OFFSET_DB, STRAY_DENSITY, T7_PEAK, UNLIKE_PRECISION, Model
from fpstream.model.numeric import Index, Real, compiled
from fpstream.model.records import RSSI
from fpstream.radiomap.map import LEVELS_AT, MEAN, PATHS, SLOPE_X, SLOPE_Y, VARIANCE, WEIGHT

CHI2_95 = 5.991
SINGULAR = 1e-9  # det / trace² below which a Fisher matrix says nothing about one direction
MAX_SQUARED = 9.0  # one feature's share of the misfit is capped here
LOST_MISFIT = 3.0  # beyond this, too little agrees with the map for the device to be on it

# The facts of a scan at its estimate: the Fisher matrix, the mean squared misfit, and the device's RSSI offset.
JXX, JXY, JYY, MISFIT, FEATURES, OFFSET = range(6)


@compiled
def examine(
    model: Model, start: Index, aps: Index, values: Real, used: Real, priors: Real, at: Real, out: Real, residuals: Real
) -> None:
    """At each scan's estimate (x and y in cells, floor index), fill the facts `out` (N, 6) and `residuals` (K, 3).

    `used` is `values` with NaN for what the estimate did not use. That gets a residual, and counts for nothing else.
    """
    windows, levels, angles = model.windows, model.levels, model.angles
    for n in range(len(out)):
        if math.isnan(at[n, 0]):
            continue
        i, j, level = int(at[n, 0]), int(at[n, 1]), int(at[n, 2])
        dx, dy = (at[n, 0] - i - 0.5) * model.cell_m, (at[n, 1] - j - 0.5) * model.cell_m
        for k in range(start[n], start[n + 1]):
            ap = aps[k]
            di, dj = i - windows[level, ap, 0], j - windows[level, ap, 1]
            if not (0 <= di < windows[level, ap, 2] and 0 <= dj < windows[level, ap, 3]):
                continue
            for kind in range(3):
                first, column = windows[level, ap, LEVELS_AT + kind], 2 * kind - 1 if kind else RSSI
                if first < 0 or math.isnan(values[k, column]):
                    continue
                cell, own = first + di * windows[level, ap, 3] + dj, values[k, column + 1] if kind else 0.0
                best, expected, sx, sy, squared = -1.0, 0.0, 0.0, 0.0, 0.0
                for path in range(PATHS if kind else 1):
                    row = angles[cell, path] if kind else levels[cell]
                    weight, variance = row[WEIGHT] if kind else 1.0, row[VARIANCE] + own
                    error = values[k, column] - row[MEAN] - row[SLOPE_X] * dx - row[SLOPE_Y] * dy
                    error -= 360.0 * math.floor(error / 360.0 + 0.5)
                    close = variance / (variance + error * error / 7)
                    density = weight * close * close * close * close / math.sqrt(variance)
                    expected += weight
                    if path == 0 and kind < 2 and weight > 0.5:
                        residuals[k, kind] = error
                    if density > best:
                        best, squared = density, error * error / variance
                        sx, sy = float(row[SLOPE_X]), float(row[SLOPE_Y])
                    if kind == 0 and not math.isnan(used[k, RSSI]):
                        residuals[k, 2] = variance
                if math.isnan(used[k, column]):
                    continue
                if kind:
                    out[n, MISFIT] += expected * min(squared, MAX_SQUARED)
                    out[n, FEATURES] += expected
                if not kind or best * T7_PEAK > (1 - expected) * STRAY_DENSITY:  # a stray angle tells nothing
                    out[n, JXX] += sx * sx / (model.noise[ap, kind] + own)
                    out[n, JXY] += sx * sy / (model.noise[ap, kind] + own)
                    out[n, JYY] += sy * sy / (model.noise[ap, kind] + own)
        offset = priors[n, OFFSET_DB]
        for turn in range(4):
            pull, precision = priors[n, OFFSET_DB] * UNLIKE_PRECISION, UNLIKE_PRECISION
            for k in range(start[n], start[n + 1]):
                if not math.isnan(residuals[k, 2]):
                    squared = (residuals[k, 0] - offset) * (residuals[k, 0] - offset) / residuals[k, 2]
                    trust = (6 / (5 + squared) if turn else 1.0) / residuals[k, 2]
                    pull += trust * residuals[k, 0]
                    precision += trust
                    if turn == 3:
                        out[n, MISFIT] += min(squared, MAX_SQUARED)
                        out[n, FEATURES] += 1
            offset = pull / precision
        out[n, OFFSET] = offset
        out[n, MISFIT] = (out[n, MISFIT] + 1) / (out[n, FEATURES] + 1)


@compiled
def widen(spread: Real, facts: Real, scale: float, typical: float, width_m: float, depth_m: float, out: Real) -> None:
    """Fill out (N, 4) with `cov` and the CRLB in metres, which is NaN where the Fisher matrix is singular.

    `cov` is the bound, plus whatever the calibrated posterior exceeds it by in each direction.
    """
    for n in range(len(out)):
        xx, xy, yy, misfit = facts[n, JXX], facts[n, JXY], facts[n, JYY], facts[n, MISFIT]
        trace, determinant = xx + yy, xx * yy - xy * xy
        out[n, 3] = math.sqrt(trace / determinant) if determinant > SINGULAR * trace * trace else math.nan
        # The site's extent is information too, and keeps the bound finite.
        xx, yy = xx + 12 / (width_m * width_m), yy + 12 / (depth_m * depth_m)
        determinant = xx * yy - xy * xy
        xx, xy, yy = yy / determinant, -xy / determinant, xx / determinant
        factor = scale * max(misfit / typical, 1.0)
        lost = min(max(misfit - max(LOST_MISFIT, 2.5 * typical), 0.0), 1.0) * math.hypot(width_m, depth_m) / 4
        gap_xx, gap_yy = factor * spread[n, 0] + lost * lost - xx, factor * spread[n, 2] + lost * lost - yy
        gap_xy = factor * spread[n, 1] - xy
        middle, radius = (gap_xx + gap_yy) / 2, math.hypot((gap_xx - gap_yy) / 2, gap_xy) + 1e-300
        high, low = max(middle + radius, 0.0), max(middle - radius, 0.0)
        turned = (high - low) / (2 * radius)
        out[n, 0] = xx + (gap_xx - middle) * turned + (high + low) / 2
        out[n, 1] = xy + gap_xy * turned
        out[n, 2] = yy + (gap_yy - middle) * turned + (high + low) / 2


def inverse(matrix: Real) -> Real:
    xx, xy, yy = matrix.T
    inverted: Real = matrix[:, ::-1] * (1, -1, 1) / (xx * yy - xy * xy)[:, None]
    return inverted


def outer(vector: Real) -> Real:
    return vector[:, (0, 0, 1)] * vector[:, (0, 1, 1)]


def mahalanobis2(error: Real, cov: Real) -> Real:
    squared: Real = (inverse(cov) * outer(error)) @ (1.0, 2.0, 1.0)
    return squared


def r95_m(cov: Real) -> Real:
    """The radius of the circle that holds 95% of a Gaussian error, to within 0.5%."""
    middle, radius = (cov[:, 0] + cov[:, 2]) / 2, np.hypot((cov[:, 0] - cov[:, 2]) / 2, cov[:, 1])
    ratio = np.sqrt(np.maximum(middle - radius, 0) / (middle + radius))
    r95: Real = np.sqrt(middle + radius) * (1.960790 + ratio * (0.004071 + ratio * (0.114276 + ratio * 0.371625)))
    return r95
