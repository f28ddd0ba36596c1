"""Floors, their outlines, and the height of devices."""

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from fpsim import World, hall, high_bay
from fpstream.config.parsing import parse_config
from fpstream.estimators.evidence import Spot, model_of
from fpstream.estimators.lift import lift_of
from fpstream.kinds import AOA, ELEVATION, RANGE, RSSI
from fpstream.mapping.assemble import assemble
from fpstream.mapping.build import build_map
from fpstream.model.building import Building
from fpstream.model.errors import BadMessageError, ConfigError
from fpstream.model.geometry import Pose
from fpstream.model.maths import wrap_deg
from fpstream.model.observations import Observation, Survey
from fpstream.model.site import AccessPoint, Array, FloorTable, Site
from fpstream.offline.bound import Assumptions
from fpstream.offline.planning import forecast
from fpstream.wire.survey import check_place
from rig import Rig, config_of, stored

MEZZANINE = high_bay(5, mezzanine=True)
AREAS = {table.number: shapely.Polygon(table.outline, table.keep_out) for table in MEZZANINE.floor_tables}


@pytest.fixture(scope="module")
def bay():
    return Rig.surveyed(high_bay(5), 60)


def at_heights(rig, heights_m, extra=""):
    rig = rig.fresh(extra, len(heights_m))
    rig.world.z[:] = heights_m
    results = rig.scatter(1)
    true_m = dict(zip(rig.world.devices, heights_m, strict=True))
    return results, np.array([fix.z - true_m[fix.device] for fix in results.fixes])


def can_be(x, y, floor):
    return AREAS[floor].intersects(shapely.Point(x, y))


def test_ceiling_arrays_see_the_height(bay):
    results, off_m = at_heights(bay, np.linspace(0.2, 6, 200))
    assert results.errors.mean() < 0.08
    assert np.abs(off_m).mean() < 0.15
    assert results.coverage > 0.88
    assert np.mean(np.abs(off_m) < 1.96 * np.array([fix.z_sd for fix in results.fixes])) > 0.88


def test_a_tag_that_is_lifted_enters_the_upper_zone_and_leaves_the_lower(bay):
    square = "polygon = [[8, 6], [16, 6], [16, 14], [8, 14]]"
    zones = f'[[zone]]\nid = "low"\n{square}\nheight_m = [0, 3]\n[[zone]]\nid = "high"\n{square}\nheight_m = [3, 7]'
    rig, events, last = bay.fresh(zones, devices=1).stand([(12, 10)]), [], None
    for height_m in np.append(np.linspace(0.3, 5.5, 50), [5.5] * 10):
        rig.world.z[:] = height_m
        results = rig.walk(0.2)
        events += [(event.event, event.zone) for event in results.events]
        (last,) = results.fixes
        assert (last.z, last.x) == pytest.approx((height_m, 12), abs=0.5)
    assert events == [("enter", "low"), ("exit", "low"), ("enter", "high")]
    assert last.zones == ("high",)


def test_line_arrays_take_the_devices_configured_height(surveyed_hall):
    rules = '[[device]]\nid = "tag*"\nheight_m = 6\nkind = "crane"\n[[device]]\nid = "tag2"\nname = "Two"\nheight_m = 6'
    (told, _), (untold, _) = (at_heights(surveyed_hall, np.full(150, 6.0), extra) for extra in (rules, ""))
    assert told.errors.mean() < untold.errors.mean() / 2
    assert told.coverage > 0.85
    assert {(fix.z, fix.z_sd) for fix in told.fixes + untold.fixes} == {(6, 0.2), (1.2, 0.2)}
    assert {(fix.name, fix.kind) for fix in told.fixes} == {("Two", "crane"), (None, "crane")}


def test_a_survey_from_a_pole_and_from_mixed_heights_serves_devices_at_the_usual_one():
    scene = high_bay(5).with_aps(sends=("rssi", "aoa", "range"))
    config, world = config_of(scene), World(scene)
    messages = [s for z in (0.3, 3.0, 3.0, 5.0) for s in world.survey(world.random_points(20), 2, z=z)]
    rig = Rig(scene, config, build_map(config.site, stored(config.site, messages)))
    results, off_m = at_heights(rig, np.full(100, 1.2))
    assert rig.map.header.heights.plane_m == 3
    assert results.errors.mean() < 0.25
    assert abs(off_m.mean()) < 0.1


@given(st.integers(0, 1000), st.sampled_from([None, Array("ula", 4)]), st.sampled_from([RSSI, AOA, ELEVATION, RANGE]))
def test_the_lift_is_the_change_of_the_geometry_and_its_slope_upwards(seed, array, kind):
    rng = np.random.default_rng(seed)
    ap = AccessPoint("a", (5.0, 5.0, 7.0), *rng.uniform(-60, 60, 3).tolist(), array=array)
    model = model_of(assemble(Site((ap,), (0, 0, 4, 4)), Survey.empty())[0])
    model = model._replace(views=model.views.view(np.recarray), kinds=model.kinds.view(np.recarray))
    i, j, rise_m = *rng.integers(0, 40, 2), rng.uniform(-1, 3)
    points = np.array([[(i + 0.5) / 10, (j + 0.5) / 10, z] for z in (0, rise_m, rise_m + 1e-4)])
    pose = Pose.of(ap, 1.2)
    values = {RSSI: -20 * np.log10(distance_m := np.linalg.norm(pose.offsets(points), axis=1)), RANGE: distance_m}
    values[AOA], values[ELEVATION] = pose.angles(points)
    lift = lift_of(model, Spot(0, i, j, 0.0, 0.0, 0.0), Observation(0, kind.number, 0.0), rise_m, False)
    change, slope = wrap_deg(np.diff(values[kind])) / (1, 1e-4)
    assert (lift.value, lift.slope_z) == pytest.approx((change, slope), rel=0.02, abs=0.02)


def test_with_no_survey_a_mezzanine_is_told_from_its_hall_and_all_stays_where_one_can_be():
    rig = Rig.surveyed(MEZZANINE, 0).fresh(devices=100)
    rig.world.z[:] = np.linspace(0.2, 2.5, 100)
    results, floors = rig.walk(2), dict(zip(rig.world.devices, rig.world.floor, strict=True))
    assert np.mean([fix.floor == floors[fix.device] for fix in results.fixes]) > 0.95
    assert all(can_be(fix.x, fix.y, fix.floor) and can_be(fix.raw.x, fix.raw.y, fix.floor) for fix in results.fixes)
    assert results.coverage > 0.88
    places = rig.map.header.quality.next_places
    assert {floor for _, _, floor in places} == {0, 1}
    assert all(can_be(*place) for place in places)


def test_fixes_from_rssi_alone_keep_out_of_the_racks_too():
    results = Rig.surveyed(MEZZANINE.with_aps(array=None), 40).fresh(devices=60).walk(2)
    assert all(can_be(fix.x, fix.y, fix.floor) for fix in results.fixes)
    assert results.coverage > 0.88


def test_an_aisle_far_narrower_than_the_racks_beside_it_is_searched():
    racks = ", ".join(f"[[0, {y}], [30, {y}], [30, {y + 4.2}], [0, {y + 4.2}]]" for y in (0, 5, 10, 15))
    scene = hall(5, blockers=0)
    rig = Rig.surveyed(scene, 0, config_of(scene, f"[[floor]]\nnumber = 0\nkeep_out = [{racks}]"))
    results = rig.stand([(x, y) for x in (4, 15, 26) for y in (4.6, 9.6, 14.6)] + [(9, 19.6)]).walk(0.2)
    assert np.abs(results.offsets[:, 1]).max() < 0.45


@pytest.mark.parametrize("array", [Array("ula", 8), Array("ura", rows=4, columns=4)])
@pytest.mark.parametrize("floor", [0, 1])
def test_a_plan_counts_and_proposes_only_places_where_one_can_be(array, floor):
    site = config_of(MEZZANINE).site
    plan = forecast(replace(site, aps=tuple(replace(ap, array=array) for ap in site.aps)), floor, Assumptions())
    assert can_be(*plan.best_addition.ap.position[:2], floor)
    assert np.isfinite(plan.accuracy.bound_m).sum() * plan.grid.cell_m**2 == pytest.approx(AREAS[floor].area, rel=0.06)


@pytest.mark.parametrize(
    ("place", "cause"),
    [((5, 5, 2), "no floor 2"), ((25, 17, 0), "outline of floor 0"), ((5, 5, 1), "outline of floor 1")],
)
def test_a_place_where_nobody_can_be_is_refused(place, cause):
    with pytest.raises(BadMessageError, match=cause):
        check_place(config_of(MEZZANINE).site, *place)


def test_floors_with_no_elevation_lie_between_or_beyond_those_with_one():
    aps = (AccessPoint("a", (0, 0, 7.0)),)
    building = Building.of(Site(aps, floors=(FloorTable(1, 4.5), FloorTable(3, 14.5))))
    assert building.elevation_m(np.arange(-1, 5)).tolist() == [-3.5, 0, 4.5, 9.5, 14.5, 18]
    assert building.decks(np.arange(-1, 5), 0).tolist() == [1, 0, 0, 1, 2, 3]
    assert Building.of(Site(aps)).decks(1, 0) == 1


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ("[[floor]]\nnumber = 0\n[[floor]]\nnumber = 0", "two .* number 0"),
        ("[[floor]]\nnumber = 0\noutline = [[0, 0], [9, 9], [9, 0], [0, 9]]", "floor 0: outline crosses itself"),
        (
            "[[floor]]\nnumber = 0\noutline = [[0, 0], [9, 0], [0, 9]]\nkeep_out = [[[-1, -1], [20, 0], [0, 20]]]",
            "nothing is left",
        ),
        (
            "[[floor]]\nnumber = 0\nelevation_m = 5\n[[floor]]\nnumber = 1\nelevation_m = 4",
            "floor 1 has an elevation_m no higher",
        ),
        ("[[floor]]\nnumber = 3\nelevation = 5", 'floor 3: unknown key "elevation". Did you mean "elevation_m"'),
        ('[[floor]]\nnumber = 0\n[[zone]]\nid = "z"\nfloor = 2\npolygon = [[0, 0], [9, 0], [0, 9]]', "on floor 2"),
        ('[[zone]]\nid = "z"\nheight_m = [4, 2]\npolygon = [[0, 0], [9, 0], [0, 9]]', "smaller first"),
        ('[[device]]\nid = "fork 1"', r"with \* for any"),
    ],
)
def test_a_wrong_floor_zone_or_device_is_named(tables, cause):
    with pytest.raises(ConfigError, match=cause):
        parse_config(f'[[ap]]\nid = "a"\n{tables}')


def test_with_no_survey_the_doubt_of_a_height_covers_a_tag_on_the_floor_or_held_high():
    rig = Rig.surveyed(high_bay(3).with_aps(sends=("rssi", "aoa")), 0).fresh(devices=100)
    rig.world.z[:] = np.resize([0.2, 2.4], 100)
    fixes = {fix.device: fix for fix in rig.scatter(1).fixes}
    truths = dict(zip(rig.world.devices, rig.world.z, strict=True))
    assert np.mean([abs(fix.z - truths[device]) < 1.96 * fix.z_sd for device, fix in fixes.items()]) > 0.88
