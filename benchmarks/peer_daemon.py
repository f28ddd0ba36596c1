"""The off-the-shelf stack: aiomqtt, doa_py's MUSIC on a 0.5° grid for each message, scikit-learn's WKNN for each fix.

python -m benchmarks.peer_daemon PORT SURVEY.msgpack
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
from doa_py.algorithm import music
from doa_py.arrays import UniformLinearArray
from sklearn.neighbors import KNeighborsRegressor

CARRIER_HZ = 60e9
GRID_DEG = np.arange(-90, 90.25, 0.5)


def array_of(elements: int) -> UniformLinearArray:
    return UniformLinearArray(m=elements, dd=3e8 / CARRIER_HZ / 2)


def angle_deg(snapshots: np.ndarray, array: UniformLinearArray) -> float:
    """doa_py's elements lag where the protocol's lead, hence the sign."""
    return -float(GRID_DEG[music(snapshots, 1, array, CARRIER_HZ, GRID_DEG).argmax()])


async def main(port: int, samples: list[dict]) -> None:
    aps, array = sorted({ap for sample in samples for ap in sample["readings"]}), array_of(8)

    def feature(reading: dict) -> tuple[float, float]:
        return reading["rssi"], angle_deg(np.frombuffer(reading["iq"], "<c8").reshape(reading["shape"]), array)

    def fingerprint(features: dict[str, tuple[float, float]]) -> list[float]:
        return [value for ap in aps for value in features.get(ap, (-100.0, 0.0))]

    known = [fingerprint({ap: feature(reading) for ap, reading in sample["readings"].items()}) for sample in samples]
    model = KNeighborsRegressor(4, weights="distance").fit(known, [(sample["x"], sample["y"]) for sample in samples])
    groups: dict[str, dict] = {}
    async with aiomqtt.Client(
        "127.0.0.1", port, socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)]
    ) as client:
        await client.subscribe("peer/obs/+/+")
        await client.publish("peer/status", b"online")
        async for message in client.messages:
            *_, ap, device = message.topic.value.split("/")
            group = groups.setdefault(device, {})
            group[ap] = feature(msgpack.unpackb(message.payload))
            if len(group) == len(aps):
                x, y = model.predict([fingerprint(groups.pop(device))])[0]
                await client.publish(
                    f"peer/fix/{device}", json.dumps({"device": device, "t": time.time(), "x": x, "y": y})
                )


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]), msgpack.unpackb(Path(sys.argv[2]).read_bytes())))
