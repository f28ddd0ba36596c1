"""The daemon's MQTT client with nothing behind it: python -m benchmarks.bare_client PORT.

It answers each sixth reading, and each reading of a sixth batch, with a message of a fix's size.
"""

import asyncio
import sys

from fpstream.config.schema import Mqtt
from fpstream.service.mqtt.link import connected

FIX = b'{"device": "none", "padding": "%s"}' % (b"x" * 330)


async def main(port: int) -> None:
    count = 0

    def receive(topic: str, payload: bytes, _retained: bool) -> None:
        nonlocal count
        count += 1
        if not count % 6:
            link.publish_all([("peer/fix/none", FIX)] * (1 if topic.count("/") == 3 else 100))

    async with connected(Mqtt(f"mqtt://127.0.0.1:{port}"), [("peer/obs/#", 0)], receive) as link:
        link.publish("peer/status", b"online")
        await asyncio.sleep(600)


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))
