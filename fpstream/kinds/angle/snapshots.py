"""MUSIC's results as observations."""

import math

from fpstream.direction.music import Direction
from fpstream.kinds.angle import AOA, ELEVATION
from fpstream.model.observations import Observation


def angles_of(found: Direction, ap: int, time_s: float) -> list[Observation]:
    aoa = Observation(ap, AOA.number, time_s, found.aoa_deg, found.aoa_variance)
    if math.isnan(found.elevation_deg):
        return [aoa]
    return [aoa, Observation(ap, ELEVATION.number, time_s, found.elevation_deg, found.elevation_variance)]
