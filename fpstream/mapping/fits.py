"""What a build has learned of each AP, in the config's terms."""

import numpy as np
from msgspec.structs import replace

from fpstream.direction.finder import errors_of
from fpstream.kinds import RSSI
from fpstream.kinds.angle.bearing import LEAST_DIRECT_SHARE
from fpstream.kinds.kind import ApFit, Mount
from fpstream.mapping.directions import configured_gains
from fpstream.mapping.echoes.reflectors import reflectors_of
from fpstream.mapping.knowledge import Known
from fpstream.mapping.learning import Learned
from fpstream.model.maths import wrap_deg
from fpstream.model.site import AccessPoint, Site

WELL_SEEN_PLACES, WELL_SEEN_TRAFFIC = 15, 200


def described(site: Site, learned: Learned, fits: tuple[ApFit, ...]) -> tuple[ApFit, ...]:
    """`site` is as configured, and `fits` are what the kinds' trends have said."""
    given, completed = configured_gains(site), []
    for n, (ap, fit) in enumerate(zip(site.aps, fits, strict=True)):
        known = learned.taught.knowledge.get(n, Known())
        now = learned.site.aps[n]
        mount = _mount(fit, ap, now, site.device_height_m)
        its = replace(fit, mount=mount and replace(mount, floor=_floor(ap, n, learned, known))).beside(ap)
        if known.gains is not None:
            phases_deg, gains_db = errors_of(known.gains * given.get(n, 1))
            its = replace(its, element_phases_deg=phases_deg, element_gains_db=gains_db)
        is_well_seen = fit.places >= WELL_SEEN_PLACES or known.traffic >= WELL_SEEN_TRAFFIC
        if is_well_seen and fit.direct_share is not None and fit.direct_share < LEAST_DIRECT_SHARE:
            its = replace(its, is_miswired=True)
        reflectors = reflectors_of(known.echoes) if known.echoes else ()
        completed.append(
            replace(
                its,
                traffic=known.traffic,
                reflectors=reflectors,
                has_changed=n in learned.changed,
                delay_images=len(known.delays.images) if known.delays else 0,
            )
        )
    return tuple(completed)


def _mount(fit: ApFit, configured: AccessPoint, now: AccessPoint, device_height_m: float) -> Mount | None:
    if not fit.mount:
        return Mount(_rounded(now.position)) if now.position and now.position != configured.position else None
    x, y, above_devices_m = fit.mount.position
    angles_deg = wrap_deg(np.array([fit.mount.heading_deg, fit.mount.tilt_deg, fit.mount.roll_deg]))
    return Mount(_rounded((x, y, above_devices_m + device_height_m)), *(angles_deg.round(1) + 0.0).tolist())


def _floor(ap: AccessPoint, number: int, learned: Learned, known: Known) -> int:
    """With no position in the config, that on which it is loudest."""
    if ap.position:
        return ap.floor
    if level := known.by_kind.get(RSSI.name):
        return int(level.path_loss.floor)
    survey, scans = learned.survey, learned.survey.scans
    is_its = (scans.ap == number) & ~np.isnan(scans.value)
    rssi_dbm = np.where(scans.is_of(RSSI.number), scans.value, -np.inf)[is_its]
    return int(survey.floor[scans.owner[is_its][rssi_dbm.argmax()]]) if is_its.any() else ap.floor


def _rounded(position: tuple[float, float, float]) -> tuple[float, float, float]:
    x, y, z = position
    return round(x, 2), round(y, 2), round(z, 2)
