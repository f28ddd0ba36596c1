"""Checks of the [[floor]] tables, and of what stands on them. They raise ValueError, as msgspec expects."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from fpstream.model.site import Bounds, Polygon, Site, Zone

SIDE_LIMITS_M = 0.5, 1e4


def check_polygon(corners: Polygon, name: str) -> None:
    import shapely  # noqa: PLC0415 - only a site with polygons pays for this import

    if not (polygon := shapely.Polygon(corners)).is_valid or polygon.area == 0:
        raise ValueError(f"{name} crosses itself or has no area. List its corners in order")


def has_credible_size(bounds: Bounds) -> bool:
    x_min, y_min, x_max, y_max = bounds
    shortest_m, longest_m = SIDE_LIMITS_M
    return all(shortest_m <= side_m <= longest_m for side_m in (x_max - x_min, y_max - y_min))


def around_the_outlines(site: Site) -> Bounds | None:
    """None unless every floor has one."""
    outlines = [floor.outline for floor in site.floors if floor.outline]
    if len(outlines) < len(site.floor_numbers):
        return None
    xs, ys = zip(*(corner for outline in outlines for corner in outline), strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def check_floors(site: Site, zones: Sequence[Zone]) -> None:
    if twice := [number for number, count in Counter(floor.number for floor in site.floors).items() if count > 1]:
        raise ValueError(f"two [[floor]] tables have number {twice[0]}. Merge them")
    elevations_m = sorted((floor.number, floor.elevation_m) for floor in site.floors if floor.elevation_m is not None)
    for (lower, lower_m), (upper, upper_m) in pairwise(elevations_m):
        if upper_m <= lower_m:
            raise ValueError(f"floor {upper} has an elevation_m no higher than floor {lower}'s. Number them upwards")
    numbers = site.floor_numbers
    if lost := next((zone for zone in zones if zone.floor not in numbers), None):
        raise ValueError(f'zone "{lost.id}" is on floor {lost.floor}, which has no [[floor]] table and no AP. Add one')
    _check_shapes(site)


def _check_shapes(site: Site) -> None:
    from fpstream.model.regions import regions_of  # noqa: PLC0415 - loads NumPy

    for floor in site.floors:
        if floor.outline:
            check_polygon(floor.outline, f"floor {floor.number}: outline")
        for number, corners in enumerate(floor.keep_out, 1):
            check_polygon(corners, f"floor {floor.number}: keep_out area {number}")
    if site.bounds and not has_credible_size(site.bounds):
        raise ValueError("the floors' outlines must be in metres, and span 0.5 m to 10 km a side. Correct them")
    for number, region in regions_of(site).items():
        if region.is_empty:
            raise ValueError(f"floor {number}: nothing is left within its outline and the bounds, outside its keep_out")
