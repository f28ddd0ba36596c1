"""Predicted accuracy from the Cramér-Rao bound, for a site that exists only as a config."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from fpstream.estimators.error_bound import bound_m, fisher_of
from fpstream.model.errors import ConfigError
from fpstream.model.geometry import Pose
from fpstream.model.numeric import Real
from fpstream.model.site import AccessPoint, Site
from fpstream.radiomap.bearing import Bearing
from fpstream.radiomap.grid import Lattice, Window
from fpstream.radiomap.map import planes
from fpstream.radiomap.pathloss import PathLoss

CELLS = 10_000
CANDIDATES = 13  # along each side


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


class Option(NamedTuple):
    ap: AccessPoint
    share: float  # of the area under the target
    bound_m: Real  # (nx, ny)


class Plan(NamedTuple):
    lattice: Lattice
    aps: list[AccessPoint]
    share: float
    bound_m: Real
    worst_loss: Option  # the AP that is missed most
    best_addition: Option


def plan(site: Site, floor: int, assumed: Assumptions) -> Plan:
    """Walls are not modelled: every AP within range sees the device, a line array only in front of it."""
    aps = [ap for ap in site.aps if ap.position and ap.floor == floor]
    if not site.bounds or not aps:
        raise ConfigError(f"a plan needs [site] bounds, and APs with a position on floor {floor}. Add them.")
    low, size = np.array(site.bounds[:2]), np.subtract(site.bounds[2:], site.bounds[:2])
    cell_m = float(np.sqrt(size.prod() / CELLS))
    nx, ny = np.maximum(np.round(size / cell_m), 2).astype(int).tolist()
    lattice = Lattice(*site.bounds[:2], cell_m, nx, ny, (floor,))
    shares = [information(ap, site, lattice, assumed) for ap in aps]
    total = np.zeros((lattice.nx, lattice.ny, 3))
    for window, share in shares:
        total[window.slices[1:]] += share

    def changed(ap: AccessPoint, window: Window, change: Real) -> Option:
        fisher = total.copy()
        fisher[window.slices[1:]] += change
        bound = bound_m(fisher, lattice.diagonal_m)
        return Option(ap, float((bound < assumed.target_m).mean()), bound)

    def merit(option: Option) -> tuple[float, float]:
        return round(option.share, 3), -float(option.bound_m.mean())

    # One more AP like the commonest: a line array on a wall, facing inward; any other anywhere on the ceiling.
    arrays = [ap.array for ap in aps]
    like = aps[arrays.index(max(arrays, key=arrays.count))]
    pose, additions = Pose.of(like, 0), []
    for i, j in np.ndindex(CANDIDATES, CANDIDATES):
        inward = complex((i == 0) - (i == CANDIDATES - 1), (j == 0) - (j == CANDIDATES - 1))
        if inward or pose.axis is None:
            x, y = (low + size * (i, j) / (CANDIDATES - 1)).round(1).tolist()
            heading = like.heading_deg if pose.axis is None else float(np.angle(inward, deg=True))
            additions.append(replace(like, id="new", position=(x, y, pose.height_m), heading_deg=heading))
    worst = min((changed(ap, window, -share) for ap, (window, share) in zip(aps, shares, strict=True)), key=merit)
    best = max((changed(ap, *information(ap, site, lattice, assumed)) for ap in additions), key=merit)
    return Plan(lattice, aps, *changed(like, lattice.whole(0), np.zeros(3))[1:], worst, best)


def information(ap: AccessPoint, site: Site, lattice: Lattice, assumed: Assumptions) -> tuple[Window, Real]:
    """One AP's share of the Fisher matrix, over the cells within its range."""
    pose = Pose.of(ap, site.device_height_m)
    centre = np.array([pose.x, pose.y])
    window = lattice.window(0, centre - assumed.range_m, centre + assumed.range_m)
    nodes = lattice.nodes(window)
    rssi = PathLoss(pose.x, pose.y, pose.height_m, 0).rssi_dbm(nodes, 0)
    fields = [planes(rssi, np.full_like(rssi, assumed.rssi_db**2), lattice.cell_m)]
    heard = np.linalg.norm(nodes - centre, axis=-1) <= assumed.range_m
    if ap.array or ap.heading_deg is not None:
        for kind in (0, 1) if ap.array and pose.axis is None else (0,):
            angle = (bearing := Bearing(pose, kind)).angle_deg(nodes)
            # A ceiling array resolves elevation less and less toward the horizon.
            stretch = 1 / np.maximum(np.abs(np.sin(np.radians(angle))), 0.05) if kind else bearing.stretch(angle)
            fields.append(planes(angle, (assumed.angle_deg * stretch) ** 2, lattice.cell_m, circular=True))
        if pose.axis is not None:
            heard &= np.abs(pose._replace(axis=None).angles_deg(nodes)[0]) <= 90
    return window, np.sum([fisher_of(np.stack(field, axis=-1)) for field in fields], axis=0) * heard[..., None]
