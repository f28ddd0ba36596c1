"""The normal equations of a position and a height together, and what they leave for the height alone."""

from typing import NamedTuple

from fpstream.estimators.protocol import HeightEvidence
from fpstream.model.compiling import jitable
from fpstream.model.matrix import Symmetric, Vector, apply, dot, inverse, isotropic, outer, plus, times

ANYWHERE_M = 10.0  # the doubt of a position that nothing else fixes


class Normal(NamedTuple):
    """The information is [[plane, across], [acrossᵀ, height]]."""

    plane: Symmetric
    across: Vector
    height: float
    plane_pull: Vector
    height_pull: float


@jitable
def no_normal() -> Normal:
    return Normal(isotropic(ANYWHERE_M**-2), Vector(0.0, 0.0), 0.0, Vector(0.0, 0.0), 0.0)


@jitable
def normal_of(gradient: Vector, slope_z: float, error: float) -> Normal:
    """Of one observation with a variance of 1."""
    across, pull = Vector(gradient.x * slope_z, gradient.y * slope_z), Vector(gradient.x * error, gradient.y * error)
    return Normal(outer(gradient), across, slope_z * slope_z, pull, slope_z * error)


@jitable
def with_normal(total: Normal, weight: float, part: Normal) -> Normal:
    return Normal(
        plane=plus(total.plane, times(weight, part.plane)),
        across=Vector(total.across.x + weight * part.across.x, total.across.y + weight * part.across.y),
        height=total.height + weight * part.height,
        plane_pull=Vector(
            total.plane_pull.x + weight * part.plane_pull.x, total.plane_pull.y + weight * part.plane_pull.y
        ),
        height_pull=total.height_pull + weight * part.height_pull,
    )


@jitable
def write_height(normal: Normal, height: HeightEvidence) -> None:
    """With the position left free, by Schur's complement."""
    against = apply(inverse(normal.plane), normal.across)
    height.information = max(normal.height - dot(against, normal.across), 0.0)
    height.pull = normal.height_pull - dot(against, normal.plane_pull)
    height.drift_x, height.drift_y = -against.x, -against.y
