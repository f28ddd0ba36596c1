import pytest

from fpsim import Fault, hall
from rig import Rig
from walks import alarms_in


@pytest.fixture(scope="module")
def few_blockers():
    """Eight may hide an AP from most of the floor, and then it takes longer to judge."""
    return Rig.surveyed(hall(3, blockers=3))


@pytest.mark.parametrize(
    ("fault", "amount"),
    [
        (Fault("turned", "ap5", 10.0), pytest.approx(10, abs=2)),
        (Fault("turned", "ap1", -10.0), pytest.approx(-10, abs=2)),
        (Fault("gain", "ap3", -6.0), pytest.approx(-6, abs=2.5)),
        (Fault("gain", "ap6", 6.0), pytest.approx(6, abs=2.5)),
        (Fault("mirrored", "ap2"), None),
        (Fault("silent", "ap4"), None),
        (Fault("stuck", "ap4"), None),
    ],
    ids=lambda value: getattr(value, "kind", ""),
)
def test_a_faulty_ap_is_named_within_a_minute_stops_dragging_fixes_and_is_cleared_when_mended(
    few_blockers, fault, amount
):
    rig = few_blockers.fresh(devices=8)
    healthy = rig.walk(40, hz=1, batch=10)
    rig.world.faults = [fault]
    rig.walk(60, hz=1, batch=10)
    assert rig.findings() == {(fault.ap, fault.kind): amount}
    after = rig.walk(30, hz=1, batch=10)
    assert after.errors.mean() < 2.5 * healthy.errors.mean()
    assert after.coverage > 0.85
    rig.world.faults = []
    rig.walk(60, hz=1, batch=10)
    assert rig.findings() == {}


def test_a_moved_ap_is_named(surveyed_hall):
    rig = surveyed_hall.fresh(devices=10)
    rig.world.faults = [Fault("moved", "ap5", 5.0)]
    rig.walk(60, hz=1, batch=10)
    assert ("ap5", "moved") in rig.findings()
    assert {ap for ap, _ in rig.findings()} == {"ap5"}


@pytest.mark.long
def test_a_healthy_hour_raises_no_alarm(surveyed_hall):
    rig = surveyed_hall.fresh(devices=5)
    rig.world.speed_m_s[:2], rig.world.offset_db[:] = 0, [0, 8, -8, 3, 0]
    for _ in range(360):
        rig.walk(10, hz=0.5, batch=10)
        assert rig.findings() == {}


def test_aps_are_judged_once_a_second_though_a_busy_caller_holds_the_clock_back(rig, monkeypatch):
    checks = []
    monkeypatch.setattr(rig.pipeline.health, "check", checks.append)
    for now_s in (10.0, 9.8, 10.1, 9.9, 10.9, 11.0):
        rig.pipeline.step([], now_s)
    assert checks == [10.0, 11.0]


@pytest.mark.long
@pytest.mark.parametrize("seed", range(10))
def test_no_ap_is_accused_in_200_varied_walks_one_device_pacing_included(seed):
    assert alarms_in(seed) == []


def test_with_nobody_at_home_no_ap_is_missed_but_a_node_that_says_it_is_offline_is(surveyed_house):
    rig = surveyed_house.fresh(scene=surveyed_house.scene.with_aps(espresense=True))
    rig.live(20, 0.2)
    for ap in rig.scene.aps[:3]:
        rig.feed([(f"/espresense/rooms/{ap.id}/status", b"online")])
    for _ in range(40):
        rig.world.step(15)
        rig.feed([(f"/espresense/rooms/{rig.scene.aps[0].id}/telemetry", b"{}")])
        assert rig.findings() == {}
    rig.feed([("/espresense/rooms/room001/status", b"offline")])
    assert ("room001", "silent") in rig.findings()


def test_aps_that_only_publish_readings_are_not_missed_while_none_has_any(open_hall):
    rig = open_hall.fresh()
    rig.live(5)
    for _ in range(100):
        rig.world.step(1)
        rig.feed([("obs/ap1", b'{"devices": []}')])
    assert rig.findings() == {}


def test_while_the_broker_is_away_no_ap_is_silent_and_no_device_is_lost(open_hall):
    rig = open_hall.fresh()
    rig.live(2)
    rig.feed([(f"obs/{ap.id}", b'{"devices": []}') for ap in rig.scene.aps])
    for now_s in range(3, 100):
        rig.pipeline.listen_anew(now_s)
        assert (rig.pipeline.step([], now_s).earlier_events, rig.pipeline.findings(now_s)) == ([], [])
    assert len([event for now_s in range(100, 135) for event in rig.pipeline.step([], now_s).earlier_events]) == 10
    assert {finding.problem for finding in rig.pipeline.findings(135)} == {"silent"}


@pytest.mark.parametrize(("rssi", "minutes"), [(-66.25, 3), (-66, 13)])
def test_a_node_that_repeats_one_rssi_does_not_keep_a_phone_at_home(surveyed_house, rssi, minutes):
    rig, events = surveyed_house.fresh(devices=1), []
    rig.live(30, 0.2)
    for _ in range(12 * minutes):
        rig.world.step(5)
        events += rig.feed([("obs/room000/tag1", b'{"rssi": %r}' % rssi)]).events
    assert [event.event for event in events] == ["lost"]
    assert ("room000", "stuck") in rig.findings()
