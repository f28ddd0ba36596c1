"""Predicted accuracy from the Cramér-Rao bound, for a site that exists only as a config."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from fpstream.estimators.error_bound import bound_m, fisher_of
from fpstream.kinds import AOA, KINDS, RSSI
from fpstream.kinds.paths import planes
from fpstream.model.errors import ConfigError
from fpstream.model.geometry import Pose
from fpstream.model.numeric import Real
from fpstream.model.site import AccessPoint, Bounds, Site
from fpstream.radiomap.grid import MIN_SIDE, Grid, Window

CELLS = 10_000  # as fine as the picture
CANDIDATES = 13  # places for one more AP along each side: the corners, the middle, thirds and quarters
SHARE_DIGITS = 3  # shares closer than this tie, and the mean bound decides


@dataclass(frozen=True)
class Assumptions:
    """What the APs will measure, and how well."""

    target_m: float = 1.0
    """The error to stay under."""
    angle_deg: float = 2.0
    """The spread of an angle at broadside, echoes included."""
    rssi_db: float = 5.0
    """The spread of RSSI about path loss."""
    range_m: float = 40.0
    """How far an AP hears."""


class Accuracy(NamedTuple):
    share: float  # of the area under the target
    bound_m: Real  # (nx, ny)


class Option(NamedTuple):
    """The site with one AP less, or one more."""

    ap: AccessPoint
    accuracy: Accuracy


class Forecast(NamedTuple):
    grid: Grid
    aps: list[AccessPoint]
    accuracy: Accuracy
    worst_loss: Option  # the AP that is missed most
    best_addition: Option


class _Share(NamedTuple):
    """One AP's share of the Fisher matrix, over the cells within its range."""

    window: Window
    fisher: Real


def forecast(site: Site, floor: int, assumed: Assumptions) -> Forecast:
    """Walls are not modelled: every AP within range sees the device, a line array only in front of it."""
    aps = [ap for ap in site.aps if ap.position and ap.floor == floor]
    if not site.bounds or not aps:
        raise ConfigError(f"a plan needs [site] bounds, and APs with a position on floor {floor}. Add them.")
    grid = _grid_over(site.bounds, floor)
    shares = {ap: _share_of(ap, site, grid, assumed) for ap in aps}
    total = np.zeros((3, grid.nx, grid.ny))
    for share in shares.values():
        total[:, *share.window.slices] += share.fisher

    def accuracy(fisher: Real) -> Accuracy:
        bound = bound_m(fisher, grid.diagonal_m)
        return Accuracy(float((bound < assumed.target_m).mean()), bound)

    def option(ap: AccessPoint, share: _Share, sign: int) -> Option:
        fisher = total.copy()
        fisher[:, *share.window.slices] += sign * share.fisher
        return Option(ap, accuracy(fisher))

    def merit(option: Option) -> tuple[float, float]:
        return round(option.accuracy.share, SHARE_DIGITS), -float(option.accuracy.bound_m.mean())

    losses = (option(ap, share, -1) for ap, share in shares.items())
    additions = (option(ap, _share_of(ap, site, grid, assumed), +1) for ap in _candidates(aps, site.bounds))
    return Forecast(grid, aps, accuracy(total), min(losses, key=merit), max(additions, key=merit))


def _grid_over(bounds: Bounds, floor: int) -> Grid:
    x_min, y_min, x_max, y_max = bounds
    size_m = np.array([x_max - x_min, y_max - y_min])
    cell_m = float(np.sqrt(size_m.prod() / CELLS))
    nx, ny = np.maximum(np.round(size_m / cell_m), MIN_SIDE).astype(int).tolist()
    return Grid(x_min, y_min, cell_m, nx, ny, (floor,))


def _candidates(aps: list[AccessPoint], bounds: Bounds) -> Iterator[AccessPoint]:
    """One more AP like the commonest: a line array on a wall, facing inward; any other anywhere on the ceiling."""
    arrays = [ap.array for ap in aps]
    like = aps[arrays.index(max(arrays, key=arrays.count))]
    pose, last = Pose.of(like, device_height_m=0), CANDIDATES - 1
    low, high = np.reshape(bounds, (2, 2))
    for i, j in np.ndindex(CANDIDATES, CANDIDATES):
        inward = complex((i == 0) - (i == last), (j == 0) - (j == last))
        if inward or not pose.is_line:
            x, y = (low + (high - low) * (i, j) / last).round(1).tolist()
            heading_deg = float(np.angle(inward, deg=True)) if pose.is_line else like.heading_deg
            yield replace(like, id="new", position=(x, y, pose.height_m), heading_deg=heading_deg)


def _share_of(ap: AccessPoint, site: Site, grid: Grid, assumed: Assumptions) -> _Share:
    pose = Pose.of(ap, site.device_height_m)
    centre = np.array([pose.x, pose.y])
    window = grid.window(centre - assumed.range_m, centre + assumed.range_m)
    xy = grid.nodes(window)
    is_heard = np.linalg.norm(xy - centre, axis=-1) <= assumed.range_m
    if pose.is_line:
        is_heard &= np.abs(pose._replace(axis=None).angles(xy).aoa_deg) <= 90
    spreads = {RSSI: assumed.rssi_db, AOA: assumed.angle_deg}
    fisher = np.zeros((3, *window.shape))
    for kind in KINDS:
        if kind.lead in spreads and (predicted := kind.predict(ap, pose, xy, spreads[kind.lead])):
            fisher += fisher_of(planes(predicted.mean, predicted.spread**2, grid.cell_m, kind.period)[..., None])
    return _Share(window, fisher * is_heard)
