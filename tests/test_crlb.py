"""The bound, against numerical derivatives of an independent model and against Monte Carlo."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fpstream.config.schema import Config, SiteTable
from fpstream.estimators.matcher import Matcher
from fpstream.mapping.build import build_map
from fpstream.model.records import COV, CRLB_M, FISHER, Scans, Survey
from fpstream.model.site import AccessPoint, Array
from fpstream.offline.locator import Locator

MOUNTS = np.array([[0, 0, 3.0], [40, 0, 3.0], [40, 30, 4.0], [0, 30, 2.5]])
HEADINGS, LINES = np.array([40, 140, -135, 0]), np.array([True, True, False, False])


def features(xy):
    """(N, 8) RSSI, then angles. Two of the APs are line arrays."""
    offset = np.dstack([xy[:, None] - MOUNTS[:, :2], np.tile(1.2 - MOUNTS[:, 2], (len(xy), 1))])
    distance, azimuth = (
        np.linalg.norm(offset, axis=-1),
        np.arctan2(offset[..., 1], offset[..., 0]) - np.radians(HEADINGS),
    )
    cone = np.arcsin(np.sin(azimuth) * np.hypot(offset[..., 0], offset[..., 1]) / distance)
    return np.hstack([-40 - 25 * np.log10(distance), np.degrees(np.where(LINES, cone, np.angle(np.exp(1j * azimuth))))])


def sigmas(xy):
    """2 dB and 1°. A line array measures a sine, so its noise grows toward end-fire."""
    return np.hstack([np.full((len(xy), 4), 2.0), np.where(LINES, 1 / np.cos(np.radians(features(xy)[:, 4:])), 1)])


def scans_at(xy, rng=None):
    noisy = features(xy) + (rng.normal(0, sigmas(xy)) if rng else 0)
    return Scans.of([{ap: [row[ap], row[4 + ap], 0, np.nan, 0] for ap in range(4)} for row in noisy])


def true_fisher(xy):
    gradient = np.array(
        [(features(xy[None] + step) - features(xy[None] - step))[0] / 2e-4 for step in np.eye(2) * 1e-4]
    )
    return (gradient / sigmas(xy[None]) ** 2) @ gradient.T


@pytest.fixture(scope="module")
def locator():
    aps = tuple(
        AccessPoint(
            f"ap{n}", tuple(MOUNTS[n].tolist()), float(HEADINGS[n]), array=Array("ula", 8) if LINES[n] else None
        )
        for n in range(4)
    )
    config, xy = Config(aps, SiteTable((0, 0, 40, 30))), (np.argwhere(np.ones((16, 12))) * 2.5 + 1.25).repeat(8, axis=0)
    names = [str(n) for n in range(len(xy))]
    survey = Survey(names, names[:1] * len(xy), xy, np.zeros(len(xy), np.int64), scans_at(xy, np.random.default_rng(1)))
    return Locator(config, build_map(config.site, survey))


@given(x=st.floats(6, 34), y=st.floats(6, 24))
def test_the_fisher_matrix_matches_numerical_derivatives(locator, x, y):
    row, truth = Matcher(locator.map)(scans_at(np.array([[x, y]]))).table[0], true_fisher(np.array([x, y]))
    np.testing.assert_allclose(row[FISHER : FISHER + 3], truth.ravel()[[0, 1, 3]], atol=0.12 * np.trace(truth))
    assert row[CRLB_M] == pytest.approx(np.sqrt(np.trace(np.linalg.inv(truth))), rel=0.12)
    assert row[COV] + row[COV + 2] >= 0.98 * row[CRLB_M] ** 2


@pytest.mark.parametrize("place", [(9.0, 7.0), (31.0, 20.0)])
def test_monte_carlo_errors_reach_the_bound_and_fill_its_ellipse(locator, place):
    xy = np.tile(place, (1500, 1))
    located = locator.locate_rows(scans_at(xy, np.random.default_rng(2)))
    error, fisher = located.values[:, :2] - xy, true_fisher(np.array(place))
    assert np.sqrt((error**2).sum(axis=1).mean()) == pytest.approx(located["crlb_m"].mean(), rel=0.12)
    assert 0.9 < (np.einsum("ni,ij,nj->n", error, fisher, error) <= 5.991).mean() < 0.97
    assert 0.93 < (np.linalg.norm(error, axis=1) <= located["r95_m"]).mean() < 0.99


def test_r95_is_the_radius_that_holds_95_percent_of_the_ellipse(locator):
    rng = np.random.default_rng(3)
    located = locator.locate_rows(scans_at(rng.uniform(1, 29, (20, 2)), rng))
    for r95, xx, xy, yy in zip(*(located[name] for name in ("r95_m", "cov_xx", "cov_xy", "cov_yy")), strict=True):
        radii = np.linalg.norm(rng.multivariate_normal([0, 0], [[xx, xy], [xy, yy]], 100_000), axis=1)
        assert r95 == pytest.approx(np.quantile(radii, 0.95), rel=0.015)


def test_one_feature_has_no_bound_but_a_finite_wide_ellipse(locator):
    fix = locator.locate({"ap0": {"rssi": -70}})
    assert fix.crlb_m is None
    assert 5 < fix.r95_m < 100
