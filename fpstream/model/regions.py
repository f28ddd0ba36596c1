"""Where on each floor one can be: within its outline, and outside its keep-out areas."""

from functools import lru_cache

import numpy as np

from fpstream.model.limits import MAX_COORDINATE_M
from fpstream.model.numeric import Index, Mask, Real
from fpstream.model.site import EVERYWHERE, Bounds, FloorTable, Site

WALL_M = 1.0  # a survey place may lie this far outside, since neither it nor the drawing is exact
INSET_M = 0.01  # a point that is moved onto a floor lands this far from the edge, so that rounding keeps it there
_UNBOUNDED: Bounds = -MAX_COORDINATE_M, -MAX_COORDINATE_M, MAX_COORDINATE_M, MAX_COORDINATE_M


class Region:
    """Of one floor."""

    def __init__(self, floor: FloorTable, bounds: Bounds | None) -> None:
        import shapely  # noqa: PLC0415 - only a site with outlines pays for this import

        self._shapely = shapely
        self.outline: shapely.Geometry = shapely.box(*(bounds or _UNBOUNDED))
        if floor.outline:
            self.outline &= shapely.Polygon(floor.outline)
        self.area = self.outline - shapely.union_all([shapely.Polygon(corners) for corners in floor.keep_out])
        self._inset = self.area.buffer(-INSET_M, join_style="mitre")
        shapely.prepare([self.outline, self.area])

    @property
    def is_empty(self) -> bool:
        return bool(self._inset.is_empty)

    def holds(self, xy: Real, margin_m: float = 0.0) -> Mask:
        """Of points (..., 2). A negative margin keeps that far from the edges."""
        area = self.area.buffer(margin_m) if margin_m else self.area
        return np.asarray(self._shapely.intersects_xy(area, xy[..., 0], xy[..., 1]))

    def is_near(self, xy: Real, within_m: float) -> Mask:
        return np.asarray(self._shapely.dwithin(self.area, self._shapely.points(xy), within_m))

    def along_the_walls(self, count: int, off_m: float) -> tuple[Real, Real]:
        """Points (N, 2) spread along the outline and that far inside it, and the way inward at each."""
        shapely = self._shapely
        if (inner := self.outline.buffer(-off_m, join_style="mitre").boundary).is_empty:
            return np.empty((0, 2)), np.empty((0, 2))
        points = shapely.line_interpolate_point(inner, (np.arange(count) + 0.5) / count, normalized=True)
        ends = shapely.get_coordinates(shapely.shortest_line(self.outline.boundary, points))
        return ends[1::2], ends[1::2] - ends[::2]

    def nearest(self, xy: Real) -> Real:
        """(N, 2) the points of the region that are nearest to some outside it."""
        ways = self._shapely.shortest_line(self._inset, self._shapely.points(xy))
        return np.asarray(self._shapely.get_coordinates(ways)[::2])


@lru_cache(8)
def _regions(floors: tuple[FloorTable, ...], bounds: Bounds | None) -> dict[int, Region]:
    return {floor.number: Region(floor, bounds) for floor in floors if floor.outline or floor.keep_out}


def regions_of(site: Site) -> dict[int, Region]:
    """By floor, for those with an outline or a keep-out area."""
    return _regions(site.floors, site.bounds)


def are_in_bounds(site: Site, xy: Real, margin_m: float) -> Mask:
    """Of points (..., 2), give or take that much."""
    low, high = np.reshape(site.bounds or EVERYWHERE, (2, 2))
    return np.asarray(((low - margin_m <= xy) & (xy <= high + margin_m)).all(axis=-1))


def are_credible(site: Site, xy: Real, floor: Index) -> Mask:
    """Of survey places (N, 2): on a floor that exists, and where one can be on it, give or take a wall."""
    is_credible = are_in_bounds(site, xy, WALL_M)
    if site.floors:
        is_credible &= np.isin(floor, site.floor_numbers)
    for number, region in regions_of(site).items():
        if (is_on_it := floor == number).any():
            is_credible[is_on_it] &= region.is_near(xy[is_on_it], WALL_M)
    return is_credible


def why_no_floor(site: Site, floor: int) -> str | None:
    if site.floors and floor not in site.floor_numbers:
        return f"there is no floor {floor}. The config has {', '.join(map(str, site.floor_numbers))}"
    return None


def why_not_credible(site: Site, x: float, y: float, floor: int) -> str | None:
    """`are_credible` for one place, in words."""
    if cause := why_no_floor(site, floor):
        return cause
    if not site.admits(x, y, WALL_M):
        return f"({x:g}, {y:g}) is outside the site's bounds {list(site.bounds or ())}"
    if (region := regions_of(site).get(floor)) and not region.is_near(np.array([x, y]), WALL_M):
        return f"({x:g}, {y:g}) is outside the outline of floor {floor}, or in one of its keep-out areas"
    return None
