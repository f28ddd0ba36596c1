"""From the Cramér-Rao bound to an ellipse that holds the device 95% of the time.

The Fisher matrix is J = Σ g gᵀ / σ² over the features used, where g is a feature's gradient in position.
Covariances are rows of (xx, xy, yy).
"""

import math

from fpstream.estimators.likelihood import STRAY_DENSITY, STRENGTH_DB, T7_PEAK, UNLIKE_PRECISION, Model
from fpstream.model.numeric import Index, Real, compiled
from fpstream.model.records import COV, CRLB_M, FISHER, FLOOR_INDEX, MISFIT, OFFSET_DB, RSSI, SPREAD, X_M, Y_M
from fpstream.radiomap.bearing import MIN_COSINE
from fpstream.radiomap.map import IS_LINE, LEVELS_AT, MEAN, PATHS, SLOPE_X, SLOPE_Y, VARIANCE, WEIGHT

CHI2_95 = 5.991
SINGULAR = 1e-9  # det / trace² below which a Fisher matrix says nothing about one direction
MAX_SQUARED = 9.0  # one feature's share of the misfit is capped here
LOST_MISFIT = 3.0  # beyond this, too little agrees with the map for the device to be on it


@compiled
def examine(
    model: Model, start: Index, aps: Index, values: Real, used: Real, priors: Real, out: Real, residuals: Real
) -> None:
    """At each estimate's position, add its Fisher matrix, misfit and RSSI offset to its row, and fill `residuals`.

    `used` is `values` with NaN for what the estimate did not use. That gets a residual, and counts for nothing else.
    """
    windows, levels, angles = model.windows, model.levels, model.angles
    for n in range(len(out)):
        for k in range(start[n], start[n + 1]):
            residuals[k, 0] = residuals[k, 1] = residuals[k, 2] = math.nan
        if math.isnan(out[n, X_M]):
            continue
        x, y, level, features = out[n, X_M] - model.x_m, out[n, Y_M] - model.y_m, int(out[n, FLOOR_INDEX]), 1.0
        i, j = int(x / model.cell_m), int(y / model.cell_m)
        dx, dy = x - (i + 0.5) * model.cell_m, y - (j + 0.5) * model.cell_m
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
                        best, squared = density, error * error / variance - 2 * math.log(weight + 1e-9)
                        sx, sy = float(row[SLOPE_X]), float(row[SLOPE_Y])
                    if kind == 0 and not math.isnan(used[k, RSSI]):
                        residuals[k, 2] = variance
                if math.isnan(used[k, column]):
                    continue
                if kind:
                    out[n, MISFIT] += expected * min(
                        squared + 2 * math.log(expected + 1e-9), MAX_SQUARED
                    )  # a rare path is a surprise too
                    features += expected
                if not kind or best * T7_PEAK > (1 - expected) * STRAY_DENSITY:  # a stray angle tells nothing
                    noise = model.noise[ap, kind]
                    if kind and model.noise[ap, IS_LINE]:
                        noise /= max(math.cos(math.radians(values[k, column])), MIN_COSINE) ** 2
                    noise += own
                    out[n, FISHER] += sx * sx / noise
                    out[n, FISHER + 1] += sx * sy / noise
                    out[n, FISHER + 2] += sy * sy / noise
        of_angles, offset = out[n, MISFIT] / (features + 0.5), priors[n, STRENGTH_DB]
        for turn in range(4):
            pull, precision = priors[n, STRENGTH_DB] * UNLIKE_PRECISION, UNLIKE_PRECISION
            for k in range(start[n], start[n + 1]):
                if not math.isnan(residuals[k, 2]):
                    squared = (residuals[k, 0] - offset) * (residuals[k, 0] - offset) / residuals[k, 2]
                    trust = (8 / (7 + squared) if turn else 1.0) / residuals[k, 2]
                    pull += trust * residuals[k, 0]
                    precision += trust
                    if turn == 3:
                        out[n, MISFIT] += min(squared, MAX_SQUARED)
                        features += 1
            offset = pull / precision
        out[n, OFFSET_DB] = offset
        out[n, MISFIT] = max((out[n, MISFIT] + 1) / features, of_angles)


@compiled
def widen(out: Real, scale: float, typical: float, width_m: float, depth_m: float) -> None:
    """Fill in each estimate's `cov` and CRLB.

    `cov` is the bound, plus whatever the calibrated posterior exceeds it by in each direction.
    """
    for n in range(len(out)):
        xx, xy, yy, misfit = out[n, FISHER], out[n, FISHER + 1], out[n, FISHER + 2], out[n, MISFIT]
        trace, determinant = xx + yy, xx * yy - xy * xy
        out[n, CRLB_M] = math.sqrt(trace / determinant) if determinant > SINGULAR * trace * trace else math.nan
        # The site's extent is information too, and keeps the bound finite.
        xx, yy = xx + 12 / (width_m * width_m), yy + 12 / (depth_m * depth_m)
        determinant = xx * yy - xy * xy
        xx, xy, yy = yy / determinant, -xy / determinant, xx / determinant
        factor = scale * max(misfit / typical, 1.0)
        lost = min(max(misfit - max(LOST_MISFIT, 2.5 * typical), 0.0), 1.0) * math.hypot(width_m, depth_m) / 4
        gap_xx, gap_yy = factor * out[n, SPREAD] + lost * lost - xx, factor * out[n, SPREAD + 2] + lost * lost - yy
        gap_xy = factor * out[n, SPREAD + 1] - xy
        middle, radius = (gap_xx + gap_yy) / 2, math.hypot((gap_xx - gap_yy) / 2, gap_xy) + 1e-300
        high, low = max(middle + radius, 0.0), max(middle - radius, 0.0)
        turned = (high - low) / (2 * radius)
        out[n, COV] = xx + (gap_xx - middle) * turned + (high + low) / 2
        out[n, COV + 1] = xy + gap_xy * turned
        out[n, COV + 2] = yy + (gap_yy - middle) * turned + (high + low) / 2


def inverse(matrix: Real) -> Real:
    xx, xy, yy = matrix.T
    inverted: Real = matrix[:, ::-1] * (1, -1, 1) / (xx * yy - xy * xy)[:, None]
    return inverted


def outer(vector: Real) -> Real:
    return vector[:, (0, 0, 1)] * vector[:, (0, 1, 1)]


def mahalanobis2(error: Real, cov: Real) -> Real:
    squared: Real = (inverse(cov) * outer(error)) @ (1.0, 2.0, 1.0)
    return squared
