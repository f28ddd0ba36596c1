"""Poses and elements, refined from a survey. All data is simulated."""

import tomllib

import numpy as np
import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from fpsim import Fault, World, hall
from fpsim.scene import Array
from fpstream.cli.fits import show_fits
from fpstream.config.parsing import parse_config
from fpstream.direction.finder import corrections, errors_of
from fpstream.mapping.build import build_map
from fpstream.mapping.calibration.elimination import Prior, Terms, joint_step
from fpstream.pipeline.findings import survey_findings
from rig import Rig, config_of, stored

EXACT = {"heading_error_deg": 0.0, "phase_error_deg": 0.0}


def planar(**changes):
    return hall(4, blockers=3, **changes).with_aps(array=Array("ura", rows=4, columns=4))


def problems(rig):
    return {(finding.ap, finding.problem) for finding in survey_findings(rig.config.site, rig.map.header.fits)}


@pytest.fixture(scope="module")
def exact_m():
    return np.median(Rig.surveyed(planar(**EXACT), 26).single_fixes().errors)


@given(st.integers(0, 2**31))
def test_eliminating_each_scans_unknowns_gives_the_step_of_the_whole_system(seed):
    rng, scan = np.random.default_rng(seed), np.arange(5).repeat(4)
    slopes, gradient, error = rng.normal(size=(20, 3)), rng.normal(size=(20, 2)), rng.normal(size=20)
    precision, back = rng.uniform(0.5, 2, 20), rng.normal(size=13)
    terms = Terms(scan, slopes, np.tile(np.arange(3), (20, 1)), gradient, precision, precision * error, np.ones(20))
    step = joint_step(terms, Prior(back[:3], np.full(3, 2.0)), Prior(back[3:].reshape(5, 2), 2.0), own_is_known=True)
    design = np.hstack([slopes, (np.eye(5)[scan, :, None] * gradient[:, None]).reshape(20, 10)])
    whole = np.linalg.solve((design.T * precision) @ design + np.eye(13) / 4, design.T @ terms.pull + back / 4)
    assert np.append(step.shared, step.own) == pytest.approx(whole, abs=1e-9)


@given(st.lists(st.tuples(st.floats(-180, 180), st.floats(-10, 10)), min_size=2, max_size=16))
def test_printed_element_errors_give_the_same_corrections_but_for_a_common_factor(errors):
    gains = corrections(len(errors), *zip(*errors, strict=True))
    if abs(gains.sum()) > 1e-6:
        ratio = corrections(len(errors), *errors_of(gains)) / gains
        assert ratio / ratio[0] == pytest.approx(1, abs=0.01)


def test_poses_taped_a_metre_and_20_degrees_off_are_fitted(exact_m):
    scene = planar(taped_m=1.0, taped_deg=20.0, **EXACT)
    rig = Rig.surveyed(scene, 26)
    off = [
        np.subtract((*mount.position[:2], mount.tilt_deg, mount.roll_deg), (*ap.position[:2], 0, 0))
        for ap, mount in zip(scene.aps, (fit.mount for fit in rig.map.header.fits), strict=True)
    ]
    assert (np.median(np.abs(off), axis=0) < (0.15, 0.15, 5, 5)).all()
    assert np.median(rig.single_fixes().errors) < 1.4 * exact_m


def test_arbitrary_phases_are_calibrated_and_no_ap_is_blamed_for_them(exact_m):
    rig = Rig.surveyed(planar(heading_error_deg=0.0, phase_error_deg=180.0, gain_error_db=2.0), 26)
    assert np.median(rig.single_fixes().errors) < 1.4 * exact_m
    assert problems(rig) == set()


def test_phases_that_by_chance_look_like_a_plane_wave_are_not_taken_for_a_turn():
    scene, world = hall(6, **EXACT), World(hall(6, **EXACT))
    steps_deg = 0, -110, -92, -59, -73, -48, -165, -49
    world.channel.element_errors["ap1"] = np.exp(1j * np.radians(np.cumsum(steps_deg)))
    assert Rig.surveyed(scene, 60, world=world).map.header.fits[0].heading_error_deg == pytest.approx(0, abs=4)


def test_a_calibration_in_the_config_serves_before_any_survey():
    scene = hall(4, blockers=0, heading_error_deg=0.0, phase_error_deg=180.0)
    tables, errors = scene.site_tables(), World(scene).channel.element_errors
    for ap in tables["ap"]:
        ap["element_phases_deg"] = np.degrees(np.angle(errors[ap["id"]])).tolist()
    config = parse_config(tomli_w.dumps(tables))
    assert Rig.surveyed(scene, 0, config).single_fixes().errors.mean() < 0.4


def test_the_tables_that_doctor_prints_clear_the_findings_and_locate_with_no_survey(capsys):
    scene = hall(4, blockers=0, taped_m=1.0, taped_deg=15.0, phase_error_deg=180.0)
    rig = Rig.surveyed(scene, 60)
    assert problems(rig)
    show_fits(rig.config.site, rig.map.header)
    printed = tomllib.loads("#" + capsys.readouterr().out.partition("\n#")[2])
    config = parse_config(tomli_w.dumps(scene.site_tables() | printed))
    assert problems(Rig.surveyed(scene, 60, config)) == set()
    assert Rig.surveyed(scene, 0, config).single_fixes().errors.mean() < 0.6


def test_shuffled_cables_are_named_and_do_not_pass_for_a_calibration():
    rig = Rig.surveyed(hall(4, faults=(Fault("miswired", "ap5"),)), 60)
    assert problems(rig) == {("ap5", "miswired")}
    assert rig.map.header.fits[4].element_phases_deg is None


def test_an_ap_that_was_mounted_anew_during_the_survey_goes_by_its_new_heading_in_the_config():
    before = hall(4, blockers=3)
    after = replace(before, aps=tuple(replace(ap, heading_deg=130) if ap.id == "ap5" else ap for ap in before.aps))
    old, new, config = World(before), World(after), config_of(after)
    messages = old.survey(old.grid_points(60)) + new.survey(new.random_points(30), session="later")
    rig = Rig(after, config, build_map(config.site, stored(config.site, messages)))
    assert problems(rig) == set()
    assert [fit.has_changed for fit in rig.map.header.fits] == [ap.id == "ap5" for ap in after.aps]
    assert rig.single_fixes().errors.mean() < 0.2


def test_poses_that_were_fitted_to_traffic_keep_their_doubt_in_the_config(capsys):
    scene = hall(4, blockers=4, taped_m=0.7, taped_deg=10.0)
    first = Rig.taught(scene)
    show_fits(first.config.site, first.map.header)
    printed = tomllib.loads("#" + capsys.readouterr().out.partition("\n#")[2])
    config = parse_config(tomli_w.dumps(scene.site_tables() | printed))
    assert survey_findings(config.site, first.map.header.fits) == []
    assert Rig.taught(scene, config=config).single_fixes().coverage > 0.8


def test_many_samples_at_two_wrongly_marked_places_get_no_ap_blamed():
    world, site = World(hall(4)), config_of(hall(4)).site
    messages = world.survey(np.array([(8.0, 6.0), (20.0, 14.0)]), 20)
    survey = stored(site, [message | {"x": 30 - message["x"]} for message in messages])
    assert survey_findings(site, build_map(site, survey).header.fits) == []
