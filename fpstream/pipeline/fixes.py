"""From tracks to the fixes that are published."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from msgspec import Struct

from fpstream.model.fixes import Fix, Point
from fpstream.model.geodesy import latitude_longitude
from fpstream.model.numeric import Mask, Records
from fpstream.model.observations import Transmissions
from fpstream.model.site import Origin
from fpstream.pipeline.devices import Device
from fpstream.pipeline.settings import Thinning
from fpstream.tracking.track import Tracked

# A millimetre or better; more digits only lengthen the payload.
DIGITS, DEGREE_DIGITS = 4, 8
_ROUNDED = "x_m", "y_m", "z_m", "z_sd_m", "vx", "vy", "raw_x_m", "raw_y_m", "r95_m", "crlb_m"


class Source(Struct, gc=False):
    """What fixes come from."""

    ap_ids: np.ndarray  # of str objects
    floors: Sequence[int]
    version: int
    method: str


def fixes_of(
    transmissions: Transmissions, tracked: Records, is_used: Mask, source: Source, epoch_s: float
) -> list[Fix | None]:
    """One for each transmission, with no zones yet. `is_used` goes by observation."""
    scans, floors, version, method = transmissions.scans, source.floors, source.version, source.method
    names = np.where(is_used, source.ap_ids[scans.ap], "").tolist()
    columns = zip(
        transmissions.devices,
        transmissions.timings["time_s"].tolist(),
        pairwise(scans.start.tolist()),
        tracked["found"].tolist(),
        tracked["floor_index"].tolist(),
        tracked["cov"].tolist(),
        (Tracked.floats(tracked, _ROUNDED).round(DIGITS) + 0.0).tolist(),  # which turns −0 into 0
        strict=True,
    )
    fixes: list[Fix | None] = []
    for device, time_s, (first, end), is_found, floor_index, (xx, xy, yy), rounded in columns:
        x, y, z, z_sd, vx, vy, raw_x, raw_y, r95_m, crlb_m = rounded
        fix = Fix(
            device=device,
            t=time_s + epoch_s,
            x=x,
            y=y,
            floor=floors[floor_index],
            crlb_m=None if math.isnan(crlb_m) else crlb_m,
            cov=((xx, xy), (xy, yy)),
            r95_m=r95_m,
            aps=[*filter(None, dict.fromkeys(names[first:end]))],
            map=version,
            method=method,
            vx=vx,
            vy=vy,
            raw=Point(raw_x, raw_y),
            zones=(),
            z=z,
            z_sd=z_sd,
        )
        fixes.append(fix if is_found else None)
    return fixes


def add_latitudes(fixes: list[Fix], origin: Origin) -> None:
    places = latitude_longitude(origin, np.reshape([(fix.x, fix.y) for fix in fixes], (-1, 2)))
    for fix, place in zip(fixes, places.round(DEGREE_DIGITS).tolist(), strict=True):
        fix.latitude, fix.longitude = place


def thinned(fixes: list[Fix], devices: list[Device], thinning: Thinning) -> list[Fix]:
    if not (thinning.min_interval_s or thinning.min_distance_m):
        return fixes
    news = []
    for fix, device in zip(fixes, devices, strict=True):
        if not device.last_sent or is_news(fix, device.last_sent, thinning):
            device.last_sent = fix
            news.append(fix)
    return news


def is_news(fix: Fix, last: Fix, thinning: Thinning) -> bool:
    is_too_soon = 0 <= fix.t - last.t < thinning.min_interval_s
    has_moved = math.hypot(fix.x - last.x, fix.y - last.y, fix.z - last.z) >= thinning.min_distance_m
    return not is_too_soon and (has_moved or fix.floor != last.floor or fix.zones != last.zones)
