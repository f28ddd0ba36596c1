"""The private parts of aiomqtt and paho. `.ci/versions` runs this on their lowest and highest versions."""

import asyncio
import contextlib
import gc

from fpsim.processes import free_port
from fpstream.config.schema import Mqtt
from fpstream.service.broker.child import EmbeddedBroker
from fpstream.service.mqtt.link import MAX_IN_FLIGHT, Link
from fpstream.service.mqtt.login import Login


async def until(condition):
    async with asyncio.timeout(90):
        while not condition():
            await asyncio.sleep(0.01)


async def test_a_link_sends_receives_drains_and_reconnects_with_no_stray_error():
    loop, errors, received = asyncio.get_running_loop(), [], []
    loop.set_exception_handler(lambda _, context: errors.append(context))
    broker, port = EmbeddedBroker(), free_port()
    link = Link(
        Login.of(Mqtt(embedded_port=port)),
        "test",
        [("a/large", 0), ("a/small", 1)],
        lambda *message: received.append(message),
    )
    task = asyncio.create_task(link.run())
    try:
        for connection in (1, 2):
            await asyncio.to_thread(broker.ensure, port, 1 << 22)
            await until(lambda: link.connected)
            received.clear()
            large = bytes(3 << 20)  # more than one write takes
            assert link.publish("a/large", large) is not None
            link.publish_all([("a/large", b"")])
            with link.together():
                receipts = [link.publish("a/small", body, qos=1) for body in (b"1", b"2")]
            link.watch(is_wanted=False)
            await until(lambda: not link.drain(loop.time() + 1) and len(received) == 4)
            link.watch(is_wanted=True)
            await until(lambda receipts=receipts: all(receipt.is_published() for receipt in receipts))
            assert link.room == MAX_IN_FLIGHT
            assert (sorted(received), link.connections) == (
                [
                    ("a/large", b"", False),
                    ("a/large", large, False),
                    ("a/small", b"1", False),
                    ("a/small", b"2", False),
                ],
                connection,
            )
            broker.stop()
            await until(lambda: link.error)
            assert link.publish("a/late", b"") is None
    finally:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task
        broker.stop()
    gc.collect()
    assert errors == []
