import numpy as np
import pytest
import shapely
import tomli_w

from fpsim import Fault
from rig import around, in_rooms, rooms_of

ZONE = '[[zone]]\nid = "dock"\npolygon = [[5, 5], [15, 5], [15, 15], [5, 15]]\n'


def standing(site, places, extra=ZONE):
    return site.fresh(extra, devices=len(places)).stand(places)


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


def test_an_exit_and_a_loss_tell_how_long_each_stay_lasted(open_hall):
    rig = standing(open_hall, [(10, 10), (10, 10)])
    rig.live(20, 1)
    rig.world.xy[0] = 25, 10
    (left,) = rig.live(10, 1).events
    assert (left.event, left.dwell_s) == ("exit", pytest.approx(21, abs=1.1))
    rig.world.faults = [Fault("drop", ap.id, 1.0) for ap in rig.scene.aps]
    lost = {event.device: (event.dwell_s, event.stays) for event in rig.live(40, 1).events}
    assert lost == {"tag1": (29, {}), "tag2": (29, {"dock": 29})}


def test_a_device_that_entered_on_its_only_fix_is_still_told_to_be_lost(open_hall):
    rig = standing(open_hall, [(10, 10)])
    rig.live(1, 1)
    rig.world.faults = [Fault("drop", ap.id, 1.0) for ap in rig.scene.aps]
    assert told(rig.live(40, 1)) == [("tag1", "lost", None)]


def test_nested_zones_do_not_compete(open_hall):
    desk = '[[zone]]\nid = "desk"\npolygon = [[9, 9], [11, 9], [11, 11], [9, 11]]\n'
    assert standing(open_hall, [(10, 10)], ZONE + desk).walk(12).fixes[-1].zones in (("desk", "dock"), ("dock", "desk"))


@pytest.mark.parametrize("espresense", [False, True])
def test_a_phone_in_a_room_is_in_that_room_and_a_change_of_room_shows_within_30_s(surveyed_house, espresense):
    rng, scene = np.random.default_rng(0), surveyed_house.scene.with_aps(espresense=espresense)
    rig = surveyed_house.fresh(rooms_of(scene), 60, scene)
    for _ in range(2):
        rig.stand(in_rooms(rng, 60)).live(30, 0.2)
        for results in (rig.live(5, 0.2), rig.live(60, 0.2)):
            assert results.in_own_room >= 0.85


def test_devices_outside_the_house_are_in_no_room(surveyed_house):
    rig = standing(surveyed_house, around(surveyed_house.scene, 8), rooms_of(surveyed_house.scene))
    assert np.mean([bool(fix.zones) for fix in rig.live(120, 0.2).fixes]) < 0.25


def test_a_tag_that_seldom_transmits_is_mostly_in_its_room_from_the_first_time(surveyed_house):
    scene = surveyed_house.scene.with_aps(phase=0.0)
    rig = surveyed_house.fresh(rooms_of(scene), 60, scene).stand(in_rooms(np.random.default_rng(0), 60))
    results = rig.walk(100, 0.01)
    assert results.in_own_room > 0.6


@pytest.mark.long
def test_a_phone_on_the_wall_between_two_rooms_does_not_flap_for_an_hour(surveyed_house):
    walls = [(x, y) for x in (4, 8) for y in (1, 3, 6, 8)] + [(x, 4.5) for x in (2, 6, 10)]
    rig = standing(surveyed_house, walls, rooms_of(surveyed_house.scene))
    rig.live(120, 0.2)
    assert len([event for event in rig.live(3600, 0.2).events if event.event == "exit"]) <= 1


def test_many_zones_and_many_corners_cost_only_where_the_device_is(open_hall, monkeypatch):
    turns = np.linspace(0, 2 * np.pi, 1000, endpoint=False)
    ring = np.column_stack([np.cos(turns), np.sin(turns)])
    zones = [{"id": "here", "polygon": (3 * ring + 10).tolist()}]
    zones += [
        {"id": f"z{n}", "floor": n % 200, "polygon": np.add(ring[::250], (n + 20, 10)).tolist()} for n in range(2000)
    ]
    rig, tested = standing(open_hall, [(10, 10)], tomli_w.dumps({"zone": zones})), []
    contains = shapely.contains_xy
    monkeypatch.setattr(
        shapely, "contains_xy", lambda polygons, *xy: tested.append(len(polygons)) or contains(polygons, *xy)
    )
    assert rig.walk(1).fixes[-1].zones == ("here",)
    assert set(tested) == {1}
