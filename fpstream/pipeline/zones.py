"""Enter and exit events. A device changes sides only once its fix is clear of the edge by its own uncertainty."""

import math

import numpy as np
import shapely

from fpstream.model.fixes import Event, Fix
from fpstream.model.site import Zone
from fpstream.pipeline.devices import Device

MARGIN_R95, MARGIN_M = 1.3, 0.15  # about three and a half standard deviations, and a hand's breadth
CLEAR = 1.5  # this many margins past the edge needs no confirmation
CONFIRMATIONS = 3  # fixes in a row: more than a pair of outliers
SMALL_ZONE = 0.75  # of its deepest point: the margin stops there, or poor fixes could never enter a small zone
PATIENCE_POWER = 3  # a margin that was cut short is made up for by waiting longer, by this power of the shortfall


class Zones:
    def __init__(self, zones: tuple[Zone, ...]) -> None:
        self._zones = zones
        self._number = {zone.id: n for n, zone in enumerate(zones)}
        polygons = np.array([shapely.Polygon(zone.polygon) for zone in zones], object)
        self._edges = shapely.boundary(polygons)
        self._tree = shapely.STRtree(polygons)
        deepest_m = shapely.length(shapely.maximum_inscribed_circle(polygons)).tolist()
        self._deepest_m: dict[str, float] = dict(zip(self._number, deepest_m, strict=True))

    def update(self, fixes: list[Fix], devices: list[Device]) -> list[Event]:
        """Also writes into each fix the zones that it is in."""
        if not fixes or not (self._zones or any(device.zones for device in devices)):
            return []
        points = shapely.points([(fix.x, fix.y) for fix in fixes])
        events = []
        for fix, device, point, within in zip(fixes, devices, points, self._depths_m(fixes, points), strict=True):
            if within or device.zones or device.crossing:
                left = {zone: self._outside_m(zone, fix, point) for zone in device.zones if zone not in within}
                entered = {zone: depth_m for zone, depth_m in within.items() if zone not in device.zones}
                events += self._cross(device, left | entered, fix)
                fix.zones = device.zones
        return events

    def _depths_m(self, fixes: list[Fix], points: np.ndarray) -> list[dict[str, float]]:
        """For each fix, how far it is inside each zone that it lies in."""
        rows, numbers = self._tree.query(points, "intersects")
        depths_m = shapely.distance(points[rows], self._edges[numbers]).tolist() if len(rows) else []
        within: list[dict[str, float]] = [{} for _ in fixes]
        for row, number, depth_m in zip(rows.tolist(), numbers.tolist(), depths_m, strict=True):
            if (zone := self._zones[number]).floor == fixes[row].floor:
                within[row][zone.id] = depth_m
        return within

    def _outside_m(self, zone: str, fix: Fix, point: shapely.Point) -> float:
        """Infinite for a zone on another floor, and for one that a reload has removed."""
        number = self._number.get(zone)
        if number is None or self._zones[number].floor != fix.floor:
            return math.inf
        return float(self._edges[number].distance(point))

    def _cross(self, device: Device, beyond_m: dict[str, float], fix: Fix) -> list[Event]:
        """`beyond_m` holds how far the fix is past the edge of each zone whose other side the device is on."""
        margin_m = MARGIN_R95 * fix.r95_m + MARGIN_M
        events, crossing = [], {}
        for zone, distance_m in beyond_m.items():
            if distance_m <= min(margin_m, SMALL_ZONE * self._deepest_m.get(zone, 0)):
                continue
            count = device.crossing.get(zone, 0) + 1
            needed = CONFIRMATIONS * max(margin_m / distance_m, 1) ** PATIENCE_POWER
            if distance_m <= CLEAR * margin_m and count < needed:
                crossing[zone] = count
            elif zone in device.zones:
                device.zones = tuple(other for other in device.zones if other != zone)
                events.append(Event(device.id, fix.t, "exit", zone))
            else:
                device.zones += (zone,)
                events.append(Event(device.id, fix.t, "enter", zone))
        device.crossing = crossing
        return events
