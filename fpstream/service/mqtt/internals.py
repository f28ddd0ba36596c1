"""All that reaches into the private parts of aiomqtt and of its paho client, which is why both are pinned below 3.

aiomqtt spends a task on each message that it receives, and waits for each one that it sends to be written. Paho
does both at a fraction of that cost.
"""

import asyncio
import contextlib
import socket
from collections.abc import Callable
from typing import Any

import aiomqtt
from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import MQTTErrorCode

QOS_FLAGS, RETAIN_FLAG = 0b110, 0b001

OnMessage = Callable[[bytes, bytes, bool], None]  # topic, payload, retained


def paho_of(client: aiomqtt.Client) -> Client:
    return client._client


def prepare(client: aiomqtt.Client, on_message: OnMessage, timeout_s: float) -> None:
    """Before connecting. `on_message` takes the place of aiomqtt's queue."""
    paho = paho_of(client)
    paho.connect_timeout = timeout_s
    paho.disable_logger()
    with_acknowledgement = paho._handle_publish

    def hand_over(_client: object, _data: object, message: MQTTMessage) -> None:
        on_message(message._topic, bytes(message.payload), message.retain)

    def handle_publish() -> MQTTErrorCode:
        """At QoS 0 there is nothing to acknowledge, and paho's message object costs more than decoding a reading."""
        flags, body = paho._in_packet["command"], paho._in_packet["packet"]
        if flags & QOS_FLAGS:
            return with_acknowledgement()
        topic_end = 2 + int.from_bytes(body[:2])  # MQTT 3.1.1: the topic after its length, and then the payload
        on_message(bytes(body[2:topic_end]), bytes(memoryview(body)[topic_end:]), bool(flags & RETAIN_FLAG))
        return MQTTErrorCode.MQTT_ERR_SUCCESS

    paho.on_message = hand_over
    paho._handle_publish = handle_publish  # type: ignore[method-assign]


def write_eagerly(client: aiomqtt.Client, before_write: Callable[[], None]) -> None:
    """Try a write before asking the kernel to say when one is possible, which saves three system calls a fix."""
    loop, paho = asyncio.get_running_loop(), paho_of(client)

    def write() -> None:
        before_write()
        paho.loop_write()
        if paho.want_write() and (connection := paho.socket()):
            loop.add_writer(connection.fileno(), write)
            paho.on_socket_unregister_write = on_written

    def on_written(_client: object, _data: object, connection: Any) -> None:
        """Only after a wait, since the loop is slow to find that it has no writer to remove."""
        paho.on_socket_unregister_write = None
        loop.remove_writer(connection.fileno())

    def on_queued(*_: object) -> None:
        loop.call_soon(write)

    paho.on_socket_register_write = on_queued
    paho.on_socket_unregister_write = on_written


def cork(client: aiomqtt.Client, *, is_corked: bool) -> None:
    if connection := paho_of(client).socket():
        with contextlib.suppress(OSError):
            socket.socket.setsockopt(connection, socket.IPPROTO_TCP, socket.TCP_CORK, is_corked)  # type: ignore[call-overload]


def unacknowledged(client: aiomqtt.Client) -> int:
    return len(paho_of(client)._out_messages)


def hang_up(client: aiomqtt.Client) -> None:
    """Nothing more can be written. The client finds that out as if the broker had closed the connection."""
    if connection := paho_of(client).socket():
        with contextlib.suppress(OSError):
            socket.socket.shutdown(connection, socket.SHUT_RDWR)  # type: ignore[arg-type]


def abort(client: aiomqtt.Client) -> None:
    """A goodbye would wait behind any backlog, and aiomqtt leaves a connection open when it times out."""
    hang_up(client)
    paho_of(client)._sock_close()
    for future in (client._connected, client._disconnected):  # or asyncio would log their errors as never retrieved
        future.add_done_callback(lambda done: done.cancelled() or done.exception())
