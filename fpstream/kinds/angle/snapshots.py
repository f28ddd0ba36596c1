"""MUSIC's results as observations."""

import math

from fpstream.direction.music import Direction
from fpstream.kinds.angle import AOA, ELEVATION
from fpstream.model.observations import Observation


def angles_of(found: Direction, ap: int, elements: int) -> list[Observation]:
    aoa = Observation(ap, AOA.number, found.aoa_deg, found.aoa_variance, 0.0, found.rank * elements)
    if math.isnan(found.elevation_deg):
        return [aoa]
    return [aoa, Observation(ap, ELEVATION.number, found.elevation_deg, found.elevation_variance)]
