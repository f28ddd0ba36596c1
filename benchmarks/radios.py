"""Simulated sites with ranges, sweeps, subcarriers, heights and a mezzanine.

PYTHONPATH=tests python -m benchmarks.radios [radios] [heights] [mezzanine]
"""

import sys
import time

import numpy as np
from msgspec.structs import replace

from fpsim import Scene, hall, high_bay, odd_room
from rig import Results, Rig

SEEDS = range(7001, 7005)  # which development did not use
DEVICES = 300


def single_fixes(
    rig: Rig, heights_m: tuple[float, float] | None = None
) -> tuple[Results, np.ndarray, np.ndarray, float]:
    """Also each fix's true height and floor, and the CPU seconds of a fix."""
    fresh = rig.fresh(devices=DEVICES)
    world = fresh.world
    if heights_m:
        world.z[:] = np.random.default_rng(rig.scene.seed).uniform(*heights_m, DEVICES)
    messages, start_s = world.messages(100), time.process_time()
    results = fresh.feed(messages)
    rows = [world.devices.index(fix.device) for fix in results.fixes]
    return results, world.z[rows], world.floor[rows], (time.process_time() - start_s) / len(rows)


def radios() -> None:
    ranging = {"sends": ("range",), "array": None}
    kinds = {
        "ranges": (ranging, {}),
        "ranges, taped 0.5 m off": (ranging, {"taped_m": 0.5}),
        "sweeps": ({"sends": ("beams",), "array": None}, {}),
        "sweeps and ranges": ({"sends": ("beams", "range"), "array": None}, {}),
        "own angles": ({"sends": ("rssi", "aoa")}, {}),
        "own angles with their sd": ({"sends": ("rssi", "aoa"), "tells_sd": True}, {}),
        "snapshots": ({}, {}),
        "64 subcarriers over 320 MHz": ({}, {"tone_spacing_hz": 5e6, "snapshots": 64}),
    }
    for name, (of_aps, of_scene) in kinds.items():
        rooms = (hall(seed) if seed % 2 else odd_room("ell", seed) for seed in SEEDS)
        scenes = [replace(room.with_aps(**of_aps), **of_scene) for room in rooms]
        cells = []
        for build in (lambda scene: Rig.surveyed(scene, 0), lambda scene: Rig.taught(scene, 600), Rig.surveyed):
            runs = [single_fixes(build(scene)) for scene in scenes]
            error_m, inside, cpu_s = np.mean(
                [(run.errors.mean(), run.coverage, cpu_s) for run, _, _, cpu_s in runs], axis=0
            )
            cells.append(f"{error_m:.2f} m, {inside:.0%}")
        print(
            f"{name:28} poses {cells[0]}; traffic {cells[1]}; survey {cells[2]}; {cpu_s * 1e6:.0f} us a fix", flush=True
        )


def heights() -> None:
    def bays(**of_aps: object) -> list[Scene]:
        return [high_bay(seed).with_aps(**of_aps) for seed in SEEDS]

    cases = {
        "snapshots": (bays(), 120),
        "taped 0.3 m and 5 degrees off": ([replace(bay, taped_m=0.3, taped_deg=5.0) for bay in bays()], 120),
        "no survey": (bays(), 0),
        "own angles": (bays(sends=("rssi", "aoa"), tells_sd=True), 120),
        "ranges": (bays(sends=("range",), array=None), 120),
    }
    for name, (scenes, places) in cases.items():
        figures = []
        for scene in scenes:
            run, true_m, _, cpu_s = single_fixes(Rig.surveyed(scene, places), (0.2, 6.0))
            z_m, sd_m = np.array([(fix.z, fix.z_sd) for fix in run.fixes]).T
            off_m = np.abs(z_m - true_m)
            figures.append(
                (run.errors.mean(), run.coverage, run.r95, off_m.mean(), np.mean(off_m < 1.96 * sd_m), cpu_s)
            )
        error_m, inside, r95_m, off_m, within, cpu_s = np.mean(figures, axis=0)
        print(
            f"{name:30} {error_m:.3f} m, {inside:.1%}, r95 {r95_m:.2f} m; height {off_m:.3f} m, {within:.1%};"
            f" worst seed {np.max(figures, axis=0)[[0, 3]].round(3)}; {cpu_s * 1e6:.0f} us a fix",
            flush=True,
        )


def mezzanine() -> None:
    for name, heights_m in (("at the usual height", None), ("from 0.2 to 2.5 m", (0.2, 2.5))):
        runs = [single_fixes(Rig.surveyed(high_bay(seed, mezzanine=True), 0), heights_m) for seed in SEEDS]
        right = [np.mean([fix.floor for fix in run.fixes] == floors) for run, _, floors, _ in runs]
        error_m, inside = np.mean([(run.errors.mean(), run.coverage) for run, *_ in runs], axis=0)
        print(f"{name}: right floor {np.mean(right):.1%} (least {min(right):.1%}); {error_m:.2f} m, {inside:.1%}")


if __name__ == "__main__":
    for part in (radios, heights, mezzanine):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
