"""Steady echoes: angles that are not the direct path's, and that neighbouring places agree on."""

from typing import NamedTuple

import numpy as np

from fpstream.kinds.paths import Path
from fpstream.model.maths import wrap_deg
from fpstream.model.numeric import Index, Real, Records

ECHOES = 2  # in each cell: where one wall's echo gives way to another's, both are likely
BIN_DEG = 10  # a cluster of angles is first sought in bins this wide,
CLUSTER_DEG = 12.0  # and then takes in what is this close to its middle
DETOUR_M = 3.0  # an echo's path is about this much longer than the direct one, so its angle turns more slowly
NEGLIGIBLE_VOTE = 0.01
AGREE_SPREADS = 3.0  # two places see the same echo if they differ by less than this much noise,
AGREE_SLOPE = 0.7  # plus this share of the fastest that its angle could turn between them
BEND = 0.5  # of that slope: how far a place's angle is taken to leave the plane, for each metre away


class Nearby(NamedTuple):
    """The K surveyed places nearest to each of C cells."""

    offset_m: Real  # (C, K, 2) from the cell
    echo_deg: Real  # (C, K) each place's commonest echo
    vote: Real  # (C, K) its share of the chance that the cell sees that echo


def commonest_deg(group: Index, angle_deg: Real, groups: int) -> Real:
    """For each group, the mean of its densest cluster of angles; 0 for an empty group."""
    bins = 360 // BIN_DEG
    keys = group * bins + (angle_deg // BIN_DEG).astype(int) % bins
    _, first, counts = np.unique(keys, return_index=True, return_counts=True)
    fullest_last = first[np.argsort(counts, kind="stable")]
    centre_deg = np.zeros(groups)
    centre_deg[group[fullest_last]] = angle_deg[fullest_last]
    for _ in range(2):  # mean shift
        change_deg = wrap_deg(angle_deg - centre_deg[group])
        close = np.abs(change_deg) < CLUSTER_DEG
        members = np.maximum(np.bincount(group, close, groups), 1)
        centre_deg += np.bincount(group, change_deg * close, groups) / members
    return wrap_deg(centre_deg)


def no_echoes(cells: int) -> Records:
    paths = Path.zeros((cells, ECHOES))
    paths["variance"] = 1  # any that can be divided by
    return paths


def echo_paths(nearby: Nearby, range_m: Real, noise: float) -> Records:
    """(C, ECHOES): a plane through the places that agree on the likeliest echo, then through those that are left.

    `range_m` (C,) is each cell's distance from the AP, and `noise` the variance of one place's echo.
    """
    paths = no_echoes(len(range_m))
    votes_left = nearby.vote.copy()
    for echo in range(ECHOES):
        cells = np.flatnonzero(votes_left.sum(axis=1) > NEGLIGIBLE_VOTE)
        offset_m, echo_deg, vote = nearby.offset_m[cells], nearby.echo_deg[cells], votes_left[cells]
        steepest = np.degrees(1 / (range_m[cells, None] + DETOUR_M))  # degrees a metre

        leader = np.arange(len(cells)), vote.argmax(axis=1)
        change_deg = wrap_deg(echo_deg - echo_deg[leader][:, None])
        apart_m = np.linalg.norm(offset_m - offset_m[leader][:, None], axis=-1)
        agrees = (np.abs(change_deg) < AGREE_SPREADS * np.sqrt(noise) + AGREE_SLOPE * steepest * apart_m) & (vote > 0)

        # Weighted least squares for (mean, slope_x, slope_y). Each slope has a prior variance of steepest² / 2.
        design = np.dstack([np.ones_like(vote), offset_m])
        variance = noise + (BEND * steepest * np.linalg.norm(offset_m, axis=-1)) ** 2
        weighted = design.transpose(0, 2, 1) * (agrees / variance)[:, None]
        covariance = np.linalg.inv(weighted @ design + np.diag([0.0, 2.0, 2.0]) / steepest[..., None] ** 2)
        mean_deg, slope_x, slope_y = (covariance @ weighted @ change_deg[..., None])[..., 0].T

        paths["mean"][cells, echo] = wrap_deg(echo_deg[leader] + mean_deg)
        paths["slope_x"][cells, echo] = slope_x
        paths["slope_y"][cells, echo] = slope_y
        paths["variance"][cells, echo] = covariance[:, 0, 0] + noise
        paths["weight"][cells, echo] = (vote * agrees).sum(axis=1)
        votes_left[cells] = vote * ~agrees
    return paths
