"""The angle of the direct path: geometry, and the smooth bias that mounting and element errors add to it."""

from typing import NamedTuple

import numpy as np

from fpstream.model.antenna import end_fire_stretch
from fpstream.model.geometry import Angles, Pose
from fpstream.model.maths import shrunk_variance, student_t, student_t_weight, wrap_deg
from fpstream.model.numeric import Mask, Real

UNSURVEYED_DEG = 3.0  # the spread of a direct angle before any survey: mounting and element errors
AGREE_DEG = 6.0  # twice that: the width within which angles agree on a pose
DIRECT_SPREADS = 3.5  # an angle further than this from the direct path's is an echo's
LEAST_DIRECT_SHARE = 0.25  # of an AP's angles, under which its array is not what the config says

BIAS_TERMS = 5
BIAS_DEG = 3.0  # the prior spread of each
LINE_TERM_SCALE = 1 / 3  # a line array's terms beyond the turn are smaller, as its phases are calibrated
PRIOR_DIRECT_SHARE = 0.7  # where the fit starts
PRIOR_PLACES = 2.0  # how many places that share, and UNSURVEYED_DEG, count as
ECHO_DENSITY = 1 / 120  # for each degree: echoes come mostly from the front
FIT_ROUNDS = 15  # enough to settle from a pose that is already within AGREE_DEG


class Bearing(NamedTuple):
    pose: Pose
    is_elevation: bool = False
    sign: float = 1.0  # -1 for an AP whose angles run clockwise
    bias: Real = np.zeros(BIAS_TERMS)  # the first term is a turn
    spread_deg: float = UNSURVEYED_DEG

    @property
    def heading_deg(self) -> float:
        return self.pose.heading_deg - float(self.bias[0]) * self.sign

    def angle_deg(self, xy: Real) -> Real:
        ideal_deg, terms = self.terms(xy)
        return ideal_deg + terms @ self.bias

    def ideal_deg(self, xy: Real) -> Real:
        return self._ideal_deg(self.pose.angles(xy))

    def _ideal_deg(self, angles: Angles) -> Real:
        return self.sign * (angles.elevation_deg if self.is_elevation else angles.aoa_deg)

    def terms(self, xy: Real) -> tuple[Real, Real]:
        """The ideal angle (...), and the shapes (..., BIAS_TERMS) of the bias: low harmonics of the `aoa`."""
        angles = self.pose.angles(xy)
        ideal_deg = self._ideal_deg(angles)
        aoa = np.radians(angles.aoa_deg)
        if self.pose.is_line:
            turn = self.pose.turned(-1).angles(xy).aoa_deg - angles.aoa_deg
            stretch = self.stretch(ideal_deg)
            others = [stretch, np.sin(aoa) * stretch, np.sin(2 * aoa), np.zeros_like(aoa)]
            shapes = [turn, *(LINE_TERM_SCALE * shape for shape in others)]
        else:
            last = 2 * np.sin(2 * np.radians(ideal_deg)) if self.is_elevation else np.cos(2 * aoa)  # a wrong height
            shapes = [np.ones_like(aoa), np.sin(aoa), np.cos(aoa), np.sin(2 * aoa), last]
        return ideal_deg, np.stack(shapes, axis=-1)

    def stretch(self, angle_deg: Real) -> Real:
        """How many times larger errors are at this angle than at broadside."""
        stretch: Real = end_fire_stretch(angle_deg) if self.pose.is_line else np.ones_like(angle_deg)
        return stretch

    def split(self, xy: Real, angle_deg: Real) -> tuple[Real, Mask]:
        """The residuals, as they would be at broadside, and which of them are the direct path's."""
        expected_deg = self.angle_deg(xy)
        residual_deg = wrap_deg(angle_deg - expected_deg) / self.stretch(expected_deg)
        return residual_deg, np.abs(residual_deg) < DIRECT_SPREADS * self.spread_deg


class LearnedAngle(NamedTuple):
    bearing: Bearing
    direct_share: float


def fit_bias(bearing: Bearing, xy: Real, angle_deg: Real, weight: Real) -> LearnedAngle:
    """The bias b and spread σ of the direct path, by expectation-maximisation against echoes from anywhere.

    A residual r with terms A has the density  share · t(r − A b; σ²) + (1 − share) · ECHO_DENSITY.
    """
    ideal_deg, terms = bearing.terms(xy)
    stretch = bearing.stretch(ideal_deg)
    residual_deg = wrap_deg(angle_deg - ideal_deg) / stretch
    terms = terms / stretch[:, None]
    bias, variance, share = np.zeros(BIAS_TERMS), min(2 * bearing.spread_deg, AGREE_DEG) ** 2, PRIOR_DIRECT_SHARE
    for _ in range(FIT_ROUNDS):
        error_deg = residual_deg - terms @ bias
        density = share * student_t(error_deg, variance)
        direct = weight * density / (density + (1 - share) * ECHO_DENSITY)
        robust = direct * student_t_weight(error_deg**2 / variance)

        normal = (terms.T * robust) @ terms / variance
        posterior = np.linalg.inv(normal + np.eye(BIAS_TERMS) / BIAS_DEG**2)
        bias = posterior @ (terms.T @ (robust * residual_deg)) / variance
        freedom = max(float(direct.sum() - np.trace(posterior @ normal)), 0.5)  # under one, the prior stands
        squares = np.full(round(freedom), robust @ error_deg**2 / freedom)
        variance = shrunk_variance(squares, UNSURVEYED_DEG**2, PRIOR_PLACES)
        share = float((direct.sum() + PRIOR_PLACES * PRIOR_DIRECT_SHARE) / (weight.sum() + PRIOR_PLACES))
    return LearnedAngle(bearing._replace(bias=bias, spread_deg=float(np.sqrt(variance))), share)
