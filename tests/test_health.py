import pytest

from fpsim import Fault


@pytest.mark.parametrize(
    ("fault", "amount"),
    [
        (Fault("turned", "ap5", 10.0), pytest.approx(10, abs=2)),
        (Fault("turned", "ap1", -10.0), pytest.approx(-10, abs=2)),
        (Fault("gain", "ap3", -6.0), pytest.approx(-6, abs=2)),
        (Fault("gain", "ap6", 6.0), pytest.approx(6, abs=2)),
        (Fault("mirrored", "ap2"), None),
        (Fault("silent", "ap4"), None),
        (Fault("stuck", "ap4"), None),
    ],
    ids=lambda value: getattr(value, "kind", ""),
)
def test_a_faulty_ap_is_named_within_a_minute_stops_dragging_fixes_and_is_cleared_when_mended(
    surveyed_hall, fault, amount
):
    rig = surveyed_hall.fresh(devices=3)
    healthy = rig.walk(40, hz=2, batch=10)
    rig.world.faults = [fault]
    rig.walk(60, hz=2, batch=10)
    assert rig.findings() == {(fault.ap, fault.kind): amount}
    after = rig.walk(30, hz=2, batch=10)
    assert after.errors.mean() < 2 * healthy.errors.mean()
    assert after.coverage > 0.88
    rig.world.faults = []
    rig.walk(60, hz=2, batch=10)
    assert rig.findings() == {}


def test_a_moved_ap_is_named(surveyed_hall):
    rig = surveyed_hall.fresh(devices=10)
    rig.world.faults = [Fault("moved", "ap5", 5.0)]
    rig.walk(60, hz=1, batch=10)
    assert ("ap5", "moved") in rig.findings()
    assert {ap for ap, _ in rig.findings()} == {"ap5"}


def test_a_healthy_hour_raises_no_alarm(surveyed_hall):
    rig = surveyed_hall.fresh(devices=5)
    rig.world.speed_m_s[:2], rig.world.offset_db[:] = 0, [0, 8, -8, 3, 0]
    for _ in range(360):
        rig.walk(10, hz=0.5, batch=10)
        assert rig.findings() == {}
