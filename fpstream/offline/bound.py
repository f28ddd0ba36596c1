"""The Cramér-Rao bound from the APs' poses alone: J = Σ g gᵀ / σ² over all that they measure, with a clear view."""

import math
from dataclasses import asdict, dataclass

import numpy as np

from fpstream.kinds import AOA, BEAMS, ELEVATION, KINDS, RANGE, RSSI
from fpstream.model.building import Building
from fpstream.model.errors import FpstreamError
from fpstream.model.geometry import Pose, raised
from fpstream.model.maths import wrap
from fpstream.model.matrix import Vector, information
from fpstream.model.numeric import Real
from fpstream.model.site import AccessPoint, Site

STEP_M = 1e-3  # of the central differences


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
    range_sd_m: float | None = None
    """The spread of a range, if the APs measure those."""
    sweep_deg: float | None = None
    """The spread of the bearing that a sweep gives, if the APs send those."""

    def check(self) -> None:
        for name, value in asdict(self).items():
            if value is not None and not 0 < value < math.inf:
                raise FpstreamError(f"--{name.replace('_', '-')} must be a positive number.")


def aps_over(site: Site, floor: int) -> dict[AccessPoint, float]:
    """Those with a position and no deck between them and that floor, and how far it lies above each one's own."""
    building = Building.of(site)
    in_view = (ap for ap in site.aps if ap.position and not building.decks(floor, ap.floor))
    return {ap: float(building.rise_m(floor, ap.floor)) for ap in in_view}


def fisher_at(ap: AccessPoint, height_m: float, xy: Real, assumed: Assumptions) -> Real:
    """(3, ...) xx, xy and yy, for devices at xy (..., 2) and that high above the AP's floor.

    A line array sees only what is in front of it.
    """
    pose, points = Pose.of(ap, height_m), raised(xy, 0.0)
    is_heard = np.linalg.norm(xy - (pose.x, pose.y), axis=-1) <= assumed.range_m
    if pose.is_line:
        is_heard &= np.abs(pose._replace(axis=None).angles(xy).aoa_deg) <= 90
    spreads = {RSSI: assumed.rssi_db, AOA: assumed.angle_deg, RANGE: assumed.range_sd_m, BEAMS: assumed.sweep_deg}
    spreads[ELEVATION] = assumed.angle_deg if ap.array else None
    around = points + np.multiply.outer([0, 1, -1], STEP_M * np.eye(3)[:2]).reshape(6, *[1] * (xy.ndim - 1), 3)
    fisher = np.zeros((3, *is_heard.shape))
    for kind in KINDS:
        if (spread := spreads.get(kind)) and (predicted := kind.predict(ap, pose, around, spread)):
            change, period = predicted.mean[2:4] - predicted.mean[4:], predicted.period or kind.period
            slopes = (wrap(change, period) if period else change) / (2 * STEP_M)
            fisher += information(Vector(*slopes), predicted.spread[0] ** 2)
    return np.asarray(fisher * is_heard)
