"""Steps of Gauss-Newton on the likelihood of an array's readings: for its pose and mirrors, and for its elements."""

from typing import NamedTuple

import numpy as np

from fpstream.mapping.echoes.explanation import Explanation
from fpstream.mapping.echoes.optics import Mirrors, Optics
from fpstream.model.geometry import NUDGE, POSE_TERMS
from fpstream.model.numeric import Complex, Real

POSE, SQUINT = slice(0, 6), slice(6, 9)  # of the unknowns; then each mirror's azimuth, and then each one's distance
HEIGHT = 2
MIRROR_STEP_DEG, MIRROR_STEP_M = 3.0, 1.0  # a mirror that the readings say little of moves by less
GAIN_ROUNDS = 8


class PosePrior(NamedTuple):
    """Gaussian, on the six numbers of a pose."""

    mean: Real
    spread: Real


class Anchor(NamedTuple):
    pose: PosePrior
    squint: float  # the spread of a slope of phase across the array, as a direction cosine


def stepped(optics: Optics, explanation: Explanation, anchor: Anchor, squint: Real) -> tuple[Optics, Real]:
    """Also returns the change of the squint.

    With D = Σ α ∂a/∂θ, and P what the paths leave of a vector, the step solves Σ (2M / q) Re(Dᴴ P D) δ = Re(Dᴴ E).
    """
    heard, mirrors = explanation.heard, optics.mirrors
    changes, crowding = _changes(optics, explanation)
    count, unknowns, _, size = changes.shape
    left = explanation.unexplained(changes.reshape(count, -1, size)).reshape(changes.shape)
    weight = (2 * size * heard.weight / explanation.misfit).astype(np.float32)
    weighted = _as_real((changes * weight[:, None, None, None]).swapaxes(0, 1).reshape(unknowns, -1))
    information = (weighted @ _as_real(left.swapaxes(0, 1).reshape(unknowns, -1)).T).astype(float)
    pull = (weighted @ _as_real(explanation.residuals.reshape(1, -1))[0]) - heard.weight @ crowding

    spread = np.concatenate(
        [anchor.pose.spread, np.full(3, anchor.squint), np.repeat([MIRROR_STEP_DEG, MIRROR_STEP_M], mirrors.size)]
    )
    is_tied = mirrors.is_floor & (not optics.pose.is_line)  # to the AP's height
    spread[len(spread) - mirrors.size :][is_tied] = NUDGE
    back = np.concatenate([anchor.pose.mean - optics.pose.numbers, -squint, np.zeros(2 * mirrors.size)])
    step = np.linalg.solve(information + np.diag(spread**-2), pull + back / spread**2)
    turn_deg, shift_m = step[SQUINT.stop :].reshape(2, -1)
    shift_m = np.where(is_tied, step[HEIGHT], shift_m)
    moved = Mirrors(mirrors.azimuth_deg + turn_deg, mirrors.elevation_deg, np.abs(mirrors.distance_m + shift_m))
    return optics._replace(pose=optics.pose.changed(step[POSE]), mirrors=moved), step[SQUINT]


def _changes(optics: Optics, explanation: Explanation) -> tuple[Complex, Real]:
    """How the explained signal (N, unknowns, rank, M) and log det H (N, unknowns) change with each unknown."""
    heard, mirrors = explanation.heard, optics.mirrors
    here = optics.directions(heard.xy)

    def leads(nudged: Optics) -> Complex:
        """(N, K, M) ∂a"""
        turn = (nudged.directions(heard.xy) - here) / NUDGE
        return (2j * np.pi * (turn @ heard.elements.T).astype(np.float32)) * explanation.steering

    of_all = [leads(optics._replace(pose=optics.pose.changed(nudge))) for nudge in NUDGE * np.eye(POSE_TERMS)]
    of_all += [explanation.steering * (2j * np.pi * along).astype(np.complex64) for along in heard.elements.T]
    of_one = [
        leads(optics._replace(mirrors=mirrors._replace(azimuth_deg=mirrors.azimuth_deg + NUDGE))),
        leads(optics._replace(mirrors=mirrors._replace(distance_m=mirrors.distance_m + NUDGE))),
    ]
    amplitudes = explanation.amplitudes
    changes = [(amplitudes @ lead)[:, None] for lead in of_all]
    changes += [amplitudes.swapaxes(1, 2)[:, 1:, :, None] * lead[:, 1:, None] for lead in of_one]
    crowding = [explanation.crowding(lead).sum(axis=1, keepdims=True) for lead in of_all]
    crowding += [explanation.crowding(lead)[:, 1:] for lead in of_one]
    return np.concatenate(changes, axis=1), np.hstack(crowding)


def _as_real(rows: Complex) -> Real:
    """So that a plain product gives Re(aᴴ b)."""
    return np.ascontiguousarray(rows, np.complex64).view(np.float32)


def better_gains(explanation: Explanation) -> Complex:
    """The gains c (M,) that minimise cᴴ Q c − W Σ log |c|², where Q = Σ w (M / q) P ∘ Sᵀ and W = Σ w."""
    heard, size = explanation.heard, len(explanation.heard.elements)
    weight = size * heard.weight / explanation.misfit
    leaves = explanation.unexplained(np.eye(size, dtype=np.complex64)[None])
    covariances = heard.signals.swapaxes(1, 2) @ heard.signals.conj()
    form = np.einsum("n,nab,nab->ba", weight, leaves, covariances) / heard.weight.sum()
    form += np.eye(size) * (weight @ heard.noise) / heard.weight.sum() / size
    gains = np.ones(size, complex)
    for _ in range(GAIN_ROUNDS):  # Q c = 1 / c*, with half steps, since whole ones swing about the answer
        gains = (gains + np.linalg.solve(form, 1 / gains.conj())) / 2
    return np.asarray(gains / np.exp(np.log(gains).mean()))
