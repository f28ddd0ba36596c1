import numpy as np
import pytest

ZONE = '[[zone]]\nid = "dock"\npolygon = [[5, 5], [15, 5], [15, 15], [5, 15]]\n'


def standing(site, places, extra=ZONE):
    rig = site.fresh(extra, devices=len(places))
    rig.world.speed_m_s[:], rig.world.xy = 0, np.array(places, float)
    return rig


def told(results):
    return [(event.device, event.event, event.zone) for event in results.events]


def test_a_device_first_seen_inside_enters_at_once(open_hall):
    results = standing(open_hall, [(11, 8), (22, 10)]).walk(0.2)
    assert told(results) == [("tag1", "enter", "dock")]
    assert {fix.device: fix.zones for fix in results.fixes} == {"tag1": ("dock",), "tag2": ()}


def test_walking_through_gives_one_enter_and_one_exit(open_hall):
    rig, events = standing(open_hall, [(2, 9)]), []
    for _ in range(90):
        rig.world.xy[0, 0] += 0.2
        events += told(rig.walk(0.2))
    assert events == [("tag1", "enter", "dock"), ("tag1", "exit", "dock")]


@pytest.mark.long
def test_sitting_on_the_edge_for_an_hour_gives_no_event(surveyed_hall):
    rig = standing(surveyed_hall, [(5, 7), (15, 12), (9, 5), (15, 15)])
    results = rig.walk(3600, hz=0.5, batch=10)
    assert told(results) == []
    assert len(results.fixes) > 7000


def test_a_zone_on_another_floor_is_not_entered(open_hall):
    assert told(standing(open_hall, [(10, 10)], ZONE + "floor = 2").walk(1)) == []


def test_a_zone_that_a_reload_removes_is_exited(open_hall):
    rig = standing(open_hall, [(10, 10)])
    rig.walk(1)
    rig.pipeline.configure(open_hall.config.pipeline)
    assert told(rig.walk(1)) == [("tag1", "exit", "dock")]
