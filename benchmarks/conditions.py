"""Accuracy as APs report in different ways, and zones in a house: PYTHONPATH=tests python -m benchmarks.conditions."""

import numpy as np

from fpsim import Fault, hall, house
from rig import Rig, around, in_rooms, rooms_of
from walks import WALKS, alarms_in

SEEDS = range(201, 207)  # which development did not use
WALKERS = 10
APS = [f"ap{n}" for n in range(1, 7)]
BOTH, NEITHER = ("t", "seq"), ()
STALLS = [Fault("stalled", ap, 0, start_s, start_s + 2.5) for ap in APS for start_s in (8.05, 16.1, 24.15)]
BURSTS = [Fault("bursty", ap, 2.0, -n / 3 - 0.03) for n, ap in enumerate(APS)]
CASES = {  # the rate, whether out of step, and the faults
    "in step, 1 Hz": (1, False, []),
    "out of step, 1 Hz": (1, True, []),
    "one AP 1.2 s late, 5 Hz": (5, False, [Fault("late", "ap5", 1.2)]),
    "one AP 150 ms late, 2 Hz": (2, False, [Fault("late", "ap5", 0.15)]),
    "one AP 150 ms late, 20 Hz": (20, False, [Fault("late", "ap5", 0.15)]),
    "one AP flushes every 2 s, 5 Hz": (5, False, BURSTS[4:5]),
    "all flush every 2 s, 5 Hz": (5, False, BURSTS),
    "each late by another 0 to 0.8 s, 1 Hz": (1, False, [Fault("late", ap, n / 6) for n, ap in enumerate(APS)]),
    "each message up to 1 s late, 2 Hz": (2, False, [Fault("jittery", ap, 1.0) for ap in APS]),
    "stalls of 2.5 s, 5 Hz": (5, False, STALLS),
}


def timing(halls: list[Rig]) -> None:
    for name, (hz, is_out_of_step, faults) in CASES.items():
        cells = []
        for stamps in (BOTH, ("t",), ("seq",), NEITHER):
            runs = []
            for site in halls:
                scene = site.scene.with_aps(stamps=stamps)
                rig = site.fresh("", WALKERS, scene.out_of_step() if is_out_of_step else scene)
                rig.world.speed_m_s[:], rig.world.faults = 1.4, faults
                rig.live(5, hz, WALKERS)
                results = rig.live(60 if hz < 5 else 30 if hz < 20 else 15, hz, WALKERS)
                runs.append((results.errors.mean(), results.coverage))
            cells.append("{:.2f} m, {:.0%}".format(*np.mean(runs, axis=0)))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def still(name: str, rigs: list[Rig]) -> None:
    runs = []
    for rig in rigs:
        first = rig.stand(rig.world.xy).walk(1, 1, batch=100)
        rig.walk(298, 1, batch=100)
        last = rig.walk(1, 1, batch=100)
        runs.append((first.coverage, first.r95, last.coverage, last.r95))
    print("| {} | {:.1%}, {:.1f} m | {:.1%}, {:.1f} m |".format(name, *np.mean(runs, axis=0)), flush=True)


def rooms(houses: list[Rig], *, espresense: bool) -> None:
    runs = []
    for site in houses:
        rng, scene = np.random.default_rng(site.scene.seed), site.scene.with_aps(espresense=espresense)
        rig = site.fresh(rooms_of(scene), 60, scene)
        rig.stand(in_rooms(rng, 60)).live(60, 0.2)
        before = rig.live(240, 0.2)
        rig.stand(in_rooms(rng, 60)).live(25, 0.2)
        runs.append([before.in_own_room, rig.live(5, 0.2).in_own_room])
    print(
        "ESPresense {}: the right room in {:.1%} of fixes; 25 to 30 s after a move, {:.1%}".format(
            espresense, *np.mean(runs, axis=0)
        )
    )


def main() -> None:
    halls = [Rig.surveyed(hall(seed)) for seed in SEEDS]
    houses = [Rig.surveyed(house(seed).with_aps(stamps=()).out_of_step(), 24) for seed in SEEDS]
    timing(halls)
    still("hall, angles", [site.fresh("", 100) for site in halls])
    still("the same map, RSSI alone", [site.fresh("", 100, site.scene.with_aps(array=None)) for site in halls])
    still("house", [site.fresh("", 100) for site in houses])
    still("house with fading", [Rig.surveyed(house(seed, fading_db=4.0), 48).fresh("", 100) for seed in SEEDS])
    for espresense in (False, True):
        rooms(houses, espresense=espresense)
    outside = [site.fresh("", 40).stand(around(site.scene, 8)).live(60, 0.2).coverage for site in houses]
    print(f"8 m outside the house: {np.mean(outside):.1%} inside the ellipse")
    alarms = [(seed, *alarm) for seed in range(201, 211) for alarm in alarms_in(seed)]
    print(f"alarms in {10 * WALKS} walks: {sorted(set(alarms))}")


if __name__ == "__main__":
    main()
