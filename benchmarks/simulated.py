"""Accuracy on simulated sites, beside the peers in the same run.

python -m benchmarks.simulated [halls] [square] [field] [guided]
"""

import asyncio
import sys
import tempfile
from pathlib import Path

import numpy as np
import tomli_w

import fpstream.model.site
from benchmarks import peers
from benchmarks.layouts import Field, Square, located, survey_of
from benchmarks.peer_daemon import angle_deg, array_of
from fpsim import Scene, Wall, World, hall
from fpsim.site import Site
from fpstream.config.parsing import parse_config
from fpstream.direction.finder import finder_for
from fpstream.mapping.build import build_map
from fpstream.model.observations import Survey
from fpstream.model.site import Array
from fpstream.offline.scoring import score

HALL_SEEDS = range(9001, 9007)  # kept apart from the seeds that tests and development use


def site_of(scene: Scene) -> fpstream.model.site.Site:
    return parse_config(tomli_w.dumps(scene.site_tables())).site


def inside(fix: dict) -> bool:
    error = np.subtract(fix["true"], (fix["x"], fix["y"]))
    return bool(error @ np.linalg.solve(fix["cov"], error) <= 5.991)


def as_peer_sees(scene: Scene, samples: list[dict]) -> Survey:
    """With plain MUSIC's angles."""
    table, array = np.full((2, len(samples), len(scene.aps)), np.nan), array_of(8)
    for row, sample in enumerate(samples):
        for column, ap in enumerate(scene.aps):
            if reading := sample["readings"].get(ap.id):
                table[:, row, column] = (
                    reading["rssi"],
                    angle_deg(np.frombuffer(reading["iq"], "<c8").reshape(8, -1), array),
                )
    return survey_of(np.array([(sample["x"], sample["y"]) for sample in samples]), *table)


async def one_hall(seed: int) -> list[float]:
    scene = hall(seed)
    with tempfile.TemporaryDirectory() as folder:
        async with Site(Path(folder), scene, devices=20).running() as site:
            world = site.world
            samples = world.survey(world.grid_points(120))
            await site.send(samples)
            await site.until(lambda: site.status["map_samples"] == len(samples))
            tracked, names, single = await site.walk(10, 5), list(world.devices), []
            for turn in range(25):  # a new id each time, so that no track helps
                world.devices, world.xy = [f"{name}-{turn}" for name in names], world.random_points(len(names))
                single += await site.walk(0.2, 5)
    test = as_peer_sees(scene, world.survey(np.array([fix["true"] for fix in single]), 1))
    survey = as_peer_sees(scene, samples)
    doa_lf = peers.score(peers.wknn(survey, test, len(scene.aps)), test)[0]
    triangulated = peers.best(peers.triangulations(site_of(scene), survey, test), test)[0]
    figures = [
        (np.mean([f["error_m"] for f in fixes]), np.mean([*map(inside, fixes)]), np.mean([f["r95_m"] for f in fixes]))
        for fixes in (single, tracked)
    ]
    return [triangulated, doa_lf, *figures[0], *figures[1]]


def halls() -> None:
    results = np.array([asyncio.run(one_hall(seed)) for seed in HALL_SEEDS])
    triangulated, doa_lf = results[:, :2].mean(axis=0)
    print(f"halls through MQTT, {len(results)} seeds: triangulation {triangulated:.2f} m, DoA-LF {doa_lf:.2f} m")
    for name, part in (("single fixes", results[:, 2:5]), ("tracked at 5 Hz", results[:, 5:])):
        error, share, r95 = part.mean(axis=0)
        print(
            f"  {name}: {error:.2f} m, {error / triangulated:.2f}x triangulation"
            f" (worst hall {(part[:, 0] / results[:, 0]).max():.2f}x);",
            end=" ",
        )
        print(f"inside {share:.1%} ({part[:, 1].min():.1%} to {part[:, 1].max():.1%}), r95 {r95:.2f} m", flush=True)


def square() -> None:
    rows = []
    for seed in range(9001, 9004):
        layout = Square(seed=seed)
        survey, test = layout.draw()
        ours = score("", located(layout.site, build_map(layout.site, survey), test), test)
        doa_lf = peers.score(peers.wknn(survey, test, layout.aps), test)[0]
        triangulated = peers.best(peers.triangulations(layout.site, survey, test), test)[0]
        rows.append(
            (ours.mean_m, triangulated, doa_lf, ours.rmse_m, layout.crlb_m(test.xy), ours.coverage, ours.mean_r95_m)
        )
    mean, triangulated, doa_lf, rmse, crlb, share, r95 = np.mean(rows, axis=0)
    print(f"DoA-LF's layout: {mean:.2f} m, triangulation {triangulated:.2f} m, DoA-LF {doa_lf:.2f} m;", end=" ")
    print(f"RMSE {rmse:.3f} m, CRLB {crlb:.3f} m, {rmse / crlb:.2f}x; inside {share:.1%}, r95 {r95:.2f} m", flush=True)


def field() -> None:
    layout = Field(seed=9001)
    radio_map = build_map(layout.site, survey_of(layout.xy[layout.known], layout.readings))
    errors = {name: layout.error_db(completed) for name, completed in layout.peers().items()}
    ours_db, xy = layout.error_db(layout.as_table(radio_map)), layout.rng.uniform(0, layout.SHAPE, (2000, 2))
    test = survey_of(xy, readings := layout.measure(xy, layout.noise_db))
    ours, ideal = (
        score("", located(layout.site, radio_map, test), test),
        np.linalg.norm(layout.true_map_estimates(readings) - xy, axis=1).mean(),
    )
    print(f"SLR's layout: map error {ours_db:.3f} dB, {ours_db / min(errors.values()):.2f}x the best of", end=" ")
    print(", ".join(f"{name} {error:.2f}" for name, error in errors.items()), end="; ")
    print(
        f"position {ours.mean_m:.2f} m, true map {ideal:.2f} m, {ours.mean_m / ideal:.2f}x;"
        f" inside {ours.coverage:.1%}, r95 {ours.mean_r95_m:.2f} m"
    )


def measured(world: World, xy: np.ndarray) -> Survey:
    both = [world.channel.measure(ap, xy) for ap in world.scene.aps]
    angles = [finder_for(Array("ula", 8))(iq).directions["aoa_deg"] for _, iq in both]
    return survey_of(xy, np.array([rssi for rssi, _ in both]).T, np.array(angles).T)


def obstructed(seed: int) -> Scene:
    starts = np.random.default_rng(seed).uniform((3, 3), (21, 11), (4, 2)).tolist()
    return hall(
        seed,
        blockers=12,
        walls=tuple(Wall((x, y), (x + 6 * (n % 2), y + 6 * (1 - n % 2))) for n, (x, y) in enumerate(starts)),
    )


def guided(seeds: range = range(9001, 9013), step: int = 8, steps: int = 12) -> None:
    """The mean error after each `step` places, taken where the map suggests or at random."""
    curves = np.zeros((2, steps))
    for seed in seeds:
        world = World(obstructed(seed))
        site, test = (
            site_of(world.scene),
            measured(world, world.random_points(1000)),
        )
        for curve, follow in zip(curves, (True, False), strict=True):
            places, radio_map = np.empty((0, 2)), build_map(site, Survey.empty())
            for turn in range(steps):
                suggested = np.array(radio_map.header.quality.next_places)[:step, :2]
                places = np.vstack([places, suggested if follow else world.random_points(step)])
                radio_map = build_map(site, measured(world, places.repeat(3, axis=0)))
                curve[turn] += score("", located(site, radio_map, test), test).mean_m / len(seeds)
    counts, (ours, random) = step * np.arange(1, steps + 1), np.minimum.accumulate(curves, axis=1)
    for count in counts[steps // 3 - 1 :: steps // 3]:
        needed = np.interp(-(error := random[counts == count][0]), -ours, counts)
        print(
            f"{count} random places give {error:.2f} m; guided needs {needed:.0f}, {1 - needed / count:.0%} fewer",
            flush=True,
        )


if __name__ == "__main__":
    for part in sys.argv[1:] or ["halls", "square", "field", "guided"]:
        {"halls": halls, "square": square, "field": field, "guided": guided}[part]()
