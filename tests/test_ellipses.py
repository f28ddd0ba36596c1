"""The ellipse holds the device for any mix of kinds, however long it is still, and wherever it is."""

import numpy as np
import pytest
from msgspec.structs import replace

from fpsim import Ap, World, hall, house
from fpstream.mapping.build import build_map
from fpstream.model.errors import MapError
from rig import Rig, around, config_of, stored


def look_alike_rooms():
    """Four APs on the line between two halves that only shadows tell apart."""
    aps = tuple(Ap(f"ap{n}", (3.0 + 8 * n, 10.0, 2.5)) for n in range(4))
    return Rig.surveyed(hall(2, blockers=0, aps=aps, frequency_ghz=2.4, power_dbm=0.0, rssi_noise_db=1.0))


STILL_SITES = {
    "angles": lambda site: site.fresh(devices=200),
    "RSSI alone on a map with angles": lambda site: site.fresh("", 200, site.scene.with_aps(array=None)),
    "fading that no survey maps": lambda _: Rig.surveyed(house(2, fading_db=4.0), 48).fresh(devices=200),
    "look-alike rooms": lambda _: look_alike_rooms().fresh(devices=200),
}


@pytest.mark.parametrize("fixes", [30, pytest.param(300, marks=pytest.mark.long)])
@pytest.mark.parametrize("site", STILL_SITES)
def test_a_still_device_is_held_at_its_first_fix_and_ever_after(surveyed_hall, site, fixes):
    rig = STILL_SITES[site](surveyed_hall)
    first = rig.stand(rig.world.xy).walk(1, 1, batch=200)
    rig.walk(fixes - 4, 1, batch=200)
    for results in (first, rig.walk(3, 1, batch=200)):
        assert 0.86 <= results.coverage <= 0.995  # 88 to 99%, give or take the draw of 200 places
    assert rig.findings() == {}


def test_devices_outside_the_house_are_held_by_their_ellipses_and_those_inside_keep_small_ones(surveyed_house):
    outside = surveyed_house.fresh(devices=40).stand(around(surveyed_house.scene, 8)).live(60, 0.2)
    assert outside.coverage >= 0.85
    inside = surveyed_house.fresh(devices=40).live(60, 0.2)
    assert np.median([fix.r95_m for fix in inside.fixes]) < 6


def test_a_weak_device_that_has_been_about_the_house_is_not_taken_to_be_outside(surveyed_house):
    rig = surveyed_house.fresh(devices=30, scene=surveyed_house.scene.with_aps(phase=0.0))
    rig.world.offset_db[:] = -8
    rig.live(120, 1, batch=30)
    assert np.mean([fix.r95_m < 5 for fix in rig.stand(rig.world.xy).live(20, 1, batch=30).fixes]) > 0.8


@pytest.mark.parametrize("places", [[(2, 2)], [(1, 1), (2, 1), (3, 1)], [(x, y) for x in (1, 2, 3) for y in (1, 2, 3)]])
def test_a_partial_survey_leaves_the_rest_of_the_house_as_good_as_poses_alone(places):
    scene = house(5, floors=2)
    config = config_of(scene)
    config = replace(config, aps=tuple(replace(ap, heading_deg=None) for ap in config.aps))
    errors_m = []
    for messages in ([], World(scene).survey(np.array(places, float), 5)):
        rig = Rig(scene, config, build_map(config.site, stored(config.site, messages)), 400)
        results, floor_of = rig.scatter(1), dict(zip(rig.world.devices, rig.world.floor, strict=True))
        assert np.mean([fix.floor == floor_of[fix.device] for fix in results.fixes]) > 0.95
        assert results.coverage >= 0.88
        errors_m.append(results.errors.mean())
    assert errors_m[1] < 1.15 * errors_m[0]


def test_fixes_stay_inside_bounds_that_were_narrowed_after_the_map_was_built(surveyed_hall):
    def within(bounds):
        config = surveyed_hall.config
        config = replace(config, site_table=replace(config.site_table, bounds=bounds))
        return Rig(surveyed_hall.scene, config, surveyed_hall.map, 50)

    results = within((0, 0, 15, 20)).walk(2)
    assert max(max(fix.x, fix.raw.x) for fix in results.fixes) <= 15
    assert np.median(results.errors[results.truths[:, 0] < 14]) < 0.2
    with pytest.raises(MapError, match="outside the site's bounds"):
        within((100, 0, 130, 20))
