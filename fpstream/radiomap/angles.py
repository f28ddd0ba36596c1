"""One AP's angle layers: the direct path, and the steady echoes that stand in for it where it is blocked."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from fpstream.mapping.slr_tuning import shrunk_variance
from fpstream.model.geometry import Pose, wrap_deg
from fpstream.model.numeric import Index, Real
from fpstream.model.places import Places, repeat_weight
from fpstream.model.site import AccessPoint
from fpstream.radiomap.bearing import UNSURVEYED_DEG, Bearing, fit_bias, fit_pose
from fpstream.radiomap.grid import Lattice, Window
from fpstream.radiomap.map import MEAN, PATH_FIELDS, PATHS, SLOPE_X, SLOPE_Y, VARIANCE, WEIGHT, planes

NEIGHBOURS = 8
UNSURVEYED_DIRECT_SHARE = 0.8
HEIGHT_SPREAD_M = 0.2  # devices are not all carried at the configured height
FIT_SAMPLES = 3000
VOTE_SPACINGS = 0.9  # how far a place's say on which path dominates reaches
USUAL_VOTE = 0.1  # the say of the AP's site-wide habit, beside 1 for a place underfoot
ECHO_STEADINESS = 0.8  # the chance that an echo seen nearby is seen again
STRAY_SHARE = 0.03  # of angles that belong to no path, wherever the device is


class AngleFit(NamedTuple):
    """Per place that the AP measured an angle from, unless said otherwise."""

    bearing: Bearing | None
    place: Index
    direct_share: Real
    residual: Real  # of the direct path, in degrees at broadside
    weight: Real  # of that residual
    echo_deg: Real  # the commonest other angle
    echo_share: Real
    about_trend: float  # the variance of `residual`
    noise: float  # the variance between repeats


def fit_angles(
    ap: AccessPoint, pose: Pose, azimuth: AngleFit | None, places: Places, place: Index, angle_deg: Real
) -> AngleFit:
    """Of `aoa`; or, given that fit as `azimuth`, of `elevation`."""
    valid = ~np.isnan(angle_deg)
    place, angle_deg = place[valid], angle_deg[valid]
    heard, member, counts = np.unique(place, return_inverse=True, return_counts=True)
    xy, usual = places.xy[place], _modes(member, angle_deg, len(heard))
    same_floor = places.floor[heard] == ap.floor if ap.position else np.ones(len(heard), bool)
    if azimuth is None:
        known = {"position": ap.position is not None, "heading": ap.heading_deg is not None}
        bearing = fit_pose(pose, places.xy[heard[same_floor]], usual[same_floor], **known)
    else:
        bearing = Bearing(azimuth.bearing.pose, kind=1) if azimuth.bearing else None
    residual, direct = np.zeros(len(place)), np.zeros(len(place), bool)
    if bearing and same_floor.any():
        rows = np.flatnonzero(same_floor[member])
        some = np.random.default_rng(0).permutation(rows)[:FIT_SAMPLES]
        weight = repeat_weight(counts)[member[some]] / np.bincount(member[some])[member[some]]
        bearing = fit_bias(bearing, xy[some], angle_deg[some], weight)
        residual[rows], direct[rows] = bearing.split(xy[rows], angle_deg[rows])
    directs = np.bincount(member, direct, len(heard))
    mean = np.bincount(member, residual * direct, len(heard)) / np.maximum(directs, 1)
    echo = _modes(member[~direct], angle_deg[~direct], len(heard))
    spread = bearing.spread_deg if bearing else UNSURVEYED_DEG
    near_echo = ~direct & (np.abs(wrap_deg(angle_deg - echo[member])) < 3.5 * spread + 3)
    repeated = direct & (directs[member] > 1)
    repeats = (residual - mean[member])[repeated] ** 2 * (1 + 1 / (directs[member][repeated] - 1))
    noise = float(repeats.mean()) if len(repeats) >= 10 else 0.0
    fitted = 1 + 3 / max((directs > 0).sum(), 1)  # the bias was fitted to these same places
    about_trend = max(shrunk_variance(fitted * mean[directs > 0] ** 2, spread**2), 1e-4)
    shares = directs / counts, np.bincount(member, near_echo, len(heard)) / counts
    return AngleFit(bearing, heard, shares[0], mean, repeat_weight(directs), echo, shares[1], about_trend, noise)


def angle_cells(
    fit: AngleFit, floor: int, window: Window, lattice: Lattice, places: Places, residual: Real, variance: Real
) -> Real:
    """(cells, PATHS, PATH_FIELDS) of an AP that hangs on `floor`, from the completed residual and its variance."""
    nodes, bearing = lattice.nodes(window), fit.bearing
    xy = nodes.reshape(-1, 2)
    cells = np.zeros((len(xy), PATHS, PATH_FIELDS), np.float32)
    cells[..., VARIANCE] = 1
    here = np.flatnonzero(places.floor[fit.place] == lattice.floors[window.level])
    usual = 0.0
    if bearing:
        trend = bearing.angle_deg(nodes)
        stretch = bearing.stretch(trend)
        variance = variance * stretch**2
        if bearing.kind or bearing.pose.axis is not None:
            raised = bearing._replace(pose=bearing.pose._replace(height_m=bearing.pose.height_m + HEIGHT_SPREAD_M))
            variance += wrap_deg(raised.angle_deg(nodes) - trend) ** 2
        direct = planes(wrap_deg(trend + residual * stretch), variance, lattice.cell_m, circular=True)
        cells[:, 0, :WEIGHT] = np.stack(direct, axis=-1).reshape(-1, WEIGHT)
        unsurveyed = UNSURVEYED_DIRECT_SHARE if lattice.floors[window.level] == floor else 0.0
        cells[:, 0, WEIGHT] = usual = (fit.direct_share[here].sum() + 3 * unsurveyed) / (len(here) + 3)
    if len(here):
        distance, nearest = KDTree(places.xy[fit.place[here]]).query(xy, range(1, min(NEIGHBOURS, len(here)) + 1))
        nearest = here[nearest]
        vote = 1 / (1 + (distance / (VOTE_SPACINGS * places.spacing_m)) ** 2) ** 2
        total = vote.sum(axis=1) + USUAL_VOTE
        cells[:, 0, WEIGHT] = ((vote * fit.direct_share[nearest]).sum(axis=1) + USUAL_VOTE * usual) / total
        _add_echoes(
            cells, fit, xy, places, nearest, distance, ECHO_STEADINESS * vote * fit.echo_share[nearest] / total[:, None]
        )
    cells[..., WEIGHT] *= 1 - STRAY_SHARE
    return cells


def _add_echoes(
    cells: Real, fit: AngleFit, xy: Real, places: Places, nearest: Index, distance: Real, vote: Real
) -> None:
    """Fit a plane through the nearby places that agree on an echo, then another through those that are left."""
    pose = fit.bearing.pose if fit.bearing else None
    range_m = np.hypot(xy[:, 0] - pose.x, xy[:, 1] - pose.y) if pose else np.full(len(xy), 3 * places.spacing_m)
    # An echo's path is longer than the direct one, which bounds how fast its angle turns.
    all_slopes = np.degrees(1 / (range_m + 3))[:, None]
    noise = 2 * (fit.about_trend + fit.noise) if pose else UNSURVEYED_DEG**2
    for path in range(1, PATHS):
        rows = np.flatnonzero(vote.sum(axis=1) > 0.01)
        near, gap, votes, slope = nearest[rows], distance[rows], vote[rows], all_slopes[rows]
        lead = votes.argmax(axis=1)[:, None]
        seed = np.take_along_axis(near, lead, axis=1)
        change = wrap_deg(fit.echo_deg[near] - fit.echo_deg[seed])
        apart = np.linalg.norm(places.xy[fit.place[near]] - places.xy[fit.place[seed]], axis=-1)
        agrees = (np.abs(change) < 3 * np.sqrt(noise) + 0.7 * slope * apart) & (votes > 0)
        design = np.dstack([np.ones_like(gap), places.xy[fit.place[near]] - xy[rows, None]])
        weighted = design.transpose(0, 2, 1) * (agrees / (noise + (0.5 * slope * gap) ** 2))[:, None]
        covariance = np.linalg.inv(weighted @ design + np.diag([0.0, 2, 2]) / slope[..., None] ** 2)
        plane = (covariance @ (weighted @ change[..., None]))[..., 0]
        cells[rows, path, MEAN] = wrap_deg(fit.echo_deg[seed[:, 0]] + plane[:, 0])
        cells[rows, path, SLOPE_X], cells[rows, path, SLOPE_Y] = plane[:, 1], plane[:, 2]
        cells[rows, path, VARIANCE] = covariance[:, 0, 0] + noise
        cells[rows, path, WEIGHT] = (votes * agrees).sum(axis=1)
        vote[rows] = votes * ~agrees


def _modes(member: Index, angle_deg: Real, groups: int) -> Real:
    """For each group, the mean of its densest cluster of angles; 0 for an empty group."""
    centre = np.zeros(groups)
    bins, first, counts = np.unique(member * 36 + (angle_deg % 360 // 10).astype(int) % 36, True, False, True)
    order = np.argsort(counts, kind="stable")
    centre[bins[order] // 36] = angle_deg[first[order]]  # the fullest bin is written last
    for _ in range(2):
        change = wrap_deg(angle_deg - centre[member])
        close = np.abs(change) < 12
        centre += np.bincount(member, change * close, groups) / np.maximum(np.bincount(member, close, groups), 1)
    return wrap_deg(centre)
