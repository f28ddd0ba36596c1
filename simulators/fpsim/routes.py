"""A scripted way for one device."""

import math
from bisect import bisect_right
from collections.abc import Sequence, Sized
from numbers import Real
from operator import attrgetter
from typing import NamedTuple, Self

from fpsim.scene import Scene, SceneError

Step = float | Sequence[float]  # seconds to wait; or (x, y), or (x, y, floor), to go to


class Stop(NamedTuple):
    after_s: float
    x: float
    y: float
    floor: int


class Route(NamedTuple):
    start_s: float
    stops: list[Stop]
    repeats: bool

    @classmethod
    def of(
        cls, scene: Scene, steps: Sequence[Step], speed_m_s: float, floor: int, start_s: float, *, repeats: bool
    ) -> Self:
        """It begins at its first place. One that repeats walks back to that."""
        if not steps or isinstance(steps[0], Real) or not speed_m_s > 0:
            raise SceneError("a route starts with a place, such as (2, 3), and needs a speed above 0")
        stops = [_stop_at(scene, steps[0], floor)]
        way_back = [stops[0][1:]] if repeats else []
        for step in [*steps[1:], *way_back]:
            last = stops[-1]
            if isinstance(step, Real):
                stop = last._replace(after_s=last.after_s + float(step))
            else:
                stop = _stop_at(scene, step, last.floor)
                stop = stop._replace(after_s=last.after_s + math.hypot(stop.x - last.x, stop.y - last.y) / speed_m_s)
            if not stop.after_s >= last.after_s:
                raise SceneError(f"a route cannot wait for {step} s")
            stops.append(stop)
        return cls(start_s, stops, repeats and stops[-1].after_s > 0)

    @property
    def lasts_s(self) -> float:
        return self.stops[-1].after_s

    def is_over(self, time_s: float) -> bool:
        return not self.repeats and time_s >= self.start_s + self.lasts_s

    def at(self, time_s: float) -> Stop:
        """The floor changes on arrival."""
        after_s = (time_s - self.start_s) % self.lasts_s if self.repeats else time_s - self.start_s
        if (ahead := bisect_right(self.stops, after_s, key=attrgetter("after_s"))) == len(self.stops):
            return self.stops[-1]
        last, goal = self.stops[ahead - 1], self.stops[ahead]
        share = (after_s - last.after_s) / (goal.after_s - last.after_s)
        return Stop(after_s, last.x + share * (goal.x - last.x), last.y + share * (goal.y - last.y), last.floor)


def _stop_at(scene: Scene, place: Step, floor: int) -> Stop:
    if not isinstance(place, Sized) or len(place) not in (2, 3) or not all(isinstance(its, Real) for its in place):
        raise SceneError(f"{place!r} is not a step of a route. Give each by itself: (x, y), (x, y, floor) or seconds")
    stop = Stop(0.0, float(place[0]), float(place[1]), int(place[2]) if len(place) == 3 else floor)
    if stop.floor not in scene.floors:
        raise SceneError(f"a route goes to floor {stop.floor}, and the scene has {scene.floors}")
    return stop
