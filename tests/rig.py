"""A simulated site wired straight to the pipeline: no broker, and no waiting for time to pass."""

import os
import tempfile
import tomllib
from bisect import bisect_right
from operator import itemgetter
from pathlib import Path

import msgspec
import numpy as np
import pytest
import tomli_w

from fpsim import World, processes
from fpsim.world import full_topic
from fpstream.cli import app
from fpstream.config.parsing import parse_config
from fpstream.estimators.posterior import Posterior
from fpstream.estimators.protocol import no_hints
from fpstream.kinds import KINDS
from fpstream.mapping.build import build_map
from fpstream.mapping.directions import with_angles
from fpstream.model.fixes import Event, Fix, Point
from fpstream.model.observations import Observation, Scans, Survey, Traffic
from fpstream.offline.replay import Replayer
from fpstream.storage import samples
from fpstream.storage.database import Database
from fpstream.storage.survey import load_survey
from fpstream.wire.survey import Sample

ROOT = Path(__file__).parent.parent
ROOM = (0, 0), (4, 0), (4, 4.5), (0, 4.5)
EPOCH_S = 1_700_000_000.3  # on the APs' clocks


def needs(name):
    """The path of a program. Without it the test is skipped, or fails where skipping is forbidden."""
    try:
        return processes.program(name)
    except FileNotFoundError:
        if os.environ.get("FPSTREAM_NO_SKIP"):
            raise
        pytest.skip(f"{name} is not installed")


def fpstream(*arguments):
    """Run a command in this process."""
    app([str(argument) for argument in arguments], result_action="return_value", exit_on_error=False)


def rooms_of(scene):
    """Each room of `fpsim.house` as a zone, named after its AP."""
    zones = [
        {"id": f"room{floor}{i}{j}", "floor": floor, "polygon": [(4 * i + a, 4.5 * j + b) for a, b in ROOM]}
        for floor in scene.floors
        for i in range(3)
        for j in range(2)
    ]
    return tomli_w.dumps({"zone": zones})


def around(scene, out_m):
    (width, depth), along = scene.size_m, np.linspace(0, 1, 10)
    sides = [
        (along * width, -out_m),
        (along * width, depth + out_m),
        (-out_m, along * depth),
        (width + out_m, along * depth),
    ]
    return np.vstack([np.column_stack(np.broadcast_arrays(*side)) for side in sides])


def room_at(x, y):
    return f"room0{int(x // 4)}{int(y // 4.5)}"


def in_rooms(rng, count):
    """At least 0.7 m from any wall."""
    return rng.integers((3, 2), size=(count, 2)) * (4, 4.5) + rng.uniform(0.7, (3.3, 3.8), (count, 2))


def config_of(scene, extra=""):
    return parse_config(tomli_w.dumps(scene.site_tables() | tomllib.loads(extra)))


def stored(site, messages):
    """Survey messages, as they come back from the store."""
    with tempfile.TemporaryDirectory() as folder, Database(Path(folder)) as database:
        with database.transaction() as sql:
            samples.add(sql, [msgspec.convert(message, Sample) for message in messages])
        return load_survey(database, site.ap_ids).survey


def scans_at(world, site, xy):
    return Traffic.of(with_angles(site, stored(site, world.survey(xy, 1))).scans)


def scans_of(**values):
    """From an array (scans, APs) for each kind, with NaN for "not measured"."""
    scans = [[] for _ in next(iter(values.values()))]
    for kind in KINDS:
        for (row, ap), value in np.ndenumerate(values.get(kind.name, [])):
            if not np.isnan(value):
                scans[row].append(Observation(ap, kind.number, value))
    return Scans.of([sorted(scan, key=lambda observation: observation.ap) for scan in scans])


def survey_of(xy, name="s", **values):
    ids = [f"{name}-{n}" for n in range(len(xy))]
    return Survey(ids, [name] * len(xy), xy, np.zeros(len(xy), np.int64), scans_of(**values))


def estimated(radio_map, scans):
    return Posterior(radio_map).estimate(scans, no_hints(len(scans)))


class Results:
    def __init__(self):
        self.fixes, self.events, self._truths = [], [], []

    def add(self, result, truth):
        if isinstance(result, Event):
            self.events.append(result)
        else:
            self.fixes.append(result)
            self._truths.append(truth or (np.nan, np.nan))

    def of(self, keeps):
        """Those of the fixes that pass a test."""
        kept = Results()
        for fix, truth in zip(self.fixes, self._truths, strict=True):
            if keeps(fix):
                kept.add(fix, truth)
        return kept

    @property
    def truths(self):
        return np.array(self._truths)

    @property
    def offsets(self):
        return np.array([(fix.x, fix.y) for fix in self.fixes]) - self._truths

    @property
    def errors(self):
        return np.linalg.norm(self.offsets, axis=1)

    @property
    def raw_errors(self):
        return np.linalg.norm(np.array([(fix.raw.x, fix.raw.y) for fix in self.fixes]) - self._truths, axis=1)

    @property
    def coverage(self):
        inverse = np.linalg.inv([fix.cov for fix in self.fixes])
        return float((np.einsum("ni,nij,nj->n", self.offsets, inverse, self.offsets) <= 5.991).mean())

    @property
    def in_own_room(self):
        """The share of fixes whose one zone is the room of `fpsim.house` that the device is in."""
        return np.mean([fix.zones == (room_at(*truth),) for fix, truth in zip(self.fixes, self._truths, strict=True)])

    @property
    def r95(self):
        return float(np.mean([fix.r95_m for fix in self.fixes]))


class Rig:
    def __init__(self, scene, config, radio_map, devices=10, survey=None):
        self.survey = survey or Survey.empty()
        self.scene, self.config = scene, config
        self.world, self.replayer = World(scene, devices), Replayer(config, radio_map, 1)
        self._on_the_way = []

    @classmethod
    def surveyed(cls, scene, points=120, config=None, world=None):
        config, world = config or config_of(scene), world or World(scene)
        messages = (
            [s for floor in scene.floors for s in world.survey(world.grid_points(points, floor), 3, floor)]
            if points
            else []
        )
        survey = stored(config.site, messages)
        return cls(scene, config, build_map(config.site, survey), survey=survey)

    @classmethod
    def taught(cls, scene, scans=300, config=None, xy=None):
        """By traffic alone, from random places or from those given."""
        config, world = config or config_of(scene), World(scene)
        traffic = scans_at(world, config.site, world.random_points(scans) if xy is None else xy)
        return cls(scene, config, build_map(config.site, Survey.empty(), traffic=traffic))

    def learning(self, devices=20):
        """Like `fresh`, but it builds further maps from the survey and the traffic."""
        rig = self.fresh(devices=devices)
        rig.replayer = Replayer(rig.config, self.map, 1, self.survey)
        return rig

    @property
    def pipeline(self):
        return self.replayer.pipeline

    @property
    def map(self):
        return self.pipeline.map

    def single_fixes(self, rounds=4):
        """With the map and the faults as they are now."""
        rig = self.fresh(devices=100)
        rig.world.faults = self.world.faults
        return rig.scatter(rounds)

    def fresh(self, extra="", devices=10, scene=None):
        """With the same map. `scene` may differ in how its APs report."""
        scene = scene or self.scene
        config = msgspec.structs.replace(config_of(scene, extra), aps=self.config.aps)
        return Rig(scene, config, self.map, devices, self.survey)

    def feed(self, messages, results=None):
        """Messages that arrive now. Their groups all close."""
        results, truth = results or Results(), self.world.truth()
        for result in self.replayer.run((self.world.time_s, full_topic("fpstream", to), body) for to, body in messages):
            results.add(result, truth.get(result.device))
        return results

    def walk(self, seconds, hz=5, change=lambda messages: messages, batch=0):
        results = Results()
        for _ in range(round(seconds * hz)):
            self.world.step(1 / hz)
            self.feed(change(self.world.messages(batch)), results)
        return results

    def live(self, seconds, hz=5, batch=0, each_moment=lambda: None):
        """Like `walk`, but each AP keeps its own time, and each fix is judged at its own `t`."""
        world, results = self.world, Results()
        row_of = {device: row for row, device in enumerate(world.devices)}
        for _ in range(round(seconds * hz)):
            for aps in world.round(1 / hz):
                each_moment()
                for ap in aps:
                    for topic, body in world.messages(batch, EPOCH_S, aps=[ap]):
                        self._on_the_way.append((world.arrival_s(ap), full_topic("fpstream", topic), body))
                self._on_the_way.sort(key=itemgetter(0))
                due = bisect_right(self._on_the_way, world.time_s, key=itemgetter(0))
                arrived, self._on_the_way = self._on_the_way[:due], self._on_the_way[due:]
                for result in self.replayer.run(arrived, world.time_s):
                    results.add(result, world.where(result.t)[row_of[result.device]].tolist())
        return results

    def scatter(self, rounds):
        """Fixes at random places, each too long after the last for a track to help."""
        results = Results()
        for _ in range(rounds):
            self.world.step(11)
            self.world.scatter()
            self.feed(self.world.messages(1000), results)
        return results

    def stand(self, places):
        self.world.speed_m_s[:], self.world.xy = 0, np.array(places, float)
        return self

    def findings(self):
        return {(found.ap, found.problem): found.amount for found in self.pipeline.findings(self.world.time_s)}


def fix_at(device, t, x, y=0.0, sd_m=0.1, **fields):
    """A fix that no pipeline made."""
    cov, usual = (
        ((sd_m**2, 0.0), (0.0, sd_m**2)),
        {"floor": 0, "zones": (), "vx": 0.0, "vy": 0.0, "z": 1.2, "z_sd": 0.2},
    )
    rest = {"crlb_m": None, "cov": cov, "r95_m": 2.45 * sd_m, "aps": [], "map": 1, "method": "", "raw": Point(x, y)}
    return Fix(device, t, x, y, **usual | rest | fields)
