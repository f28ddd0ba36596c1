"""The chance that a device is in each zone near it: the share of a fixed set of points, spread as its ellipse is.

The points that a zone holds are a bit mask, so the masks also show which zones overlap there and which compete.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import shapely

from fpstream.model.matrix import Symmetric, determinant, eigenvalues
from fpstream.model.numeric import Index, Real
from fpstream.model.site import EVERYWHERE, Bounds, Zone
from fpstream.pipeline.rest import Rest

POINTS = 64
ALL = (1 << POINTS) - 1
EDGE_M = 0.3  # no edge is drawn more exactly, nor is a device a point: this widens every ellipse,
EDGE_SHARE = 0.25  # but by no more than this share of the way from a small zone's edge to its middle
SURELY_SAMPLED = 1.0  # a zone of this many times an ellipse's 2π σ₁ σ₂ cannot hide between its points
LEAST_ON_SITE = 14  # points, nearly as many as in a corner: with fewer, the device is probably in no zone at all
HOPELESS = 0.02  # a zone that could not get more than this chance is not looked at


def _standard_points() -> Real:
    """(POINTS, 2) of equal weight under a standard Gaussian: a sunflower's spiral."""
    radius = np.sqrt(-2 * np.log1p(-(np.arange(POINTS) + 0.5) / POINTS))
    angle = np.arange(POINTS) * math.pi * (3 - math.sqrt(5))
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])


_STANDARD = _standard_points()
# Their heights, in an order that has nothing to do with the spiral's.
_STANDARD_Z = np.array([NormalDist().inv_cdf((n * 19 % POINTS + 0.5) / POINTS) for n in range(POINTS)])
_ANY_HEIGHT = -math.inf, math.inf
_REACH = float(np.hypot(*_STANDARD.T).max())


def reach_m(cov: Symmetric) -> float:
    """No point of an ellipse is further from its centre."""
    return _REACH * math.sqrt(cov.xx + cov.yy + EDGE_M**2)


class Chance(NamedTuple):
    points: int  # that the zone holds
    best: float  # the share that it would hold if the device stood in its middle


class Chances(NamedTuple):
    by_zone: dict[str, Chance]
    on_site: int  # the points within the site's bounds


class ZoneIndex:
    def __init__(self, zones: Sequence[Zone], bounds: Bounds | None) -> None:
        self._ids = [zone.id for zone in zones]
        self._numbers = {zone.id: number for number, zone in enumerate(zones)}
        self._floor_of = [zone.floor for zone in zones]
        self._bounds = bounds or EVERYWHERE
        self._polygons = np.array([shapely.polygons(np.array(zone.polygon)) for zone in zones], object)
        shapely.prepare(self._polygons)
        self._area_m2 = shapely.area(self._polygons)
        self._edge_m = np.minimum(EDGE_SHARE * 2 * self._area_m2 / shapely.length(self._polygons), EDGE_M)
        on_floor = defaultdict(list)
        for number, zone in enumerate(zones):
            on_floor[zone.floor].append(number)
        self._floors = {floor: (shapely.STRtree(self._polygons[its]), np.array(its)) for floor, its in on_floor.items()}
        self._heights_m = np.reshape([zone.height_m or _ANY_HEIGHT for zone in zones], (-1, 2))
        has_heights = np.isfinite(self._heights_m[:, 0])
        self._any_has_heights = has_heights.any()
        edges = np.where(has_heights, self._polygons, shapely.boundary(self._polygons))  # its top is an edge too
        self._edges = {floor: shapely.STRtree(edges[its]) for floor, its in on_floor.items()}

    def chances(self, rests: Sequence[Rest], covs: Sequence[Symmetric]) -> dict[int, Chances]:
        """By row, for those with a zone near. Each has its fix's ellipse, about the place where it rests."""
        x, y, floor = np.array([(rest.x, rest.y, rest.floor) for rest in rests]).T
        xx, xy, yy = np.array(covs).T
        row, zone = self._near(x, y, _REACH * np.sqrt(xx + EDGE_M**2), _REACH * np.sqrt(yy + EDGE_M**2), floor)
        if not len(row):
            return {}
        edge_m = np.full(len(x), EDGE_M)
        np.minimum.at(edge_m, row, self._edge_m[zone])

        # The widened covariance's Cholesky factor is [[a, 0], [b, c]].
        a = np.sqrt(xx + edge_m**2)
        b = xy / a
        c = np.sqrt(yy + edge_m**2 - b * b)
        best = -np.expm1(-self._area_m2[zone] / (2 * math.pi * a[row] * c[row]))  # as if the zone were round
        row, zone, best = row[best > HOPELESS], zone[best > HOPELESS], best[best > HOPELESS]
        u, v = _STANDARD.T
        point_x = x[row, None] + a[row, None] * u
        point_y = y[row, None] + b[row, None] * u + c[row, None] * v
        x_min, y_min, x_max, y_max = self._bounds
        on_site = (x_min <= point_x) & (point_x <= x_max) & (y_min <= point_y) & (point_y <= y_max)
        inside = shapely.contains_xy(self._polygons[zone, None], point_x, point_y) & on_site

        if self._any_has_heights:
            z, z_sd = np.array([(rest.z, rest.z_sd) for rest in rests]).T
            point_z = np.maximum(z[row, None] + z_sd[row, None] * _STANDARD_Z, 0)
            inside &= (self._heights_m[zone, :1] <= point_z) & (point_z <= self._heights_m[zone, 1:])
        found: dict[int, Chances] = {}
        pairs = zip(row.tolist(), zone.tolist(), _masks(inside), best.tolist(), _masks(on_site), strict=True)
        for its_row, its_zone, points, its_best, its_site in pairs:
            if points and its_site.bit_count() >= LEAST_ON_SITE:
                found.setdefault(its_row, Chances({}, its_site)).by_zone[self._ids[its_zone]] = Chance(points, its_best)
        return found

    def room_m(self, rest: Rest) -> float:
        """The distance to the nearest edge."""
        if rest.floor not in self._edges:
            return math.inf
        _, (distance_m,) = self._edges[rest.floor].query_nearest(
            shapely.points(rest.x, rest.y), return_distance=True, all_matches=False
        )
        return float(distance_m)

    def rules_out(self, zone: str, rest: Rest, cov: Symmetric) -> bool:
        """For a zone that holds none of the points: whether that is because it is far, and not just small."""
        number = self._numbers[zone]
        area_m2 = 2 * math.pi * math.sqrt(determinant(cov))
        if self._floor_of[number] != rest.floor or self._area_m2[number] > area_m2 * SURELY_SAMPLED:
            return True
        lowest_m, highest_m = self._heights_m[number]
        if not lowest_m - _REACH * rest.z_sd < rest.z < highest_m + _REACH * rest.z_sd:
            return True
        _, major = eigenvalues(cov)
        return bool(self._polygons[number].distance(shapely.Point(rest.x, rest.y)) > _REACH * math.sqrt(major))

    def _near(self, x: Real, y: Real, reach_x: Real, reach_y: Real, floor: Real) -> tuple[Index, Index]:
        """The rows and the zones whose boxes meet."""
        boxes = shapely.box(x - reach_x, y - reach_y, x + reach_x, y + reach_y)
        rows, zones = [np.empty(0, int)], [np.empty(0, int)]
        for number in self._floors.keys() & set(floor.tolist()):
            tree, its_zones = self._floors[number]
            here = np.flatnonzero(floor == number)
            box, polygon = tree.query(boxes[here])
            rows.append(here[box])
            zones.append(its_zones[polygon])
        return np.concatenate(rows), np.concatenate(zones)


def _masks(is_set: np.ndarray) -> list[int]:
    masks: list[int] = np.packbits(is_set, axis=1).view(np.uint64).ravel().tolist()
    return masks
