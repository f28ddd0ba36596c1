"""Interacting multiple models (Blom and Bar-Shalom, 1988): a Kalman filter each for still, walking and driving."""

import math
from typing import Annotated

from fpstream.model.compiling import jitable
from fpstream.model.maths import TINY
from fpstream.model.matrix import Symmetric, Vector, times
from fpstream.model.numeric import Real, Record, Records, dtype_of
from fpstream.tracking import kalman
from fpstream.tracking.kalman import STATES, Gaussian

SPEEDS_M_S = (0.03, 0.6, 2.0)  # each model's typical speed along one axis
MODELS = len(SPEEDS_M_S)
SWITCH_S = 20.0  # how long a kind of motion lasts
LEAST_SWITCH = 1e-4  # even with no time between fixes, so that no model's weight dies out
MAX_SQUARED = 100.0  # likewise, however badly a model predicted the fix


class Mixture(Record, gc=False):
    weights: Annotated[Real, (float, MODELS)]  # μ
    models: Annotated[Records, (dtype_of(Gaussian), MODELS)]
    blend: Gaussian  # one Gaussian with the mixture's mean and covariance


@jitable
def start(mixture: Mixture, position: Vector, cov: Symmetric) -> None:
    for m in range(MODELS):
        kalman.start(mixture.models[m], position, cov, SPEEDS_M_S[m])
        mixture.weights[m] = 1 / MODELS


@jitable
def _mix_in(own: Gaussian, other: Gaussian, share: float) -> None:
    """Match the moments of (1 − share) · own + share · other."""
    for a in range(STATES):
        for b in range(STATES):
            apart = (own.mean[a] - other.mean[a]) * (own.mean[b] - other.mean[b])
            own.cov[a, b] += share * (other.cov[a, b] - own.cov[a, b] + (1 - share) * apart)
    for a in range(STATES):
        own.mean[a] += share * (other.mean[a] - own.mean[a])


@jitable
def predict(mixture: Mixture, dt_s: float) -> None:
    """Mix the models, and move each on.

    Model i turns into j with the chance πᵢⱼ = (1 − MODELS · s) δᵢⱼ + s. So cⱼ = Σ πᵢⱼ μᵢ = (1 − MODELS · s) μⱼ + s,
    and the usual mixing weights πᵢⱼ μᵢ / cⱼ come to mixing in the blend of all models with the share s / cⱼ.
    """
    switch = (1 - math.exp(-dt_s / SWITCH_S)) / MODELS + LEAST_SWITCH
    step = kalman.step_of(dt_s)
    for m in range(MODELS):
        mixture.weights[m] = (1 - MODELS * switch) * mixture.weights[m] + switch
        _mix_in(mixture.models[m], mixture.blend, switch / mixture.weights[m])
        kalman.predict(mixture.models[m], step, SPEEDS_M_S[m])


@jitable
def nearest_squared(mixture: Mixture, position: Vector, cov: Symmetric, noise_shares: tuple[float, ...]) -> float:
    """The fix's least squared Mahalanobis distance from any model, whose R is its share of `cov`."""
    nearest = math.inf
    for m in range(MODELS):
        nearest = min(nearest, kalman.innovation_of(mixture.models[m], position, times(noise_shares[m], cov)).squared)
    return nearest


@jitable
def correct(mixture: Mixture, position: Vector, cov: Symmetric, noise_shares: tuple[float, ...], stale: float) -> float:
    """Correct each model, and reweigh them: μⱼ ∝ cⱼ N(yⱼ; 0, Sⱼ). Returns the mean share of the fix that they took.

    A fix of which the share `stale` was in earlier ones comes with `cov` widened to match. It then always seems to
    fit well, which must not count for the models that expect the least noise.
    """
    total, taken = TINY, 0.0
    for m in range(MODELS):
        mixture.weights[m] *= noise_shares[m] ** stale
        innovation = kalman.innovation_of(mixture.models[m], position, times(noise_shares[m], cov))
        mixture.weights[m] *= kalman.likelihood(innovation, MAX_SQUARED)
        total += mixture.weights[m]
        taken += mixture.weights[m] * kalman.correct(mixture.models[m], innovation)
    for m in range(MODELS):
        mixture.weights[m] /= total
    return taken / total


@jitable
def blend(mixture: Mixture) -> None:
    """x = Σ μ xⱼ and P = Σ μ (Pⱼ + (xⱼ − x)(xⱼ − x)ᵀ)."""
    mean, cov = mixture.blend.mean, mixture.blend.cov
    for a in range(STATES):
        mean[a] = 0.0
        for m in range(MODELS):
            mean[a] += mixture.weights[m] * mixture.models[m].mean[a]
    for a in range(STATES):
        for b in range(STATES):
            cov[a, b] = 0.0
            for m in range(MODELS):
                model: Gaussian = mixture.models[m]
                apart = (model.mean[a] - mean[a]) * (model.mean[b] - mean[b])
                cov[a, b] += mixture.weights[m] * (model.cov[a, b] + apart)
