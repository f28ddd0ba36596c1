import pytest

from fpsim import Fault, hall
from rig import Rig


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
