"""The bound, against numerical derivatives of an independent model and against Monte Carlo."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fpstream.estimators.ellipse import r95_m
from fpstream.estimators.methods import Matching
from fpstream.mapping.build import build_map
from fpstream.model.matrix import Symmetric
from fpstream.model.site import AccessPoint, Array, Site
from fpstream.offline.locator import Locator
from fpstream.offline.rows import locate_rows
from fpstream.offline.scoring import errors_m
from fpstream.pipeline.settings import Settings
from rig import estimated, survey_of

MOUNTS = np.array([[0, 0, 3.0], [40, 0, 3.0], [40, 30, 4.0], [0, 30, 2.5]])
HEADINGS, LINES = np.array([40, 140, -135, 0]), np.array([True, True, False, False])
APS = tuple(
    AccessPoint(f"ap{n}", tuple(MOUNTS[n].tolist()), float(HEADINGS[n]), array=Array("ula", 8) if LINES[n] else None)
    for n in range(4)
)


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


def measured_at(xy, rng=None):
    noisy = features(xy) + (rng.normal(0, sigmas(xy)) if rng else 0)
    return survey_of(xy, rssi=noisy[:, :4], aoa=noisy[:, 4:])


def true_fisher(xy):
    gradient = np.array(
        [(features(xy[None] + step) - features(xy[None] - step))[0] / 2e-4 for step in np.eye(2) * 1e-4]
    )
    return (gradient / sigmas(xy[None]) ** 2) @ gradient.T


@pytest.fixture(scope="module")
def locator():
    site, xy = Site(APS, (0, 0, 40, 30)), (np.argwhere(np.ones((16, 12))) * 2.5 + 1.25).repeat(8, axis=0)
    return Locator(Settings(site), build_map(site, measured_at(xy, np.random.default_rng(1))))


@given(x=st.floats(6, 34), y=st.floats(6, 24))
def test_the_fisher_matrix_matches_numerical_derivatives(locator, x, y):
    (row,), truth = estimated(locator.map, measured_at(np.array([[x, y]])).scans).rows, true_fisher(np.array([x, y]))
    np.testing.assert_allclose(row["fisher"].item(), truth.ravel()[[0, 1, 3]], atol=0.2 * np.trace(truth))
    assert row["crlb_m"] == pytest.approx(np.sqrt(np.trace(np.linalg.inv(truth))), rel=0.15)
    assert row["cov"]["xx"] + row["cov"]["yy"] >= 0.98 * row["crlb_m"] ** 2


def test_monte_carlo_errors_reach_the_bound_and_fill_its_ellipse(locator):
    rng = np.random.default_rng(2)
    xy = rng.uniform((6, 6), (34, 24), (3000, 2))
    fixes = locate_rows(locator.new_pipeline(), measured_at(xy, rng).scans)
    error, fisher = [(fix.x, fix.y) for fix in fixes] - xy, np.array([true_fisher(place) for place in xy])
    error_m = np.linalg.norm(error, axis=1)
    assert np.mean((error_m / [fix.crlb_m for fix in fixes]) ** 2) ** 0.5 == pytest.approx(1, rel=0.12)
    assert 0.89 < (np.einsum("ni,nij,nj->n", error, fisher, error) <= 5.991).mean() < 0.97
    assert 0.92 < (error_m <= [fix.r95_m for fix in fixes]).mean() < 0.99


@given(st.floats(0.01, 100), st.floats(0, 1), st.floats(0, np.pi))
def test_r95_is_the_radius_that_holds_95_percent_of_the_ellipse(major_m, ratio, turn):
    axes = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]]) * (major_m, ratio * major_m)
    (xx, xy), (_, yy) = axes @ axes.T
    # A standard Gaussian has exp(−ρ² / 2) of its mass beyond ρ, in every direction.
    around = np.linspace(0, np.pi, 2000, endpoint=False) + 1e-4
    rho = r95_m(Symmetric(xx, xy, yy)) / np.linalg.norm(axes @ [np.cos(around), np.sin(around)], axis=0)
    assert np.exp(-(rho**2) / 2).mean() == pytest.approx(0.05, abs=0.001)


def test_scaling_features_by_their_noise_helps_doa_lf_where_a_db_says_far_less_than_a_degree():
    rng = np.random.default_rng(4)

    def with_wild_rssi(xy):
        noisy = features(xy) + rng.normal(0, sigmas(xy) * np.repeat([5.0, 0.2], 4))
        return survey_of(xy, rssi=noisy[:, :4], aoa=noisy[:, 4:])

    site = Site(APS, (0, 0, 40, 30))
    radio_map = build_map(site, with_wild_rssi((np.argwhere(np.ones((16, 12))) * 2.5 + 1.25).repeat(3, axis=0)))
    test, errors = with_wild_rssi(rng.uniform((4, 4), (36, 26), (400, 2))), {}
    for scaled in (False, True):
        locator = Locator(Settings(site, matching=Matching("doa-lf", scale_by_noise=scaled)), radio_map)
        errors[scaled] = errors_m(locate_rows(locator.new_pipeline(), test.scans), test).mean()
    assert errors[True] < 0.8 * errors[False]


def test_one_feature_has_no_bound_but_a_finite_wide_ellipse(locator):
    fix = locator.locate({"ap0": {"rssi": -70}})
    assert fix.crlb_m is None
    assert 5 < fix.r95_m < 100
