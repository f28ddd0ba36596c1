"""Smoothed low-rank completion (Hu et al., 2013) of many grids at once.

For each grid B with weights W, alternating least squares minimises over X = L Rᵀ

    eta ‖W ∘ (X - B)‖² + ‖L‖² + ‖R‖² + lam (‖Dx X‖² + ‖Dy X‖²)

Each half-step is block-tridiagonal, and the grids do not couple, so all of them form one banded system.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import solveh_banded
from scipy.sparse import csr_array

from fpstream.model.numeric import Index, Mask, Real

SWEEPS = 4  # from a smooth start, the first few do nearly all of the work
CHUNK_LINES = 4000  # rows and columns solved together: enough to hide call overhead, few enough to stay in cache


class Sheet(NamedTuple):
    """The known entries of one grid. Several may share a cell."""

    shape: tuple[int, int]
    cells: Index  # (K, 2)
    value: Real  # (K,) about zero mean and unit variance
    weight: Real  # (K,)

    def take(self, chosen: Mask) -> "Sheet":
        return Sheet(self.shape, self.cells[chosen], self.value[chosen], self.weight[chosen])


def complete(sheets: Sequence[Sheet], rank: int, eta: float, lam: float, sweeps: int = SWEEPS) -> list[Real]:
    """Each sheet's whole grid. lam = 0 is the basic low-rank model, and rank = 0 gives zeros."""
    grids: list[Real] = [np.zeros(sheet.shape) for sheet in sheets]
    todo = np.flatnonzero([rank and len(sheet.value) for sheet in sheets])
    chunk_of = np.cumsum([sum(sheets[n].shape) for n in todo.tolist()]) // CHUNK_LINES
    for chunk in np.unique(chunk_of):
        chosen = todo[chunk_of == chunk].tolist()
        for n, grid in zip(chosen, _alternate([sheets[n] for n in chosen], rank, eta, lam, sweeps), strict=True):
            grids[n] = grid
    return grids


def _alternate(sheets: list[Sheet], rank: int, eta: float, lam: float, sweeps: int) -> list[Real]:
    sizes = np.array([sheet.shape for sheet in sheets])
    edges = np.vstack([[0, 0], sizes.cumsum(axis=0)])
    cells = np.concatenate([sheet.cells + edge for sheet, edge in zip(sheets, edges, strict=False)])
    weight = eta * np.concatenate([sheet.weight for sheet in sheets])
    target = weight * np.concatenate([sheet.value for sheet in sheets])
    weights, targets = (csr_array((data, tuple(cells.T)), shape=tuple(edges[-1])) for data in (weight, target))
    rows, columns = edges.T
    # Start from the smoothest patterns that there are: the first cosines along each grid.
    phase = np.concatenate([(np.arange(n) + 0.5) / n for n in sizes[:, 1]])
    right: Real = np.cos(np.pi * phase[:, None] * np.arange(rank)) / np.sqrt(1.0 + np.arange(rank))
    for _ in range(sweeps):
        left = _half_step(weights, targets, right, rows, columns, lam)
        right = _half_step(weights.T, targets.T, left, columns, rows, lam)
    return [a @ b.T for a, b in zip(np.split(left, rows[1:-1]), np.split(right, columns[1:-1]), strict=True)]


def _half_step(
    weights: csr_array, targets: csr_array, fixed: Real, edges: Index, fixed_edges: Index, lam: float
) -> Real:
    """The factor L that is best beside the `fixed` R. The edges say where each grid's lines start.

    With G = lam RᵀR and H = lam (D R)ᵀ(D R), each line l of L, with n neighbouring lines l′, solves

        (Rᵀ diag(eta w) R + H + I + n G) l − Σ G l′ = Rᵀ (eta w ∘ b)
    """
    lines, rank = edges[-1], fixed.shape[1]
    parts = np.split(fixed, fixed_edges[1:-1])
    steps = [part[1:] - part[:-1] for part in parts]
    gram = lam * np.repeat([part.T @ part for part in parts], np.diff(edges), axis=0)
    roughness = lam * np.repeat([step.T @ step for step in steps], np.diff(edges), axis=0)
    linked = np.ones(lines)  # to the next line
    linked[edges[1:] - 1] = 0
    outer = (fixed[:, :, None] * fixed[:, None, :]).reshape(len(fixed), -1)
    # Per unknown: its column of the diagonal block, then of the block below, then padding.
    blocks = np.zeros((lines, rank, 3 * rank))
    blocks[..., :rank] = (weights @ outer).reshape(gram.shape) + roughness + np.eye(rank)
    blocks[..., :rank] += gram * (linked + np.roll(linked, 1))[:, None, None]
    blocks[..., rank : 2 * rank] = gram * -linked[:, None, None]
    line, column, entry = blocks.strides
    band = np.lib.stride_tricks.as_strided(blocks, (lines, rank, 2 * rank), (line, column + entry, entry))
    flat = band.reshape(-1, 2 * rank).T
    solution: Real = solveh_banded(flat, (targets @ fixed).ravel(), overwrite_ab=True, lower=True, check_finite=False)
    return solution.reshape(lines, rank)
