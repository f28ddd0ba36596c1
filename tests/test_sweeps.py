"""Sweeps of sector powers."""

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from fpsim import Fault, hall
from fpstream import Locator
from fpstream.kinds.codebook import Shapes
from fpstream.model.errors import BadMessageError
from fpstream.radiomap.file import decode_map, encode_map
from rig import Rig

SWEEPING = hall(5).with_aps(sends=("beams",), array=None, sectors=16)


@pytest.fixture(scope="module")
def surveyed():
    return Rig.surveyed(replace(SWEEPING, aps=SWEEPING.aps[:4]), 80)


def changed(messages, change):
    bodies = ((topic, msgpack.unpackb(payload)) for topic, payload in messages)
    return [
        (topic, msgpack.packb(body | {"beams": change(body["beams"])} if "beams" in body else body))
        for topic, body in bodies
    ]


def test_sweeps_alone_locate_a_device_with_an_honest_ellipse(surveyed):
    results = surveyed.single_fixes(2)
    assert results.errors.mean() < 0.5
    assert results.coverage > 0.88


def test_a_common_gain_changes_nothing_and_nor_does_storing_the_map(surveyed):
    plain, louder = surveyed.fresh(), Rig(surveyed.scene, surveyed.config, decode_map(encode_map(surveyed.map)))
    messages = plain.world.messages()
    shifted = changed(messages, lambda sweep: [db if db is None else db - 73 for db in sweep])
    assert louder.feed(shifted).offsets == pytest.approx(plain.feed(messages).offsets, abs=1e-3)


def test_with_sectors_missing_the_ellipse_grows_and_still_holds(surveyed):
    whole, most, half = (
        surveyed.fresh(devices=200, scene=replace(surveyed.scene, lost_sectors=lost)).scatter(1)
        for lost in (0, 0.25, 0.5)
    )
    assert whole.r95 < most.r95 < half.r95
    assert min(most.coverage, half.coverage) > 0.88
    assert most.errors.mean() < 2 * whole.errors.mean()


@pytest.mark.parametrize(
    "change", [lambda sweep: sweep[:3], lambda sweep: sweep * 3, lambda sweep: [5.0] * 16, lambda sweep: [7]]
)
def test_odd_sweeps_give_sound_fixes_or_none(surveyed, change):
    rig = surveyed.fresh()
    results = rig.feed(changed(rig.world.messages(), change))
    assert np.isfinite([(fix.x, fix.y, fix.r95_m) for fix in results.fixes]).all()
    assert rig.replayer.bad < 25


@given(st.integers(0, 1000), st.integers(1, 7))
def test_missing_sectors_are_filled_in_as_a_gaussian_conditional(seed, gaps):
    rng = np.random.default_rng(seed)
    shapes = Shapes.of(rng.normal(size=(50, 3)) @ rng.normal(size=(3, 8)) + rng.normal(0, 0.3, (50, 8)))
    sweep, is_missing = rng.normal(size=8), rng.permutation(8) < gaps
    covariance, is_known = np.linalg.inv(shapes.precision), ~is_missing
    weights = np.linalg.solve(covariance[np.ix_(is_known, is_known)], (sweep - shapes.mean_db)[is_known])
    filled = np.where(is_missing, shapes.mean_db + covariance[:, is_known] @ weights, sweep)
    assert shapes.forms(np.where(is_missing, np.nan, sweep)[None]) == pytest.approx(
        shapes.forms(filled[None]), abs=1e-3
    )


def test_an_ap_that_is_turned_is_named_by_its_sweeps():
    rig = Rig.surveyed(SWEEPING, 60).fresh(devices=30)
    rig.walk(8, 2)
    assert not rig.findings()
    rig.world.faults.append(Fault("turned", "ap5", 25.0))
    rig.walk(50, 1)
    assert list(rig.findings()) == [("ap5", "sweeps")]


def test_the_sweeps_of_an_ap_that_was_not_surveyed_do_not_weaken_the_others():
    rig = Rig.surveyed(replace(SWEEPING, aps=(*SWEEPING.aps[:4], replace(SWEEPING.aps[4], sends=("rssi",)))), 40)
    messages = rig.fresh().world.messages()
    swept = [
        (topic, msgpack.packb(msgpack.unpackb(payload) | {"beams": list(range(256))}) if "/ap5" in topic else payload)
        for topic, payload in messages
    ]
    assert swept != messages
    assert rig.fresh().feed(swept).r95 == pytest.approx(rig.fresh().feed(messages).r95, rel=0.05)


def test_sweeps_with_no_survey_do_not_spoil_what_traffic_teaches_of_ranges():
    rig = Rig.taught(hall(5).with_aps(sends=("beams", "range"), array=None, sectors=16), 600)
    assert rig.single_fixes(2).coverage > 0.88


@pytest.mark.parametrize("length", [8, 32])
def test_a_caller_is_told_of_a_sweep_with_other_sectors_than_the_surveys(surveyed, length):
    locator, sweep = Locator(surveyed.config.pipeline, surveyed.map), np.arange(length) % 5.0
    with pytest.raises(BadMessageError, match=f"ap1 has {length} sectors, and its survey 16"):
        locator.locate({"ap1": {"beams": sweep}})
    assert locator.locate({"ap1": {"beams": [*sweep[:8], *[None] * 8]}})
