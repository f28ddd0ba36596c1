"""Echoes as further APs. All data is simulated."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from fpsim import Ap, Wall, World, hall, odd_room
from fpsim.scene import Array
from fpstream.estimators.echoes import score as scoring
from fpstream.mapping.echoes.explanation import Explanation, Heard, Powers
from fpstream.mapping.echoes.optics import Mirrors, Optics
from fpstream.mapping.echoes.shares import images_of
from fpstream.model import site as model
from fpstream.model.antenna import element_positions
from fpstream.model.geometry import Pose
from rig import Rig

ARRAYS = model.Array("ula", 8), model.Array("ura", rows=3, columns=4), model.Array("uca", 6)
SEEDS = st.integers(0, 2**31)


class Case:
    """One array among three mirrors, and a signal from a random place."""

    def __init__(self, seed, array):
        rng = np.random.default_rng(seed)
        pose = Pose(0.0, 0.0, 2.0, *rng.uniform(-30, 30, 3))
        self.optics = Optics(pose, mirrors=Mirrors(rng.uniform(0, 360, 3), np.zeros(3), rng.uniform(12, 20, 3)))
        self.elements, self.xy = element_positions(array), rng.uniform(2, 8, 2)
        self.shares = np.array([0.6, *rng.uniform(0.05, 0.2, 3), 0.01])
        amplitudes = np.sqrt(1000 * self.shares[:-1]) * np.exp(2j * np.pi * rng.random((2, 4)))
        self.signal = amplitudes @ self.steering(self.xy) + rng.normal(size=(2, array.size, 2)) @ (1, 1j)
        self.power = (np.abs(self.signal) ** 2).sum()

    def steering(self, xy):
        directions = self.optics.directions(xy[None])[0]
        return np.exp(2j * np.pi * directions @ self.elements.T) / np.sqrt(len(self.elements))

    def by_the_formula(self, xy):
        size, steering = len(self.elements), self.steering(xy)
        relative = np.eye(size) + (steering.T * self.shares[:-1]) @ steering.conj() / (self.shares[-1] + 1 / self.power)
        misfit = np.einsum("rm,mr->", self.signal.conj(), np.linalg.solve(relative, self.signal.T)).real + 1
        return -np.linalg.slogdet(relative)[1] - size * np.log(misfit / self.power)

    def scored(self, xy):
        room = scoring.room_for(len(self.elements))
        return scoring.score(
            self.signal.ravel(), self.elements, images_of(self.optics).view(np.recarray), self.shares, (*xy, 0.0), room
        )


@given(SEEDS, st.sampled_from(ARRAYS))
def test_the_score_of_one_signal_and_that_of_many_are_both_the_formula(seed, array):
    case = Case(seed, array)
    signals, one = case.signal[None] / np.sqrt(case.power), np.ones(1)
    heard = Heard(case.elements, case.xy[None], np.zeros(1, int), one, signals, one / case.power)
    powers = Powers(case.shares[None, :-1], case.shares[-1:])
    in_bulk = Explanation(heard, case.optics.directions(heard.xy), powers).total
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scoring, "BLOCKED_ODDS", 0.0)
        assert [case.scored(case.xy).log_likelihood, in_bulk] == pytest.approx(
            [case.by_the_formula(case.xy)] * 2, abs=0.01
        )


@given(SEEDS, st.sampled_from(ARRAYS))
def test_the_pull_is_the_slope_of_the_score(seed, array):
    case = Case(seed, array)
    xy = case.xy + 0.1
    slope = [(case.by_the_formula(xy + step) - case.by_the_formula(xy - step)) / 2e-4 for step in 1e-4 * np.eye(2)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scoring, "BLOCKED_ODDS", 0.0)
        patch.setattr(scoring, "HEIGHT_SPREAD_M", 1e-6)
        assert case.scored(xy).pull == pytest.approx(slope, rel=0.01, abs=0.01)


def without_echoes(rig):
    return Rig(rig.scene, rig.config, rig.map.with_header(trust=replace(rig.map.header.trust, echo_weight=0.0)))


def test_echoes_cut_the_error_and_the_bound(surveyed_hall):
    ours, plain = surveyed_hall.single_fixes(), without_echoes(surveyed_hall).single_fixes()
    bounds_m = [np.median([fix.crlb_m for fix in results.fixes if fix.crlb_m]) for results in (ours, plain)]
    assert ours.errors.mean() < min(0.13, 0.8 * plain.errors.mean())
    assert bounds_m[0] < 0.8 * bounds_m[1]


def test_one_line_array_has_a_bound_by_its_echoes():
    scene = hall(2, blockers=0, aps=(Ap("only", (4.0, 0.3, 2.5), 90.0, array=Array("ula", 16)),), size_m=(10.0, 8.0))
    rig = Rig.surveyed(scene, 60)
    assert np.median(rig.single_fixes().errors) < 0.5 * np.median(without_echoes(rig).single_fixes().errors)


def distance_m(point, wall):
    start, along = np.array(wall.start), np.subtract(wall.end, wall.start)
    return np.linalg.norm(point - start - along * np.clip((point - start) @ along / (along @ along), 0, 1))


def test_the_walls_of_a_turned_l_shaped_room_are_learned_where_they_stand():
    scene = odd_room("ell", 2)
    rig, walls = Rig.surveyed(scene), [*scene.outer_walls, *scene.walls]
    middles = [np.mean([one.start, one.end], axis=0) for fit in rig.map.header.fits for one in fit.reflectors]
    assert len(middles) >= 8
    assert np.median([min(distance_m(middle, wall) for wall in walls) for middle in middles]) < 0.3
    results = rig.single_fixes()
    assert np.median(results.errors) < 0.12
    assert results.coverage > 0.88


def test_where_nothing_reflects_nothing_is_learned_and_nothing_gets_worse():
    rig = Rig.surveyed(hall(2, blockers=0, echo_loss_db=200.0), 60)
    ours = rig.single_fixes()
    assert [fit.reflectors for fit in rig.map.header.fits] == [()] * 6
    assert ours.errors.mean() < 1.05 * without_echoes(rig).single_fixes().errors.mean()
    assert ours.coverage > 0.9


def test_a_simulated_partition_reflects_and_nobody_leaves_a_simulated_outline():
    def rssi_dbm(*walls):
        scene = hall(blockers=0, walls=walls, echo_loss_db=200.0, shadowing_db=0.0, rssi_noise_db=0.0)
        return World(scene).channel.measure(scene.aps[4], np.array([[15.0, 10.0]]))[0][0]

    mirror = Wall((15.01, 1), (15.01, 9), echo_loss_db=0.0)
    assert rssi_dbm(mirror) - rssi_dbm() == pytest.approx(3.0, abs=0.05)
    world = World(hall(outline=((0, 0), (30, 0), (30, 10), (10, 10), (10, 20), (0, 20))), 50)
    for _ in range(100):
        world.step(1)
        assert not (world.xy > 10).all(axis=1).any()


def test_an_old_maps_echoes_are_not_applied_to_another_array(surveyed_hall):
    site = surveyed_hall.config.site
    first = replace(site.aps[0], array=replace(site.aps[0].array, elements=16))
    images = surveyed_hall.map.for_site(replace(site, aps=(first, *site.aps[1:]))).echoes.antennas["images"]
    assert (images > 0).tolist() == [False, *[True] * 5]
