"""From a sweep's sectors to a few features, with independent errors of about 1, which no common gain moves."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from msgspec import Struct

from fpstream.model.errors import BadMessageError
from fpstream.model.numeric import Index, Mask, Real

ANY_GAIN_DB2 = 1e6
FILLING_ROUNDS = 4
SECTOR_NOISE_SHARE = 0.02  # of the sectors' mean variance, added to each: no sector follows wholly from the others
LEAST_NOISE_DB2 = 0.01
CONTRAST_WEIGHT = 2.4
NEARLY_ALL = 0.8
CHUNK = 256  # sweeps whose gaps are filled at once


class Features(NamedTuple):
    value: Real  # (N, F)
    variance: Real  # what the missing sectors add


class Shapes(NamedTuple):
    """An AP's sweeps from all over the site, as one Gaussian."""

    mean_db: Real  # (S,)
    precision: Real  # (S, S), with the common gain left free

    @classmethod
    def of(cls, sweeps_db: Real) -> Self:
        """From sweeps (N, S) with NaN for a missing sector, which is filled in from the others in turn."""
        filled = np.nan_to_num(sweeps_db - np.nanmean(sweeps_db, axis=1, keepdims=True))
        count, sectors = filled.shape
        for _ in range(FILLING_ROUNDS if np.isnan(sweeps_db).any() else 1):
            covariance = np.atleast_2d(np.cov(filled.T, bias=True))
            ridge = (SECTOR_NOISE_SHARE + 1 / count) * np.trace(covariance) / sectors + LEAST_NOISE_DB2
            shapes = cls(filled.mean(axis=0), np.linalg.inv(covariance + ridge * np.eye(sectors) + ANY_GAIN_DB2))
            filled = shapes._filled(sweeps_db).value
        return shapes

    def forms(self, sweeps_db: Real) -> Real:
        """(N, S + 1) each sweep's shape at a contrast of 1, and the log of its contrast.

        A weak signal sinks into the noise, which flattens its shape and does little else to it.
        """
        return _forms(self._filled(sweeps_db).value)

    def features(self, sweeps_db: Real, weights: Real) -> Features:
        """The forms times the weights (S + 1, F)."""
        shapes_db, variance = self._filled(sweeps_db, weights[:-1])
        return Features(_forms(shapes_db) @ weights, variance / _contrast_db(shapes_db) ** 2)

    def _filled(self, sweeps_db: Real, weights: Real | None = None) -> Features:
        """The shapes (N, S) with their gaps filled in, and the variance that the gaps add to shapes times weights."""
        sectors = len(self.mean_db)
        weights = np.zeros((sectors, 0)) if weights is None else weights
        is_missing, deviation = np.isnan(sweeps_db), sweeps_db - self.mean_db
        deviation = np.nan_to_num(deviation - np.nanmean(deviation, axis=1, keepdims=True))
        variance, gaps = np.zeros((len(deviation), weights.shape[1])), is_missing.sum(axis=1)
        for count in set(gaps.tolist()) - {0}:
            fill = self._by_the_gaps if 2 * count <= sectors else self._by_the_known  # the smaller system
            alike = np.flatnonzero(gaps == count)
            for rows in np.split(alike, range(CHUNK, len(alike), CHUNK)):
                deviation[rows], variance[rows] = fill(deviation[rows], is_missing[rows], weights)
        return Features(deviation - deviation.mean(axis=1, keepdims=True) + self.mean_db, variance)

    def _by_the_gaps(self, deviation: Real, is_missing: Mask, weights: Real) -> Features:
        """With the precision Q, the missing part of x is −Q_mm⁻¹ Q_mk x_k, and its covariance Q_mm⁻¹."""
        missing = np.nonzero(is_missing)[1].reshape(len(deviation), -1)
        pull = np.take_along_axis(deviation @ self.precision, missing, axis=1)
        solved = np.linalg.solve(_blocks(self.precision, missing), np.dstack([pull, weights[missing]]))
        np.put_along_axis(deviation, missing, -solved[..., 0], axis=1)
        return Features(deviation, (weights[missing] * solved[..., 1:]).sum(axis=1))

    def _by_the_known(self, deviation: Real, is_missing: Mask, weights: Real) -> Features:
        """With the covariance C, x is C_·k C_kk⁻¹ x_k, and its covariance C − C_·k C_kk⁻¹ C_k·."""
        known, covariance = np.nonzero(~is_missing)[1].reshape(len(deviation), -1), np.linalg.inv(self.precision)
        given, linked = np.take_along_axis(deviation, known, axis=1), covariance @ weights
        solved = np.linalg.solve(_blocks(covariance, known), np.dstack([given, linked[known]]))
        np.put_along_axis(deviation, known, solved[..., 0], axis=1)
        variance = (weights * linked).sum(axis=0) - (linked[known] * solved[..., 1:]).sum(axis=1)
        return Features(deviation @ covariance.T, np.maximum(variance, 0))


def _blocks(matrix: Real, chosen: Index) -> Real:
    return matrix[chosen[:, :, None], chosen[:, None]]


def _contrast_db(shapes_db: Real) -> Real:
    return np.asarray(np.sqrt((shapes_db**2).mean(axis=1, keepdims=True) + LEAST_NOISE_DB2))


def _forms(shapes_db: Real) -> Real:
    contrast_db = _contrast_db(shapes_db)
    return np.hstack([shapes_db / contrast_db, CONTRAST_WEIGHT * np.log(contrast_db)])


class Codebook(Struct, frozen=True):
    """One AP's Shapes and its features, as the map's header keeps them. The bytes are little-endian doubles."""

    sectors: int
    shapes: bytes  # the mean, then the precision's rows
    weights: bytes  # (sectors + 2, features); the last row is the features' mean over the site

    def __post_init__(self) -> None:
        is_whole = len(self.shapes) == 8 * self.sectors * (self.sectors + 1) and not len(self.weights) % (
            8 * (self.sectors + 2)
        )
        if not (
            self.sectors > 0
            and self.weights
            and is_whole
            and np.isfinite(np.frombuffer(self.shapes + self.weights, "<f8")).all()
        ):
            raise ValueError("an AP's sectors do not match their numbers")

    @classmethod
    def of(cls, shapes: Shapes, weights: Real, mean: Real) -> Self:
        return cls(
            len(shapes.mean_db),
            np.vstack(shapes).astype("<f8").tobytes(),
            np.vstack([weights, mean]).astype("<f8").tobytes(),
        )

    def check_length(self, ap: str, sweep: Sequence[float | None]) -> None:
        """Only a full sweep shows its length: the last sectors of any may be missing, here or in all of the survey."""
        is_full = sum(db is not None for db in sweep) >= NEARLY_ALL * len(sweep)
        if is_full and not NEARLY_ALL < len(sweep) / self.sectors < 1 / NEARLY_ALL:
            cause = f"the sweep of {ap} has {len(sweep)} sectors, and its survey {self.sectors}"
            fix = "Give null for those not measured; or, if the AP has new sectors, retire its survey"
            raise BadMessageError("shape", f"{cause}. {fix}")

    def features(self, sweeps_db: Real) -> Features:
        shapes = np.frombuffer(self.shapes, "<f8").reshape(-1, self.sectors)
        weights = np.frombuffer(self.weights, "<f8").reshape(self.sectors + 2, -1)
        value, variance = Shapes(shapes[0], shapes[1:]).features(sweeps_db, weights[:-1])
        return Features(value - weights[-1], variance)
