"""Where devices can walk on each floor, and the decks between them and an AP."""

from typing import Any

import numpy as np

from fpsim import plane
from fpsim.plane import Mask, Real
from fpsim.scene import Ap, Scene

MARGIN_M = 0.5  # kept from walls and racks


def is_walkable(scene: Scene, xy: Real, floor: int) -> Mask:
    edges = scene.edges(floor)
    return plane.is_within(xy, edges, MARGIN_M) if edges else np.ones(len(xy), bool)


def elevations_m(scene: Scene, floor: Any) -> Real:
    """Of a floor's number, or of an array of them."""
    elevations: Real = np.asarray(floor) * scene.floor_height_m
    for table in scene.floor_tables:
        if table.elevation_m is not None:
            elevations = np.where(floor == table.number, table.elevation_m, elevations)
    return elevations


def decks_between(scene: Scene, ap: Ap, xy: Real, floor: Any, z: Any) -> Real:
    """How many the direct path of each device passes through. A floor with an outline has none beyond it."""
    decks: Real = np.abs(np.broadcast_to(floor, len(xy)) - ap.floor).astype(float)
    ap_m, device_m = elevations_m(scene, ap.floor) + ap.position[2], elevations_m(scene, floor) + z
    for table in scene.floor_tables:
        if table.outline and table.number > scene.floors[0]:
            decks -= (np.minimum(floor, ap.floor) < table.number) & (table.number <= np.maximum(floor, ap.floor))
            share = np.broadcast_to((elevations_m(scene, table.number) - ap_m) / (device_m - ap_m + 1e-9), len(xy))
            passing = ap.position[:2] + share[:, None] * (xy - ap.position[:2])
            decks += (share > 0) & (share < 1) & plane.is_within(passing, table.outer_edges, 0.0)
    return decks
