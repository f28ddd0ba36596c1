"""MUSIC's results as observations."""

import math
from typing import TYPE_CHECKING

import numpy as np

from fpstream.kinds.angle import AOA, ELEVATION
from fpstream.model.numeric import Real
from fpstream.model.observations import Observation, Scans

if TYPE_CHECKING:
    from fpstream.direction.music import Direction


def own_variances(scans: Scans) -> Real:
    """(K,) those that the APs gave, and 0 for MUSIC's."""
    has_signal = scans.observations["signal_size"] > 0
    is_musics = has_signal | (np.roll(has_signal, 1) & (scans.kind == ELEVATION.number))
    return np.where(is_musics, 0.0, scans.observations["variance"])


def angles_of(found: "Direction", ap: int, elements: int) -> list[Observation]:
    aoa = Observation(ap, AOA.number, found.aoa_deg, found.aoa_variance, 0.0, found.rank * elements)
    if math.isnan(found.elevation_deg):
        return [aoa]
    return [aoa, Observation(ap, ELEVATION.number, found.elevation_deg, found.elevation_variance)]
