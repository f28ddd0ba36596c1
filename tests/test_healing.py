"""An AP that has changed is named, learned again and used again. All data is simulated."""

import pytest
import tomli_w

from fpsim import Fault, World, hall, odd_room
from fpstream.config.parsing import parse_config
from fpstream.mapping.assemble import assemble
from fpstream.mapping.calibration.angles import learn_angles
from fpstream.mapping.calibration.placed import Placed
from fpstream.mapping.directions import with_angles
from fpstream.mapping.traffic.changes import changes_since
from fpstream.model.observations import Observation
from fpstream.pipeline.health import Health
from rig import Rig, config_of, scans_at, stored

HALL = hall(3, blockers=3)


@pytest.fixture(scope="module")
def site():
    return Rig.surveyed(HALL)


@pytest.mark.parametrize(
    ("fault", "left"),
    [
        (Fault("turned", "ap5", 20.0), {("ap5", "turned")}),
        pytest.param(
            Fault("swapped", "ap1", other="ap3"), {("ap1", "swapped"), ("ap3", "swapped")}, marks=pytest.mark.long
        ),
        pytest.param(Fault("moved", "ap5", 4.0), {("ap5", "moved")}, marks=pytest.mark.long),
        pytest.param(
            Fault("swapped", "ap5", other="ap6"), {("ap5", "swapped"), ("ap6", "swapped")}, marks=pytest.mark.long
        ),
        pytest.param(Fault("replaced", "ap5"), set(), marks=pytest.mark.long),
        pytest.param(Fault("gain", "ap5", -8.0), set(), marks=pytest.mark.long),
    ],
    ids=lambda value: getattr(value, "kind", ""),
)
def test_a_changed_ap_is_named_and_then_serves_as_well_as_before(site, fault, left):
    rig, named = site.learning(20), set()
    rig.world.faults = [fault]
    for _ in range(70):
        rig.walk(1, 1, batch=20)
        named |= {ap for ap, _ in rig.findings()}
    assert named == {fault.ap, fault.other} - {None}
    assert set(rig.findings()) == left
    assert [fit.has_changed for fit in rig.map.header.fits] == [ap.id in named for ap in HALL.aps]
    after = rig.single_fixes()
    most = 1.5 if fault.other else 1.35  # two of six APs have lost their survey
    assert after.errors.mean() < most * site.single_fixes().errors.mean()
    assert after.coverage > 0.88


def test_an_added_ap_is_found_from_traffic_with_no_pose_and_no_survey():
    world, tables = World(HALL), HALL.site_tables()
    world.faults = [Fault("silent", "ap5")]
    tables["ap"][4] = {key: tables["ap"][4][key] for key in ("id", "array")}
    rig = Rig.surveyed(HALL, 60, parse_config(tomli_w.dumps(tables)), world).learning(100)
    rig.walk(6, 1, batch=100)
    assert rig.map.header.fits[4].mount.position[:2] == pytest.approx(HALL.aps[4].position[:2], abs=0.5)
    assert rig.findings() == {}


def test_aps_that_only_stand_in_a_scan_as_placeholders_are_no_witnesses(site):
    def spots(others):
        health = Health(site.config.site)
        health.use(site.map.header)
        scan = [Observation(0, 0, -60.0), *others]
        health._note(scan, [0.0] * len(scan), (5.0, 5.0), 0.0)
        return len(health._spots[0])

    assert spots([Observation(ap, 0, -60.0) for ap in (1, 2, 3)]) == 1
    assert spots([Observation.unknown(ap) for ap in (1, 2, 3)]) == 0


def test_two_swapped_aps_are_passed_over_by_every_build_whether_or_not_it_finds_where_they_hang():
    tee = ((0, 0), (30, 0), (30, 10), (21, 10), (21, 21), (9, 21), (9, 10), (0, 10))
    world = World(scene := odd_room(tee, 9006))
    site = config_of(scene).site
    survey = with_angles(site, stored(site, world.survey(world.grid_points(120), 1)))
    knowledge = learn_angles(site, Placed.surveyed(survey))
    surveyed, _ = assemble(site, survey, None, knowledge)
    world.faults = [Fault("swapped", "ap5", other="ap2")]
    samples = (scans_at(world, site, world.random_points(200)) for _ in range(6))
    assert [changes_since(site, surveyed, knowledge, traffic).remounted for traffic in samples] == [{1, 4}] * 6
