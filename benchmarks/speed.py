"""CPU a reading beside the peers, latency, memory and overload: all through Mosquitto, on simulated data.

python -m benchmarks.speed [cpu] [latency] [overload] [memory]
"""

import asyncio
import contextlib
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from pathlib import Path

import msgpack
import numpy as np

from benchmarks.load import Result, cpu_s, memory_mb, play, traffic
from fpsim import World, hall, processes
from fpsim.site import Site

SCENE = hall(77, sensitivity_dbm=-120.0)  # every AP hears every device, as the peer needs
SECONDS, TURNS = 8, 3
SINGLE, BATCHED, BOTH = "one message a reading", "batches of 100 in", "batches in and out"
CASES = {SINGLE: (0, ""), BATCHED: (100, ""), BOTH: (100, "[output]\nbatch = true")}
RATES = {SINGLE: (2_000, 6_000), BATCHED: (18_000,), BOTH: (18_000,)}  # readings a second
PEERS = {  # each takes the same messages in, and sends as many out
    SINGLE: ["benchmarks.peer_daemon"],
    BATCHED: ["benchmarks.batch_peer_daemon", "single"],
    BOTH: ["benchmarks.batch_peer_daemon", "batch"],
}


@contextlib.asynccontextmanager
async def surveyed(config: str = "", python: str = sys.executable) -> AsyncIterator[Site]:
    with tempfile.TemporaryDirectory() as folder:
        broker = processes.mosquitto(Path(folder))
        broker.start()
        try:
            async with Site(Path(folder), SCENE, broker, config).running(start=False) as site:
                site.daemon.command[0] = python
                await site.start()
                await site.survey()
                site.client.unsubscribe(site.filters[2:])  # the load generator reads the fixes, more cheaply
                yield site
        finally:
            broker.stop()


async def load(site: Site, rate: float, batch: int, seconds: float = SECONDS, hz: float = 5, rounds: int = 1) -> Result:
    devices = max(round(rate / 6 / hz / (batch or 1)), 1) * (batch or 1)
    bursts = traffic(World(SCENE, devices, f"r{time.monotonic_ns() % 10**6}-"), rate, seconds, batch)
    return await asyncio.to_thread(play, site.port, site.daemon.process.pid, bursts, rounds=rounds)


def line(name: str, rate: float, result: Result, more: str = "") -> None:
    print(
        f"{name:24} {rate:6.0f}/s {result.cpu_us:6.1f} µs"
        f"  fixed {len(result.errors_m) / result.groups:6.1%}  error {result.errors_m.mean():.2f} m{more}",
        flush=True,
    )


def children_of(pid: int) -> str:
    """Such as a rebuild, which would slow the peer."""
    return Path(f"/proc/{pid}/task/{pid}/children").read_text()


async def against(site: Site, rate: int, batch: int, module: str, *arguments: str) -> Result:
    """Another program in the daemon's place."""
    command, ready = [sys.executable, "-m", module, str(site.port), *arguments], []
    other = processes.Child(command, site.config_file.with_name("other.log"))
    site.client.message_callback_add("peer/status", lambda *_: ready.append(True))
    site.client.subscribe("peer/status")
    other.start()
    try:
        await site.until(lambda: ready)
        return play(
            site.port, other.process.pid, traffic(World(SCENE, rate // 30), rate, SECONDS, batch, "peer"), "peer"
        )
    finally:
        other.stop()


def cost_us(results: list[Result]) -> float:
    """The median. A program that has not kept up is charged for the readings that it got to."""
    return float(np.median([result.cpu_us * result.groups / len(result.errors_m) for result in results]))


async def cpu() -> None:
    for name, (batch, config) in CASES.items():
        async with surveyed(config) as site:
            world, survey = World(SCENE), site.config_file.with_name("survey.msgpack")
            survey.write_bytes(msgpack.packb(world.survey(world.grid_points(120))))
            (rate, *higher_rates), (module, *options) = RATES[name], PEERS[name]
            ours, theirs = [], []
            for _ in range(TURNS):
                ours.append(await load(site, rate, batch))
                line(name, rate, ours[-1], f"  inside {ours[-1].inside.mean():.1%}")
                await site.until(lambda: not children_of(site.daemon.process.pid), 120)
                theirs.append(await against(site, rate, batch, module, str(survey), *options))
                line("  its peer", rate, theirs[-1])
            print(f"  {cost_us(ours):.1f} µs beside {cost_us(theirs):.1f}: {cost_us(theirs) / cost_us(ours):.2f}x less")
            if name != BOTH:
                bare = await against(site, rate, batch, "benchmarks.bare_client")
                print(f"  the MQTT client alone: {bare.cpu_us:.1f} µs", flush=True)
            for higher in higher_rates:
                result = await load(site, higher, batch)
                line(name, higher, result, f"  inside {result.inside.mean():.1%}")


async def capacity(site: Site, batch: int) -> float:
    """Readings a second that one core would just keep up with, from the cost under heavy load."""
    return 1e6 / (await load(site, 24_000 if batch else 9_000, batch, 3)).cpu_us


async def latency() -> None:
    for name in (SINGLE, BATCHED):
        async with surveyed("[history]") as site:
            batch = CASES[name][0]
            rate = await capacity(site, batch) / 2
            for state in ("steady", "rebuilding"):

                async def keep_rebuilding(site: Site = site) -> None:
                    while True:
                        await site.send(site.world.survey(site.world.random_points(1)))
                        await asyncio.sleep(0.5)

                before = site.status["map"]
                surveyor = asyncio.create_task(keep_rebuilding() if state == "rebuilding" else asyncio.sleep(0))
                result = await load(site, rate, batch)
                surveyor.cancel()
                p50, p99 = np.percentile(result.latencies_ms, [50, 99])
                maps = site.status["map"] - before
                print(
                    f"{name:24} {rate:6.0f}/s {state:10} p50 {p50:.1f} ms  p99 {p99:.1f} ms  ({maps} new maps)",
                    flush=True,
                )


async def overload() -> None:
    for name in (SINGLE, BATCHED):
        async with surveyed() as site:
            batch, pid = CASES[name][0], site.daemon.process.pid
            rate, memories = 5 * await capacity(site, batch), []
            for _ in range(2):
                started = time.monotonic()
                result = await load(site, rate, batch, seconds=1, rounds=8)
                memories.append(memory_mb(pid))
            print(
                f"{name:24} {rate:6.0f}/s offered: fixed {len(result.errors_m) / result.groups:.0%} of groups,"
                f" oldest fix {result.ages_ms.max():.0f} ms old,"
                f" memory {memories[0]:.0f} then {memories[1]:.0f} MB"
                f" ({time.monotonic() - started:.0f} s)",
                flush=True,
            )


async def memory() -> None:
    async with surveyed() as site:
        pid = site.daemon.process.pid
        await asyncio.sleep(2)
        before = cpu_s(pid)
        await asyncio.sleep(10)
        print(f"idle: {(cpu_s(pid) - before) / 10:.2%} of a core, {memory_mb(pid):.0f} MB")
        result = await load(site, 30_000, 100, seconds=10, hz=0.5)
        print(f"10,000 tracked devices ({len(result.errors_m)} fixes): {memory_mb(pid, 'VmHWM'):.0f} MB at the peak")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["cpu", "latency", "overload", "memory"]:
        asyncio.run({"cpu": cpu, "latency": latency, "overload": overload, "memory": memory}[part]())
