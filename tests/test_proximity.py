"""Events for devices that come near each other, and what else a [[device]] table does."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from fpsim import hall
from fpstream.model.errors import ConfigError
from fpstream.pipeline.devices import Devices
from fpstream.pipeline.proximity.encounters import Encounters
from fpstream.pipeline.proximity.gap import Gap
from fpstream.pipeline.roster import Roster
from rig import config_of, fix_at

KINDS = '[[device]]\nid = "tag1"\nkind = "forklift"\n[[device]]\nid = "tag*"\nkind = "person"\n'
RULE = '[[proximity]]\nid = "close"\nkinds = ["forklift", "person"]\nwithin_m = 3\n'


def told(results):
    return [(event.event.removeprefix("proximity_"), event.device, event.other) for event in results.events]


class Watch:
    """Encounters, fed with fixes by hand."""

    def __init__(self, rule=RULE):
        settings = config_of(hall(), KINDS + rule).pipeline
        self.roster, self.devices = Roster(settings), Devices(100_000)
        self.encounters = Encounters(settings.proximity, self.roster, self.devices)

    def __call__(self, *fixes):
        self.roster.label(fixes)
        for fix in fixes:
            self.devices.seen(fix.device, fix.t)
        return [event.event.removeprefix("proximity_") for event in self.encounters.update(fixes)]


@given(st.integers(0, 1000), st.sampled_from([0.03, 0.5, 3.0]))
def test_the_chance_of_being_within_a_distance_is_that_of_random_draws(seed, size_m):
    rng = np.random.default_rng(seed)
    roots, xy = rng.normal(0, size_m, (2, 2, 2)), rng.normal(0, 1.5, 2)
    covs = roots @ roots.swapaxes(1, 2)
    gap = Gap.between(fix_at("a", 0, 0, cov=covs[0]), fix_at("b", 0, *xy, cov=covs[1]))
    drawn = np.linalg.norm(rng.multivariate_normal(xy, covs.sum(axis=0), 20_000), axis=1)
    assert gap.chance_within(2.0) == pytest.approx((drawn < 2).mean(), abs=0.03)


def test_a_forklift_that_passes_gives_one_start_and_one_end_for_each_person_near_its_way(open_hall):
    rig = open_hall.fresh(KINDS + RULE, devices=3)
    rig.world.route("tag1", (3, 10), (27, 10), speed_m_s=2)
    rig.world.route("tag2", (12, 11))
    rig.world.route("tag3", (20, 15))
    start, end = (results := rig.walk(14)).events
    assert told(results) == [("start", "tag1", "tag2"), ("end", "tag1", "tag2")]
    assert (start.t, start.distance_m) == (pytest.approx(3.2, abs=0.4), pytest.approx(2.7, abs=0.35))
    assert end.dwell_s == pytest.approx(2.8, abs=0.4)  # 5.7 m of its way lie within 3 m
    assert end.t == pytest.approx(8.6, abs=0.6)


@pytest.mark.parametrize("apart_m", [3.0, 3.5])
def test_two_that_stand_at_the_limit_do_not_flap(surveyed_hall, apart_m):
    rig = surveyed_hall.fresh(KINDS + RULE, devices=2).stand([(12, 9), (12 + apart_m, 9)])
    assert told(rig.walk(300, 1)) in ([], [("start", "tag1", "tag2")])


@pytest.mark.parametrize("wide", ["tag1", "tag2"])
def test_a_wide_ellipse_of_either_starts_no_encounter_and_ends_none(wide):
    def pair(t, apart_m, sd_m):
        return (fix_at(name, t, x, sd_m=sd_m if name == wide else 0.1) for name, x in (("tag1", 0), ("tag2", apart_m)))

    watch = Watch()
    assert watch(*pair(0, 2, 3.0)) == []
    assert watch(*pair(1, 2, 0.1)) == ["start"]
    assert [event for t in range(2, 20) for event in watch(*pair(t, 9, 3.0))] == []
    assert [event for t in range(20, 25) for event in watch(*pair(t, 9, 0.1))] == ["end"]


def test_another_floor_an_old_fix_and_the_same_kind_are_not_near_unless_the_rule_names_it_twice():
    assert Watch()(fix_at("tag1", 0, 0), fix_at("tag2", 0, 1, floor=1)) == []
    assert Watch()(fix_at("tag2", 0, 1), fix_at("tag1", 20, 0)) == []
    people = [fix_at("tag2", 0, 0), fix_at("tag3", 0, 1), fix_at("tag2", 1, 0), fix_at("tag3", 1, 1)]
    assert (Watch()(*people), Watch(RULE.replace('"forklift"', '"person"'))(*people)) == ([], ["start"])


def test_the_pairs_that_are_looked_at_grow_with_the_devices_alone(monkeypatch):
    looked, between = [], Gap.between
    monkeypatch.setattr(Gap, "between", lambda *fixes: (looked.append(1), between(*fixes))[1])
    for side in (10, 40):
        looked.clear()
        Watch(RULE.replace('"forklift"', '"person"'))(
            *(fix_at(f"tag-{i}-{j}", 0, 2.5 * i, 2.5 * j) for i, j in np.ndindex(side, side))
        )
        assert 0 < len(looked) < 4 * side**2


@pytest.mark.parametrize("gone", ["tag1", "tag2"])
def test_an_encounter_ends_before_either_is_lost(open_hall, gone):
    rig = open_hall.fresh(KINDS + RULE, devices=2).stand([(12, 9), (13, 9)])
    assert told(rig.walk(1)) == [("start", "tag1", "tag2")]
    rig.world.switch(gone, on=False)
    assert told(results := rig.walk(35, 1)) == [("end", "tag1", "tag2"), ("lost", gone, None)]
    assert results.events[0].dwell_s < 1


@pytest.mark.parametrize("seed", range(3))
def test_starts_and_ends_alternate_though_devices_are_evicted_all_the_time(open_hall, seed):
    rig, rng, events = (
        open_hall.fresh(f"{KINDS}{RULE}[limits]\ndevices = 5", devices=7),
        np.random.default_rng(seed),
        [],
    )
    for _ in range(60):
        rig.stand(rng.uniform(8, 16, (7, 2)))
        for device in rig.world.devices:
            rig.world.switch(device, on=rng.random() < 0.7)
        events += told(rig.walk(2, 0.5, batch=10))
    assert sum(kind == "end" for kind, _, _ in events) > 3
    for other in rig.world.devices:
        kinds = [kind for kind, _, its in events if its == other]
        assert kinds == (["start", "end"] * len(kinds))[: len(kinds)]


def test_the_nearest_is_found_in_a_crowd_and_a_heap_of_tags_has_few_encounters():
    crowd = [fix_at(f"tag-{n}", 0, 0.05, 0.05) for n in range(300)]
    assert Watch()(*crowd, fix_at("tag2", 0, 3.05, 2.95), fix_at("tag1", 0, 2.95, 2.95)) == ["start"]
    assert len(Watch(RULE.replace('"forklift"', '"person"'))(*crowd)) <= 300 * 25


def test_a_reload_keeps_an_encounter_unless_its_rule_has_gone(open_hall):
    rig = open_hall.fresh(KINDS + RULE, devices=2).stand([(12, 9), (13, 9)])
    rig.walk(1)
    rig.pipeline.configure(rig.config.pipeline)
    assert told(rig.walk(1)) == []
    rig.pipeline.configure(replace(rig.config.pipeline, proximity=()))
    assert told(rig.walk(1)) == [("end", "tag1", "tag2")]


def test_each_device_is_lost_after_its_own_time(open_hall):
    tables = '[[device]]\nid = "tag1"\nlost_after_s = 4\n[[device]]\nid = "tag3"\nlost_after_s = 60'
    rig = open_hall.fresh(tables, devices=3)
    rig.walk(1)
    for device in rig.world.devices:
        rig.world.switch(device, on=False)
    lost = {event.device: event.t - 1 for event in rig.walk(70, 1).events}
    assert lost == pytest.approx({"tag1": 4.5, "tag2": 30.5, "tag3": 60.5}, abs=0.6)


@pytest.mark.parametrize("batch", [0, 10])
def test_only_listed_devices_pass_and_each_key_comes_from_the_own_table_or_else_a_pattern(open_hall, batch):
    tables = "[tracking]\nlisted_only = true\n"
    tables += '[[device]]\nid = "tag1?"\nkind = "cart"\n[[device]]\nid = "tag11"\nname = "Ada"'
    results = open_hall.fresh(tables, devices=11).walk(1, batch=batch)
    assert {(fix.device, fix.name, fix.kind) for fix in results.fixes} == {
        ("tag10", None, "cart"),
        ("tag11", "Ada", "cart"),
    }
    assert np.median(results.errors) < 0.5


def test_the_roster_says_why_a_device_would_not_be_heard():
    roster = Roster(config_of(hall(), '[tracking]\nlisted_only = true\n[[device]]\nid = "b3"\nname = "Ada"').pipeline)
    assert roster.why_unheard("Ada") == "Ada is the name of b3. Give the device's id"
    assert "listed_only" in roster.why_unheard("b4")
    assert roster.why_unheard("b3") is None


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        (KINDS + RULE.replace('"person"', '"persn"'), "the kind 'persn'. Use one of 'forklift', 'person'"),
        ("[tracking]\nlisted_only = true", "no device would pass"),
        ('[[device]]\nid = "*"\n[[device]]\nid = "f-*"', "never applies"),
        ('[device]\nid = "a"', "two brackets"),
    ],
)
def test_a_rule_or_a_list_that_could_never_work_is_refused(tables, cause):
    with pytest.raises(ConfigError, match=cause):
        config_of(hall(), tables)
