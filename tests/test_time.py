"""A reading counts at the moment that it was measured. Every fix here is judged at its own `t`."""

import json

import msgpack
import numpy as np
import pytest
from msgspec.structs import replace

from fpsim import Fault, World
from fpstream.service.survey.marks import Marks
from fpstream.wire.survey import Mark
from rig import EPOCH_S, Rig, config_of

APS = [f"ap{n}" for n in range(1, 7)]
WALKERS = 10
STAMPS = [("t", "seq"), ("t",), ("seq",), ()]
WRONG_CLOCKS = [Fault("clock", ap, 1234.567 * n - 99) for n, ap in enumerate(APS)]
STEPPING_CLOCKS = [Fault("clock", "ap1", -3600.0, 8.0), Fault("clock", "ap2", 2.5, 9.0, 15.0)]

with_any_stamps = pytest.mark.parametrize("stamps", STAMPS, ids="+".join)


def walked(site, scene, seconds, hz, faults=(), extra="", settling_s=5):
    rig = site.fresh(extra, WALKERS, scene)
    rig.world.speed_m_s[:], rig.world.faults = 1.4, list(faults)
    rig.live(settling_s, hz, batch=WALKERS)
    return rig, rig.live(seconds, hz, batch=WALKERS)


@with_any_stamps
def test_aps_that_report_once_a_second_out_of_step_need_no_setting(surveyed_hall, stamps):
    scene = surveyed_hall.scene.with_aps(stamps=stamps).out_of_step()
    rig, results = walked(surveyed_hall, scene, 40, 1, WRONG_CLOCKS + STEPPING_CLOCKS, settling_s=20)
    assert results.errors.mean() < 0.35
    assert 0.88 <= results.coverage <= 0.99
    assert len(results.fixes) / 40 / WALKERS == pytest.approx(1 if "seq" in stamps else 6, rel=0.1)
    assert rig.findings() == {}


def test_a_window_of_zero_gives_an_honest_fix_a_reading(surveyed_hall):
    rig, results = walked(
        surveyed_hall, surveyed_hall.scene.out_of_step(), 20, 1, extra="[grouping]\nwindow_s = 0", settling_s=0
    )
    assert len(results.fixes) == rig.pipeline.intake.readings
    rig, results = walked(surveyed_hall, rig.scene, 30, 1, extra="[grouping]\nwindow_s = 0")
    assert results.errors.mean() < 0.35
    assert 0.88 <= results.coverage <= 0.99


@pytest.mark.parametrize(
    ("fault", "hz", "stamps"),
    [
        (Fault("late", "ap5", 1.2), 5, ("t", "seq")),
        (Fault("late", "ap5", 1.2), 5, ()),
        (Fault("late", "ap5", 0.15), 2, ("t",)),
        (Fault("late", "ap5", 0.15), 50, ("seq",)),
        (Fault("late", "ap5", 0.15), 20, ()),
        (Fault("bursty", "ap5", 2.0, 0.03), 5, ("seq",)),
        (Fault("bursty", "ap5", 2.0, 0.03), 5, ("t",)),
    ],
)
def test_one_late_ap_is_named_and_a_transmission_still_gives_one_prompt_fix(surveyed_hall, fault, hz, stamps):
    seconds = min(100 / hz, 20)
    scene = surveyed_hall.scene.with_aps(stamps=stamps)
    rig, results = walked(surveyed_hall, scene, seconds, hz, [fault], settling_s=5 if stamps else 20)
    assert len(results.fixes) / seconds / hz / WALKERS == pytest.approx(1, abs=0.03)
    assert results.errors.mean() < 0.2
    assert results.coverage >= 0.88
    lag_s = fault.amount / 2 if fault.kind == "bursty" else fault.amount
    assert rig.findings() == {("ap5", "late"): pytest.approx(lag_s, rel=0.35)}
    at_once = [fix.t > rig.world.time_s - 0.01 for _ in range(20) for fix in rig.live(1 / hz, hz, WALKERS).fixes]
    assert np.mean(at_once) > 0.6  # the rest wait for an AP that a blocker has just hidden


@pytest.mark.parametrize("stamps", STAMPS[:3], ids="+".join)
def test_where_most_aps_lag_a_fix_waits_for_them(surveyed_hall, stamps):
    faults = [Fault("late", ap, n / 6) for n, ap in enumerate(APS) if n]
    _, results = walked(surveyed_hall, surveyed_hall.scene.with_aps(stamps=stamps), 30, 1, faults)
    assert len(results.fixes) == pytest.approx(30 * WALKERS, rel=0.05)
    assert results.errors.mean() < 0.25
    assert results.coverage >= 0.88


@with_any_stamps
def test_after_a_stall_old_readings_give_their_true_time_or_nothing(surveyed_hall, stamps):
    faults = [Fault("stalled", ap, 0, start_s, start_s + 2.5) for ap in APS for start_s in (7.05, 13.1)]
    _, results = walked(surveyed_hall, surveyed_hall.scene.with_aps(stamps=stamps), 15, 5, faults + WRONG_CLOCKS)
    assert len(results.fixes) / 75 / WALKERS == pytest.approx(1 if "t" in stamps else 0.7, abs=0.05)
    assert results.errors.mean() < 0.2
    assert 0.88 <= results.coverage <= 0.99


@with_any_stamps
def test_aps_that_all_send_in_bursts_give_honest_fixes(surveyed_hall, stamps):
    faults = [Fault("bursty", ap, 2.0, -n / 3 - 0.03) for n, ap in enumerate(APS)]
    _, results = walked(surveyed_hall, surveyed_hall.scene.with_aps(stamps=stamps), 25, 5, faults)
    assert results.errors.mean() < (0.3 if "t" in stamps else 1.0)
    assert results.coverage >= 0.88


@with_any_stamps
def test_delays_that_vary_do_not_make_the_times_drift(surveyed_hall, stamps):
    faults = [Fault("jittery", ap, 1.0) for ap in APS]
    rig, results = walked(surveyed_hall, surveyed_hall.scene.with_aps(stamps=stamps), 25, 2, faults, settling_s=40)
    assert results.errors.mean() < (0.4 if stamps else 1.0)
    assert results.coverage >= 0.85
    assert max(rig.findings().values(), default=0) < 1


def test_every_way_of_reporting_mixes_on_one_site(surveyed_hall):
    ways = [
        {},
        {},
        {"stamps": ("t",)},
        {"stamps": (), "every": 5, "phase": 0.4},
        {"stamps": ("t",), "every": 2, "phase": 0.7},
        {},
    ]
    aps = tuple(replace(ap, **way) for ap, way in zip(surveyed_hall.scene.aps, ways, strict=True))
    faults = [Fault("late", "ap6", 0.6), *WRONG_CLOCKS, *STEPPING_CLOCKS]
    _, results = walked(surveyed_hall, replace(surveyed_hall.scene, aps=aps), 20, 5, faults)
    assert results.errors.mean() < 0.35
    assert 0.88 <= results.coverage <= 0.99


def test_a_batch_may_give_each_reading_its_own_t(open_hall):
    rig = open_hall.fresh(devices=1)
    for flush in range(2):
        rig.world.step(1.0)
        times = [flush + 0.25, flush + 0.5, flush + 0.75]
        bodies = [{"devices": ["a"] * 3, "rssi": [-60 - n - t for t in times], "t": times} for n in range(6)]
        results = rig.feed([(f"obs/{ap}", msgpack.packb(body)) for ap, body in zip(APS, bodies, strict=True)])
    assert [fix.t for fix in results.fixes] == pytest.approx([1.5, 1.75, 2.0])


@pytest.mark.parametrize("beat_s", [20, 45, 60])
def test_a_tag_that_seldom_transmits_stays_present_and_does_not_jump(surveyed_house, beat_s):
    """Its readings take half a second to come."""
    aps = tuple(replace(ap, phase=n * 0.1 / beat_s) for n, ap in enumerate(surveyed_house.scene.aps))
    rig = surveyed_house.fresh(scene=replace(surveyed_house.scene, aps=aps))
    rig.stand(rig.world.xy).live(4 * beat_s, 1 / beat_s)
    results = rig.live(20 * beat_s, 1 / beat_s)
    assert (results.events, rig.findings()) == ([], {})
    assert len(results.fixes) == pytest.approx(20 * 10, rel=0.1)
    walks = [
        np.diff([(fix.x, fix.y) for fix in results.fixes if fix.device == name], axis=0) for name in rig.world.devices
    ]
    assert np.quantile(np.linalg.norm(np.vstack(walks), axis=1), 0.95) < 1.3
    assert results.coverage >= 0.88

    rig.world.faults = [Fault("drop", ap.id, 1.0) for ap in aps]
    assert [event.event for event in rig.live(5 * beat_s, 1 / beat_s).events] == ["lost"] * 10


def test_a_quick_device_that_was_away_twice_is_still_lost_on_time(open_hall):
    rig = open_hall.fresh(devices=1)
    for _ in range(3):
        rig.world.faults = []
        rig.live(5, 2)
        rig.world.faults = [Fault("drop", ap, 1.0) for ap in APS]
        (lost,) = rig.live(100, 0.5).events
        assert lost.t == pytest.approx(rig.world.time_s - 70, abs=1.1)


def test_espresense_s_trailing_mean_is_allowed_for_just_after_arriving(surveyed_house):
    rig = surveyed_house.fresh(devices=80, scene=surveyed_house.scene.with_aps(espresense=True))
    world, goals = rig.world, rig.world.random_points(80)
    settled = rig.stand(world.xy).live(60, 0.2).of(lambda fix: fix.t > 30)
    starts = world.xy.copy()

    def walk():
        world.xy = starts + (goals - starts) * min((world.time_s - 60) / 6, 1)

    moved = rig.live(25, 0.2, each_moment=walk)
    assert moved.of(lambda fix: 66 < fix.t < 81).coverage >= 0.88
    assert settled.r95 < 3


def marked(rig, seconds, hz):
    """The samples of a mark that starts now."""
    marks, step = Marks(rig.config, rig.pipeline.intake), rig.pipeline.step

    def observed_step(batches, now_s):
        results = step(batches, now_s)
        marks.observe(batches)
        return results

    rig.pipeline.step = observed_step
    collection = marks.start(Mark("m", "tag1", 0, 0, seconds=seconds), rig.world.time_s)
    rig.live(collection.end_s - collection.start_s + 1 / hz, hz)
    marks.finish(collection)
    return collection.scans


@with_any_stamps
def test_a_mark_stores_one_whole_sample_a_transmission_though_an_ap_is_late(open_hall, stamps):
    rig = open_hall.fresh(devices=1, scene=open_hall.scene.with_aps(stamps=stamps))
    rig.world.faults = [Fault("late", "ap2", 0.15)]
    rig.stand(rig.world.xy).live(2, 2)
    assert [len(scan) for scan in marked(rig, 5, 2)] == pytest.approx([6] * 10, abs=1)


def test_a_mark_does_not_store_the_way_there_from_a_trailing_mean(surveyed_house):
    scene = replace(surveyed_house.scene.with_aps(espresense=True), rssi_noise_db=0.01)
    rig = Rig(scene, config_of(scene), surveyed_house.map, 1)
    rig.stand([(1, 1)]).live(20, 1)
    scans = marked(rig.stand([(11, 8)]), 5, 1)
    (there,) = World(scene).survey(np.array([(11.0, 8.0)]), 1)
    assert len(scans) >= 4
    for scan in scans:
        assert {ap: reading.rssi for ap, reading in scan.items()} == pytest.approx(
            {ap: there["readings"][ap]["rssi"] for ap in scan}, abs=0.1
        )


def test_a_lag_that_has_ended_is_forgotten_though_no_device_moves(surveyed_house):
    rig = surveyed_house.fresh(scene=surveyed_house.scene.with_aps(stamps=("t",), phase=0.0))
    rig.world.faults = [Fault("late", "room000", 0.5, end_s=20)]
    rig.stand(rig.world.xy).live(19, 1)
    assert rig.findings() == {("room000", "late"): pytest.approx(0.5)}
    rig.live(10, 1)
    assert all("room000" in fix.aps for fix in rig.live(5, 1).fixes if fix.x < 6)
    assert rig.findings() == {}


@pytest.mark.parametrize("seq", [0, 10**400], ids=["constant", "huge"])
def test_one_device_with_an_odd_seq_harms_no_other(open_hall, seq):
    rig = open_hall.fresh()
    for n in range(50):
        rig.live(0.2, batch=10)
        body = {"rssi": -60 - n / 100, "seq": seq if n % 10 else 0, "t": EPOCH_S + rig.world.time_s}
        rig.feed([(f"obs/{ap}/odd", json.dumps(body).encode()) for ap in APS[n % 2 :]])
    assert rig.pipeline.intake.paces.seq_is_moment
    assert rig.pipeline.devices.get("odd").fixes > 20


def test_a_device_that_is_quicker_than_a_burst_still_gets_fixes_after_a_pause(open_hall):
    rig = open_hall.fresh(devices=1, scene=open_hall.scene.with_aps(stamps=()))
    rig.live(0.1, 200)
    rig.world.step(1.0)
    rig.live(0.6, 200)
    assert len(rig.live(0.5, 200).fixes) > 40


def test_a_mark_waits_for_the_slower_aps(open_hall):
    aps = tuple(replace(ap, stamps=(), every=10 if n else 1, phase=n / 6) for n, ap in enumerate(open_hall.scene.aps))
    rig = open_hall.fresh(devices=1, scene=replace(open_hall.scene, aps=aps))
    rig.stand(rig.world.xy).live(3, 10)
    assert [len(scan) for scan in marked(rig, 5, 10)] == [6] * 5


def test_short_breaks_do_not_keep_a_device_from_being_lost(open_hall):
    rig, lost = open_hall.fresh(devices=1), []
    rig.live(2)
    for now_s in range(3, 100):
        if now_s % 10 == 0:
            rig.pipeline.listen_anew(now_s)
        lost += rig.pipeline.step([], now_s).earlier_events
    assert [event.t for event in lost] == [36]  # 30 s of listening, and three of not


@pytest.mark.parametrize("stamps", [("t", "seq"), ("t",)], ids="+".join)
@pytest.mark.parametrize("is_in_step", [True, False])
def test_the_daemons_own_pause_is_not_taken_for_a_lag_of_the_aps(surveyed_hall, stamps, is_in_step):
    scene = surveyed_hall.scene.with_aps(stamps=stamps)
    faults = [Fault("stalled", ap, 0, 6.01, 10.01) for ap in APS]
    rig, _ = walked(surveyed_hall, scene if is_in_step else scene.out_of_step(), 5, 2, faults)
    rig.pipeline.intake.backlog_until_s = 10.3
    rig.live(2, 2, batch=WALKERS)
    for _ in range(8):
        fixes = rig.live(1, 2, batch=WALKERS).fixes
        assert rig.world.time_s - max(fix.t for fix in fixes) < 0.6
    assert max(pace.peak_delay_s for pace in rig.pipeline.intake.paces.of) < 0.5
