import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fpstream.mapping import slr
from fpstream.mapping.slr_tuning import FoldedSheet, tune


def sampled(grid, share, seed=0, noise=0.0):
    rng = np.random.default_rng(seed)
    cells = np.argwhere(rng.random(grid.shape) < share)
    return slr.Sheet(grid.shape, cells, grid[tuple(cells.T)] + rng.normal(0, noise, len(cells)), np.ones(len(cells)))


def waves(shape):
    i, j = np.indices(shape)
    return np.sin(i / 6) * np.cos(j / 9) + np.cos((i + j) / 11)


def objective(grid, sheet, eta, lam):
    """The paper's, with the least ‖L‖² + ‖R‖² that gives this grid."""
    misfit = grid[tuple(sheet.cells.T)] - sheet.value
    rough = (np.diff(grid, axis=0) ** 2).sum() + (np.diff(grid, axis=1) ** 2).sum()
    return eta * misfit @ misfit + 2 * np.linalg.svd(grid, compute_uv=False).sum() + lam * rough


@given(st.integers(3, 9), st.integers(3, 9), st.integers(0, 1000), st.sampled_from([0.0, 0.5, 5.0]))
def test_no_small_change_improves_on_the_completion(rows, columns, seed, lam):
    rng = np.random.default_rng(seed)
    sheet = sampled(rng.normal(size=(rows, columns)), 0.7, seed)
    (grid,) = slr.complete([sheet], max(rows, columns), 5.0, lam, sweeps=150)
    least = objective(grid, sheet, 5.0, lam)
    assert all(objective(grid + rng.normal(0, 0.02, grid.shape), sheet, 5.0, lam) > least - 1e-3 for _ in range(20))


@given(st.lists(st.tuples(st.integers(2, 12), st.integers(2, 12)), min_size=1, max_size=4))
def test_grids_that_are_solved_together_do_not_affect_each_other(shapes):
    sheets = [sampled(waves(shape), 0.5, n) for n, shape in enumerate(shapes)]
    for sheet, together in zip(sheets, slr.complete(sheets, 3, 5.0, 1.0), strict=True):
        np.testing.assert_allclose(together, slr.complete([sheet], 3, 5.0, 1.0)[0], atol=1e-9)


def test_smoothing_beats_the_basic_low_rank_model_on_a_sparse_survey():
    truth = waves((40, 60))
    errors = [np.abs(slr.complete([sampled(truth, 0.08)], 6, 50.0, lam)[0] - truth).mean() for lam in (3.0, 0.0)]
    assert errors[0] < min(0.15, errors[1] / 2)


def test_cross_validation_trusts_a_smooth_field_and_not_noise():
    def tuned(grid, noise):
        sheets = [sampled(grid, 0.1, seed, noise) for seed in range(8)]
        return tune([FoldedSheet(sheet, np.arange(len(sheet.value)) % 5) for sheet in sheets]), sheets[0]

    (smooth, _), (noisy, sheet) = tuned(waves((40, 40)), 0.05), tuned(np.zeros((40, 40)), 1.0)
    assert smooth.near_share <= 0.2 < 0.8 < noisy.near_share
    assert np.abs(noisy.complete([sheet])[0]).mean() < 0.4  # half of the noise's own
