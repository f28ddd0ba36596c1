"""Predicted accuracy from the Cramér-Rao bound, for a site that exists only as a config."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from fpstream.estimators.error_bound import bound_m
from fpstream.model.errors import ConfigError
from fpstream.model.geometry import Pose
from fpstream.model.numeric import Real
from fpstream.model.regions import Region, regions_of, why_no_floor
from fpstream.model.site import AccessPoint, Bounds, Site
from fpstream.offline.bound import Assumptions, aps_over, fisher_at
from fpstream.radiomap.grid import MIN_SIDE, Grid, Window

CELLS = 10_000  # as fine as the picture
CANDIDATES = 13  # places for one more AP along each side: the corners, the middle, thirds and quarters
SHARE_DIGITS = 3  # shares closer than this tie, and the mean bound decides
OFF_THE_EDGE_M = 0.2  # of an outline or a keep-out area, so that a rounded position is still clear of it


class Accuracy(NamedTuple):
    share: float  # of the area under the target
    bound_m: Real  # (nx, ny), with NaN where nobody can be


class Option(NamedTuple):
    """The site with one AP less, or one more."""

    ap: AccessPoint
    accuracy: Accuracy


class Forecast(NamedTuple):
    grid: Grid
    aps: list[AccessPoint]
    accuracy: Accuracy
    worst_loss: Option  # the AP that is missed most
    best_addition: Option | None  # none if there is no room for one


class _Share(NamedTuple):
    """One AP's share of the Fisher matrix, over the cells within its range."""

    window: Window
    fisher: Real


def forecast(site: Site, floor: int, assumed: Assumptions) -> Forecast:
    """Walls are not modelled: every AP within range sees the device."""
    if cause := why_no_floor(site, floor):
        raise ConfigError(f"{cause}.")
    rises_m, region = aps_over(site, floor), regions_of(site).get(floor)
    if not site.bounds or not rises_m:
        raise ConfigError(f"a plan needs [site] bounds, and APs with a position on floor {floor}. Add them.")
    bounds = region.area.bounds if region else site.bounds
    grid, aps = _grid_over(bounds, floor), list(rises_m)
    is_open = region.holds(grid.nodes(grid.whole), grid.cell_m / 2) if region else np.ones(grid.whole.shape, bool)

    def share_of(ap: AccessPoint, rise_m: float) -> _Share:
        centre = np.array((ap.position or (0, 0))[:2])
        window = grid.window(centre - assumed.range_m, centre + assumed.range_m)
        return _Share(window, fisher_at(ap, site.device_height_m + rise_m, grid.nodes(window), assumed))

    shares = {ap: share_of(ap, rise_m) for ap, rise_m in rises_m.items()}
    total = np.zeros((3, grid.nx, grid.ny))
    for share in shares.values():
        total[:, *share.window.slices] += share.fisher

    def accuracy(fisher: Real) -> Accuracy:
        bound = bound_m(fisher, grid.diagonal_m)
        return Accuracy(float((bound[is_open] < assumed.target_m).mean()), np.where(is_open, bound, np.nan))

    def option(ap: AccessPoint, share: _Share, sign: int) -> Option:
        fisher = total.copy()
        fisher[:, *share.window.slices] += sign * share.fisher
        return Option(ap, accuracy(fisher))

    def merit(option: Option) -> tuple[float, float]:
        return round(option.accuracy.share, SHARE_DIGITS), -float(np.nanmean(option.accuracy.bound_m))

    arrays = [ap.array for ap in aps]
    like = aps[arrays.index(max(arrays, key=arrays.count))]
    losses = (option(ap, share, -1) for ap, share in shares.items())
    additions = (option(ap, share_of(ap, rises_m[like]), +1) for ap in _candidates(like, bounds, region))
    return Forecast(grid, aps, accuracy(total), min(losses, key=merit), max(additions, key=merit, default=None))


def _grid_over(bounds: Bounds, floor: int) -> Grid:
    x_min, y_min, x_max, y_max = bounds
    size_m = np.array([x_max - x_min, y_max - y_min])
    cell_m = float(np.sqrt(size_m.prod() / CELLS))
    nx, ny = np.maximum(np.round(size_m / cell_m), MIN_SIDE).astype(int).tolist()
    return Grid(x_min, y_min, cell_m, nx, ny, (floor,))


def _candidates(like: AccessPoint, bounds: Bounds, region: Region | None) -> Iterator[AccessPoint]:
    """One more such AP: a line array on a wall, facing inward; any other anywhere on the ceiling."""
    pose = Pose.of(like, device_height_m=0)
    if pose.is_line and region:
        xy, inward = region.along_the_walls(4 * CANDIDATES, OFF_THE_EDGE_M)
    else:
        steps = np.argwhere(np.ones((CANDIDATES, CANDIDATES))) / (CANDIDATES - 1)
        low, high = np.reshape(bounds, (2, 2))
        xy, inward = low + (high - low) * steps, (steps == 0) - 1.0 * (steps == 1)
    is_possible = inward.any(axis=1) | (not pose.is_line)
    if region:
        is_possible &= region.holds(xy.round(1))
    for (x, y), way in zip(xy[is_possible].round(1).tolist(), inward[is_possible] @ (1, 1j), strict=True):
        heading_deg = round(float(np.angle(way, deg=True))) if pose.is_line else like.heading_deg
        yield replace(like, id="new", position=(x, y, pose.height_m), heading_deg=heading_deg)
