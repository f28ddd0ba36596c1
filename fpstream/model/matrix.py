"""Vectors and symmetric matrices in the plane: errors, covariances and Fisher matrices.

Their fields hold floats in compiled code, and may hold whole arrays in NumPy code.
"""

from typing import Any, NamedTuple

import numpy as np

from fpstream.model.compiling import jitable
from fpstream.model.maths import TINY
from fpstream.model.numeric import Mask, Number, Real, Records

CHI2_95 = 5.991  # the squared Mahalanobis distance that holds 95% of a Gaussian in the plane


class Vector(NamedTuple):
    x: Number
    y: Number


class Symmetric(NamedTuple):
    xx: Number
    xy: Number
    yy: Number


def symmetric_of(records: Records) -> Symmetric:
    return Symmetric(records["xx"], records["xy"], records["yy"])


@jitable
def store(field: Any, matrix: Symmetric) -> None:
    """Write a matrix into a record's field."""
    field["xx"] = matrix.xx
    field["xy"] = matrix.xy
    field["yy"] = matrix.yy


@jitable
def dot(a: Vector, b: Vector) -> Number:
    return a.x * b.x + a.y * b.y


@jitable
def isotropic(variance: Number) -> Symmetric:
    return Symmetric(variance, 0.0, variance)


@jitable
def outer(vector: Vector) -> Symmetric:
    """v vᵀ"""
    return Symmetric(vector.x * vector.x, vector.x * vector.y, vector.y * vector.y)


@jitable
def plus(a: Symmetric, b: Symmetric) -> Symmetric:
    return Symmetric(a.xx + b.xx, a.xy + b.xy, a.yy + b.yy)


@jitable
def times(factor: Number, matrix: Symmetric) -> Symmetric:
    return Symmetric(factor * matrix.xx, factor * matrix.xy, factor * matrix.yy)


@jitable
def apply(matrix: Symmetric, vector: Vector) -> Vector:
    """M v"""
    return Vector(matrix.xx * vector.x + matrix.xy * vector.y, matrix.xy * vector.x + matrix.yy * vector.y)


@jitable
def trace(matrix: Symmetric) -> Number:
    return matrix.xx + matrix.yy


@jitable
def determinant(matrix: Symmetric) -> Number:
    return matrix.xx * matrix.yy - matrix.xy * matrix.xy


@jitable
def inverse(matrix: Symmetric) -> Symmetric:
    return times(1 / determinant(matrix), Symmetric(matrix.yy, -matrix.xy, matrix.xx))


@jitable
def mahalanobis2(error: Vector, cov: Symmetric) -> Number:
    """eᵀ C⁻¹ e"""
    return dot(error, apply(inverse(cov), error))


@jitable
def eigenvalues(matrix: Symmetric) -> tuple[Number, Number]:
    """The smaller, then the larger."""
    middle = trace(matrix) / 2
    radius = np.hypot((matrix.xx - matrix.yy) / 2, matrix.xy)
    return middle - radius, middle + radius


@jitable
def positive_part(matrix: Symmetric) -> Symmetric:
    """The same matrix with its negative eigenvalues set to zero."""
    low, high = eigenvalues(matrix)
    if low >= 0:
        return Symmetric(matrix.xx, matrix.xy, matrix.yy)
    # M − low·I is (high − low) v vᵀ, where v is the eigenvector of `high`.
    return times(max(high, 0.0) / (high - low + TINY), plus(matrix, isotropic(-low)))


@jitable
def at_least(matrix: Symmetric, floor: Symmetric) -> Symmetric:
    """M + (F − M)₊: no smaller than either, in any direction."""
    return plus(matrix, positive_part(plus(floor, times(-1.0, matrix))))


@jitable
def information(gradient: Vector, variance: Number) -> Symmetric:
    """g gᵀ / σ²: what one measurement, with gradient g in the unknowns and noise σ², adds to a Fisher matrix."""
    return times(1 / variance, outer(gradient))


def is_inside_95(error: Real, cov: Symmetric) -> Mask:
    """Which of the errors (N, 2) lie in their 95% ellipse."""
    inside: Mask = mahalanobis2(Vector(*error.T), cov) <= CHI2_95
    return inside
