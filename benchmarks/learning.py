"""What echoes, calibration, traffic and healing gain: PYTHONPATH=tests python -m benchmarks.learning [PART ...]."""

import sys
from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from benchmarks import peers
from benchmarks.simulated import as_peer_sees
from fpsim import Fault, Scene, hall, odd_room
from fpsim.plane import is_within
from fpsim.scene import Array
from rig import Results, Rig

SEEDS = range(9001, 9007)  # which development did not use, nor these shapes
SHAPES = (
    ((0, 0), (30, 0), (30, 10), (21, 10), (21, 21), (9, 21), (9, 10), (0, 10)),
    ((0, 0), (26, 0), (31, 12), (14, 22), (-3, 13)),
    ((0, 0), (27, 0), (34, 18), (7, 18)),
)
ROUNDS = 10  # of 100 single fixes
WALKERS = 100

Figures = tuple[float, ...]


def other_room(seed: int, **changes: object) -> Scene:
    return odd_room(SHAPES[seed % len(SHAPES)], seed, **changes)


def three_aps(seed: int) -> Scene:
    scene = hall(seed)
    return replace(scene, aps=(scene.aps[0], scene.aps[1], scene.aps[5]))


def planar(seed: int, **changes: object) -> Scene:
    return hall(seed, **changes).with_aps(array=Array("ura", rows=4, columns=4))


def report(name: str, measure: Callable[[int], Figures], columns: str) -> None:
    """Each figure's mean over the seeds, and its range."""
    runs = np.array([measure(seed) for seed in SEEDS])
    cells = [
        f"{column} {its.mean():.3f} ({its.min():.3f} to {its.max():.3f})"
        for column, its in zip(columns.split(), runs.T, strict=True)
    ]
    print(f"{name}: {', '.join(cells)}", flush=True)


def figures(results: Results) -> Figures:
    return results.errors.mean(), results.coverage, results.r95


def surveyed(scene: Scene, places: int = 120) -> Figures:
    return figures(Rig.surveyed(scene, places).single_fixes(ROUNDS))


def triangulated_m(scene: Scene, places: int = 120) -> float:
    rig = Rig.surveyed(scene, 0)
    world = rig.world
    survey = as_peer_sees(scene, world.survey(world.grid_points(places)))
    test = as_peer_sees(scene, world.survey(world.random_points(500), 1))
    return peers.best(peers.triangulations(rig.config.site, survey, test), test)[0]


def echoes() -> None:
    for name, scene in (("hall", hall), ("hall, three APs", three_aps), ("other rooms", other_room)):
        report(name, lambda seed, of=scene: (*surveyed(of(seed)), triangulated_m(of(seed))), "m inside r95 peer")


def installer() -> None:
    faults = {
        "taped 0.3 m and 5° off": {"taped_m": 0.3, "taped_deg": 5.0},
        "taped 1 m and 20° off": {"taped_m": 1.0, "taped_deg": 20.0},
        "arbitrary phases": {"phase_error_deg": 180.0, "gain_error_db": 2.0},
    }
    for site, scene, places in (("hall", hall, 120), ("planar arrays, 26 places", planar, 26)):
        exact_m = {seed: surveyed(scene(seed, heading_error_deg=0, phase_error_deg=0), places)[0] for seed in SEEDS}
        for name, changes in faults.items():

            def measure(seed: int, of=scene, changes=changes, places=places, exact_m=exact_m) -> Figures:
                error_m, inside, _ = surveyed(of(seed, **changes), places)
                return error_m, inside, error_m / exact_m[seed]

            report(f"{site}, {name}", measure, "m inside ratio")


def self_taught(scene: Scene) -> Figures:
    rig = Rig.surveyed(scene, 0).learning(WALKERS)
    before_m = rig.single_fixes().errors.mean()
    rig.walk(40, 1, batch=WALKERS)
    return before_m, *figures(rig.single_fixes(ROUNDS))


def traffic() -> None:
    off = {"heading_error_deg": 10.0}
    scenes = {
        "hall": lambda seed: hall(seed, **off),
        "other rooms": lambda seed: other_room(seed, **off),
        "hall, three APs": lambda seed: replace(three_aps(seed), **off),
        "hall, arbitrary phases too": lambda seed: hall(seed, phase_error_deg=180.0, **off),
        "hall, taped 0.3 m off too": lambda seed: hall(seed, taped_m=0.3, **off),
    }
    for name, scene in scenes.items():
        report(f"no survey, {name}", lambda seed, of=scene: self_taught(of(seed)), "before m inside r95")


def healed(site: Rig, fault: Fault) -> Figures:
    """After 2,000 scans."""
    rig, named, (x, y, _) = site.learning(20), set(), site.scene.aps[4].position
    if fault.kind == "moved" and not is_within(np.array([[x + fault.amount, y]]), site.scene.outer_walls, 0.1)[0]:
        fault = replace(fault, amount=-fault.amount)
    rig.walk(30, 1, batch=20)
    former_m, rig.world.faults = rig.single_fixes(ROUNDS).errors.mean(), [fault]
    for _ in range(100):
        rig.walk(1, 1, batch=20)
        named |= {ap for ap, _ in rig.findings()}
    error_m, inside, _ = figures(rig.single_fixes(ROUNDS))
    return fault.ap in named, len(named - {fault.ap, fault.other}), error_m / former_m, inside


def healing() -> None:
    sites = {seed: Rig.surveyed(hall(seed) if seed % 2 else other_room(seed)) for seed in SEEDS}
    faults = (
        Fault("turned", "ap5", 20.0),
        Fault("moved", "ap5", 4.0),
        Fault("swapped", "ap5", other="ap2"),
        Fault("replaced", "ap5"),
    )
    for fault in faults:
        report(fault.kind, lambda seed, its=fault: healed(sites[seed], its), "named wrongly ratio inside")


PARTS = {part.__name__: part for part in (echoes, installer, traffic, healing)}

if __name__ == "__main__":
    for chosen in sys.argv[1:] or PARTS:
        PARTS[chosen]()
