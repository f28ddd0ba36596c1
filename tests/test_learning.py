"""What a survey teaches, and what each estimator makes of it. All data is simulated."""

from dataclasses import replace as changed

import numpy as np
import pytest
from msgspec.structs import replace

from fpsim import Ap, Fault, World, hall
from fpsim.scene import Array
from fpstream.mapping.build import build_map
from fpstream.mapping.lag import lag_m
from fpstream.model.errors import MapError
from fpstream.model.matrix import is_inside_95, symmetric_of
from fpstream.model.places import Places
from fpstream.model.site import AccessPoint, Site
from rig import Rig, config_of, estimated, stored, survey_of


def test_the_posterior_is_accurate_and_its_ellipse_is_honest(surveyed_hall):
    results = surveyed_hall.fresh(devices=100).scatter(8)
    assert results.errors.mean() < 0.25
    assert 0.9 <= results.coverage <= 0.98


def test_the_published_methods_rank_as_in_their_paper(surveyed_hall):
    results = {
        method: surveyed_hall.fresh(f'[matching]\nmethod = "{method}"', devices=100).scatter(4)
        for method in ("posterior", "doa-lf", "wknn", "knn", "nn")
    }
    error = {method: result.errors.mean() for method, result in results.items()}
    assert 2.5 * error["posterior"] < error["doa-lf"] < 0.85 * min(error["wknn"], error["knn"], error["nn"])
    assert max(error.values()) < 5
    assert all(result.coverage > 0.9 and result.fixes[0].method == method for method, result in results.items())


def test_the_survey_calibrates_headings_path_loss_and_element_phases():
    scene = hall(
        5,
        blockers=0,
        phase_error_deg=0.0,
        heading_error_deg=3.0,
        path_loss_exponent=2.6,
        power_dbm=40.0,
        shadowing_db=0.5,
    )
    rig = Rig.surveyed(replace(scene, echo_loss_db=20.0))
    for ap, fit in zip(scene.aps, rig.map.header.fits, strict=True):
        assert fit.heading_error_deg == pytest.approx(rig.world.channel.heading_errors_deg[ap.id], abs=0.8)
        assert fit.exponent == pytest.approx(2.6, abs=0.3)
    bent = Rig.surveyed(hall(5, phase_error_deg=20.0), 60)
    phases_deg = np.concatenate([fit.element_phases_deg for fit in bent.map.header.fits])
    assert 8 < phases_deg.std() < 32  # over all APs: the few elements of one may by chance lie near a line
    assert np.median(bent.fresh(devices=100).scatter(3).errors) < 0.25


def test_poses_alone_give_fixes_from_geometry():
    results = Rig.surveyed(hall(4), points=0).fresh(devices=100).scatter(3)
    assert results.errors.mean() < 1.2
    assert results.coverage > 0.9


def test_a_survey_alone_gives_fixes_from_fingerprints():
    config = config_of(hall(4))
    unposed = replace(config, aps=tuple(AccessPoint(ap.id, array=ap.array) for ap in config.aps))
    results = Rig.surveyed(hall(4), config=unposed).fresh(devices=100).scatter(3)
    assert results.errors.mean() < 0.4
    assert results.coverage > 0.9


def test_a_survey_of_one_corner_does_not_pull_every_device_into_it():
    scene, world = hall(4), World(hall(4))
    site = config_of(scene).site
    corner = build_map(site, stored(site, world.survey(np.argwhere(np.ones((4, 3))) * 1.5 + 2)))
    results = Rig(scene, config_of(scene), corner, 100).scatter(3)
    assert results.errors.mean() < 1.2
    assert results.coverage > 0.85


def test_one_ceiling_array_locates_by_azimuth_and_elevation():
    ap = Ap("top", (4.0, 3.0, 4.0), 30.0, array=Array("ura", rows=4, columns=4))
    results = Rig.surveyed(hall(1, blockers=0, aps=(ap,), size_m=(8.0, 6.0), echo_loss_db=15.0), 40).scatter(20)
    assert results.errors.mean() < 0.35


def test_a_tilted_ap_is_modelled_as_the_simulator_mounts_it():
    scene = hall(2, blockers=0, heading_error_deg=0.0, phase_error_deg=0.0, echo_loss_db=40.0)
    tilted = tuple(replace(ap, tilt_deg=25.0, array=Array("uca", 8)) for ap in scene.aps[:4])
    scene = replace(scene, aps=tuple(replace(ap, position=(*ap.position[:2], 30.0)) for ap in tilted), power_dbm=45.0)
    assert Rig.surveyed(scene, points=0).scatter(10).errors.mean() < 0.4


def rssi_survey(xy, mounts, seed=0, noise=4.0):
    rssi = -45 - 25 * np.log10(np.linalg.norm(xy[:, None] - mounts, axis=-1) + 1)
    rssi += np.random.default_rng(seed).normal(0, noise, rssi.shape)
    return survey_of(xy, f"s{seed}", rssi=rssi)


MOUNTS = np.array([[0, 0], [40, 0], [0, 40], [20, 2], [2, 20]])
UNPOSED = Site(tuple(AccessPoint(f"ap{n}") for n in range(len(MOUNTS))))
L_SHAPE = np.array([point for point in np.argwhere(np.ones((21, 21))) * 2.0 if min(point) <= 4])


def test_nobody_is_placed_in_the_empty_part_of_an_l_shaped_floor():
    xy = estimated(build_map(UNPOSED, rssi_survey(L_SHAPE, MOUNTS)), rssi_survey(L_SHAPE, MOUNTS, 1, noise=8).scans).xy
    assert xy.min(axis=1).max() < 10


def test_one_mistyped_coordinate_does_not_blow_up_the_grid():
    survey = rssi_survey(L_SHAPE, MOUNTS)
    mistyped = survey.xy.copy()
    mistyped[7, 0] = 4e6
    header = build_map(UNPOSED, changed(survey, xy=mistyped)).header
    assert (header.grid, header.quality.left_out) == (build_map(UNPOSED, survey).header.grid, 1)


@pytest.mark.parametrize("places", [1, 2, 3, 6])
def test_the_smallest_surveys_give_maps_that_tell_their_places_apart(places):
    xy = np.array([(2.0, 2), (38, 2), (2, 38), (20, 2), (2, 20), (10, 4)])[:places]
    radio_map = build_map(UNPOSED, rssi_survey(xy, MOUNTS, noise=0.5))
    estimates = estimated(radio_map, rssi_survey(xy, MOUNTS, seed=1, noise=0.5).scans)
    assert np.linalg.norm(estimates.xy[:, None] - xy, axis=-1).argmin(axis=1).tolist() == list(range(places))
    assert is_inside_95(estimates.xy - xy, symmetric_of(estimates.rows["cov"])).all()


def test_validation_holds_out_whole_places_so_copies_cannot_flatter_it():
    survey = rssi_survey(L_SHAPE, MOUNTS)
    copies = survey.take(np.arange(len(survey)).repeat(10))
    places = Places.of(copies.xy, copies.floor)
    assert len(places) == len(survey)
    assert build_map(UNPOSED, copies).header.quality.mean_m > 0.8 * build_map(UNPOSED, survey).header.quality.mean_m > 1


def test_more_sound_samples_always_go_live():
    world, site, messages, live = World(hall(6)), config_of(hall(6)).site, [], None
    for count in (12, 6, 6, 25):
        messages += world.survey(world.random_points(count), 2, session=f"after{len(messages)}")
        header = (live := build_map(site, stored(site, messages), live)).header
        assert (header.samples, header.quality.suspect_sessions) == (len(messages), ())


def wrongly_placed(world, count, repeats):
    messages = world.survey(world.grid_points(count), repeats, session="tuesday")
    return [message | {"x": 30 - message["x"], "y": 20 - message["y"]} for message in messages]


def test_a_session_at_wrong_coordinates_is_pointed_out():
    world, site = World(hall(6)), config_of(hall(6)).site
    survey = stored(site, world.survey(world.grid_points(60), session="monday") + wrongly_placed(world, 15, 3))
    assert build_map(site, survey).header.quality.suspect_sessions == ("tuesday",)


def test_a_clearly_worse_map_is_rejected_and_later_sound_samples_still_go_live():
    xy = np.vstack([L_SHAPE] * 5)
    survey = rssi_survey(xy, MOUNTS, noise=1.0)
    sessions = np.repeat(["monday", "tuesday", "tuesday", "tuesday", "friday"], len(L_SHAPE))
    survey = changed(survey, sessions=sessions.tolist(), xy=xy.copy())
    survey.xy[sessions == "tuesday"] = np.random.default_rng(0).permutation(xy[sessions == "tuesday"])
    live = build_map(UNPOSED, survey.take(np.flatnonzero(sessions == "monday")))
    with pytest.raises(MapError, match=r"worse at the same held-out places.*tuesday"):
        build_map(UNPOSED, survey.take(np.flatnonzero(sessions != "friday")), live)
    header = build_map(UNPOSED, survey, live).header
    assert (header.samples, header.quality.suspect_sessions) == (2 * len(L_SHAPE), ("tuesday",))


def test_the_survey_names_an_ap_with_i_and_q_swapped_and_the_map_allows_for_it():
    rig = Rig.surveyed(hall(7, faults=(Fault("mirrored", "ap2"), Fault("turned", "ap5", 20.0))), 60)
    assert rig.walk(4).errors.mean() < 0.3
    found = rig.findings()
    assert found == {("ap2", "mirrored"): None, ("ap5", "turned"): pytest.approx(20, abs=5)}


@pytest.mark.parametrize(("carry", "expected_m"), [(0.0, 0.0), (0.6, 0.45)])
def test_angles_that_an_ap_has_smoothed_show_in_the_survey_as_lag(carry, expected_m):
    rng, noise = np.random.default_rng(0), np.zeros(20_000)
    for n in range(1, len(noise)):
        noise[n] = carry * noise[n - 1] + rng.normal()
    xy = np.repeat(np.arange(40.0).reshape(20, 2), len(noise) // 20, axis=0)
    survey = survey_of(xy, rssi=rng.normal(-60, 1, (len(noise), 1)), aoa=179.5 + noise[:, None])
    assert lag_m(survey) == pytest.approx(expected_m, rel=0.2)
    survey.scans.observations["signal_size"] = 1  # as from snapshots
    assert lag_m(survey) == 0


def test_suggestions_fill_the_unsurveyed_part():
    world, site = World(hall(4)), config_of(hall(4)).site
    left = world.grid_points(60)
    places = build_map(site, stored(site, world.survey(left[left[:, 0] < 14], 1))).header.quality.next_places
    assert all(x > 15 for x, _, _ in places[:5])


def test_a_bad_session_is_judged_by_a_map_from_before_an_ap_was_added():
    xy = np.vstack([L_SHAPE] * 4)
    survey = rssi_survey(xy, MOUNTS, noise=1.0)
    sessions = np.repeat(["monday", "tuesday", "tuesday", "tuesday"], len(L_SHAPE))
    survey = changed(survey, sessions=sessions.tolist(), xy=xy.copy())
    survey.xy[sessions == "tuesday"] = np.random.default_rng(0).permutation(xy[sessions == "tuesday"])
    monday = survey.take(np.flatnonzero(sessions == "monday"))
    older = build_map(
        Site(UNPOSED.aps[:-1]), changed(monday, scans=monday.scans.keep(monday.scans.ap < len(MOUNTS) - 1))
    )
    with pytest.raises(MapError, match=r"session 'tuesday', or"):
        build_map(UNPOSED, survey, older)


def test_snapshots_that_no_longer_fit_an_aps_array_still_show_where_it_hears():
    world, site = World(hall(4, sensitivity_dbm=-150.0)), config_of(hall(4)).site
    messages = world.survey(world.grid_points(24), 1)
    for message in messages:
        del message["readings"]["ap2"]["rssi"]
    site = replace(site, aps=tuple(replace(ap, array=None) if ap.id == "ap2" else ap for ap in site.aps))
    radio_map = build_map(site, stored(site, messages))
    assert radio_map.header.fits[1].places == 24
    assert np.exp(radio_map.hearing(0, 1)["log_heard"]).mean() > 0.8


def test_a_line_array_with_no_position_is_never_called_mirrored_since_it_may_face_away():
    world, site = World(hall(4, faults=(Fault("mirrored", "ap2"),))), config_of(hall(4)).site
    unposed = Site(tuple(AccessPoint(ap.id, array=ap.array) for ap in site.aps))
    points = world.grid_points(60)
    survey = stored(site, world.survey(points[(points[:, 0] < 10) | (points[:, 1] < 8)]))
    assert [fit.mirrored for fit in build_map(unposed, survey).header.fits] == [False] * 6
