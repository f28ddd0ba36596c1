"""A map is drawn for one height. Readings from another are first changed to what they would be there."""

from dataclasses import replace

import msgspec
import numpy as np

from fpstream.kinds import AOA, ELEVATION, KINDS
from fpstream.kinds.angle.snapshots import own_variances
from fpstream.kinds.angle.trend import AngleTrend
from fpstream.kinds.kind import Viewpoint
from fpstream.mapping.trends import FittedAp
from fpstream.model.antenna import element_positions
from fpstream.model.building import Building
from fpstream.model.geometry import Pose, raised
from fpstream.model.maths import wrap
from fpstream.model.numeric import Index, Real
from fpstream.model.observations import Scans, Survey
from fpstream.model.site import AccessPoint, Site
from fpstream.radiomap.grid import Grid
from fpstream.radiomap.header import Heights

SAME_HEIGHT_M = 0.3  # a signal from further off would teach a wrong pose, and cannot be changed
STEEP_M = 2.5  # above the devices: ranges from a lower AP hardly change with their height
LEAST_TILT_DEG, ABOVE_THE_APS_M = 45.0, 4.0  # an upright array sees what is higher than itself too


def at_one_height(site: Site, survey: Survey) -> tuple[Site, Survey]:
    """The site with its devices at the survey's middle height, and the survey as if all taken there."""
    if np.isnan(survey.heights_m).all():
        return site, survey
    heights_m = np.nan_to_num(survey.heights_m, nan=site.device_height_m)
    site = msgspec.structs.replace(site, device_height_m=float(np.quantile(heights_m, 0.5, method="lower")))
    scans = flattened(site, survey.scans, survey.xy, survey.floor, heights_m - site.device_height_m)
    return site, replace(survey, scans=scans, z=None)


def flattened(site: Site, scans: Scans, xy: Real, floor: Index, rise_m: Real) -> Scans:
    """As from the site's height. Those of an AP with no position stay as they are."""
    if not rise_m.any():
        return scans
    is_off, told = np.abs(rise_m[scans.owner]) > SAME_HEIGHT_M, own_variances(scans)
    scans = scans.without_signals(is_off)
    scans.observations["variance"][is_off] = told[is_off]  # or MUSIC's would now pass for the AP's own
    building, owner = Building.of(site), scans.owner
    for number, ap in enumerate(site.aps):
        its = np.flatnonzero(scans.ap == number) if ap.position else np.empty(0, int)
        for kind in map(KINDS.__getitem__, set(scans.kind[its].tolist())):
            chosen = its[scans.kind[its] == kind.number]
            rows, pose = owner[chosen], Pose.of(ap, site.device_height_m)
            plane_m = building.rise_m(floor[rows], ap.floor)
            on, off = (kind.predict(ap, pose, raised(xy[rows], z), 1.0) for z in (plane_m, plane_m + rise_m[rows]))
            if on and off:
                scans.value[chosen] += wrap(on.mean - off.mean, kind.period) if kind.period else on.mean - off.mean
    return scans


def viewpoint_of(site: Site, fitted: FittedAp) -> Viewpoint | None:
    """The pose that its angles show, else the config's."""
    ap, trend = site.aps[fitted.ap], fitted.trends.get(AOA)
    bearing = trend.bearing if isinstance(trend, AngleTrend) else None
    if not (bearing or ap.position):
        return None
    pose, source = bearing.pose if bearing else Pose.of(ap, site.device_height_m), fitted.coverage.path_loss
    axes = pose.axes.T.copy()
    if pose.axis is not None:
        axes[1] = pose.axes @ pose.axis
    z = source.building.elevation_m(source.floor) + site.device_height_m + pose.height_m
    return Viewpoint(
        (float(pose.x), float(pose.y), float(z)),
        tuple(map(tuple, axes.tolist())),
        pose.is_line,
        float(bearing.sign) if bearing else 1.0,
    )


def heights_of(site: Site, grid: Grid, aps: list[FittedAp]) -> Heights:
    building, floors = Building.of(site), np.array(grid.floors)
    elevations_m, storeys = building.elevation_m(floors), building.storey(floors)
    ground_m = {storey: elevations_m[storeys == storey].min() for storey in storeys.tolist()}
    highest_m = 0.0
    for fitted in aps:
        source, ap = fitted.coverage.path_loss, site.aps[fitted.ap]
        is_planar = ELEVATION in fitted.trends
        if (is_planar or source.height_m > STEEP_M) and (viewpoint := viewpoint_of(site, fitted)):
            is_upright = is_planar and (max(abs(ap.tilt_deg), abs(ap.roll_deg)) > LEAST_TILT_DEG or not _is_level(ap))
            above_m = viewpoint.position[2] - ground_m.get(building.storey(source.floor), np.inf)
            highest_m = max(highest_m, above_m + ABOVE_THE_APS_M * is_upright)
    return Heights(
        plane_m=float(site.device_height_m),
        elevations_m=tuple(elevations_m.tolist()),
        storeys=tuple(storeys.tolist()),
        highest_m=float(highest_m),
    )


def _is_level(ap: AccessPoint) -> bool:
    return not ap.array or not element_positions(ap.array)[:, 2].any()
