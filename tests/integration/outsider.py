"""Surveys the default hall and asks for a fix, knowing only the protocol: it imports nothing of this project."""

import asyncio
import json
import math
import sys

import aiomqtt
import msgpack
import numpy as np

APS = [(0.2, 0.2, 45), (29.8, 0.2, 135), (29.8, 19.8, -135), (0.2, 19.8, -45), (15, 0.2, 90), (15, 19.8, -90)]
rng = np.random.default_rng(0)


def readings(x, y):
    for n, (ap_x, ap_y, heading) in enumerate(APS, 1):
        distance = math.hypot(x - ap_x, y - ap_y, 1.6)
        left = (y - ap_y) * math.cos(math.radians(heading)) - (x - ap_x) * math.sin(math.radians(heading))
        iq = 1000 * np.exp(1j * np.pi * np.arange(8) * left / distance)[:, None] + rng.normal(0, 100, (8, 16, 2)) @ (
            1,
            1j,
        )
        body = {"iq": iq.view(float).astype("<i2").tobytes(), "shape": [8, 16], "format": "ci16_le"}
        yield f"ap{n}", body | {"rssi": -45 - 20 * math.log10(distance) + rng.normal()}


async def main(port):
    async with aiomqtt.Client("127.0.0.1", port) as client:
        await client.subscribe([("fpstream/status", 1), ("fpstream/fix/cart", 0)])
        for n, (x, y) in enumerate(rng.uniform(1, (29, 19), (30, 2)).tolist()):
            sample = {"id": f"p{n}", "x": x, "y": y, "readings": dict(readings(x, y))}
            await client.publish("fpstream/survey/sample", msgpack.packb(sample), 1)
        async for message in client.messages:
            if message.topic.matches("fpstream/fix/cart"):
                return print(message.payload.decode())
            if json.loads(message.payload).get("map_samples") == 30:
                for ap, reading in list(readings(11.3, 7.7)):
                    await client.publish(f"fpstream/obs/{ap}/cart", msgpack.packb(reading))


asyncio.run(main(int(sys.argv[1])))
