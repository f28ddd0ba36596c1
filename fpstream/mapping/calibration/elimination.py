"""One step of least squares for unknowns that the scans share, where each scan also has a few of its own.

It minimises Σ w p (e − A δ − G m)², with Gaussian priors, over the shared δ and each scan's own m. The m are
eliminated first, so the work grows in proportion to the scans.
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
    of_shared = _sparse(terms.slopes, terms.columns, len(shared.back))
    of_own = _sparse(gradient, own_columns[scan], len(back))
    covs = _sparse(cov.reshape(-1, size), own_columns.repeat(size, axis=0), len(back))
    moves = covs @ (of_own.T @ terms.pull + firmness * back)  # m = moves − follows · δ
    follows = covs @ (of_own.T * precision) @ of_shared
    left = of_shared - of_own @ follows

    scan_weight = np.bincount(scan, terms.weight, count) / np.maximum(np.bincount(scan, minlength=count), 1)
    held = follows.T * (own_is_known * firmness * scan_weight.repeat(size))
    normal = (
        (left.T * (terms.weight * precision)) @ left + held @ follows + scipy.sparse.diags_array(1 / shared.spread**2)
    )
    pull = left.T @ (terms.weight * (terms.pull - precision * (of_own @ moves))) + held @ (moves - back)
    solve = scipy.sparse.linalg.splu(normal.tocsc()).solve
    change = solve(pull + shared.back / shared.spread**2)

    # The steps that noise alone would lead to are draws of the shared unknowns' error.
    of_data, of_prior = np.split(
        np.random.default_rng(0).normal(size=(DRAWS, len(scan) + len(change))), [len(scan)], axis=1
    )
    errors = solve(left.T @ (of_data * np.sqrt(terms.weight * precision)).T + (of_prior / shared.spread).T)
    doubt = np.sqrt(((follows @ errors) ** 2).reshape(count, -1).mean(axis=1))
    leverage = precision * np.einsum("ka,kab,kb->k", gradient, cov[scan], gradient)
    return Step(change, (moves - follows @ change).reshape(count, size), leverage, doubt)


def _sparse(values: Real, columns: Index, width: int) -> "scipy.sparse.csr_array":
    """From the same number of entries in each row."""
    rows, each = values.shape
    return scipy.sparse.csr_array((values.ravel(), columns.ravel(), each * np.arange(rows + 1)), (rows, width))
