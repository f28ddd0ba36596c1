"""The careful peer for batches: aiomqtt, MUSIC on a whole batch in NumPy, and one scikit-learn call for its fixes.

python -m benchmarks.batch_peer_daemon PORT SURVEY.msgpack single|batch

The last argument says how fixes go out. It relies on every AP sending the same devices in a batch, and has no tracker
and no ellipse, all of which spares it work that fpstream does.
"""

import asyncio
import json
import socket
import sys
import time
from pathlib import Path

import aiomqtt
import msgpack
import numpy as np
from sklearn.neighbors import KNeighborsRegressor

GRID_DEG = np.arange(-90, 90.25, 0.5)
STEERING = np.exp(1j * np.pi * np.outer(np.arange(8), np.sin(np.radians(GRID_DEG)))).astype(np.complex64)


def angles_deg(snapshots: np.ndarray) -> np.ndarray:
    """One-source MUSIC of (readings, 8, snapshots). The peak of the signal subspace is that of the usual spectrum."""
    _, vectors = np.linalg.eigh(snapshots @ snapshots.conj().transpose(0, 2, 1))
    return GRID_DEG[np.abs(vectors[..., -1].conj() @ STEERING).argmax(axis=1)]


def features(body: dict) -> np.ndarray:
    """(readings, 2) of a batch, or (1, 2) of one reading."""
    snapshots = np.frombuffer(body["iq"], "<c8").reshape(-1, *body["shape"][-2:])
    return np.column_stack([np.atleast_1d(body["rssi"]), angles_deg(snapshots)])


async def main(port: int, samples: list[dict], output: str) -> None:
    aps = sorted({ap for sample in samples for ap in sample["readings"]})
    known = np.vstack([np.hstack([features(sample["readings"][ap]) for ap in aps]) for sample in samples])
    model = KNeighborsRegressor(4, weights="distance").fit(known, [(sample["x"], sample["y"]) for sample in samples])
    groups: dict[str, dict] = {}
    no_delay = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)]
    async with aiomqtt.Client("127.0.0.1", port, socket_options=no_delay) as client:
        await client.subscribe("peer/obs/+")
        await client.publish("peer/status", b"online")
        async for message in client.messages:
            body = msgpack.unpackb(message.payload)
            devices = body["devices"]
            group = groups.setdefault(devices[0], {})
            group[message.topic.value.rpartition("/")[2]] = features(body)
            if len(group) < len(aps):
                continue
            del groups[devices[0]]
            xy, t = model.predict(np.hstack([group[ap] for ap in aps])).tolist(), time.time()
            fixes = [{"device": device, "t": t, "x": x, "y": y} for device, (x, y) in zip(devices, xy, strict=True)]
            if output == "batch":
                await client.publish("peer/fixes", json.dumps(fixes))
            else:
                for fix in fixes:
                    await client.publish(f"peer/fix/{fix['device']}", json.dumps(fix))


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]), msgpack.unpackb(Path(sys.argv[2]).read_bytes()), sys.argv[3]))
