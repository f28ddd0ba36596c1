"""How long devices go without fixes when a worker or a node of three is killed or paused. Simulated, on loopback.

PYTHONPATH=tests:tests/integration python -m benchmarks.failover [WORKER_FAULTS NODE_FAULTS [SEED]]
"""

import asyncio
import statistics
import sys
import tempfile
from pathlib import Path

from fleet import Fleet, nats_nodes, wreck_at_random


async def main(of_workers: int = 20, of_nodes: int = 10, seed: int = 7) -> None:
    with tempfile.TemporaryDirectory() as folder, nats_nodes(Path(folder), 3) as nodes:
        async with Fleet(Path(folder), nodes).running(0, 1, 2) as fleet:
            for target, count in (("worker", of_workers), ("node", of_nodes)):
                outages = await wreck_at_random(fleet, target, count, seed)
                for is_kill, name in ((True, "killed"), (False, "paused")):
                    if gaps_s := [outage.gap_s for outage in outages if outage.is_kill == is_kill]:
                        figures = f"median {statistics.median(gaps_s):.1f} s, longest {max(gaps_s):.1f} s"
                        print(f"a {target} {name}, {len(gaps_s)} times: {figures}")
                print(
                    f"so far, {len(fleet.told)} events: {len(fleet.doubled())} doubled,"
                    f" {len(fleet.broken_stays())} broken stays; {fleet.fixes_out_of_order()} fixes out of order",
                    flush=True,
                )


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
