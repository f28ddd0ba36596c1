"""Single stages and wide cases, on simulated data.

python -m benchmarks.stages [music] [slr] [area] [aps] [commands] [page]
"""

import asyncio
import dataclasses
import sys
import tempfile
import time
import tracemalloc
import urllib.request
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tomli_w

from benchmarks.command import run_command
from benchmarks.layouts import Field, survey_of
from benchmarks.peer_daemon import angle_deg, array_of
from fpsim import Ap, Scene, World, hall, processes
from fpsim.scene import Array as SimulatedArray
from fpsim.site import Site
from fpstream.config.parsing import parse_config
from fpstream.direction.finder import finder_for
from fpstream.direction.music import Direction
from fpstream.kinds import RSSI
from fpstream.kinds.angle.snapshots import angles_of
from fpstream.mapping.build import build_map
from fpstream.mapping.directions import with_angles
from fpstream.mapping.slr import complete
from fpstream.mapping.slr_tuning import FoldedSheet, tune
from fpstream.model.antenna import element_positions, steering_vectors
from fpstream.model.limits import traffic_scans
from fpstream.model.observations import Observation, Scans, Survey, Traffic
from fpstream.model.site import Array
from fpstream.offline.replay import Replayer
from fpstream.radiomap.file import encode_map
from fpstream.service.warmup import warm_up

FRAME_RATE = """new Promise((done) => {
  let frames = 0;
  const tick = () => (frames++, requestAnimationFrame(tick));
  tick();
  setTimeout(() => done(frames / 5), 5000);
})"""


def timed(work: Callable[[], object], repeats: int = 1) -> tuple[float, object]:
    """The least CPU time of some repeats, and the result."""
    times = []
    for _ in range(repeats):
        started = time.process_time()
        result = work()
        times.append(time.process_time() - started)
    return min(times), result


def music() -> None:
    """At 10 dB of SNR, with one path and then with a coherent echo 6 dB down."""
    rng = np.random.default_rng(0)
    arrays = [(Array("ula", 8), 32), (Array("ula", 16), 64), (Array("ula", 64), 64)]
    for array, length in [
        *arrays,
        (Array("ura", rows=4, columns=4), 32),
        (Array("ura", rows=8, columns=8), 32),
        (Array("uca", 8), 32),
    ]:
        for echo in (0.0, 0.5):
            azimuth, down = rng.uniform(-1, 1, (2, 1000)), rng.uniform(0.3, 1.1, (2, 1000)) * (array.kind != "ula")
            towards = np.stack([np.cos(azimuth) * np.cos(down), np.sin(azimuth) * np.cos(down), -np.sin(down)], axis=-1)
            direct, other = steering_vectors(element_positions(array), towards)
            wave = (direct + echo * np.exp(2j * np.pi * rng.random((1000, 1))) * other)[..., None]
            noise = rng.normal(0, 0.1**0.5 / 2**0.5, (1000, array.size, length, 2)) @ (1, 1j)
            iq = (wave * np.exp(2j * np.pi * rng.random((1000, 1, length))) + noise).astype(np.complex64)
            seconds, found = timed(lambda: finder_for(array)(iq), 5)  # noqa: B023
            error = np.abs(found.directions["aoa_deg"] - np.degrees(azimuth[0])).mean()
            print(f"{array.kind} {array.size}x{length}, echo {echo}: {seconds * 1e3:.1f} µs, {error:.3f}°", end="")
            if array.kind == "ula":
                peer = array_of(array.size)
                theirs, angles = timed(lambda: [angle_deg(one, peer) for one in iq], 2)  # noqa: B023
                print(
                    f"; doa_py {theirs * 1e3:.0f} µs,"
                    f" {np.abs(angles - np.degrees(azimuth[0])).mean():.3f}°; {theirs / seconds:.0f}x",
                    end="",
                )
            print(flush=True)


def slr() -> None:
    sheets = [sheet._replace(value=sheet.value / sheet.value.std()) for sheet in Field().sheets()[0]]
    residuals = [FoldedSheet(sheet, np.arange(len(sheet.value)) % 5) for sheet in sheets]
    once, validated = (
        timed(lambda: complete(sheets, 8, 50, 15))[0],
        timed(lambda: tune(residuals).complete(sheets))[0],
    )
    print(f"SLR of 50 APs on 50x100 cells: {once:.2f} s at rank 8; {validated:.2f} s with cross-validation")


def warehouse_scene(columns: int, rows: int) -> Scene:
    """Ceiling arrays 10 m apart that hear 15 m."""
    spots = [(5.0 + 10 * i, 5.0 + 10 * j, 5.0) for i in range(columns) for j in range(rows)]
    aps = tuple(Ap(f"ap{n}", spot, array=SimulatedArray("uca", 8)) for n, spot in enumerate(spots))
    return Scene(aps, (10.0 * columns, 10.0 * rows), range_m=15.0, snapshots=8)


def warehouse(columns: int, rows: int) -> None:
    """Surveyed at a place every 5 m², with angles and no signals."""
    scene = warehouse_scene(columns, rows)
    aps = scene.aps
    world, config = World(scene, 300), parse_config(tomli_w.dumps(scene.site_tables()))
    xy = world.grid_points(20 * len(aps))
    scans: list[list[Observation]] = [[] for _ in xy]
    for n, ap in enumerate(aps):
        near = np.flatnonzero(np.linalg.norm(xy - ap.position[:2], axis=1) < 15)
        rssi, iq = world.channel.measure(ap, xy[near])
        directions = Direction.rows(finder_for(Array("uca", 8))(iq).directions)
        for row, rssi_dbm, found in zip(near, rssi, directions, strict=True):
            if not np.isnan(rssi_dbm):
                scans[row] += [Observation(n, RSSI.number, rssi_dbm), *angles_of(found, n, elements=0)]
    survey = Survey([str(n) for n in range(len(xy))], [""] * len(xy), xy, np.zeros(len(xy), np.int64), Scans.of(scans))
    build_s, radio_map = timed(lambda: build_map(config.site, survey))
    peak_mb = float("nan")
    if len(aps) < 500:  # tracing is slow
        tracemalloc.start()
        build_map(config.site, survey)
        peak_mb = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
    replayer, total_s, errors = Replayer(config, radio_map, 1), 0.0, []
    for _ in range(8):
        world.step(0.2)
        messages, truth = (
            [(world.time_s, f"fpstream/{topic}", body) for topic, body in world.messages(300)],
            world.truth(),
        )
        seconds, fixes = timed(lambda: list(replayer.run(messages)))  # noqa: B023
        total_s, errors = (
            total_s + seconds,
            errors + [np.hypot(*np.subtract(truth[f.device], (f.x, f.y))) for f in fixes],
        )
    print(
        f"{len(aps)} APs, {len(xy)} places: rebuild {build_s:.1f} s and {peak_mb:.0f} MB,"
        f" map {len(encode_map(radio_map)) / 1e6:.0f} MB;"
        f" {1e6 * total_s / len(errors):.0f} µs a fix, error {np.mean(errors):.2f} m",
        flush=True,
    )


def self_taught(columns: int, rows: int) -> None:
    """The same warehouse with no survey, from a full sample of traffic with its signals."""
    scene = warehouse_scene(columns, rows)
    world, site = World(scene), parse_config(tomli_w.dumps(scene.site_tables())).site
    xy = world.random_points(traffic_scans(len(site.aps)))
    rssi_dbm, snapshots = np.full((len(xy), len(site.aps)), np.nan), [{} for _ in xy]
    for n, ap in enumerate(scene.aps):
        near = np.flatnonzero(np.linalg.norm(xy - ap.position[:2], axis=1) < 15)
        rssi_dbm[near, n], iq = world.channel.measure(ap, xy[near])
        for row, its in zip(near, iq, strict=True):
            if not np.isnan(rssi_dbm[row, n]):
                snapshots[row][n] = its
    scans = with_angles(site, dataclasses.replace(survey_of(xy, rssi_dbm), snapshots=snapshots))
    seconds, radio_map = timed(lambda: build_map(site, Survey.empty(), traffic=Traffic.of(scans.scans)))
    print(f"{len(site.aps)} APs, {radio_map.header.traffic} scans of traffic: rebuild {seconds:.0f} s", flush=True)


def area() -> None:
    warehouse(4, 4)
    warehouse(16, 10)


async def startup(folder: Path, cache: Path) -> tuple[float, float]:
    """Seconds until online, and then until a survey of 360 samples is live."""
    async with Site(folder, hall(), config="[map]\nrebuild_every_s = 30").running(start=False) as site:
        site.daemon.env, started = {"NUMBA_CACHE_DIR": str(cache)}, time.monotonic()
        await site.start()
        online = time.monotonic()
        await site.survey()
        return online - started, time.monotonic() - online


def commands() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, rng = Path(name), np.random.default_rng(0)
        run_command("init", config := folder / "config.toml")
        rows = np.hstack(
            [rng.uniform(0, 20, (200_000, 2)), rng.uniform(-90, -40, (200_000, 6)), rng.uniform(-60, 60, (200_000, 6))]
        )
        header = ",".join(["x", "y", *(f"{kind}:ap{n}" for kind in ("rssi", "aoa") for n in range(1, 7))])
        np.savetxt(folder / "big.csv", rows, "%.2f", ",", header=header, comments="")
        cases = {
            "--help": ["--help"],
            "check": ["check", config],
            "import of 200,000 rows": ["survey", "import", folder / "big.csv", "--config", config],
        }
        for label, arguments in (cases | {"export of them": ["survey", "export", "--config", config]}).items():
            print("{}: {:.2f} s, {:.0f} MB".format(label, *run_command(*arguments)[1:]), flush=True)
        for label in ("first start", "later start"):
            (its := folder / label).mkdir()
            print(
                "{}: online after {:.1f} s; 360 samples live {:.1f} s later".format(
                    label, *asyncio.run(startup(its, folder / "cache"))
                )
            )


async def page() -> None:
    from playwright.async_api import async_playwright  # noqa: PLC0415

    url = f"http://127.0.0.1:{(port := processes.free_port())}"
    with tempfile.TemporaryDirectory() as folder:
        async with Site(
            Path(folder), hall(), config=f'[http]\nlisten = "127.0.0.1:{port}"', devices=500
        ).running() as site:
            await site.walk(1, 2, batch=100)
            started = time.monotonic()
            sizes = [len(urllib.request.urlopen(f"{url}/api/live").read()) for _ in range(50)]  # noqa: ASYNC210
            print(
                f"the page's feed with 500 devices: {(time.monotonic() - started) * 20:.1f} ms"
                f" and {sizes[0] / 1e3:.0f} kB a request"
            )
            async with async_playwright() as playwright:
                browser = await playwright.chromium.launch(
                    executable_path=processes.program("chromium"), args=["--disable-background-networking"]
                )
                await (tab := await browser.new_page()).goto(url)
                await site.walk(3, 2, batch=100)
                _, frames = await asyncio.gather(site.walk(5, 2, batch=100), tab.evaluate(FRAME_RATE))
                print(f"the page with 500 devices, without a GPU: {frames:.0f} frames a second")


if __name__ == "__main__":
    warm_up({Array("ula", 8)})
    parts = {
        "music": music,
        "slr": slr,
        "area": area,
        "traffic": lambda: [self_taught(*size) for size in ((4, 4), (16, 10))],
        "aps": lambda: warehouse(40, 25),
        "commands": commands,
        "page": lambda: asyncio.run(page()),
    }
    for part in sys.argv[1:] or parts:
        parts[part]()
