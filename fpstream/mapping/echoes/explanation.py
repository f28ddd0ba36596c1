"""How well some paths explain many readings at once. `estimators.echoes.score` has the model, for one reading."""

from typing import NamedTuple

import numpy as np
import scipy

from fpstream.model.antenna import steering_vectors
from fpstream.model.numeric import Complex, Index, Mask, Real

NEIGHBOURS = 6  # places whose readings say what to expect at another
USUAL_SAY = 0.1  # that of all the places together, beside 1 for those neighbours
LEAST_POWER = 1e-6  # of a path that cannot exist
LEAST_DIFFUSE = 1e-5  # more than an array really has would starve its weak paths, a little more in each round


class Heard(NamedTuple):
    """One array's readings from known places."""

    elements: Real  # (M, 3)
    xy: Real  # (N, 2)
    place: Index  # numbered from 0, with none left out
    weight: Real
    signals: Complex  # (N, rank, M) each with a power of 1
    noise: Real  # the variance of each one's own error, at an element

    def corrected(self, gains: Complex) -> "Heard":
        signals = self.signals * gains.astype(np.complex64)
        return self._replace(signals=signals / np.sqrt(power(signals).sum(axis=(1, 2), keepdims=True)))


class Powers(NamedTuple):
    """As shares of a reading's power."""

    paths: Real  # (N, K)
    diffuse: Real  # (N,) at each element


class Explanation:
    def __init__(self, heard: Heard, directions: Real, powers: Powers) -> None:
        """`directions` (N, K, 3) are those of the paths."""
        size, paths = len(heard.elements), directions.shape[1]
        self.heard = heard
        self.steering = unit_steering(heard.elements, directions)  # (N, K, M)
        self.floor = powers.diffuse + heard.noise
        ridge = self.floor[:, None] / powers.paths
        self._adjoint = self.steering.conj().swapaxes(1, 2)
        gram = self.steering @ self._adjoint + ridge[:, None] * np.eye(paths)
        self._inverse = np.linalg.inv(gram)
        self._solver = (self._adjoint @ self._inverse).astype(np.complex64)  # (N, M, K)
        self.amplitudes = heard.signals @ self._solver  # (N, rank, K)
        self.residuals = heard.signals - self.amplitudes @ self.steering
        self.misfit: Real = power(self.residuals).sum(axis=(1, 2)) + (ridge * power(self.amplitudes).sum(1)).sum(1)
        self.misfit += heard.noise
        log_determinant = np.linalg.slogdet(gram)[1] - np.log(ridge).sum(axis=1)
        self.log_likelihood: Real = -log_determinant - size * np.log(self.misfit)

    @property
    def total(self) -> float:
        return float(self.heard.weight @ self.log_likelihood)

    def unexplained(self, vectors: Complex) -> Complex:
        """What the paths leave of any vectors (N, V, M)."""
        left: Complex = vectors - vectors @ self._solver @ self.steering
        return left

    def crowding(self, changes: Complex) -> Real:
        """(N, K) how log det H changes as each path's steering vector does by `changes` (N, K, M)."""
        crowding: Real = 2 * np.einsum("nkm,nmk->nk", changes, self._solver).real
        return crowding

    def share_left(self, steering: Complex) -> Real:
        """(N, G) of each of the steering vectors (G, M), the power that the paths do not explain."""
        explained = (self.steering @ steering.conj().T) * (self._solver.swapaxes(1, 2) @ steering.T)
        left: Real = np.maximum(1 - explained.real.sum(axis=1), 0)
        return left

    def seen_powers(self) -> Powers:
        """What each reading shows, as in a step of expectation-maximisation."""
        size = len(self.heard.elements)
        scale = self.misfit / size  # the diffuse power that this reading has
        doubt = scale[:, None] * np.einsum("nkk->nk", self._inverse).real
        paths = power(self.amplitudes).sum(axis=1) + doubt
        fitted = np.einsum("nkm,nmk->n", self.steering, self._solver).real  # degrees of freedom
        diffuse = (power(self.residuals).sum(axis=(1, 2)) + scale * fitted) / size
        total = paths.sum(axis=1) + size * diffuse
        return Powers(paths / total[:, None], diffuse / total)


class Neighbourhood:
    """Expects at each place what the places around it show, so that no reading explains itself."""

    def __init__(self, heard: Heard) -> None:
        self._place = heard.place
        counts = np.bincount(heard.place)
        self._mean = scipy.sparse.csr_array((1 / counts[heard.place], (heard.place, np.arange(len(heard.place)))))
        xy = self._mean @ heard.xy
        ranks = range(2, min(NEIGHBOURS + 2, len(xy) + 1))
        distance_m, self._nearest = scipy.spatial.KDTree(xy).query(xy, ranks)
        say = 1 / (distance_m**2 + distance_m[:, :1].mean() ** 2)
        self._say = say / say.sum(axis=1, keepdims=True)

    def expected(self, seen: Powers, is_possible: Mask) -> Powers:
        by_place = self._mean @ np.column_stack([seen.diffuse, seen.paths])
        nearby = np.einsum("pn,pnk->pk", self._say, by_place[self._nearest])
        mixed = ((nearby + USUAL_SAY * by_place.mean(axis=0)) / (1 + USUAL_SAY))[self._place]
        return Powers(np.where(is_possible, mixed[:, 1:], 0) + LEAST_POWER, mixed[:, 0] + LEAST_DIFFUSE)


def unit_steering(elements: Real, directions: Real) -> Complex:
    return steering_vectors(elements, directions, np.complex64) / np.float32(np.sqrt(len(elements)))


def power(values: Complex) -> Real:
    return values.real**2 + values.imag**2
