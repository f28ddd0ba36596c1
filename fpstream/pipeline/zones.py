"""Enter and exit events. A device changes sides only once its fix is clear of the edge by its own uncertainty."""

import numpy as np
import shapely

from fpstream.model.records import Event, Fix
from fpstream.model.site import Zone
from fpstream.pipeline.devices import Device

MARGIN_R95, MARGIN_M = 1.3, 0.15  # about three and a half standard deviations, and a hand's breadth
CLEAR = 1.5  # this many margins past the edge needs no confirmation
CONFIRMATIONS = 3
SMALL_ZONE = 0.75  # of its deepest point: the margin stops there, or poor fixes could never enter a small zone


class Zones:
    def __init__(self, zones: tuple[Zone, ...]) -> None:
        self._ids = [zone.id for zone in zones]
        self._floors = [zone.floor for zone in zones]
        self._polygons = np.array([shapely.Polygon(zone.polygon) for zone in zones], object)
        self._edges = shapely.boundary(self._polygons)
        self._deepest_m = dict(
            zip(self._ids, shapely.length(shapely.maximum_inscribed_circle(self._polygons)), strict=True)
        )
        self._number = {zone: n for n, zone in enumerate(self._ids)}
        self._tree = shapely.STRtree(self._polygons)

    def update(self, fixes: list[Fix], devices: list[Device]) -> list[Event]:
        """Also writes into each fix the zones that it is in."""
        points = shapely.points([(fix.x, fix.y) for fix in fixes])
        rows, zones = self._tree.query(points, "intersects")
        inside: list[dict[str, float]] = [{} for _ in devices]
        depths = shapely.distance(points[rows], self._edges[zones]).tolist() if len(rows) else []
        for row, zone, depth_m in zip(rows.tolist(), zones.tolist(), depths, strict=True):
            if self._floors[zone] == fixes[row].floor:
                inside[row][self._ids[zone]] = depth_m
        events = []
        for row, (fix, device, within) in enumerate(zip(fixes, devices, inside, strict=True)):
            if within or device.zones or device.crossing:
                beyond = {zone: depth_m for zone, depth_m in within.items() if zone not in device.zones}
                for zone in device.zones:
                    if zone not in within:
                        number = self._number.get(zone)
                        gone = number is None or self._floors[number] != fix.floor
                        beyond[zone] = np.inf if gone else self._edges[number].distance(points[row])
                events += self._cross(device, beyond, fix.t, MARGIN_R95 * fix.r95_m + MARGIN_M)
                fix.zones = device.zones
        return events

    def _cross(self, device: Device, beyond: dict[str, float], t: float, margin_m: float) -> list[Event]:
        """`beyond` holds how far the fix is past the edge of each zone whose other side the device is on."""
        events, crossing = [], {}
        for zone, distance_m in sorted(beyond.items(), key=lambda item: item[0] not in device.zones):
            if distance_m > min(margin_m, SMALL_ZONE * self._deepest_m.get(zone, 0)):
                crossing[zone] = device.crossing.get(zone, 0) + 1
                # A margin that was cut short is made up for by waiting longer.
                needed = CONFIRMATIONS * max(margin_m / distance_m, 1) ** 3
                if distance_m > CLEAR * margin_m or crossing[zone] >= needed:
                    del crossing[zone]
                    leaving = zone in device.zones
                    device.zones = tuple(z for z in device.zones if z != zone) if leaving else (*device.zones, zone)
                    events.append(Event(device.id, t, "exit" if leaving else "enter", zone))
        device.crossing = crossing
        return events
