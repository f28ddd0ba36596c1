"""What history, proximity and the API cost. All fixes are made up or simulated.

PYTHONPATH=tests python -m benchmarks.answers [history | proximity | overview | daemon ...]
"""

import asyncio
import statistics
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import msgspec
import numpy as np

from benchmarks.command import run_command
from fpsim import hall, processes
from fpsim.site import Site
from fpstream.pipeline.chronicle import Chronicle
from fpstream.pipeline.devices import Devices
from fpstream.pipeline.overview import Overview
from fpstream.pipeline.proximity.encounters import Encounters
from fpstream.pipeline.roster import Roster
from fpstream.pipeline.settings import Thinning
from fpstream.storage.config_file import load_config
from fpstream.storage.history import writing
from fpstream.storage.history.files import folder_of, segments
from fpstream.storage.history.reading import Past
from fpstream.wire.workers import DIGEST_FIXES, Digest, parse_digest
from rig import config_of, fix_at

FIXES, START, DAY_S = 10_000_000, 1_800_000_000.0, 86_400
KINDS = '[[device]]\nid = "*0"\nkind = "forklift"\n[[device]]\nid = "*"\nkind = "person"\n'
RULE = '[[proximity]]\nid = "close"\nkinds = ["forklift", "person"]\nwithin_m = 3\n'


def fill(folder: Path, devices: int, days: int) -> None:
    """Devices that wander over 100 x 100 m, with a zone on each square of 25 m. Every fix is kept."""
    rng, chronicle, rounds = np.random.default_rng(0), Chronicle(Thinning()), FIXES // devices
    xy, names = rng.uniform(0, 100, (devices, 2)), [f"tag{n}" for n in range(devices)]
    for n in range(rounds):
        xy, t = (xy + rng.normal(0, 1.5, xy.shape)) % 100, START + n * days * DAY_S / rounds
        chronicle.note(
            fix_at(name, t, x, y, zones=(f"z{x // 25:.0f}{y // 25:.0f}",))
            for name, (x, y) in zip(names, xy.round(4).tolist(), strict=True)
        )
        if len(chronicle) > 50_000 or n == rounds - 1:
            writing.add(folder, chronicle.take())


def history() -> None:
    for devices, days in ((200, 30), (2000, 1)):
        with tempfile.TemporaryDirectory() as root:
            (file := Path(root, "config.toml")).write_text('[history]\n[[ap]]\nid = "a"')
            fill(folder := folder_of((config := load_config(file)).storage.dir), devices, days)
            megabytes = sum(segment.size() for segment in segments(folder)) / 1e6
            print(f"{FIXES:,} fixes of {devices} devices in {days} days: {megabytes:.0f} MB", flush=True)
            day = START + (days - 1) * DAY_S, START + days * DAY_S
            questions = {
                "where": lambda past, day=day: past.where(day[0] + 50_000, "tag7"),
                "where everyone was": lambda past, day=day: past.where(day[0] + 50_000),
                "a day's dwell": lambda past, day=day: past.dwell(*day),
                "a day's track": lambda past, day=day: list(past.track("tag7", *day)),
                "a day's occupancy": lambda past, day=day: past.occupancy(*day, 0, 2.0).cells,
            }
            for name, ask in questions.items():
                started = time.perf_counter()
                rows = len(ask(Past(config)))
                print(f"  {name}: {time.perf_counter() - started:.3f} s, {rows} rows")
            period = "--from", day[0], "--to", day[1]
            for command in (
                ("where", "tag7", "--at", day[0] + 50_000, "--json"),
                ("dwell", *period, "--csv"),
                ("dwell", *period),
                ("erase", "tag7"),
            ):
                _, seconds, _ = run_command("history", *command, "--config", file)
                print(f"  the command {command[0]} {command[-1]}: {seconds:.2f} s", flush=True)


def proximity() -> None:
    """One device to 50 m², of which a tenth are forklifts."""
    settings = config_of(hall(), KINDS + RULE).pipeline
    for count in (100, 1000, 10_000):
        rng, roster, devices = np.random.default_rng(0), Roster(settings), Devices(count)
        encounters, xy = (
            Encounters(settings.proximity, roster, devices),
            rng.uniform(0, (50 * count) ** 0.5, (count, 2)),
        )
        spent_s = 0.0
        for t in range(rounds := 200_000 // count):
            xy += rng.normal(0, 0.1, xy.shape)
            fixes = [fix_at(f"tag{n}", t, x, y) for n, (x, y) in enumerate(xy.tolist())]
            roster.label(fixes)
            for fix in fixes:
                devices.seen(fix.device, t)
            started = time.process_time()
            encounters.update(fixes)
            spent_s += time.process_time() - started
        print(f"proximity among {count} devices: {1e6 * spent_s / rounds / count:.1f} µs a fix")


def overview() -> None:
    """What worker 0 spends on each fix of the other workers, with history on."""
    for count in (1000, 10_000):
        site, chronicle = Overview(config_of(hall()).pipeline), Chronicle(Thinning(1.0, 0.5))
        spent_s, rounds = 0.0, 200_000 // count
        for t in range(rounds):
            fixes = [fix_at(f"tag{n}", START + t, n + t) for n in range(count)]
            digests = [msgspec.json.encode(Digest(fixes[n : n + DIGEST_FIXES])) for n in range(0, count, DIGEST_FIXES)]
            started = time.process_time()
            for digest in digests:
                chronicle.note(site.step(parse_digest(digest).fixes, t, START).unthinned)
            chronicle.take()
            spent_s += time.process_time() - started
        print(f"the overview of {count} devices: {1e6 * spent_s / rounds / count:.1f} µs a fix")


async def _daemon(config: str) -> str:
    port = processes.free_port()
    with tempfile.TemporaryDirectory() as root:
        config = f'[map]\nlearn_from_traffic = false\n[http]\nlisten = "127.0.0.1:{port}"\n{config}'
        async with Site(Path(root), hall(), None, config, 500).running() as site:

            def get(path: str) -> str:
                return urllib.request.urlopen(f"http://127.0.0.1:{port}/{path}").read().decode()

            def metrics() -> dict[str, float]:
                lines = (line.rsplit(" ", 1) for line in get("metrics").splitlines() if line[0] != "#")
                return {name: float(value) for name, value in lines}

            await site.walk(3, 2, batch=100)
            before = metrics()
            await site.walk(20, 2, batch=100)
            grown = {name: value - before.get(name, 0) for name, value in metrics().items()}
            times_ms = []
            for _ in range(20):
                started = time.perf_counter()
                get("api/v1/devices")
                times_ms.append(1000 * (time.perf_counter() - started))
    cpu_us = 1e6 * grown["fpstream_process_cpu_seconds_total"] / grown["fpstream_fixes_total"]
    age_ms = 1e3 * grown["fpstream_fix_age_seconds_sum"] / grown["fpstream_fix_age_seconds_count"]
    return f"{cpu_us:.0f} µs of CPU a fix, a mean age of {age_ms:.1f} ms; /devices {statistics.median(times_ms):.1f} ms"


def daemon() -> None:
    """500 devices at 2 Hz, in batches."""
    for name, config in [("plain", ""), ("history", "[history]"), ("omlox", '[omlox]\nsource = "s"')] * 2:
        print(f"{name}: {asyncio.run(_daemon(config))}", flush=True)


if __name__ == "__main__":
    parts = {"history": history, "proximity": proximity, "overview": overview, "daemon": daemon}
    for part in sys.argv[1:] or parts:
        parts[part]()
