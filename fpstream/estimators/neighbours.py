"""The published methods, against the completed map: NN, KNN, WKNN, and DoA-LF (Wei et al., 2017), which adds angles."""

import numpy as np

from fpstream.model.geometry import wrap_deg
from fpstream.model.numeric import Mask, Real
from fpstream.model.records import AOA, RSSI, Method, Scans
from fpstream.radiomap.map import LOG_HEARD, MEAN, WEIGHT, RadioMap

EPSILON = 1e-3
BELOW_WEAKEST_DB = 5.0  # "not heard" is read as this far below the weakest level of the survey
NO_ANGLE_DEG = 45.0  # the difference charged where the map has no angle for an AP that gave one


class Neighbours:
    """Each cell that the survey supports is a reference point. `scaled` divides each feature by its noise."""

    def __init__(self, radio_map: RadioMap, method: Method, k: int, *, scaled: bool) -> None:
        cells, self._method, self._k = radio_map.cells, method, 1 if method == "nn" else k
        self._silent_dbm = radio_map.header.weakest_dbm - BELOW_WEAKEST_DB
        self._weights = 1 / cells.noise[:, :2] if scaled else np.ones((len(cells.noise), 2))
        allowed = cells.support > 0.2 if cells.support.any() else np.isfinite(cells.log_prior)
        self._points = np.argwhere(allowed)
        number = np.full(allowed.shape, -1)
        number[allowed] = np.arange(len(self._points))
        self._references: list[tuple[np.ndarray, Real, Real]] = []  # per AP: points, dB above silence, angles
        for ap in range(len(cells.noise)):
            parts = [(np.empty(0, int), np.empty(0), np.empty(0))]
            for level in range(len(allowed)):
                if (levels := radio_map.layer(level, ap, 0)) is None:
                    continue
                points = number[radio_map.window(level, ap).slices]
                levels, angle = levels[points >= 0], np.full((points >= 0).sum(), np.nan)
                if (paths := radio_map.layer(level, ap, 1)) is not None:
                    paths = paths[points >= 0]
                    angle = paths[np.arange(len(paths)), paths[..., WEIGHT].argmax(axis=1), MEAN]
                heard = np.minimum(np.exp(levels[:, LOG_HEARD]) / 0.8, 1)
                parts.append((points[points >= 0], heard * np.maximum(levels[:, MEAN] - self._silent_dbm, 0), angle))
            points, above, angle = (np.concatenate(column) for column in zip(*parts, strict=True))
            self._references.append((points, above, angle))
        self._live, self._silence = np.zeros(len(cells.noise), bool), np.zeros(len(self._points))

    def __call__(self, scans: Scans, live: Mask, silence_counts: Mask) -> Real:
        """(N, 3) x and y in cells, and the floor's index. NaN for a scan with no feature that the method uses."""
        for ap in np.flatnonzero(live != self._live):
            points, above, _ = self._references[ap]
            self._silence[points] += (1 if live[ap] else -1) * self._weights[ap, 0] * above**2
        self._live = live
        at = np.full((len(scans), 3), np.nan)
        for n in range(len(scans)):
            squared, used = self._silence * silence_counts[n], False
            for k in range(scans.start[n], scans.start[n + 1]):
                ap, rssi, aoa = scans.ap[k], scans.values[k, RSSI], scans.values[k, AOA]
                (points, above, angle), weights = self._references[ap], self._weights[ap]
                change = -weights[0] * above**2 * (live[ap] and silence_counts[n])
                if not np.isnan(rssi):
                    level, used = max(rssi - self._silent_dbm, 0), True
                    squared += weights[0] * level**2
                    change += weights[0] * ((above - level) ** 2 - level**2)
                if self._method == "doa-lf" and not np.isnan(aoa):
                    squared, used = squared + weights[1] * NO_ANGLE_DEG**2, True
                    change += weights[1] * np.nan_to_num(wrap_deg(aoa - angle) ** 2 - NO_ANGLE_DEG**2)
                squared[points] += change
            if used:
                at[n] = self._mean_of_nearest(squared)
        return at

    def _mean_of_nearest(self, squared: Real) -> Real:
        nearest = np.argpartition(squared, min(self._k, len(squared)) - 1)[: self._k]
        weight = 1 / (np.sqrt(np.maximum(squared[nearest], 0)) + EPSILON)
        points = self._points[nearest]
        level = np.bincount(points[:, 0], weight).argmax()
        weight = (np.ones_like(weight) if self._method == "knn" else weight) * (points[:, 0] == level)
        return np.append(weight @ points[:, 1:] / weight.sum() + 0.5, level)
