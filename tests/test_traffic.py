"""What a site learns from unlabelled scans. All data is simulated."""

import numpy as np
import pytest
from msgspec.structs import replace

from fpsim import Ap, Wall, World, hall, house
from fpsim.scene import Array
from fpstream.mapping.build import build_map
from fpstream.model.errors import StoreError
from fpstream.model.site import AccessPoint
from fpstream.pipeline.traffic.sample import TrafficSample
from fpstream.service.survey.traffic_keeper import TrafficKeeper
from fpstream.storage import traffic as traffic_file
from fpstream.storage.samples import Retired
from rig import EPOCH_S, Rig, in_rooms, room_at, scans_at

TURNED = hall(4, blockers=4, heading_error_deg=10.0)


def sampling(site, devices):
    """It fills its sample, and builds no map."""
    rig = site.fresh(devices=devices)
    rig.pipeline.traffic = TrafficSample(len(rig.scene.aps))
    return rig


def test_walkers_calibrate_a_hall_whose_headings_are_10_degrees_off_and_no_live_finding_stays():
    rig = Rig.surveyed(TURNED, 0).learning(100)
    before_m = rig.single_fixes().errors.mean()
    rig.walk(6, 1, batch=100)
    results = rig.single_fixes()
    assert results.errors.mean() < min(0.25, before_m / 3)
    assert results.coverage > 0.9
    true_deg = list(rig.world.channel.heading_errors_deg.values())
    assert [fit.heading_error_deg for fit in rig.map.header.fits] == pytest.approx(true_deg, abs=2)
    assert {finding.source for finding in rig.pipeline.findings(rig.world.time_s)} <= {"traffic"}


def test_arbitrary_phases_are_learned_with_no_survey():
    results = Rig.taught(replace(TURNED, phase_error_deg=180.0)).single_fixes()
    assert results.errors.mean() < 0.3
    assert results.coverage > 0.88


def test_badly_taped_positions_widen_the_ellipse():
    assert Rig.taught(replace(TURNED, taped_m=0.5)).single_fixes().coverage > 0.8


def test_two_line_arrays_cannot_check_each_other_so_their_ellipse_stays_wide():
    assert Rig.taught(replace(hall(4, blockers=0), aps=TURNED.aps[:2])).single_fixes().coverage > 0.85


def test_an_ap_that_hears_the_site_mostly_by_one_wall_is_not_moved_behind_that_wall():
    hidden = Ap("hidden", (28.0, 17.0, 2.8), -90.0, array=Array("ula", 8))
    screen = Wall((27, 8), (27, 20), loss_db=40.0, echo_loss_db=40.0)
    mirror = Wall((29.9, 0), (29.9, 20), echo_loss_db=0.0)
    scene = hall(4, blockers=0, walls=(screen, mirror), echo_loss_db=30.0)
    rig = Rig.taught(replace(scene, aps=(*scene.aps[:2], *scene.aps[3:], hidden)))
    assert (rig.map.header.fits[-1].off_m or 0) < 1


def test_path_loss_gains_and_thresholds_are_learned_from_rssi_alone():
    scene = house(4, walls=(), shadowing_db=1.0, sensitivity_dbm=-85.0)
    deaf, loud = replace(scene.aps[0], sensitivity_dbm=-75.0), replace(scene.aps[1], gain_db=8.0)
    fits = Rig.taught(replace(scene, aps=(deaf, loud, *scene.aps[2:])), 1000).map.header.fits
    assert fits[0].threshold_dbm == pytest.approx(-75, abs=1)
    assert fits[1].rssi_1m_dbm - np.median([fit.rssi_1m_dbm for fit in fits[2:]]) == pytest.approx(8, abs=4)
    assert np.median([fit.exponent for fit in fits]) == pytest.approx(2.2, abs=0.5)


def test_nodes_that_each_hear_one_room_put_devices_in_that_room():
    rng, scene = np.random.default_rng(1), house(4, sensitivity_dbm=-73.0, shadowing_db=1.0)
    central = [replace(ap, position=(2 + 4 * (n // 2), 2.25 + 4.5 * (n % 2), 1.0)) for n, ap in enumerate(scene.aps)]
    rig = Rig.taught(replace(scene, aps=tuple(central)), xy=in_rooms(rng, 300))
    results = rig.fresh(devices=100).stand(in_rooms(rng, 100)).walk(3, 1)
    rooms = [room_at(fix.x, fix.y) == room_at(*xy) for fix, xy in zip(results.fixes, results.truths, strict=True)]
    assert np.mean(rooms) > 0.85


def test_a_survey_outranks_traffic(surveyed_hall):
    site = surveyed_hall.config.site
    traffic = scans_at(surveyed_hall.fresh().world, site, World(surveyed_hall.scene).random_points(300))
    both = build_map(site, surveyed_hall.survey, traffic=traffic)
    headings_deg = [[fit.mount.heading_deg for fit in its.header.fits] for its in (both, surveyed_hall.map)]
    assert headings_deg[0] == pytest.approx(headings_deg[1], abs=0.3)
    assert both.header.quality.mean_m < 1.15 * surveyed_hall.map.header.quality.mean_m


def test_a_still_device_adds_next_to_nothing_however_often_it_sends(open_hall):
    rig = sampling(open_hall, 1).stand([(10, 10)])
    rig.walk(20, 20)
    assert len(rig.pipeline.traffic) <= 4


def test_a_chatty_device_holds_no_more_than_its_share_of_a_full_sample(open_hall, monkeypatch):
    monkeypatch.setattr("fpstream.pipeline.traffic.sample.traffic_scans", lambda aps: 200)
    rig = sampling(open_hall, 20)
    rig.walk(20, 1, batch=20)
    rig.world = World(rig.scene, 1, "chatty")
    rig.world.time_s, rig.world.speed_m_s[:] = 20.0, 10.0
    rig.walk(50, 10)
    assert len(rig.pipeline.traffic) == 200
    assert 1 <= sum(kept.device == "chatty1" for kept in rig.pipeline.traffic.lesson().kept) <= 20


def test_many_scans_from_one_spot_do_not_bend_the_map():
    spread = World(TURNED).random_points(300)
    crowded = Rig.taught(TURNED, xy=np.vstack([spread, np.full((1500, 2), 7.0)])).single_fixes()
    assert crowded.errors.mean() < 0.25
    assert crowded.coverage > 0.88


@pytest.mark.long
def test_a_week_of_traffic_leaves_the_map_as_good_and_the_sample_and_the_builds_bounded():
    """Twenty devices send ten times in every hour."""
    rig, by_day = Rig.surveyed(TURNED, 0).learning(20), []
    for _ in range(7):
        for _ in range(24):
            rig.world.step(3590)
            rig.world.xy = rig.world.random_points(20)
            rig.walk(10, 1, batch=20)
        by_day.append(rig.single_fixes())
    assert max(results.errors.mean() for results in by_day) < min(0.2, 1.3 * by_day[0].errors.mean())
    assert min(results.coverage for results in by_day) > 0.9
    assert len(rig.pipeline.traffic) == 3000
    assert rig.pipeline.version < 15


@pytest.fixture
def saved(open_hall, tmp_path):
    rig = sampling(open_hall, 30)
    rig.world.devices = [f"secret{n}" for n in range(30)]
    rig.live(3, 1, batch=30)
    sample = rig.pipeline.traffic
    traffic_file.save(
        tmp_path, rig.config.site, stored := traffic_file.Stored(sample.lesson().traffic(), sample.progress)
    )
    return stored


def test_the_stored_sample_is_private_has_no_ids_or_times_and_comes_back_whole(open_hall, tmp_path, saved):
    path = tmp_path / traffic_file.FILE
    assert path.stat().st_mode & 0o077 == 0
    assert b"secret" not in path.read_bytes()
    assert max(np.abs(values).max() for values in np.load(path).values()) < EPOCH_S / 100
    again = traffic_file.load(tmp_path, open_hall.config.site)
    assert len(again.traffic.scans) == len(saved.traffic.scans) > 30
    assert again.progress == saved.progress
    assert np.array_equal(again.traffic.scans.signals, saved.traffic.scans.signals)
    assert np.array_equal(again.traffic.scans.value, saved.traffic.scans.value)


def test_a_stored_sample_follows_aps_that_were_reordered_added_or_given_another_array(open_hall, tmp_path, saved):
    site = open_hall.config.site
    other = replace(site.aps[0], array=replace(site.aps[0].array, elements=4))
    scans = traffic_file.load(tmp_path, replace(site, aps=(AccessPoint("new"), site.aps[3], other))).traffic.scans
    assert np.array_equal(scans.value[scans.ap == 1], saved.traffic.scans.value[saved.traffic.scans.ap == 3])
    assert np.isnan(scans.value[scans.ap != 1]).all()
    assert (scans.ap != 1).sum() == 2 * len(scans)


@pytest.mark.parametrize("name", ["start", "ap", "signal_size", "velocity", "header"])
def test_a_damaged_sample_is_refused(open_hall, tmp_path, saved, name):
    arrays = dict(np.load(path := tmp_path / traffic_file.FILE))
    np.savez(path, **arrays | {name: arrays[name][1:] if name == "velocity" else arrays[name] + 7})
    with pytest.raises(StoreError, match="gathered anew"):
        traffic_file.load(tmp_path, open_hall.config.site)


@pytest.mark.parametrize("side_m", [0, 1, 4])
def test_traffic_from_one_desk_or_corner_teaches_nothing(side_m):
    header = Rig.taught(hall(4), xy=np.random.default_rng(0).uniform(7, 7 + side_m, (150, 2))).map.header
    assert (header.traffic, [fit.mount for fit in header.fits]) == (0, [None] * 6)


def test_many_aps_do_not_shrink_the_site():
    mounts = np.argwhere(np.ones((4, 4))) * 8.0 + 4
    aps = tuple(
        Ap(f"ap{n}", (x, y, 2.8), 37.0 * n % 180, array=Array("uca", 6)) for n, (x, y) in enumerate(mounts.tolist())
    )
    rig = Rig.taught(hall(4, aps=aps, size_m=(32.0, 32.0), blockers=0), 200)
    fitted = np.array([fit.mount.position[:2] for fit in rig.map.header.fits])
    assert fitted.std(axis=0) == pytest.approx(mounts.std(axis=0), rel=0.003)
    assert rig.single_fixes(2).coverage > 0.88


def test_the_order_of_a_lesson_is_not_that_of_its_scans_arrival(open_hall):
    rig = sampling(open_hall, 30)
    rig.walk(2, 1, batch=30)
    lesson = rig.pipeline.traffic.lesson()
    backwards = replace(lesson, kept=lesson.kept[::-1])
    assert np.array_equal(lesson.traffic().scans.value, backwards.traffic().scans.value)


def test_after_a_change_few_devices_renew_a_sample_that_many_had_filled(open_hall, monkeypatch):
    monkeypatch.setattr("fpstream.pipeline.traffic.sample.traffic_scans", lambda aps: 200)
    rig = sampling(open_hall, 100)
    rig.walk(4, 1, batch=100)
    rig.pipeline.traffic.forget(0)
    rig.world = World(rig.scene, 2, "late")
    rig.world.time_s = 4.0
    rig.walk(45, 1)
    scans = rig.pipeline.traffic.lesson().traffic().scans
    assert (scans.is_of(0) & (scans.ap == 0) & ~np.isnan(scans.value)).sum() > 50


async def test_an_aps_traffic_is_forgotten_when_it_is_retired_or_given_a_pose_that_was_not_fitted(
    open_hall, tmp_path, saved
):
    site, fits = open_hall.config.site, open_hall.map.header.fits
    aps = fits[0].applied_to(site.aps[0]), replace(site.aps[1], heading_deg=100.0), *site.aps[2:]
    pipeline = Rig(open_hall.scene, replace(open_hall.config, aps=aps), open_hall.map).pipeline
    keeper = TrafficKeeper(pipeline, tmp_path)
    await keeper.switch(on=True)
    keeper.retire([Retired("ap4", 0, 7)])
    scans = pipeline.traffic.lesson().traffic().scans
    assert set(scans.ap[~np.isnan(scans.value)].tolist()) == {0, 2, 4, 5}
