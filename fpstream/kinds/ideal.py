"""What geometry alone says that an AP measures of a device, with the gradient, for compiled code."""

import math
from typing import Annotated, NamedTuple

import numpy as np

from fpstream.model.compiling import jitable
from fpstream.model.numeric import Real, Record

DEGREES = 180 / math.pi
NEAR_M2 = 1e-4  # keeps a device at the AP itself, or straight under it, from dividing by zero
FREE_SPACE_DB = 10 / math.log(10)  # for each unit of the logarithm of the squared distance

Triple = tuple[float, float, float]


class View(Record, gc=False):
    """An AP's pose, with heights on the scale of the floors' elevations."""

    is_known: bool
    is_line: bool
    sign: float  # of its `aoa`
    origin: Annotated[Real, (np.float64, 3)]
    axes: Annotated[Real, (np.float64, (3, 3))]  # its own, as rows. A line array's second lies along the line


class Ideal(NamedTuple):
    value: float
    slope_x: float
    slope_y: float
    slope_z: float


@jitable
def _along(axis: Real, offset: Triple) -> float:
    along: float = axis[0] * offset[0] + axis[1] * offset[1] + axis[2] * offset[2]
    return along


@jitable
def _squared(offset: Triple) -> float:
    return offset[0] ** 2 + offset[1] ** 2 + offset[2] ** 2 + NEAR_M2


@jitable
def distance(offset: Triple) -> Ideal:
    length = math.sqrt(_squared(offset))
    return Ideal(length, offset[0] / length, offset[1] / length, offset[2] / length)


@jitable
def level(offset: Triple) -> Ideal:
    """In free space, up to a constant."""
    squared = _squared(offset)
    slope = -2 * FREE_SPACE_DB / squared
    return Ideal(-FREE_SPACE_DB * math.log(squared), slope * offset[0], slope * offset[1], slope * offset[2])


@jitable
def angle_from_plane(axis: Real, offset: Triple, sign: float) -> Ideal:
    """asin(axis · u): an elevation, or a line array's angle."""
    along, squared = _along(axis, offset), _squared(offset)
    across = math.sqrt(max(squared - along * along, NEAR_M2))
    scale, back = sign * DEGREES / across, along / squared
    return Ideal(
        sign * DEGREES * math.atan2(along, across),
        scale * (axis[0] - back * offset[0]),
        scale * (axis[1] - back * offset[1]),
        scale * (axis[2] - back * offset[2]),
    )


@jitable
def azimuth(view: View, offset: Triple) -> Ideal:
    ahead, left = view.axes[0], view.axes[1]
    x, y = _along(ahead, offset), _along(left, offset)
    scale = view.sign * DEGREES / (x * x + y * y + NEAR_M2)
    return Ideal(
        view.sign * DEGREES * math.atan2(y, x),
        scale * (x * left[0] - y * ahead[0]),
        scale * (x * left[1] - y * ahead[1]),
        scale * (x * left[2] - y * ahead[2]),
    )
