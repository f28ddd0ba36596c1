import numpy as np
import pytest


@pytest.mark.parametrize(("speed", "hz"), [(0.0, 5), (1.0, 1), (1.0, 10), (3.0, 5)])
def test_tracks_beat_single_fixes_and_stay_calibrated(surveyed_hall, speed, hz):
    rig = surveyed_hall.fresh(devices=80)
    rig.world.speed_m_s[:] = speed
    results = rig.walk(50 / hz, hz, batch=100)
    assert results.errors.mean() < results.raw_errors.mean() * (0.85 if hz > speed * 2 else 1.15)
    assert 0.88 <= results.coverage <= 0.99


def test_velocity_follows_the_walk(open_hall):
    rig = open_hall.fresh()
    rig.walk(3)
    before, misses = rig.world.xy.copy(), []
    for _ in range(20):
        fixes = {fix.device: fix for fix in rig.walk(0.2).fixes}
        velocity, before = (rig.world.xy - before) / 0.2, rig.world.xy.copy()
        misses += [
            np.hypot(fixes[name].vx - vx, fixes[name].vy - vy)
            for name, (vx, vy) in zip(rig.world.devices, velocity, strict=True)
        ]
    assert np.median(misses) < 0.35


def test_one_wild_fix_does_not_move_the_track(open_hall):
    rig = open_hall.fresh(devices=40)
    rig.world.speed_m_s[:] = 0
    rig.walk(3)
    home = rig.world.xy.copy()
    rig.world.xy = (30, 20) - home
    wild = {fix.device: (fix.x, fix.y) for fix in rig.walk(0.2).fixes}
    assert np.median(np.linalg.norm([wild[device] for device in rig.world.devices] - home, axis=1)) < 0.3
    rig.world.xy = home
    assert np.median(rig.walk(0.2).errors) < 0.3


def test_a_track_recovers_from_a_jump_on_the_second_fix(surveyed_hall):
    rig = surveyed_hall.fresh(devices=100)
    rig.walk(3)
    rig.world.xy = (30, 20) - rig.world.xy
    assert rig.walk(0.2).coverage >= 0.8
    assert np.median(rig.walk(0.2).errors) < 0.3


def test_only_confirmed_tracks_are_reported_lost(open_hall):
    rig = open_hall.fresh("[tracking]\nlost_after_s = 5", devices=1)
    rig.walk(1)
    rig.world.devices = ["once"]
    rig.walk(0.2)
    rig.world.step(7)
    assert [(event.device, event.event, event.zone) for event in rig.feed([("obs/ap1", b'{"devices":[]}')]).events] == [
        ("tag1", "lost", None)
    ]


def test_with_tracking_off_a_fix_is_the_raw_one(surveyed_hall):
    results = surveyed_hall.fresh("[tracking]\nenabled = false").walk(1)
    assert all((fix.x, fix.y, fix.vx, fix.vy) == (fix.raw.x, fix.raw.y, 0, 0) for fix in results.fixes)
