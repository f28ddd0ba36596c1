"""A whole rebuild beside one after a new place, each in the worker's own process. Simulated, with snapshots.

PYTHONPATH=tests python -m benchmarks.rebuilds
"""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import msgspec

from fpsim import World, hall
from fpstream.service import children
from fpstream.service.survey import memo, rebuild
from fpstream.storage import samples
from fpstream.storage.database import Database
from fpstream.wire.survey import Sample
from rig import config_of

REPEATS = 20  # samples at a place


def add_places(folder: Path, world: World, count: int) -> None:
    with Database(folder) as database, database.transaction() as sql:
        for xy in world.random_points(count):
            samples.add(sql, [msgspec.convert(message, Sample) for message in world.survey(xy[None], REPEATS)])


def run(job: rebuild.Job) -> str:
    started, command = time.monotonic(), children.command(rebuild.__name__)
    with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[job.memo_file]) as worker:
        worker.stdin.write(msgspec.json.encode(job) + b"\n")
        worker.stdin.flush()
        _, status, usage = os.wait4(worker.pid, 0)
    if status:
        raise RuntimeError("the rebuild failed")
    kept_mb = os.fstat(job.memo_file).st_size / 2**20
    return f"{time.monotonic() - started:.1f} s, {usage.ru_maxrss / 1024:.0f} MB, leaving {kept_mb:.0f} MB"


def main() -> None:
    for places in (100, 1000):
        with tempfile.TemporaryDirectory() as folder, memo.new_file(Path(folder)) as memo_file:
            world = World(scene := hall(41))
            job = rebuild.Job(config_of(scene).site, folder, 3, has_traffic_news=False, memo_file=memo_file)
            add_places(Path(folder), world, places)
            whole = run(job)
            add_places(Path(folder), world, 1)
            print(f"{places * REPEATS} samples: whole {whole}; after one new place {run(job)}", flush=True)


if __name__ == "__main__":
    main()
