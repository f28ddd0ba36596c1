"""Print each fix: python subscriber.py PORT."""

import asyncio
import json
import sys

import aiomqtt


async def main(port: int) -> None:
    async with aiomqtt.Client("127.0.0.1", port) as client:
        await client.subscribe("fpstream/fix/+")
        print("listening", flush=True)
        async for message in client.messages:
            fix = json.loads(message.payload)
            print(f"{fix['device']} {fix['x']:.2f} {fix['y']:.2f} ± {fix['r95_m']:.2f} m", flush=True)


asyncio.run(main(int(sys.argv[1])))
