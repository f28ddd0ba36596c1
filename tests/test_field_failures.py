"""Ways in which positioning systems fail in use. Those that need a broker or a process are under integration/."""

import json
import random
import sys

import msgpack
import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from fpsim import Ap, Fault, hall
from fpsim.scene import Array
from rig import Rig


def test_fixes_go_on_with_wider_ellipses_as_aps_go_silent(surveyed_hall):
    sizes = []
    for silent in ([], ["ap1"], ["ap1", "ap3", "ap5"]):
        rig = surveyed_hall.fresh(devices=100)
        rig.world.faults = [Fault("silent", ap) for ap in silent]
        results = rig.scatter(6)
        assert len(results.fixes) > 0.97 * 600  # a device behind blockers may be heard by none of the rest
        assert results.coverage > 0.87
        assert np.median(results.errors) < 0.6
        sizes.append(results.r95)
    assert sizes == sorted(sizes)


@pytest.fixture(scope="module")
def rssi_only():
    """Twelve APs that hear 14 m and report RSSI alone."""
    aps = tuple(Ap(f"ap{i}{j}", (3.0 + 8 * i, 2.0 + 8 * j, 2.5)) for i in range(4) for j in range(3))
    return Rig.surveyed(hall(8, blockers=0, aps=aps, range_m=14.0, frequency_ghz=2.4, power_dbm=0.0, rssi_noise_db=3.0))


@pytest.fixture(scope="module")
def mirrored():
    """Four APs on a line, to which y = 3 looks like y = 17, and one that hears only the upper side."""
    aps = (*(Ap(f"ap{n}", (9.0 + 4 * n, 10.0, 2.5)) for n in range(4)), Ap("upper", (15.0, 20.0, 2.5)))
    return Rig.surveyed(
        hall(1, blockers=0, aps=aps, range_m=13.0, shadowing_db=0.0, rssi_noise_db=0.3, echo_loss_db=60.0)
    )


def standing_at(rig, xy, faults=()):
    rig = rig.fresh()
    rig.world.xy[:], rig.world.speed_m_s[:], rig.world.faults = xy, 0, list(faults)
    return rig.walk(6).fixes


def test_a_live_aps_silence_is_evidence_and_an_offline_ones_is_not(mirrored):
    assert np.mean([fix.y < 6 for fix in standing_at(mirrored, (15, 3))]) > 0.9
    assert all(fix.r95_m > 10 for fix in standing_at(mirrored, (15, 17), [Fault("silent", "upper")]))


def test_two_places_that_look_alike_give_no_confident_fix_between_them(mirrored):
    assert all(
        abs(fix.y - 10) > 4 and fix.r95_m > 10 for fix in standing_at(mirrored, (15, 3), [Fault("silent", "upper")])
    )


@pytest.fixture(scope="module")
def loud_hall():
    """With power to spare, so that a weak device is still above the noise."""
    return Rig.surveyed(hall(3, power_dbm=40.0))


@pytest.mark.parametrize("site", ["loud_hall", "rssi_only"])
def test_devices_10_db_stronger_or_weaker_lose_under_a_fifth(request, site):
    errors = []
    for offset_db in (0, 10, -10):
        rig = request.getfixturevalue(site).fresh(devices=150)
        rig.world.offset_db[:] = offset_db
        errors.append(rig.walk(8, hz=1, batch=200).errors.mean())
    assert max(errors[1:]) < 1.2 * errors[0]


def test_an_ap_that_repeats_one_snapshot_does_not_keep_an_absent_device_present(surveyed_hall):
    rig = surveyed_hall.fresh("[tracking]\nlost_after_s = 5", devices=1)
    rig.walk(2)
    rig.world.faults = [Fault("stuck", "ap1"), *(Fault("drop", f"ap{n}", 1.0) for n in range(2, 7))]
    rig.walk(3)
    results = rig.walk(10)
    assert (results.fixes, [event.event for event in results.events]) == ([], ["lost"])
    assert ("ap1", "stuck") in rig.findings()


def test_wrong_clocks_a_wrapping_seq_and_reordering_change_nothing(surveyed_hall):
    plain, odd = surveyed_hall.fresh(), surveyed_hall.fresh()
    odd.world.seq = 65530
    odd.world.faults = [Fault("clock", "ap1", 3600.0), Fault("clock", "ap2", -1e9, start_s=1.0)]
    runs = plain.walk(3), odd.walk(3, change=lambda messages: random.Random(0).sample(messages, len(messages)))
    tables = [
        np.array([(fix.raw.x, fix.raw.y) for fix in sorted(run.fixes, key=lambda fix: (round(fix.t, 3), fix.device))])
        for run in runs
    ]
    assert np.quantile(np.abs(tables[0] - tables[1]), 0.95) < 0.01
    assert odd.replayer.bad == 0


@pytest.mark.parametrize("gap_s", [2, 5, 25, 100])
def test_after_a_gap_a_device_heard_by_other_aps_is_not_pulled_to_its_stale_track(surveyed_hall, gap_s):
    rig = surveyed_hall.fresh(devices=1000)
    rig.world.faults = [Fault("drop", ap, 1.0) for ap in ("ap2", "ap4")]
    rig.walk(2, batch=1000)
    rig.world.faults = [Fault("drop", ap, 1.0) for ap in ("ap1", "ap3")]
    rig.world.step(gap_s)
    results = rig.feed(rig.world.messages(1000))
    assert len(results.fixes) > 0.95 * 1000
    assert results.errors.mean() < 1.15 * results.raw_errors.mean()
    assert results.coverage > 0.8


def test_the_floor_does_not_flicker_between_identical_floors_and_follows_the_stairs():
    ground = hall(2, blockers=0).aps[:4]
    upper = tuple(replace(ap, id=f"{ap.id}b", floor=1) for ap in ground)
    rig = Rig.surveyed(hall(2, blockers=0, aps=ground + upper, floor_loss_db=4.0, rssi_noise_db=3.0), 50)
    for _ in range(2):
        rig.world.floor = 1 - rig.world.floor
        rig.walk(3)
        floors = dict(zip(rig.world.devices, rig.world.floor, strict=True))
        assert all(fix.floor == floors[fix.device] for fix in rig.walk(10).fixes)


def test_a_device_outside_coverage_gets_no_fix_or_an_ellipse_that_says_so(surveyed_hall):
    rig = surveyed_hall.fresh(devices=60)
    turn = np.linspace(0, 2 * np.pi, 60)
    rig.world.xy = np.column_stack([15 + 27 * np.cos(turn), 10 + 20 * np.sin(turn)])
    results = rig.feed(rig.world.messages())
    assert np.mean([fix.r95_m > 4 for fix in results.fixes]) > 0.9


@pytest.mark.long
def test_200_000_ids_seen_once_neither_fill_memory_nor_push_out_real_devices(surveyed_hall):
    rig = surveyed_hall.fresh("[limits]\ndevices = 2000", devices=50)
    rig.walk(1, batch=50)
    memory = []
    for turn in range(100):
        flood = {"devices": [f"x{turn}-{n}" for n in range(2000)], "rssi": [-70] * 2000}
        results = rig.walk(
            0.2, change=lambda messages, flood=flood: [*messages, ("obs/ap1", msgpack.packb(flood))], batch=50
        )
        assert not results.events
        memory.append(sys.getallocatedblocks())
    assert max(memory[80:]) - max(memory[10:30]) < 20_000
    assert len(rig.pipeline.devices) == 2000
    assert all(rig.pipeline.devices.get(name).fixes == 105 for name in rig.world.devices)


def test_broken_snapshots_harm_no_other_reading_and_put_no_nan_in_a_fix(open_hall):
    rig = open_hall.fresh()
    rig.world.faults = [Fault("corrupt", "ap1", 0.5), Fault("corrupt", "ap2", 1.0)]
    results = rig.walk(2, batch=10)
    assert len(results.fixes) == 100
    assert {len(fix.aps) for fix in results.fixes} >= {4, 5}
    assert rig.replayer.bad > 100
    assert "null" not in json.dumps([fix | {"crlb_m": 0} for fix in json.loads(msgspec.json.encode(results.fixes))])


def test_nothing_happens_when_a_bearing_crosses_180_degrees():
    aps = tuple(
        Ap(f"ap{n}", (x, y, 4.0), 0.0, array=Array("uca", 8)) for n, (x, y) in enumerate([(9, 5), (7, 2), (7, 8)])
    )
    rig, errors = Rig.surveyed(hall(1, blockers=0, aps=aps, size_m=(10.0, 10.0), echo_loss_db=25.0), 50), []
    rig.world.speed_m_s[:] = 0
    for y in np.linspace(4, 6, 21):  # due -x of the first AP at y = 5
        rig.world.xy[:] = (3, y)
        errors.append(rig.walk(0.2).raw_errors.mean())
    assert max(errors) < 0.25


def test_output_can_be_limited_by_rate_and_by_distance(open_hall):
    def fixes(limit, speed):
        rig = open_hall.fresh(f"[output]\n{limit}", devices=1)
        rig.world.speed_m_s[:] = speed
        return len(rig.walk(10, hz=20).fixes)

    assert fixes("", 1) == 200
    assert fixes("min_interval_s = 1", 1) == 10
    assert fixes("min_distance_m = 1", 0) == 1
    assert 6 <= fixes("min_distance_m = 1", 1) <= 13
