"""Readings whose snapshots are subcarriers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from fpsim import hall
from fpstream import music
from fpstream.direction.tones import LIGHT_M_S, find_paths
from fpstream.model.antenna import element_positions, principal_axes
from fpstream.model.geometry import direction_of
from fpstream.model.site import Array
from fpstream.radiomap.file import decode_map, encode_map
from rig import Rig

LINE = {"kind": "ula", "elements": 8}


def reading(rng, array, paths, spacing_hz, tones=64):
    """Of paths (azimuth, elevation, length in metres, amplitude), with an arbitrary timing and arbitrary phases."""
    azimuth_deg, elevation_deg, length_m, amplitude = np.transpose(paths).astype(float)
    across = np.exp(2j * np.pi * element_positions(array) @ direction_of(azimuth_deg, elevation_deg).T)
    turns = np.outer(length_m * spacing_hz / LIGHT_M_S + rng.random(), np.arange(tones)) + rng.random((len(paths), 1))
    return across * amplitude @ np.exp(-2j * np.pi * turns) + rng.normal(0, 0.03, (array.size, tones, 2)) @ (1, 1j)


@given(st.integers(0, 1000), st.floats(2, 14), st.sampled_from([1.0, 2.0, 5.0]))
def test_the_angle_is_the_first_paths_though_a_later_echo_is_stronger(seed, later_m, stronger):
    rng = np.random.default_rng(seed)
    iq = reading(rng, Array("ula", 8), [(-20, 0, 10, 1), (35, 0, 10 + later_m + 1, stronger)], 5e6)
    assert music(iq, LINE, 5e6).aoa_deg == pytest.approx(-20, abs=1)


def test_without_the_spacing_or_with_one_at_which_delays_repeat_too_soon_the_strongest_path_gives_the_angle():
    iq = reading(np.random.default_rng(0), Array("ula", 8), [(-20, 0, 10, 1), (35, 0, 11, 3)], 55e6)
    assert [music(iq, LINE, spacing_hz).aoa_deg for spacing_hz in (None, 55e6)] == pytest.approx([35, 35], abs=1)


@given(st.integers(0, 1000), st.sampled_from([Array("ula", 8), Array("ura", rows=4, columns=4), Array("uca", 8)]))
def test_paths_from_one_direction_are_parted_by_their_delays(seed, array):
    rng = np.random.default_rng(seed)
    truth = [(20, -40, 9, 1.0), (20, -40, 12.3, 0.6), (-30, -25, 16.1, 0.3)]
    paths = find_paths(reading(rng, array, truth, 1e7)[None], array, 1e7, np.ones(array.size, complex))
    cosines = direction_of(*np.transpose(truth)[:2]) @ principal_axes(array).T
    assert (paths.snr[0] > 0).sum() == 3
    assert paths.later_m[0, :3] == pytest.approx([0, 3.3, 7.1], abs=0.02)
    assert paths.cosines[0, :3, : cosines.shape[1]] == pytest.approx(cosines, abs=0.02)


@pytest.mark.parametrize("value", [0, np.nan, np.inf, 3e38])
def test_unusable_or_huge_subcarriers_give_no_nan(value):
    paths = find_paths(np.full((1, 8, 16), value, np.complex64), Array("ula", 8), 5e6, np.ones(8, complex))
    assert np.isfinite(paths.snr).all()
    assert paths.snr.any() == (value == 3e38)


def test_with_two_aps_the_echoes_delays_more_than_halve_the_error_and_survive_storage():
    scene = hall(5, blockers=4, tone_spacing_hz=5e7)
    scene = replace(scene, aps=scene.aps[:2])
    rig, plain = Rig.surveyed(scene, 80), Rig.surveyed(replace(scene, tone_spacing_hz=None), 80).single_fixes(1)
    results = Rig(scene, rig.config, decode_map(encode_map(rig.map))).single_fixes(1)
    assert np.median(results.errors) < np.median(plain.errors) / 2
    assert results.coverage > 0.85
    assert np.median([fix.crlb_m for fix in results.fixes]) < np.median([fix.crlb_m for fix in plain.fixes])
