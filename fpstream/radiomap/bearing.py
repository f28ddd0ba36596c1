"""An AP's angle trend: the geometry of the direct path, with the heading and the bias that the survey shows."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from fpstream.mapping.slr_tuning import shrunk_variance
from fpstream.model.geometry import Pose, wrap_deg
from fpstream.model.numeric import Mask, Real

UNSURVEYED_DEG = 3.0  # the spread of a direct angle before any survey: mounting and element errors
BIAS_DEG = 3.0  # the prior spread of each bias term
AGREE_DEG = 6.0  # the width within which angles vote for one pose
MIN_COSINE = 0.3  # a line array's errors stop growing this close to end-fire
VOTERS = 200
MIN_PLACES = 6  # to overrule a configured pose, or to find one
MIN_DIRECT_SHARE = 0.3


class Bearing(NamedTuple):
    """`kind` 0 models `aoa` and 1 `elevation`."""

    pose: Pose
    kind: int = 0
    sign: float = 1.0  # -1 for an AP whose angles run clockwise
    bias: Real = np.zeros(5)
    spread_deg: float = UNSURVEYED_DEG

    def angle_deg(self, xy: Real) -> Real:
        ideal, terms = self.terms(xy)
        return ideal + terms @ self.bias

    def terms(self, xy: Real) -> tuple[Real, Real]:
        """The ideal angle (...), and the shapes (..., 5) that mounting and element errors add to it."""
        angles = self.pose.angles_deg(xy)
        ideal, turn = self.sign * angles[self.kind], np.radians(angles[0])
        if self.pose.axis is None:
            last = np.cos(2 * turn) if self.kind == 0 else np.sin(2 * np.radians(ideal)) * 2
            shapes = [np.ones_like(turn), np.sin(turn), np.cos(turn), np.sin(2 * turn), last]
        else:
            turned = self.pose._replace(heading_deg=self.pose.heading_deg - 1).angles_deg(xy)[0]
            stretch = self.stretch(ideal)
            shapes = [turned - angles[0], stretch / 3, np.sin(turn) * stretch / 3, np.sin(2 * turn) / 3, 0 * turn]
        return ideal, np.stack(shapes, axis=-1)

    def stretch(self, angle_deg: Real) -> Real:
        """A line array measures a sine, so its errors grow toward end-fire."""
        if self.pose.axis is None:
            return np.ones_like(angle_deg)
        return 1 / np.maximum(np.cos(np.radians(angle_deg)), MIN_COSINE)

    def split(self, xy: Real, angle_deg: Real) -> tuple[Real, Mask]:
        """The residuals, as they would be at broadside, and which of them are the direct path's."""
        expected = self.angle_deg(xy)
        residual = wrap_deg(angle_deg - expected) / self.stretch(expected)
        return residual, np.abs(residual) < 3.5 * self.spread_deg


def fit_pose(pose: Pose, xy: Real, angle_deg: Real, *, position: bool, heading: bool) -> Bearing | None:
    """The pose and handedness that most angles agree on. `position` and `heading` say which are configured.

    A configured pose stands unless another is clearly better. None if it is unknown and the angles show none.
    """
    configured = Bearing(pose) if heading else None
    if len(xy) < MIN_PLACES:
        return configured
    some = np.random.default_rng(0).permutation(len(xy))[: VOTERS if position else VOTERS // 4]
    low, size = xy.min(axis=0), np.ptp(xy, axis=0) + 1
    spots = np.array([[pose.x, pose.y]]) if position else low + (np.argwhere(np.ones((11, 11))) - 1) / 8 * size
    headings = pose.heading_deg + np.arange(0, 360, 4.0 if position else 8.0)
    # Turning the devices back about the AP gives every heading's angles in one pass.
    turned = ((xy[some] - spots[:, None]) @ (1, 1j))[:, None] * np.exp(-1j * np.radians(headings))[:, None]
    level = pose._replace(x=0.0, y=0.0, heading_deg=0.0)
    ideal = level.angles_deg(np.stack([turned.real, turned.imag], axis=-1))[0]
    width = AGREE_DEG if position else 2 * AGREE_DEG
    votes = np.array([_agreement(angle_deg[some] - sign * ideal, width).mean(axis=-1) for sign in (1, -1)])
    # A line array turned half round looks mirrored. Prefer the reading in which it faces the devices.
    votes += 0.02 * (turned.real > 0).mean(axis=-1) + np.array([0.01, 0])[:, None, None]
    mirrored, spot, turn = np.unravel_index(votes.argmax(), votes.shape)
    if configured and votes.max() < votes[0, 0, 0] + 0.1 + 1 / np.sqrt(len(some)):
        return configured
    sign = -1.0 if mirrored else 1.0
    found = pose._replace(x=spots[spot, 0], y=spots[spot, 1], heading_deg=headings[turn])

    def moved(change: Real) -> Pose:
        dx, dy, dz = change[1:] if len(change) > 1 else (0, 0, 0)
        shifted = found._replace(x=found.x + dx, y=found.y + dy, height_m=found.height_m + dz)
        return shifted._replace(heading_deg=found.heading_deg + change[0])

    def misfit(change: Real) -> Real:
        return np.append(wrap_deg(angle_deg - sign * moved(change).angles_deg(xy)[0]), change[3:])

    change = np.zeros(1 if position else 4)
    for scale in (width, 2.0):
        change = least_squares(misfit, change, loss="cauchy", f_scale=scale, max_nfev=15).x
    if _agreement(misfit(change), 2 * AGREE_DEG).mean() < MIN_DIRECT_SHARE + len(change) / len(xy):
        return configured
    return Bearing(moved(change), 0, sign)


def fit_bias(bearing: Bearing, xy: Real, angle_deg: Real, weight: Real) -> Bearing:
    """The bias and spread of the direct path, by expectation-maximisation against echoes from anywhere."""
    ideal, terms = bearing.terms(xy)
    stretch = bearing.stretch(ideal)
    residual, terms = wrap_deg(angle_deg - ideal) / stretch, terms / stretch[:, None]
    bias, variance, share, places = np.zeros(5), AGREE_DEG**2, 0.7, float(weight.sum())
    for _ in range(15):
        squared = (residual - terms @ bias) ** 2
        closeness = 1 / (1 + squared / (7 * variance))
        density = share * 0.385 / np.sqrt(variance) * closeness**4  # Student's t with 7 degrees of freedom
        direct = weight * density / (density + (1 - share) / 120)
        trust = direct * closeness * 8 / 7
        normal = (terms.T * trust) @ terms / variance
        gain = np.linalg.inv(normal + np.eye(5) / BIAS_DEG**2)
        bias = gain @ (terms.T @ (trust * residual)) / variance
        free = max(float(direct.sum() - np.trace(gain @ normal)), 0.5)
        variance = shrunk_variance(np.full(round(free), trust @ squared / free), UNSURVEYED_DEG**2, 2.0)
        share = (float(direct.sum()) + 1.4) / (places + 2)
    return bearing._replace(bias=bias, spread_deg=float(np.sqrt(variance)))


def _agreement(error_deg: Real, width_deg: float) -> Real:
    agreement: Real = 1 / (1 + (wrap_deg(error_deg) / width_deg) ** 2)
    return agreement
