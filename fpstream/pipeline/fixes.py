"""From tracks to the fixes that are published."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from msgspec import Struct

from fpstream.model.fixes import Fix, Point
from fpstream.model.geodesy import latitude_longitude
from fpstream.model.numeric import Mask
from fpstream.model.observations import Transmissions
from fpstream.model.site import Origin
from fpstream.pipeline.devices import Device
from fpstream.pipeline.settings import Thinning
from fpstream.tracking.track import Tracked

# A millimetre or better; more digits only lengthen the payload.
STEPS_A_METRE = 1e4
DEGREE_DIGITS = 8


class Source(Struct, gc=False):
    """What fixes come from."""

    ap_ids: np.ndarray  # of str objects
    floors: Sequence[int]
    version: int
    method: str


def fixes_of(
    transmissions: Transmissions, tracked: list[Tracked], is_used: Mask, source: Source, epoch_s: float
) -> list[Fix | None]:
    """One for each transmission, with no zones yet. `is_used` goes by observation."""
    scans = transmissions.scans
    names = np.where(is_used, source.ap_ids[scans.ap], "").tolist()
    aps = [[*filter(None, dict.fromkeys(names[first:end]))] for first, end in pairwise(scans.start.tolist())]
    times_s = transmissions.timings["time_s"].tolist()
    return [
        _fix(device, time_s + epoch_s, row, its_aps, source) if row.found else None
        for device, time_s, row, its_aps in zip(transmissions.devices, times_s, tracked, aps, strict=True)
    ]


def _fix(device: str, t: float, row: Tracked, aps: list[str], source: Source) -> Fix:
    xx, xy, yy = row.cov
    return Fix(
        device=device,
        t=t,
        x=_rounded(row.x_m),
        y=_rounded(row.y_m),
        floor=source.floors[row.floor_index],
        crlb_m=None if math.isnan(row.crlb_m) else _rounded(row.crlb_m),
        cov=((xx, xy), (xy, yy)),
        r95_m=_rounded(row.r95_m),
        aps=aps,
        map=source.version,
        method=source.method,
        vx=_rounded(row.vx),
        vy=_rounded(row.vy),
        raw=Point(_rounded(row.raw_x_m), _rounded(row.raw_y_m)),
        zones=(),
        z=_rounded(row.z_m),
        z_sd=_rounded(row.z_sd_m),
    )


def _rounded(metres: float) -> float:
    """At a third of the cost of `round` with digits."""
    return math.floor(metres * STEPS_A_METRE + 0.5) / STEPS_A_METRE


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
