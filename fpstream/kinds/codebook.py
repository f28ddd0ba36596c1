"""From a sweep's sectors to a few features, with independent errors of about 1, which no common gain moves."""

from typing import NamedTuple, Self

import numpy as np
from msgspec import Struct

from fpstream.model.numeric import Real

ANY_GAIN_DB2 = 1e6
FILLING_ROUNDS = 4
SECTOR_NOISE_SHARE = 0.02  # of the sectors' mean variance, added to each: no sector follows wholly from the others
LEAST_NOISE_DB2 = 0.01
CONTRAST_WEIGHT = 2.4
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
            filled = shapes._projected(sweeps_db, _centring(sectors)).value + shapes.mean_db
        return shapes

    def forms(self, sweeps_db: Real) -> Real:
        """(N, S + 1) each sweep's shape at a contrast of 1, and the log of its contrast.

        A weak signal sinks into the noise, which flattens its shape and does little else to it.
        """
        return _forms(self._projected(sweeps_db, _centring(len(self.mean_db))).value + self.mean_db)

    def features(self, sweeps_db: Real, weights: Real) -> Features:
        """The forms times the weights (S + 1, F)."""
        sectors = len(self.mean_db)
        value, variance = self._projected(sweeps_db, np.hstack([_centring(sectors), weights[:sectors]]))
        shapes_db = value[:, :sectors] + self.mean_db
        return Features(_forms(shapes_db) @ weights, variance[:, sectors:] / _contrast_db(shapes_db) ** 2)

    def _projected(self, sweeps_db: Real, weights: Real) -> Features:
        """(x − mean) W. With the precision Q, the missing part of x is −Q_mm⁻¹ Q_mo x_o, and its covariance Q_mm⁻¹."""
        is_missing, deviation = np.isnan(sweeps_db), sweeps_db - self.mean_db
        deviation = np.nan_to_num(deviation - np.nanmean(deviation, axis=1, keepdims=True))
        value, variance = deviation @ weights, np.zeros((len(deviation), weights.shape[1]))
        gaps = is_missing.sum(axis=1)
        for count in set(gaps.tolist()) - {0}:
            alike = np.flatnonzero(gaps == count)
            for rows in np.split(alike, range(CHUNK, len(alike), CHUNK)):
                missing = np.nonzero(is_missing[rows])[1].reshape(-1, count)
                solved = np.linalg.solve(self.precision[missing[:, :, None], missing[:, None]], weights[missing])
                pull = np.take_along_axis(deviation[rows] @ self.precision, missing, axis=1)
                value[rows] -= np.einsum("nm,nmf->nf", pull, solved)
                variance[rows] = np.einsum("nmf,nmf->nf", weights[missing], solved)
        return Features(value, variance)


def _centring(sectors: int) -> Real:
    return np.eye(sectors) - 1 / sectors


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

    def features(self, sweeps_db: Real) -> Features:
        shapes = np.frombuffer(self.shapes, "<f8").reshape(-1, self.sectors)
        weights = np.frombuffer(self.weights, "<f8").reshape(self.sectors + 2, -1)
        value, variance = Shapes(shapes[0], shapes[1:]).features(sweeps_db, weights[:-1])
        return Features(value - weights[-1], variance)
