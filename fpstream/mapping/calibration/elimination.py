"""One step of least squares for unknowns that the scans share, where each scan also has a few of its own.

It minimises Σ w p (e − A δ − G m)², with Gaussian priors, over the shared δ and each scan's own m. For any δ, the best
m is m₀ − F δ. That leaves a system in δ alone, with the slopes A − G F, so the work grows in proportion to the scans.
"""

from typing import NamedTuple

import numpy as np
import scipy

from fpstream.model.numeric import Index, Real

DRAWS = 8


class Terms(NamedTuple):
    """K observations."""

    scan: Index
    slopes: Real  # (K, C) A, in the shared unknowns
    columns: Index  # (K, C) that those are
    gradient: Real  # (K, D) G, in its scan's own
    precision: Real  # p
    pull: Real  # p e
    weight: Real  # w, which counts for the shared unknowns alone


class Prior(NamedTuple):
    back: Real  # from where the unknowns are to the prior's mean
    spread: Real | float


class Step(NamedTuple):
    shared: Real
    own: Real  # (N, D)
    leverage: Real  # (K,) the share of an observation's error that its scan's own unknowns take up
    doubt: Real  # (N,) the RMS error that the shared unknowns' errors give each of a scan's own


def joint_step(terms: Terms, shared: Prior, own: Prior, *, own_is_known: bool) -> Step:
    """The own prior has one spread for all. Unless it is truly known, it only steadies, and tells nothing of δ."""
    scan, gradient, precision = terms.scan, terms.gradient, terms.precision
    count, size = own.back.shape
    firmness, back = 1 / own.spread**2, own.back.ravel()
    information = np.tile(firmness * np.eye(size), (count, 1, 1))
    np.add.at(information, scan, precision[:, None, None] * gradient[:, :, None] * gradient[:, None])
    cov = np.linalg.inv(information)

    own_columns = np.arange(count * size).reshape(count, size)
    by_shared = _sparse(terms.slopes, terms.columns, len(shared.back))  # A
    by_own = _sparse(gradient, own_columns[scan], len(back))  # G
    covs = _sparse(cov.reshape(-1, size), own_columns.repeat(size, axis=0), len(back))
    moves = covs @ (by_own.T @ terms.pull + firmness * back)  # m₀
    follows = covs @ ((by_own.T * precision) @ by_shared)  # F

    def onto_shared(values: Real) -> Real:
        """(A − G F)ᵀ values"""
        return np.asarray(by_shared.T @ values - follows.T @ (by_own.T @ values))

    # (A − G F)ᵀ W (A − G F) is multiplied out, since each row of A − G F has the columns of all its scan's APs.
    weight = terms.weight * precision
    scan_weight = np.bincount(scan, terms.weight, count) / np.maximum(np.bincount(scan, minlength=count), 1)
    prior_weight = own_is_known * firmness * scan_weight.repeat(size)
    own_normal = (by_own.T * weight) @ by_own + scipy.sparse.diags_array(prior_weight)
    half = follows.T @ (own_normal @ follows / 2 - (by_own.T * weight) @ by_shared)
    normal = (by_shared.T * weight) @ by_shared + half + half.T + scipy.sparse.diags_array(1 / shared.spread**2)
    pull = onto_shared(terms.weight * (terms.pull - precision * (by_own @ moves)))
    pull += follows.T @ (prior_weight * (moves - back)) + shared.back / shared.spread**2
    solve = scipy.sparse.linalg.splu(normal.tocsc()).solve
    change = solve(pull)

    # The steps that noise alone would lead to are draws of the shared unknowns' error.
    rng = np.random.default_rng(0)
    of_data = rng.normal(size=(DRAWS, len(scan))) * np.sqrt(weight)
    of_prior = rng.normal(size=(DRAWS, len(change))) / shared.spread
    errors = solve(onto_shared(of_data.T) + of_prior.T)
    doubt = np.sqrt(((follows @ errors) ** 2).reshape(count, -1).mean(axis=1))
    leverage = precision * np.einsum("ka,kab,kb->k", gradient, cov[scan], gradient)
    return Step(change, (moves - follows @ change).reshape(count, size), leverage, doubt)


def _sparse(values: Real, columns: Index, width: int) -> "scipy.sparse.csr_array":
    """From the same number of entries in each row."""
    rows, each = values.shape
    return scipy.sparse.csr_array((values.ravel(), columns.ravel(), each * np.arange(rows + 1)), (rows, width))
