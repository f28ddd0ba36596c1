"""This checkout beside another, in one run: python -m benchmarks.beside OTHER_PYTHON [DATASETS_FOLDER].

OTHER_PYTHON is the interpreter of an environment that has the other fpstream installed.
"""

import asyncio
import contextlib
import json
import resource
import statistics
import subprocess
import sys
from itertools import product
from pathlib import Path

from benchmarks.load import play, traffic
from benchmarks.speed import CASES, RATES, SCENE, surveyed
from fpsim import World
from fpsim.site import Site

TURNS = 9
SECONDS = 3


async def both_at_once(sites: list[Site], rate: int, batch: int, turn: int) -> list[float]:
    """CPU µs a reading. The same traffic goes to both, out of step, so that a busy moment falls on both alike."""
    leading = traffic(World(SCENE, rate // 30, f"turn{turn}-"), rate, SECONDS, batch)
    trailing = [burst._replace(due_s=burst.due_s + leading[1].due_s / 2) for burst in leading]
    plans = zip(sites, (leading, trailing) if turn % 2 else (trailing, leading), strict=True)
    plays = (asyncio.to_thread(play, site.port, site.daemon.process.pid, bursts) for site, bursts in plans)
    return [result.cpu_us for result in await asyncio.gather(*plays)]


async def cpu(other: str) -> None:
    for name, (batch, config) in CASES.items():
        async with contextlib.AsyncExitStack() as stack:
            sites = [await stack.enter_async_context(surveyed(config, python)) for python in (sys.executable, other)]
            for rate in RATES[name]:
                turns = [await both_at_once(sites, rate, batch, turn) for turn in range(TURNS)]
                ours, theirs = map(statistics.median, zip(*turns, strict=True))
                ratios = sorted(here / there for here, there in turns)
                print(
                    f"{name:24} {rate:6}/s  {ours:6.1f} µs, other {theirs:6.1f} µs:"
                    f" {statistics.median(ratios):.2f}x ({ratios[0]:.2f} to {ratios[-1]:.2f})",
                    flush=True,
                )


def evaluate(python: str, *arguments: object) -> tuple[dict, float]:
    """The score, and the CPU seconds that it took."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [python, "-P", "-m", "fpstream", "evaluate", "--json", *map(str, arguments)]
    output = subprocess.run(command, capture_output=True, check=True).stdout
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return json.loads(output), after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def accuracy(other: str, folder: Path) -> None:
    """On every test table that the other can read."""
    for test in sorted(folder.rglob("test*.csv*")):
        survey, aps = ([f"--{name}", *test.parent.glob(f"{name}.csv*")] for name in ("survey", "aps"))
        cases = {"": survey + aps, "poses alone": aps} if aps[1:] else {"": survey}
        for (case, tables), flags in product(cases.items(), ([], ["--track"])):
            try:
                theirs, their_s = evaluate(other, test, *tables, *flags)
            except subprocess.CalledProcessError:
                continue
            ours, our_s = evaluate(sys.executable, test, *tables, *flags)
            name = " ".join([str(test.relative_to(folder)), case, *flags])
            print(
                f"{name:56} {ours['mean_m']:.3f} m, other {theirs['mean_m']:.3f} m:"
                f" {ours['mean_m'] / theirs['mean_m'] - 1:+.1%};"
                f" inside {ours['coverage']:.1%}, other {theirs['coverage']:.1%};"
                f" CPU {our_s:.1f} s, other {their_s:.1f} s",
                flush=True,
            )


if __name__ == "__main__":
    asyncio.run(cpu(sys.argv[1]))
    if sys.argv[2:]:
        accuracy(sys.argv[1], Path(sys.argv[2]))
