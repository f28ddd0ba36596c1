"""The pose and handedness that most of an AP's surveyed angles agree on: a vote on a coarse grid, then a fit."""

from typing import NamedTuple

import numpy as np
import scipy

from fpstream.kinds.angle.bearing import AGREE_DEG, Bearing
from fpstream.model.geometry import Pose
from fpstream.model.maths import wrap_deg
from fpstream.model.numeric import Real
from fpstream.model.site import AccessPoint

MIN_PLACES_FOR_A_POSE = 6  # to overrule a configured pose, or to find one: more than its four unknowns
MIN_DIRECT_SHARE = 0.3  # of the angles that must agree on it; chance alone gives about a third of that
CLEAR_LEAD = 0.1  # of the vote, beyond its own noise, to overrule a configured heading
FACING_BONUS = 0.02  # a line array turned half round looks mirrored: prefer the reading that faces the devices
UNMIRRORED_BONUS = 0.01
SPOTS = np.linspace(-1 / 8, 9 / 8, 11)  # across the surveyed area and a little beyond, since APs hang on walls
LEAST_AREA_M = 1.0  # places on a line still get spots beside it
FINAL_SCALE_DEG = 2.0  # of the Cauchy loss, once the pose is close
FIT_EVALUATIONS = 15


class _Search(NamedTuple):
    voters: int
    step_deg: float
    width_deg: float


FOR_HEADING = _Search(voters=200, step_deg=4.0, width_deg=AGREE_DEG)
FOR_POSITION = _Search(voters=50, step_deg=8.0, width_deg=2 * AGREE_DEG)  # coarser, since it tries every spot


def fit_pose(ap: AccessPoint, pose: Pose, xy: Real, angle_deg: Real) -> Bearing | None:
    """A configured pose stands unless another is clearly better. None if it is unknown and the angles show none."""
    configured = None if ap.heading_deg is None else Bearing(pose)
    if len(xy) < MIN_PLACES_FOR_A_POSE:
        return configured
    if ap.position:
        search, spots = FOR_HEADING, np.array([[pose.x, pose.y]])
    else:
        shares = np.stack(np.meshgrid(SPOTS, SPOTS, indexing="ij"), axis=-1).reshape(-1, 2)
        search, spots = FOR_POSITION, xy.min(axis=0) + shares * (np.ptp(xy, axis=0) + LEAST_AREA_M)
    voters = np.random.default_rng(0).permutation(len(xy))[: search.voters]
    headings_deg = pose.heading_deg + np.arange(0, 360, search.step_deg)
    votes = _votes(pose, xy[voters] - spots[:, None], headings_deg, angle_deg[voters], search.width_deg)
    for_configured = votes[0, 0, 0]
    if configured and votes.max() < for_configured + CLEAR_LEAD + 1 / np.sqrt(len(voters)):
        return configured

    is_mirrored, spot, turn = np.unravel_index(votes.argmax(), votes.shape)
    x, y = spots[spot].tolist()
    start = Bearing(pose._replace(x=x, y=y, heading_deg=headings_deg[turn]), sign=-1.0 if is_mirrored else 1.0)
    return _refined(start, xy, angle_deg, search, may_move=not ap.position) or configured


def _votes(pose: Pose, offsets: Real, headings_deg: Real, angle_deg: Real, width_deg: float) -> Real:
    """(plain or mirrored, spots, headings), from the devices' offsets (spots, N, 2) from each spot."""
    # Turning the devices back about the AP gives every heading's angles in one pass.
    turned = (offsets @ (1, 1j))[:, None] * np.exp(-1j * np.radians(headings_deg))[:, None]
    at_origin = pose._replace(x=0.0, y=0.0, heading_deg=0.0)
    ideal_deg = at_origin.angles(np.stack([turned.real, turned.imag], axis=-1)).aoa_deg
    plain = agreement(angle_deg - ideal_deg, width_deg) + UNMIRRORED_BONUS
    mirrored = agreement(angle_deg + ideal_deg, width_deg)
    votes: Real = np.array([plain, mirrored]) + FACING_BONUS * (turned.real > 0).mean(axis=-1)
    return votes


def _refined(start: Bearing, xy: Real, angle_deg: Real, search: _Search, *, may_move: bool) -> Bearing | None:
    """By robust least squares. None if too few angles agree even then."""

    def changed(turn_deg: float, dx: float = 0.0, dy: float = 0.0, dz: float = 0.0) -> Pose:
        pose = start.pose.turned(turn_deg)
        return pose._replace(x=pose.x + dx, y=pose.y + dy, height_m=pose.height_m + dz)

    def misfit(change: Real) -> Real:
        pose = changed(*change)
        error_deg = wrap_deg(angle_deg - start.sign * pose.angles(xy).aoa_deg)
        # Angles say little of the height, so a metre of it costs as much as a degree.
        return np.append(error_deg, pose.height_m - start.pose.height_m) if may_move else error_deg

    change = np.zeros(4 if may_move else 1)
    for scale_deg in (search.width_deg, FINAL_SCALE_DEG):
        fit = scipy.optimize.least_squares(misfit, change, loss="cauchy", f_scale=scale_deg, max_nfev=FIT_EVALUATIONS)
        change = fit.x
    if agreement(misfit(change), 2 * AGREE_DEG) < MIN_DIRECT_SHARE + len(change) / len(xy):
        return None
    return start._replace(pose=changed(*change))


def agreement(error_deg: Real, width_deg: float) -> Real:
    """The mean along the last axis of 1 / (1 + (e / width)²): a soft share of the errors that are small."""
    share: Real = (1 / (1 + (wrap_deg(error_deg) / width_deg) ** 2)).mean(axis=-1)
    return share
