"""A simulated site with a new fault every 20 s, through Mosquitto: python -m benchmarks.soak [MINUTES]."""

import asyncio
import itertools
import os
import signal
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.load import memory_mb
from benchmarks.simulated import inside
from benchmarks.speed import surveyed
from fpsim import Fault, World
from fpsim.site import Site

DEVICES, RATE_HZ, PHASE_S = 50, 2, 20
AP_FAULTS = {
    "silent": 0,
    "stuck": 0,
    "turned": 10,
    "gain": -6,
    "mirrored": 0,
    "clock": 1e6,
    "drop": 0.5,
    "corrupt": 0.5,
}
OTHERS = ("broker killed", "broker stalled", "garbage", "one-off ids", "reload", "survey", "healthy")


async def disturb(site: Site, name: str, turn: int) -> float | None:
    """Returns how long fixes took to resume, for a fault of the broker."""
    if name in AP_FAULTS:
        site.world.faults = [Fault(name, f"ap{turn % 6 + 1}", AP_FAULTS[name], end_s=site.world.time_s + PHASE_S)]
    elif name.startswith("broker"):
        killed = name == "broker killed"
        site.broker.stop(signal.SIGKILL) if killed else site.broker.send(signal.SIGSTOP)
        await asyncio.sleep(7)
        site.broker.start() if killed else site.broker.send(signal.SIGCONT)
        returned = time.time()
        await site.until(lambda: site.fixes and site.fixes[-1]["t"] > returned)
        return time.time() - returned
    elif name == "reload":
        site.daemon.send(signal.SIGHUP)
    elif name == "survey":
        await site.send(site.world.survey(site.world.random_points(10)))
    elif name != "healthy":
        for n in range(100):
            flood = {"devices": [f"x{turn}-{n}-{k}" for k in range(200)], "rssi": [-70] * 200}
            site.publish("obs/ap1", os.urandom(500) if name == "garbage" else flood)
            await asyncio.sleep(0.1)
    return None


async def soak(minutes: float) -> None:
    async with surveyed() as site:
        site.client.subscribe([(topic, 0) for topic in site.filters[2:]])
        site.world = World(site.world.scene, DEVICES)
        site.world.id_suffix, pid = "soak", site.daemon.process.pid
        rows, resumes, memory = defaultdict(list), [], []
        for turn, name in zip(range(round(minutes * 60 / PHASE_S)), itertools.cycle([*AP_FAULTS, *OTHERS])):
            fixes, resumed = await asyncio.gather(site.walk(PHASE_S, RATE_HZ), disturb(site, name, turn))
            rows[name].append([(fix["error_m"], inside(fix)) for fix in fixes if fix["true"]])
            resumes += [resumed] if resumed is not None else []
            memory.append((memory_mb(pid), len(list(Path(f"/proc/{pid}/fd").iterdir()))))
        for name, phases in rows.items():
            errors, held = np.concatenate(phases).T
            share = len(errors) / (len(phases) * PHASE_S * RATE_HZ * DEVICES)
            print(f"{name:15} fixed {share:6.1%}, mean error {errors.mean():.2f} m, inside {held.mean():.1%}")
        quarters = [
            f"{part[:, 0].max():.0f} MB and {part[:, 1].max():.0f} files"
            for part in np.array_split(np.array(memory), 4)
        ]
        print(f"fixes resumed within {max(resumes):.1f} s; peaks by quarter: {', '.join(quarters)}")
        logs = site.daemon.logs()
        print(
            f"running: {site.daemon.process.poll() is None}; {len(logs)} log lines,"
            f" {sum('exception' in line for line in logs)} with a traceback"
        )
        print(f"final status: {site.status}")


if __name__ == "__main__":
    asyncio.run(soak(float(sys.argv[1]) if sys.argv[1:] else 20))
