"""SIGKILL at random moments during survey writes and rebuilds: python -m benchmarks.kills [TIMES]."""

import asyncio
import random
import signal
import sys
import tempfile
from pathlib import Path

from fpsim import hall
from fpsim.site import Site
from fpstream.radiomap.file import decode_map
from fpstream.storage import maps
from fpstream.storage.database import Database
from fpstream.storage.survey import load_survey


async def kill_repeatedly(folder: Path, times: int) -> int:
    """Raises if an acknowledged sample is lost or a stored map does not open. Returns how many were acknowledged."""
    rng = random.Random(0)
    async with Site(folder, hall(snapshots=4)).running(start=False) as site:

        async def survey() -> None:
            while True:
                await site.send(site.world.survey(site.world.random_points(1), 1))

        for _ in range(times):
            await site.start()
            surveying = asyncio.create_task(survey())
            await asyncio.sleep(rng.uniform(0.1, 4.0))
            site.daemon.stop(signal.SIGKILL)
            await site.until(lambda: not site.subscribed)
            surveying.cancel()
            acknowledged = {name for name, ack in site.acks.items() if ack["ok"]}
            with Database(folder / "state") as database:
                if lost := acknowledged - set(load_survey(database, [])[0].ids):
                    raise AssertionError(f"{len(lost)} acknowledged samples were lost")
                for entry in (kept := maps.versions(database.sql))[:2]:
                    decode_map(maps.read(database.folder, entry.version))
    print(
        f"{times} kills: all {len(acknowledged)} acknowledged samples survived;"
        f" {kept[0].version if kept else 0} maps were stored"
    )
    return len(acknowledged)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(kill_repeatedly(Path(temporary), int(sys.argv[1]) if sys.argv[1:] else 100))
