"""Fixes as omlox locations, in the site's own coordinates."""

import math
from datetime import UTC, datetime
from typing import Any

import msgspec

from fpstream.config.schema import Omlox
from fpstream.model.fixes import Fix
from fpstream.model.site import Origin


def location_of(fix: Fix, settings: Omlox, origin: Origin | None) -> bytes:
    """A course counts from north, which only a site with an origin knows."""
    location: dict[str, Any] = {
        "position": {"type": "Point", "coordinates": (fix.x, fix.y, fix.z)},
        "source": settings.source,
        "provider_type": settings.provider_type,
        "provider_id": fix.device,
        "crs": "local",
        "elevation_ref": "floor",
        "floor": fix.floor,
        "accuracy": fix.r95_m,
        "speed": round(math.hypot(fix.vx, fix.vy), 2),
        "timestamp_generated": datetime.fromtimestamp(round(fix.t, 3), UTC),
    }
    if origin and location["speed"]:
        location["course"] = round(90 - origin.rotation_deg - math.degrees(math.atan2(fix.vy, fix.vx))) % 360
    if properties := {key: value for key, value in (("name", fix.name), ("kind", fix.kind)) if value}:
        location["properties"] = properties
    return msgspec.json.encode(location)
