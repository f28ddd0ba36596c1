"""An AP's antenna patterns, as a Gaussian process over the bearing from it.

    sweep = A(bearing) + B(bearing) · log(distance / the usual one)

The second term lets a pattern flatten with distance, as it sinks into the noise, and change with the elevation.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import scipy

from fpstream.model.geometry import Pose
from fpstream.model.numeric import Index, Real

KNOTS = 720, 360, 180  # around the circle; values between them are interpolated
MOST_SEEN = 130  # of the knots. It bounds the work, so that a narrower view gets finer ones
WIDTHS_DEG = 2.0, 4.0, 8.0, 16.0, 32.0
NOISES = 0.03, 0.2, 1.5  # of one place, over the patterns' variance
DISTANCE_SHARES = 1.0, 0.2, 5.0  # B's variance, over A's
WELL_SEEN = 0.8  # of the knots that the survey touches
FAR = 1.5  # the most that the logarithm counts for


class Kernel(NamedTuple):
    width_deg: float = WIDTHS_DEG[2]
    distance_share: float = DISTANCE_SHARES[0]
    noise: float = NOISES[1]


class Knots(NamedTuple):
    pose: Pose
    usual_m: float
    around: int

    def design(self, points: Real) -> scipy.sparse.csr_array:
        """(N, 2 knots): the say of each of A's knots, then of B's."""
        offsets = self.pose.offsets(points)
        turn = np.arctan2(offsets[:, 1], offsets[:, 0]) / (2 * np.pi) * self.around
        before, share = np.floor(turn).astype(int), turn % 1
        far = np.log(np.linalg.norm(offsets, axis=1) / self.usual_m + 1e-9).clip(-FAR, FAR)
        knots, shares = np.column_stack([before, before + 1]) % self.around, np.column_stack([1 - share, share])
        entries, columns = np.hstack([shares, shares * far[:, None]]), np.hstack([knots, knots + self.around])
        starts = 4 * np.arange(len(points) + 1)
        return scipy.sparse.csr_array((entries.ravel(), columns.ravel(), starts), (len(points), 2 * self.around))

    def prior(self, kernel: Kernel, rows: Index, columns: Index) -> Real:
        """Those knots' covariance, by Matérn's kernel of order 3/2 on the chords between them."""
        chords_deg = np.degrees(2 * np.sin(np.arange(self.around) * np.pi / self.around))
        apart = np.sqrt(3) * chords_deg / kernel.width_deg
        alike = ((1 + apart) * np.exp(-apart))[np.subtract.outer(rows, columns) % self.around]
        is_b = rows[:, None] >= self.around
        return np.asarray(alike * (is_b == (columns >= self.around)) * np.where(is_b, kernel.distance_share, 1.0))


class Pattern(NamedTuple):
    knots: Knots
    at_knots: Real  # (2 knots, values)
    doubt: Real  # (knots,) the share of A's variance that the survey leaves

    def at(self, points: Real) -> tuple[Real, Real]:
        """The values (..., values) and their doubt (...)."""
        design, shape = self.knots.design(points.reshape(-1, 3)), points.shape[:-1]
        doubt = design[:, : self.knots.around] @ self.doubt
        return (design @ self.at_knots).reshape(*shape, -1), doubt.reshape(shape)


class Fitted(NamedTuple):
    pattern: Pattern
    held_out: Real  # (N, values) each one's error against the pattern of the other folds


def fit_pattern(pose: Pose, points: Real, values: Real, weight: Real, fold: Index) -> Fitted:
    """With the kernel that predicts held-out places best. The values (N, values) are about zero."""
    usual_m = float(np.median(np.linalg.norm(pose.offsets(points), axis=1))) + 0.01
    for around in KNOTS:
        design = (knots := Knots(pose, usual_m, around)).design(points)
        if len(seen := np.unique(design.indices)) <= 2 * MOST_SEEN:
            break
    design, folds = design[:, seen], [fold == number for number in np.unique(fold)]
    parts = [design[held].T * weight[held] for held in folds]
    normals = np.array([(part @ design[held]).toarray() for part, held in zip(parts, folds, strict=True)])
    targets = np.array([part @ values[held] for part, held in zip(parts, folds, strict=True)])
    normal, target = normals.sum(axis=0), targets.sum(axis=0)

    @cache
    def held_out(kernel: Kernel) -> Real:
        errors, firmness = np.empty_like(values), np.linalg.inv(knots.prior(kernel, seen, seen))
        at_knots = np.linalg.solve(normal - normals + kernel.noise * firmness, target - targets)
        for held, its in zip(folds, at_knots, strict=True):
            errors[held] = values[held] - design[held] @ its
        return errors

    best = Kernel()
    for name, steps in zip(Kernel._fields, (WIDTHS_DEG, DISTANCE_SHARES, NOISES), strict=True):
        trials = [best._replace(**{name: step}) for step in steps]
        best = min(trials, key=lambda kernel: float(weight @ np.linalg.norm(held_out(kernel), axis=1)))
    with_seen = knots.prior(best, np.arange(2 * around), seen)
    firmness = np.linalg.inv(with_seen[seen])
    posterior, from_seen = np.linalg.inv(normal / best.noise + firmness), with_seen @ firmness
    doubt = 1 + np.einsum("ks,ks->k", from_seen, from_seen @ posterior - with_seen)[:around]
    doubt -= np.quantile(doubt[seen[seen < around]], WELL_SEEN)  # which the residuals hold already
    return Fitted(Pattern(knots, from_seen @ posterior @ target / best.noise, doubt.clip(0, 1)), held_out(best))
