"""The site as the page draws it."""

from pathlib import Path
from typing import Any

from fpstream.config.schema import Config, FloorPlan
from fpstream.kinds.kind import ApFit
from fpstream.model.antenna import line_axis
from fpstream.model.building import Building
from fpstream.model.site import AccessPoint, Bounds
from fpstream.radiomap.map import RadioMap
from fpstream.wire import adapters

BLANK_BOUNDS = 0.0, 0.0, 20.0, 20.0  # until anything says where the site is


def site_of(config: Config, radio_map: RadioMap | None) -> dict[str, Any]:
    site, building = config.site, Building.of(config.site)
    bounds, floors = site.bounds, set(site.floor_numbers)
    floors |= {zone.floor for zone in config.zones} | {plan.floor for plan in config.plans}
    if radio_map:
        grid = radio_map.header.grid
        bounds, floors = bounds or grid.bounds, floors | set(grid.floors)
    bounds = bounds or next((plan.bounds for plan in config.plans if plan.bounds), BLANK_BOUNDS)
    fits = radio_map.header.fits if radio_map else (ApFit(),) * len(config.aps)
    return {
        "bounds": bounds,
        "floors": [
            {"number": floor, "elevation_m": float(building.elevation_m(floor)), "storey": int(building.storey(floor))}
            for floor in sorted(floors)
        ],
        "device_height_m": site.device_height_m,
        "settling_s": adapters.smoothing_s(config),
        "has_history": config.history is not None,
        "aps": [_ap(ap, fit) for ap, fit in zip(config.aps, fits, strict=True)],
        "zones": config.zones,
        "outlines": config.floors,
        "plans": [_plan(plan, bounds) for plan in config.plans],
    }


def _ap(configured: AccessPoint, fit: ApFit) -> dict[str, Any]:
    ap = fit.applied_to(configured) if configured.position or not fit.places else configured
    return {
        "id": ap.id,
        "at": ap.position,
        "heading": ap.heading_deg,
        "floor": ap.floor,
        "is_line": line_axis(ap.array) is not None,
        "reflectors": fit.reflectors,
        "range_offset_m": fit.range_offset_m or 0.0,
    }


def _plan(plan: FloorPlan, bounds: Bounds) -> dict[str, Any]:
    """Its `version` tells the page when to fetch the image anew."""
    path = Path(plan.image)
    shown = {"floor": plan.floor, "bounds": plan.bounds or bounds, "name": path.name}
    try:
        with path.open("rb"):
            status = path.stat()
    except OSError as error:
        return shown | {"error": error.strerror}
    return shown | {"version": f"{path.name} {status.st_ino} {status.st_mtime_ns} {status.st_size}"}
