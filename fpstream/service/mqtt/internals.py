"""All that reaches into aiomqtt's private parts, which is why its version is pinned below 3.

aiomqtt spends a task on each message that it receives, and waits for each one that it sends to be written. Its paho
client does both at a fraction of that cost.
"""

import asyncio
import contextlib
import socket
from collections.abc import Callable

import aiomqtt
from paho.mqtt.client import Client, MQTTMessage


def paho_of(client: aiomqtt.Client) -> Client:
    return client._client


def prepare(
    client: aiomqtt.Client, on_message: Callable[[object, object, MQTTMessage], None], timeout_s: float
) -> None:
    """Before connecting. `on_message` takes the place of aiomqtt's queue."""
    paho = paho_of(client)
    paho.connect_timeout = timeout_s
    paho.disable_logger()
    paho.on_message = on_message


def write_eagerly(client: aiomqtt.Client) -> None:
    """Try a write before asking the kernel to say when one is possible, which saves three system calls a fix."""
    loop, paho = asyncio.get_running_loop(), paho_of(client)

    def write() -> None:
        paho.loop_write()
        if paho.want_write() and (connection := paho.socket()):
            loop.add_writer(connection.fileno(), write)

    def on_queued(*_: object) -> None:
        loop.call_soon(write)

    paho.on_socket_register_write = on_queued


def abort(client: aiomqtt.Client) -> None:
    """A goodbye would wait behind any backlog, and aiomqtt leaves a connection open when it times out."""
    paho = paho_of(client)
    if connection := paho.socket():
        with contextlib.suppress(OSError):
            socket.socket.shutdown(connection, socket.SHUT_RDWR)  # type: ignore[arg-type]
        paho._sock_close()
    for future in (client._connected, client._disconnected):  # or asyncio would log their errors as never retrieved
        future.add_done_callback(lambda done: done.cancelled() or done.exception())
