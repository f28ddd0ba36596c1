"""Adds mirrors for as long as they raise the likelihood, and meanwhile refines the pose and the elements' gains."""

from typing import NamedTuple

import numpy as np

from fpstream.mapping.echoes.adjustment import Anchor, better_gains, stepped
from fpstream.mapping.echoes.explanation import LEAST_POWER, Explanation, Heard, Neighbourhood, Powers
from fpstream.mapping.echoes.optics import Mirrors, Optics
from fpstream.mapping.echoes.search import NEW_POWER, Search
from fpstream.model.antenna import steering_vectors
from fpstream.model.numeric import Complex, Real
from fpstream.radiomap.echoes import MAX_IMAGES

LEAST_GAIN, LEAST_GAIN_A_PLACE = 5.0, 0.03  # nats, for a mirror to stay
FAILURES = 2  # mirrors in a row that do not, after which the search ends
PROMISE = 0.25  # of that gain, that a mirror must show on the search's coarse grid to be tried
FIRST_DIFFUSE = 0.02
SETTLING_STEPS, CALIBRATIONS, SHARE_STEPS = 2, 2, 3


class Learned(NamedTuple):
    optics: Optics
    gains: Complex  # (M,) on top of those that the readings had
    squint: Real  # (3,) the part of those that is a slope
    powers: Powers  # what each reading's neighbours expect of it
    explanation: Explanation


class Learner:
    def __init__(self, heard: Heard, anchor: Anchor) -> None:
        self._heard, self._anchor, self._neighbourhood = heard, anchor, Neighbourhood(heard)

    def learn(self, optics: Optics, device_height_m: float, axes: Real) -> Learned:
        """`axes` (D, 3) span the array."""
        if not (optics.pose.is_line or optics.mirrors.size):  # its echo lies too near the direct path to be found
            optics = optics._replace(mirrors=Mirrors.floor(optics.pose.height_m + device_height_m))
        learned = self._settled(self._first(optics))
        for _ in range(CALIBRATIONS):
            learned = self._recalibrated(learned)
        learned = self._with_mirrors(learned, device_height_m, axes)
        for _ in range(CALIBRATIONS):
            learned = self._recalibrated(learned)
        return learned

    def shares(self, optics: Optics) -> Real:
        """(N, paths + 1) what each reading shows, with the diffuse share last."""
        learned = self._first(optics)
        for _ in range(SHARE_STEPS):
            learned = self._explained(optics, learned.gains, learned.squint, self._powers(learned, optics))
        return np.column_stack(learned.explanation.seen_powers())

    def _first(self, optics: Optics) -> Learned:
        count, size = len(self._heard.xy), len(self._heard.elements)
        paths = np.tile(np.append(1.0, np.full(optics.mirrors.size, NEW_POWER)), (count, 1))
        return self._explained(
            optics, np.ones(size, complex), np.zeros(3), Powers(paths, np.full(count, FIRST_DIFFUSE))
        )

    def _with_mirrors(self, learned: Learned, device_height_m: float, axes: Real) -> Learned:
        search = Search(self._heard, learned.optics, device_height_m, axes)
        least = LEAST_GAIN + LEAST_GAIN_A_PLACE * self._heard.weight.sum()
        while learned.optics.mirrors.size + 1 < MAX_IMAGES:
            mirrors, promised = search.best(learned.explanation, FAILURES)
            trials = (
                self._with(learned, mirrors.take([n])) for n in np.flatnonzero(promised > PROMISE * least).tolist()
            )
            better = next((t for t in trials if t.explanation.total > learned.explanation.total + least), None)
            if not better:
                break
            learned = self._recalibrated(better)
        return learned

    def _settled(self, learned: Learned, steps: int = SETTLING_STEPS) -> Learned:
        for _ in range(steps):
            optics, change = stepped(learned.optics, learned.explanation, self._anchor, learned.squint)
            gains = learned.gains * steering_vectors(self._heard.elements, -change)
            learned = self._explained(optics, gains, learned.squint + change, self._powers(learned, optics))
        return learned

    def _recalibrated(self, learned: Learned) -> Learned:
        gains = learned.gains * _level(better_gains(learned.explanation), self._heard.elements)
        powers = self._powers(learned, learned.optics)
        return self._settled(self._explained(learned.optics, gains, learned.squint, powers), 1)

    def _with(self, learned: Learned, mirror: Mirrors) -> Learned:
        optics = learned.optics._replace(mirrors=learned.optics.mirrors.joined(mirror))
        new = np.where(optics.is_possible(self._heard.xy)[:, -1], NEW_POWER, LEAST_POWER)
        powers = learned.powers._replace(paths=np.column_stack([learned.powers.paths, new]))
        return self._settled(self._explained(optics, learned.gains, learned.squint, powers))

    def _powers(self, learned: Learned, optics: Optics) -> Powers:
        return self._neighbourhood.expected(learned.explanation.seen_powers(), optics.is_possible(self._heard.xy))

    def _explained(self, optics: Optics, gains: Complex, squint: Real, powers: Powers) -> Learned:
        heard = self._heard.corrected(gains)
        return Learned(optics, gains, squint, powers, Explanation(heard, optics.directions(heard.xy), powers))


def _level(gains: Complex, elements: Real) -> Complex:
    """With no slope of phase across the array: that is the squint, which is fitted with the pose."""
    slope = np.linalg.lstsq(elements, np.angle(gains), rcond=1e-6)[0]
    return gains * np.exp(-1j * elements @ slope)
