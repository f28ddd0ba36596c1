"""Devices that walk about a scene, at random or as they are told."""

import re
from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from fpsim import plane
from fpsim.floors import MARGIN_M, is_walkable
from fpsim.plane import Real
from fpsim.routes import Route, Step
from fpsim.scene import ID_PATTERN, Scene, SceneError

TRIES = 1000  # to find a place on a floor
TRAIL = 1000  # moments whose positions are remembered

Devices = int | Sequence[str]  # how many, or their ids


class _Step(NamedTuple):
    time_s: float
    xy: Real


def _ids_of(devices: Devices, name: str) -> list[str]:
    ids = [f"{name}{n}" for n in range(1, devices + 1)] if isinstance(devices, int) else list(devices)
    if isinstance(devices, str) or len(set(ids)) < len(ids) or not all(re.fullmatch(ID_PATTERN, its) for its in ids):
        raise SceneError(f"devices must be a number, or a list of different ids that match {ID_PATTERN}")
    return ids


class Crowd:
    """`xy`, `z`, `floor`, `speed_m_s` and `offset_db` hold one entry a device, and tests may change them."""

    def __init__(self, scene: Scene, devices: Devices, name: str) -> None:
        self.scene, self.time_s = scene, 0.0
        self.devices = _ids_of(devices, name)
        count = len(self.devices)
        self._rng = np.random.default_rng([scene.seed, 4])
        self._trail: deque[_Step] = deque(maxlen=TRAIL)
        self._routes: dict[int, Route] = {}
        self.xy, self._goal = self.random_points(count), self.random_points(count)
        self._other_end: dict[int, Real] = {}  # of the devices that pace
        self.floor = self._rng.choice(scene.floors, count)
        if scene.floor_tables:
            self.scatter()
            self._goal = self._random_places(np.ones(count, bool))
        self.z = np.full(count, scene.device_height_m)
        self.speed_m_s = np.full(count, scene.speed_m_s)
        self.offset_db = np.zeros(count)

    def row(self, device: str) -> int:
        """Its entry in the arrays."""
        if device not in self.devices:
            raise SceneError(f"there is no device {device!r}. There are {', '.join(self.devices[:8])}")
        return self.devices.index(device)

    def route(self, device: str, *steps: Step, speed_m_s: float | None = None, repeat: bool = False) -> float:
        """Put a device at the first place, and have it go straight to each next one. Returns how long that takes.

        A step is (x, y), (x, y, floor), or the seconds to wait. At the end the device stays, unless it is to repeat.
        """
        row, speed_m_s = self.row(device), self.scene.speed_m_s if speed_m_s is None else speed_m_s
        route = Route.of(self.scene, steps, speed_m_s, int(self.floor[row]), self.time_s, repeats=repeat)
        self._routes[row], self.speed_m_s[row] = route, 0.0
        self._follow_routes()
        return route.lasts_s

    def random_points(self, count: int, floor: int = 0) -> Real:
        xy, is_wanting = np.empty((count, 2)), np.ones(count, bool)
        for _ in range(TRIES):
            drawn = self._rng.uniform(MARGIN_M, np.subtract(self.scene.size_m, MARGIN_M), (int(is_wanting.sum()), 2))
            xy[is_wanting] = drawn + self.scene.corner_m
            is_wanting[is_wanting] = ~is_walkable(self.scene, xy[is_wanting], floor)
            if not is_wanting.any():
                return xy
        raise SceneError(f"floor {floor} has next to no room to walk in")

    def scatter(self) -> None:
        """Put each device somewhere else on its floor."""
        self.xy = self._random_places(np.ones(len(self.devices), bool))

    def grid_points(self, count: int, floor: int = 0) -> Real:
        """An even grid with about `count` points in the room, less those where nobody can be, in random order."""
        width, depth = self.scene.size_m
        if outline := self.scene.outline:
            xs, ys = np.transpose(outline)
            count = round(count * width * depth / abs(xs @ np.roll(ys, 1) - ys @ np.roll(xs, 1)) * 2)
        columns = max(round((count * width / depth) ** 0.5), 1)
        columns = next((n for n in (columns, columns - 1, columns + 1) if n and count % n == 0), columns)
        rows = max(round(count / columns), 1)
        x, y = np.meshgrid((np.arange(columns) + 0.5) * width / columns, (np.arange(rows) + 0.5) * depth / rows)
        xy = np.column_stack([x.ravel(), y.ravel()]) + self.scene.corner_m
        return self._rng.permutation(xy[is_walkable(self.scene, xy, floor)])

    def pace(self, device: int | str, start: Real, end: Real) -> None:
        """Have one device, by its id or its row, walk to and fro."""
        device = self.row(device) if isinstance(device, str) else device
        if self._routes.pop(device, None) or not self.speed_m_s[device]:
            self.speed_m_s[device] = self.scene.speed_m_s
        self.xy[device], self._goal[device], self._other_end[device] = start, end, np.array(start, float)

    def truth(self) -> dict[str, tuple[float, float]]:
        return {device: (x, y) for device, (x, y) in zip(self.devices, self.xy.tolist(), strict=True)}

    def where(self, time_s: float) -> Real:
        """(devices, 2) positions at an earlier time, between those that messages were made at."""
        if not self._trail or time_s > self._trail[-1].time_s:
            return self.xy
        index = bisect_left(self._trail, time_s, key=attrgetter("time_s"))
        before, after = self._trail[max(index - 1, 0)], self._trail[index]
        share = (time_s - before.time_s) / (after.time_s - before.time_s) if index else 0.0
        return before.xy + share * (after.xy - before.xy)

    def _random_places(self, chosen: plane.Mask) -> Real:
        """For those devices, each on its own floor."""
        xy, floor = self.random_points(int(chosen.sum())), self.floor[chosen]
        for table in self.scene.floor_tables:
            xy[floor == table.number] = self.random_points(int((floor == table.number).sum()), table.number)
        return xy

    def _move(self, seconds: float) -> None:
        """Walk each device towards its goal, and give it a new one on arrival."""
        self.time_s += seconds
        for floor in self.scene.floors:  # whoever would walk through a wall picks another goal, and meanwhile waits
            if edges := self.scene.edges(floor):
                is_barred = (self.floor == floor) & (plane.crossings(self.xy, self._goal, edges) > 0)
                self._goal[is_barred] = self.xy[is_barred]
        gap = self._goal - self.xy
        distance, reach = np.linalg.norm(gap, axis=1), self.speed_m_s * seconds
        self.xy += gap * np.minimum(reach / (distance + 1e-12), 1)[:, None]
        self._goal[distance <= reach] = self._random_places(distance <= reach)
        for device in self._other_end.keys() & set(np.flatnonzero(distance <= reach).tolist()):
            self._goal[device], self._other_end[device] = self._other_end[device], self.xy[device].copy()
        self._follow_routes()

    def _follow_routes(self) -> None:
        for row, route in list(self._routes.items()):
            stop = route.at(self.time_s)
            self.xy[row], self.floor[row] = (stop.x, stop.y), stop.floor
            if route.is_over(self.time_s):
                del self._routes[row]

    def _remember(self) -> None:
        if self._trail and (self._trail[-1].xy.shape != self.xy.shape):
            self._trail.clear()
        self._trail.append(_Step(self.time_s, self.xy.copy()))
