import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fpsim
from fpstream.direction.finder import finder_for
from fpstream.model.maths import wrap_deg
from fpstream.model.site import Array

ULA, URA, UCA = Array("ula", 8), Array("ura", rows=4, columns=3), Array("uca", 7)
SOLID = Array("custom", positions=((0, 0, 0), (0.4, 0, 0), (0, 0.4, 0), (0, 0, 0.4), (0.3, 0.3, 0.3), (-0.3, 0.1, 0.2)))


def plane_waves(array, paths, noise=0.01, count=1, seed=0):
    """Coherent paths (amplitude, azimuth, elevation) on elements laid out by the simulator, as the protocol says."""
    rng = np.random.default_rng(seed)
    keys = ("kind", "elements", "spacing", "rows", "columns", "radius", "positions")
    elements = np.array(fpsim.scene.Array(*(getattr(array, key) for key in keys)).layout())
    field = np.zeros((count, len(elements)), complex)
    for amplitude, azimuth, elevation in paths:
        az, el = np.radians([azimuth, elevation])
        towards = [np.cos(el) * np.cos(az), np.cos(el) * np.sin(az), np.sin(el)]
        field += amplitude * np.exp(2j * np.pi * (elements @ towards + rng.random((count, 1))))
    symbols = np.exp(2j * np.pi * rng.random((count, 1, 32)))
    return field[..., None] * symbols + noise * rng.normal(size=(count, len(elements), 32, 2)) @ (1, 1j)


def directions(array, snapshots):
    return finder_for(array)(snapshots).directions.view(np.recarray)


@given(st.floats(-75, 75), st.floats(-60, 0))
def test_a_line_array_measures_the_angle_from_broadside(azimuth, elevation):
    (found,) = directions(ULA, plane_waves(ULA, [(1, azimuth, elevation)]))
    expected = np.degrees(np.arcsin(np.sin(np.radians(azimuth)) * np.cos(np.radians(elevation))))
    assert found.aoa_deg == pytest.approx(expected, abs=0.15)
    assert np.isnan(found.elevation_deg)


@pytest.mark.parametrize("array", [URA, UCA, SOLID], ids=lambda array: array.kind)
@given(azimuth=st.floats(-180, 180), elevation=st.floats(-75, -15))
def test_other_arrays_measure_azimuth_and_elevation(array, azimuth, elevation):
    (found,) = directions(array, plane_waves(array, [(1, azimuth, elevation)], noise=0.003))
    assert np.abs(wrap_deg(np.array([found.aoa_deg - azimuth, found.elevation_deg - elevation]))).max() < 0.5


@pytest.mark.parametrize("paths", [1, 2, 3])
def test_coherent_paths_are_counted_and_the_strongest_is_reported(paths):
    echoes = [(1, 20, 0), (0.6, -35, 0), (0.5, 60, 0)][:paths]
    found = directions(ULA, plane_waves(ULA, echoes, noise=0.05, count=500))
    assert np.median(found.sources) == paths
    assert np.quantile(np.abs(found.aoa_deg - 20), 0.95) < 0.6


@pytest.mark.parametrize(
    ("array", "azimuth", "elevation"), [(ULA, 0, 0), (ULA, 65, 0), (URA, 130, -40), (UCA, -20, -50)]
)
def test_the_reported_variance_is_the_real_one(array, azimuth, elevation):
    found = directions(array, plane_waves(array, [(1, azimuth, elevation)], noise=0.3, count=5000))
    assert np.mean((found.aoa_deg - azimuth) ** 2) == pytest.approx(found.aoa_variance.mean(), rel=0.15)


@pytest.mark.parametrize("poison", [np.nan, np.inf, 0.0])
def test_unusable_snapshots_give_no_angle_and_leave_their_neighbours_alone(poison):
    snapshots = plane_waves(ULA, [(1, 30, 0)], count=3)
    snapshots[1] = poison
    found = directions(ULA, snapshots)
    assert found.usable.tolist() == [True, False, True]
    np.testing.assert_allclose(found.aoa_deg[::2], 30, atol=0.1)


@given(st.integers(-35, 35))
def test_the_scale_of_the_snapshots_does_not_matter(power):
    assert directions(ULA, plane_waves(ULA, [(1, -12, 0)]) * 10.0**power).aoa_deg[0] == pytest.approx(-12, abs=0.1)


def test_a_single_snapshot_is_enough():
    assert directions(ULA, plane_waves(ULA, [(1, 44, 0)])[..., :1]).aoa_deg[0] == pytest.approx(44, abs=0.5)


def test_only_identical_snapshots_share_a_checksum_even_with_one_bit_samples():
    signs = np.random.default_rng(0).choice([-1, 1], (2000, 8, 32, 2)) @ (1, 1j)
    checksums = directions(ULA, np.concatenate([signs, signs[:1]])).checksum
    assert checksums[0] == checksums[-1]
    assert len(set(checksums.tolist())) > 1990


def test_an_echo_whose_peak_is_nearly_as_high_as_the_direct_paths_is_never_reported_in_its_place():
    found = directions(ULA, plane_waves(ULA, [(1, 20, 0), (0.5, -20, 0)], noise=0.05, count=20_000))
    assert np.abs(found.aoa_deg - 20).max() < 5
