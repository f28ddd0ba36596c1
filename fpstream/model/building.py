"""How high each floor lies, and which floors are open to each other."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from fpstream.model.limits import MAX_FLOOR
from fpstream.model.numeric import Index, Real
from fpstream.model.site import Site

USUAL_STOREY_M = 3.5
HEADROOM_M = 1.0  # over a mezzanine; an AP that is less far above a floor was measured carelessly
_NUMBERS = np.arange(-MAX_FLOOR, MAX_FLOOR + 1)


class Building(NamedTuple):
    """A mezzanine is a floor that lies lower than an AP of the hall beneath it. The two are one storey."""

    elevations_m: Real  # both have an entry for every floor's number, from the lowest
    storeys: Index

    @classmethod
    def of(cls, site: Site) -> Self:
        elevations_m = {floor.number: floor.elevation_m for floor in site.floors if floor.elevation_m is not None}
        every_m = _with_usual_storeys(elevations_m)
        highest_m = np.full(len(_NUMBERS), -np.inf)
        for ap in site.aps if elevations_m else ():
            if ap.position:
                at = ap.floor + MAX_FLOOR
                highest_m[at] = max(highest_m[at], every_m[at] + ap.position[2])
        highest_below_m = np.append(-np.inf, np.maximum.accumulate(highest_m)[:-1])
        is_mezzanine = np.isin(_NUMBERS, list(elevations_m)) & (every_m + HEADROOM_M < highest_below_m)
        return cls(every_m, np.cumsum(~is_mezzanine))

    def elevation_m(self, floor: Any) -> Any:
        """These take a floor's number, or an array of them."""
        return self.elevations_m[floor + MAX_FLOOR]

    def storey(self, floor: Any) -> Any:
        return self.storeys[floor + MAX_FLOOR]

    def rise_m(self, floor: Any, above: Any) -> Any:
        return self.elevation_m(floor) - self.elevation_m(above)

    def decks(self, floor: Any, other: Any) -> Any:
        """How many a signal passes between the two. A direct path takes none."""
        return np.abs(self.storey(floor) - self.storey(other))


def _with_usual_storeys(given_m: Mapping[int, float]) -> Real:
    """Floors between two given ones are spread evenly. Floor 0 lies at 0, unless that is out of order."""
    known_m = dict(given_m)
    if all(number * elevation_m > 0 for number, elevation_m in known_m.items()):
        known_m[0] = 0.0
    numbers = np.array(sorted(known_m))
    beyond = _NUMBERS - _NUMBERS.clip(numbers[0], numbers[-1])
    every_m: Real = np.interp(_NUMBERS, numbers, [known_m[n] for n in numbers.tolist()]) + USUAL_STOREY_M * beyond
    return every_m


USUAL_BUILDING = Building.of(Site(()))
