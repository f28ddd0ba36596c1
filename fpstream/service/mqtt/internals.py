"""All that reaches into the private parts of aiomqtt and of its paho client, which is why both are pinned below 3.

aiomqtt spends a task on each message. Paho spends four system calls on each that it reads, and more on each that it
writes than a fix takes to compute. Messages at QoS 0 need no bookkeeping, so they bypass both, many to a system call.
"""

import asyncio
import contextlib
import socket
import ssl
from collections.abc import Callable
from typing import Any

import aiomqtt
from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import MQTTErrorCode

from fpstream.service.mqtt.packets import PLAIN_PUBLISH, RETAIN_FLAG, ProtocolError, read_varint

READ_BYTES = 1 << 20
READY_MADE = 0  # in place of a packet's kind, so that paho does nothing more once it is written

OnMessage = Callable[[str, bytes, bool], None]  # topic, payload, retained


def paho_of(client: aiomqtt.Client) -> Client:
    return client._client


class Reader:
    """Takes the place of paho's reading, and of aiomqtt's queue. Make it before connecting."""

    def __init__(self, client: aiomqtt.Client, on_message: OnMessage) -> None:
        self._client, self._paho, self._on_message = client, paho_of(client), on_message
        self.messages = 0
        self._buffer, self._filled = memoryview(bytearray(READ_BYTES)), 0
        self._has_more = False  # the last read may have left some
        self._is_watching = True
        self._paho.on_message = self._hand_over
        self._paho._packet_read = self._read_packets  # type: ignore[method-assign]

    def read(self) -> bool:
        """Once. Returns whether there may be more."""
        self._has_more = False
        self._paho.loop_read()
        return self._has_more

    def watch(self, *, is_wanted: bool) -> None:
        """Whether the event loop reads as soon as anything comes. If not, the caller must `read` often."""
        if is_wanted != self._is_watching and (connection := self._paho.socket()):
            self._is_watching, loop = is_wanted, asyncio.get_running_loop()
            if is_wanted:
                loop.add_reader(connection.fileno(), self._on_readable)
            else:
                loop.remove_reader(connection.fileno())

    def _on_readable(self) -> None:
        try:
            self.read()
        except Exception as error:  # as aiomqtt does
            if not self._client._disconnected.done():
                self._client._disconnected.set_exception(error)

    def _read_packets(self) -> MQTTErrorCode:
        connection: Any = self._paho.socket()
        room = self._buffer[self._filled :]
        try:
            count = connection.recv_into(room)
        except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            return MQTTErrorCode.MQTT_ERR_AGAIN
        except OSError:
            return MQTTErrorCode.MQTT_ERR_CONN_LOST
        if not count:
            return MQTTErrorCode.MQTT_ERR_CONN_LOST
        is_tls = isinstance(connection, ssl.SSLSocket)  # which gives one record at a time
        self._has_more = count == len(room) or is_tls
        self._filled += count
        try:
            outcome = self._split()
        except ProtocolError:
            return MQTTErrorCode.MQTT_ERR_PROTOCOL
        if is_tls and not outcome and self._paho.socket() and connection.pending():  # which the event loop cannot see
            return self._read_packets()
        return outcome or MQTTErrorCode.MQTT_ERR_AGAIN

    def _split(self) -> MQTTErrorCode:
        """A topic that is not UTF-8 matches nothing of ours, where aiomqtt would drop the connection over it."""
        data, at, needed = self._buffer[: self._filled], 0, 0
        try:
            while header := read_varint(data, at + 1):
                length, start = header
                if start + length > len(data):
                    needed = start + length - at
                    break
                command, at = data[at], start + length
                if command & ~RETAIN_FLAG == PLAIN_PUBLISH and length >= 2:
                    topic_end = start + 2 + (data[start] << 8 | data[start + 1])
                    topic = str(data[start + 2 : topic_end], "utf-8", "replace")
                    self.messages += 1
                    self._on_message(topic, data[topic_end:at].tobytes(), command != PLAIN_PUBLISH)
                elif error := self._leave_to_paho(command, data[start:at]):
                    return error
        finally:  # so that none is handed over twice, whatever happens
            self._keep(data[at:], needed)
        return MQTTErrorCode.MQTT_ERR_SUCCESS

    def _keep(self, rest: memoryview, needed: int) -> None:
        """The start of the next packet, with room for the `needed` bytes of all of it."""
        if needed > len(self._buffer):
            self._buffer = memoryview(bytearray(needed))
        elif len(rest) == self._filled:
            return
        self._buffer[: len(rest)] = rest
        self._filled = len(rest)

    def _leave_to_paho(self, command: int, body: memoryview) -> MQTTErrorCode:
        self._paho._in_packet.update({"command": command, "remaining_length": len(body), "packet": bytearray(body)})
        return self._paho._packet_handle()

    def _hand_over(self, _client: object, _data: object, message: MQTTMessage) -> None:
        self.messages += 1
        self._on_message(message._topic.decode(errors="replace"), bytes(message.payload), message.retain)


def queue_ready_made(client: aiomqtt.Client, packets: bytes) -> None:
    paho_of(client)._packet_queue(READY_MADE, packets, 0, 0)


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


def queued(client: aiomqtt.Client) -> int:
    return len(paho_of(client)._out_packet)


def join_queued(client: aiomqtt.Client, first: int) -> None:
    """The packets from that one on. Paho keeps track of those at QoS 1 elsewhere."""
    packets = paho_of(client)._out_packet
    last_first = [packets.pop()["packet"] for _ in range(len(packets) - first)]
    if last_first:
        queue_ready_made(client, b"".join(reversed(last_first)))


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
