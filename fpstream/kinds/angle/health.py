"""Whether an AP has been turned, mirrored or moved."""

import math

import numpy as np

from fpstream.kinds.angle.bearing import UNSURVEYED_DEG
from fpstream.kinds.kind import MIN_SPOTS, MISPLACED_M, ApFit, Trial, Verdict
from fpstream.model.geometry import NUDGE, POSE_TERMS
from fpstream.model.maths import wrap_deg
from fpstream.model.numeric import Real

TURN_DEG = 4.0  # the least turn that is named: twice a careful installer's error
SURVEY_TURN_DEG = 8.0  # the map allows for any heading, so only one that looks like a mistake is named
HALF_TURN_DEG = 170.0  # swapping I and Q turns a planar array half round
SPREADS = 2.5  # an angle this many of its usual spreads from an explanation does not fit it
MIN_WIDTH_DEG = 3.0  # nor is it held to less, since the fix that it is judged by has an error too
MIRROR_SLACK_DEG = 6.0  # mirroring doubles the heading's error
TURN_DOUBTS = 4.5  # standard errors; many, because every AP is judged every second
MEDIAN_ERROR = 1.86  # a median's standard error is this times the median absolute deviation, over √n
MIN_RESPONSE = 0.2  # toward end-fire, a turn hardly changes a line array's angle
MOVED_M = 0.4  # between two maps' fits of an AP; more than they differ by chance
PHASES_A_TURN = 15.0  # degrees of an element's phase that are as much of a change as one of heading
IN_THE_PLANE = np.eye(POSE_TERMS)[[0, 1, 3]]  # x, y and the heading
MOVE_WIDTHS, MOVE_STEP = np.array([3.0, 2.0, 1.0, 0.7, 0.5]), 5.0  # of each step's Cauchy loss; its metres or degrees

# Shares of the angles that fit an explanation.
TURNED_SHARE = 0.5
MIRRORED_SHARE = 0.6  # more, since angles near boresight fit their own mirror image
MIRRORED_LEAD = 0.4  # over the share that fits as it is, for the same reason
MOVED_LEAD = 0.3  # over those that fit without a move
MOVED_SHARE = 0.3  # under this, too few fit for blockers to be the cause


def judge_mount(fit: ApFit) -> Verdict | None:
    turn_deg = abs(fit.heading_error_deg or 0)
    if fit.is_miswired:
        return Verdict("miswired")
    if fit.mirrored or turn_deg > HALF_TURN_DEG:
        return Verdict("mirrored")
    return Verdict("turned", fit.heading_error_deg) if turn_deg > SURVEY_TURN_DEG else None


def is_remounted(before: ApFit, after: ApFit) -> bool:
    if not (before.mount and after.mount):
        return before.mount != after.mount
    turns_deg = [(after.mount.heading_deg or 0) - (before.mount.heading_deg or 0)]
    turns_deg += [
        (new - old) / PHASES_A_TURN
        for old, new in zip(before.element_phases_deg or (), after.element_phases_deg or (), strict=False)
    ]
    is_turned = np.abs(wrap_deg(np.array(turns_deg))).max() > TURN_DEG / 2
    return bool(
        is_turned
        or math.dist(before.mount.position, after.mount.position) > MOVED_M
        or before.mirrored != after.mirrored
    )


def judge_angles(trial: Trial) -> Verdict | None:
    """Try four explanations of the residuals: that nothing is wrong, a mirror, a move and a turn."""
    residual_deg, aoa_deg = trial.seen.residual["aoa"], trial.seen.value["aoa"]
    spread_deg = trial.fit.angle_spread_deg or UNSURVEYED_DEG
    width_deg = max(SPREADS * spread_deg, MIN_WIDTH_DEG)
    turns_deg = _turns_deg(trial)
    turn_deg, doubt_deg = _circular_median(turns_deg)
    expected_deg = aoa_deg - residual_deg

    as_it_is = _share_within(residual_deg, width_deg)
    as_turned = _share_within(turns_deg - turn_deg, width_deg)
    as_mirrored = _share_within(aoa_deg + expected_deg, width_deg + MIRROR_SLACK_DEG)
    is_turned = as_turned > TURNED_SHARE
    if as_mirrored > max(as_it_is + MIRRORED_LEAD, as_turned, MIRRORED_SHARE):
        return Verdict("mirrored")
    if is_turned and abs(turn_deg) > HALF_TURN_DEG:
        return Verdict("mirrored")
    to_beat = max(max(as_it_is, as_turned) + trial.leniency * MOVED_LEAD, TURNED_SHARE)
    if trial.fit.is_learned and to_beat < 1 and _share_if_moved(trial, width_deg) > to_beat:
        return Verdict("moved")
    if is_turned and abs(turn_deg) > trial.leniency * max(TURN_DEG, SPREADS * spread_deg, TURN_DOUBTS * doubt_deg):
        return Verdict("turned", round(turn_deg, 1))
    is_well_seen = trial.is_accused or len(residual_deg) >= 2 * MIN_SPOTS  # a misfit alone is weaker evidence
    if trial.fit.is_learned and is_well_seen and as_it_is < MOVED_SHARE / trial.leniency:
        return Verdict("moved")
    return None


def _share_if_moved(trial: Trial, width_deg: float) -> float:
    """Of the angles, under the shift and turn that fit them best. 0 if that shift is small."""
    xy, pose, change = trial.seen.xy, trial.pose, np.zeros(POSE_TERMS)
    sign = -1 if trial.fit.mirrored else 1
    aoa_deg = pose.angles(xy).aoa_deg + sign * trial.seen.residual["aoa"]
    for scale_deg in MOVE_WIDTHS * width_deg:
        here_deg, *nudged_deg = (pose.changed(change + by).angles(xy).aoa_deg for by in (0, *NUDGE * IN_THE_PLANE))
        slopes, error_deg = wrap_deg(np.array(nudged_deg) - here_deg) / NUDGE, wrap_deg(aoa_deg - here_deg)
        weighted = slopes / (scale_deg**2 + error_deg**2)
        change += np.linalg.solve(weighted @ slopes.T + np.eye(3) / MOVE_STEP**2, weighted @ error_deg) @ IN_THE_PLANE
    error_deg = aoa_deg - pose.changed(change).angles(xy).aoa_deg
    return _share_within(error_deg, width_deg) if math.hypot(*change[:2]) > MISPLACED_M else 0.0


def _turns_deg(trial: Trial) -> Real:
    """The turn of the AP that would explain each residual."""
    xy, pose = trial.seen.xy, trial.pose
    response = np.full(len(xy), -1.0)  # of the angle, to a turn of one degree
    if trial.ap.heading_deg is not None or trial.fit.mount:
        response = wrap_deg(pose.turned(1).angles(xy).aoa_deg - pose.angles(xy).aoa_deg)
    response = np.where(np.abs(response) < MIN_RESPONSE, -MIN_RESPONSE, response)
    turns_deg: Real = trial.seen.residual["aoa"] * (-1 if trial.fit.mirrored else 1) / response
    return turns_deg


def _circular_median(angles_deg: Real) -> tuple[float, float]:
    """The median, and its standard error."""
    mean_deg = np.degrees(np.angle(np.exp(1j * np.radians(angles_deg)).sum()))
    about_mean = wrap_deg(angles_deg - mean_deg)
    median_deg = np.median(about_mean)
    doubt_deg = MEDIAN_ERROR * np.median(np.abs(about_mean - median_deg)) / len(angles_deg) ** 0.5
    return float(wrap_deg(median_deg + mean_deg)), float(doubt_deg)


def _share_within(error_deg: Real, width_deg: float) -> float:
    return float((np.abs(wrap_deg(error_deg)) < width_deg).mean())
