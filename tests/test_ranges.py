"""Ranges, and an AP's own standard deviations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from fpsim import Fault, hall
from fpstream import Locator
from fpstream.kinds.own_sd import fit_rescaling
from fpstream.kinds.range.anchor import Ranged, fit_anchor
from fpstream.mapping.build import build_map
from fpstream.model.geometry import Pose, raised
from fpstream.model.observations import Survey
from fpstream.model.site import AccessPoint, Site
from fpstream.pipeline.settings import Settings
from rig import Rig, config_of

RANGING = hall(5).with_aps(sends=("range",), array=None)


@pytest.fixture(scope="module")
def surveyed():
    return Rig.surveyed(RANGING, 60)


def offsets_missed_m(rig):
    true_m = [radio.range_offset_m for radio in rig.world.channel.radios.values()]
    return np.abs(np.subtract([fit.range_offset_m for fit in rig.map.header.fits], true_m))


def test_poses_alone_give_fixes_and_a_survey_finds_each_offset_and_halves_the_error(surveyed):
    before, after = Rig.surveyed(RANGING, 0).single_fixes(2), surveyed.single_fixes(2)
    assert before.errors.mean() < 2.5
    assert after.errors.mean() < min(before.errors.mean() / 1.8, 0.5)
    assert min(before.coverage, after.coverage) > 0.88
    assert offsets_missed_m(surveyed).max() < 0.35
    assert np.median([fix.crlb_m for fix in after.fixes]) < after.errors.mean()


def test_traffic_alone_teaches_the_offsets():
    rig = Rig.taught(RANGING, 400)
    assert offsets_missed_m(rig).max() < 0.5
    assert (results := rig.single_fixes(2)).errors.mean() < 0.55
    assert results.coverage > 0.88


@pytest.mark.parametrize("places", [0, 60])
def test_one_ap_with_an_angle_and_a_range_gives_a_fix(places):
    scene = hall(5, blockers=0, range_offset_m=0.2, heading_error_deg=0.0, angle_noise_deg=0.5)
    results = Rig.surveyed(replace(scene, aps=scene.aps[4:5]).with_aps(sends=("aoa", "range")), places).single_fixes(1)
    assert np.median(results.errors) < 1
    assert results.coverage > 0.88


def test_aps_with_no_position_are_found_by_their_ranges(surveyed):
    config = replace(config_of(RANGING), aps=tuple(AccessPoint(ap.id) for ap in RANGING.aps))
    assert (
        Rig.surveyed(RANGING, 60, config).single_fixes(2).errors.mean() < 1.5 * surveyed.single_fixes(2).errors.mean()
    )


def test_ranges_that_start_after_the_survey_are_used():
    rig = Rig.surveyed(hall(5, range_offset_m=0.3).with_aps(array=None), 30)
    ranging = rig.fresh(devices=100, scene=rig.scene.with_aps(sends=("rssi", "range")))
    assert ranging.scatter(1).errors.mean() < rig.single_fixes(1).errors.mean() / 2


@given(st.integers(0, 1000), st.floats(-3, 3), st.sampled_from([0.05, 0.5]), st.sampled_from([0.0, 2.0]))
def test_the_offset_is_that_of_the_ranges_on_time_and_a_wrong_position_is_put_right(seed, offset_m, noise_m, wrong_m):
    rng, pose = np.random.default_rng(seed), Pose(9.0, 7.0, 1.5, 0.0)
    points = raised(rng.uniform(0, 20, (300, 2)), 0.0)
    late_m = (rng.random(300) < 0.2) * rng.exponential(5, 300)
    range_m = np.linalg.norm(pose.offsets(points), axis=1) + offset_m + rng.normal(0, noise_m, 300) + late_m
    anchor = fit_anchor(pose._replace(x=pose.x + wrong_m), Ranged(points, range_m, np.ones(300)))
    assert np.median(anchor.residual(points, range_m - late_m)) * anchor.knee_m == pytest.approx(
        0, abs=noise_m / 2 + 0.05
    )
    assert anchor.pose.x == pytest.approx(pose.x, abs=0.4)


def test_a_shifted_range_is_named_and_a_healthy_site_is_not_accused(surveyed):
    rig = surveyed.fresh(devices=30)
    rig.walk(10, 2)
    assert not rig.findings()
    rig.world.faults.append(Fault("range_offset", "ap2", 4.0))
    rig.walk(50, 2)
    assert rig.findings() == {("ap2", "range_offset"): pytest.approx(4, abs=0.6)}


def test_a_shifted_range_is_learned_again_from_traffic(surveyed):
    rig = surveyed.learning(30)
    rig.world.faults.append(Fault("range_offset", "ap2", 3.0))
    rig.walk(20, 2)
    assert offsets_missed_m(rig)[1] == pytest.approx(3, abs=0.5)
    assert not rig.findings()


@pytest.mark.parametrize("share", [0.1, 1.0, 10.0])
def test_an_aps_own_standard_deviations_are_rescaled_to_the_true_ones(share):
    rng = np.random.default_rng(0)
    true_sd = rng.lognormal(0, 0.7, 2000)
    rescaling = fit_rescaling(rng.normal(0, true_sd), (share * true_sd) ** 2, 1 / 240)
    assert rescaling.factor**0.5 * share == pytest.approx(0.9, abs=0.25)


def test_standard_deviations_that_say_nothing_are_passed_over():
    rng = np.random.default_rng(0)
    assert fit_rescaling(rng.normal(0, 2, 2000), rng.lognormal(0, 1.5, 2000), 1 / 240).factor == 0


def test_own_standard_deviations_lower_the_error_whatever_their_scale():
    scene = hall(5, blockers=0, echo_loss_db=20.0).with_aps(sends=("aoa",))
    untold = Rig.surveyed(scene, 60).single_fixes(3)
    for share in (0.1, 5.0):
        told = Rig.surveyed(replace(scene.with_aps(tells_sd=True), told_sd_share=share), 60).single_fixes(3)
        assert told.errors.mean() < 0.95 * untold.errors.mean()
        assert told.coverage > 0.88


def with_no_bounds(scene):
    config = config_of(scene)
    return replace(config, site_table=replace(config.site_table, bounds=None))


def test_a_lone_ap_reaches_far_though_the_site_has_no_bounds():
    site = Site((AccessPoint("a", (0.0, 0.0, 2.5), 90.0),))
    locator = Locator(Settings(site), build_map(site, Survey.empty()))
    for range_m in (4, 9, 15, 25):
        fix = locator.locate({"a": {"aoa": 0.0, "range": range_m}})
        assert (fix.x, fix.y) == pytest.approx((0, range_m), abs=0.2 * range_m)


def test_beside_a_row_of_aps_traffic_teaches_no_offset_and_the_ellipse_holds():
    row = tuple(replace(ap, position=(2 + 5 * n, 0.5 + 0.4 * (n % 2), 3)) for n, ap in enumerate(RANGING.aps))
    scene = replace(RANGING, aps=row)
    rig = Rig.taught(scene, 300, with_no_bounds(scene))
    assert rig.map.header.traffic == 0
    assert Rig(scene, rig.config, rig.map, 100).scatter(2).coverage > 0.88
