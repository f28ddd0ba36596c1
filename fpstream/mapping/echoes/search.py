"""Finds the mirrors that would best explain what the known paths leave over."""

import numpy as np

from fpstream.mapping.echoes.explanation import Explanation, Heard, power, unit_steering
from fpstream.mapping.echoes.optics import Mirrors, Optics
from fpstream.model.numeric import Complex, Real

AZIMUTH_STEP_DEG = 3.0  # which turns an echo by up to 3° either way: well within a beam of eight elements
NEAREST_M, DISTANCES = 0.1, 36
EASE_M = 4.0  # distances are evenly spaced in log(distance + this)
PAST_THE_PLACES = 1.3  # walls lie up to this many times as far as the furthest device
CEILINGS_M = np.array([0.15, 0.3, 0.5, 0.8, 1.2, 1.7, 2.5])  # above the AP
BIN_RAD = 0.2  # of RMS phase across the array
MAX_BINS = 1500
NEW_POWER = 0.08  # of a path that is on trial,
PRESENT = 0.4  # and the chance that it is there, in any one reading
MOST_GAIN = 12.0  # nats: no few readings make a mirror
APART_DEG, APART_SHARE = 7.0, 0.15  # mirrors nearer than this to a better one are the same one


class Search:
    """Each candidate's direction from each reading is binned once. A round then only looks up what each bin gains."""

    def __init__(self, heard: Heard, optics: Optics, device_height_m: float, axes: Real) -> None:
        """`axes` (D, 3) span the array."""
        self._weight = heard.weight.astype(np.float32)
        reach_m = PAST_THE_PLACES * np.linalg.norm(optics.pose.offsets(heard.xy), axis=1).max()
        self._candidates = _walls(reach_m)
        if optics.pose.is_line:
            self._candidates = self._candidates.joined(_level_ones(optics.pose.height_m + device_height_m))
        steps = BIN_RAD / (2 * np.pi * (heard.elements @ axes.T).std(axis=0))
        sides = np.minimum(np.ceil(2 / steps), MAX_BINS ** (1 / len(axes))).astype(int)
        cosines = (np.argwhere(np.ones(sides)) + 0.5) / sides * 2 - 1
        self._steering = unit_steering(heard.elements, cosines @ axes)

        with_all = optics._replace(mirrors=self._candidates)
        along = (with_all.directions(heard.xy)[:, 1:] @ axes.T + 1) * (sides / 2)
        bins = np.ravel_multi_index(tuple(np.moveaxis(along.astype(int), -1, 0)), sides, mode="clip")
        bins[~with_all.is_possible(heard.xy)[:, 1:]] = len(cosines)  # one more bin, which gains nothing
        self._entries = bins + (len(cosines) + 1) * np.arange(len(bins))[:, None]

    def best(self, explanation: Explanation, count: int) -> tuple[Mirrors, Real]:
        """Some distinct mirrors, best first, and the log likelihood that each promises."""
        gains = np.pad(_gains(explanation, self._steering), ((0, 0), (0, 1))).astype(np.float32)
        scores, chosen, promised = self._weight @ gains.take(self._entries), [], []
        normals, distance_m = self._candidates.normals, self._candidates.distance_m + EASE_M
        for _ in range(count):
            chosen.append(best := int(scores.argmax()))
            promised.append(scores[best])
            is_parallel = normals @ normals[best] > np.cos(np.radians(APART_DEG))
            scores[is_parallel & (np.abs(distance_m / distance_m[best] - 1) < APART_SHARE)] = -np.inf
        return self._candidates.take(chosen), np.array(promised)


def _walls(reach_m: float) -> Mirrors:
    distances_m = np.geomspace(NEAREST_M + EASE_M, reach_m + EASE_M, DISTANCES) - EASE_M
    azimuth_deg, distance_m = (grid.ravel() for grid in np.meshgrid(np.arange(0, 360, AZIMUTH_STEP_DEG), distances_m))
    return Mirrors(azimuth_deg, np.zeros_like(azimuth_deg), distance_m)


def _level_ones(above_floor_m: float) -> Mirrors:
    """Other arrays have the floor from the start. A level one would mistake a ceiling for it."""
    ceilings = Mirrors(np.zeros_like(CEILINGS_M), np.full_like(CEILINGS_M, 90.0), CEILINGS_M)
    return Mirrors.floor(above_floor_m).joined(ceilings)


def _gains(explanation: Explanation, steering: Complex) -> Real:
    """(N, bins) what one more path a would add to each reading's log likelihood, by a rank-one update:

    −log(1 + c / λ) − M log(1 − ‖aᴴ E‖² / ((c + λ) q)),  where c is what the known paths leave of a, and λ = σ² / p.
    """
    ridge = (explanation.floor / NEW_POWER)[:, None]
    left = explanation.share_left(steering)
    explained = power(explanation.residuals @ steering.conj().T).sum(axis=1) / (left + ridge)
    misfit_ratio = np.maximum(1 - explained / explanation.misfit[:, None], 1e-6)
    gain = -np.log1p(left / ridge) - steering.shape[1] * np.log(misfit_ratio)
    either: Real = np.log(1 - PRESENT + PRESENT * np.exp(np.minimum(gain, MOST_GAIN)))
    return either
