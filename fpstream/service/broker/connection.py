"""One client of the embedded broker."""

import asyncio
import math
import secrets
from collections import deque
from typing import cast

from fpstream.service.broker.router import Router, Subscription
from fpstream.service.mqtt import packets
from fpstream.service.mqtt.packets import (
    V5,
    Fields,
    Kind,
    Message,
    Property,
    ProtocolError,
    packet,
    properties,
    string,
)

# A subscriber that is behind loses messages at QoS 0. At QoS 1 it loses its connection, and so knows.
BEHIND_BYTES = 32 << 20
ALL_BEHIND_BYTES, LITTLE_BYTES = 48 << 20, 1 << 20  # past the first over all clients, the second is behind too
SPARE_BYTES = 8 << 20  # for QoS 1
CONNECT_S = 10.0
GRACE = 1.5  # of a client's keep-alive, as the standard says
MAX_SUBSCRIPTIONS = 10_000
REFUSED = 0x80
UNKNOWN_VERSION = 1


class Connection(asyncio.Protocol):
    def __init__(self, router: Router, max_packet_bytes: int) -> None:
        self._router, self._max_packet_bytes = router, max_packet_bytes
        self._loop = asyncio.get_running_loop()
        self.subscriptions: dict[bytes, Subscription] = {}
        self._id, self._version = b"", 0
        self._will: Message | None = None
        self._in, self._out = bytearray(), bytearray()
        self._last_number = 0
        self._largest_packet: float = math.inf  # that it takes
        self._quota: float = math.inf  # messages at QoS 1 that it takes before it has acknowledged another
        self._held: deque[tuple[bytes, int]] = deque()  # packets and their QoS, for lack of that
        self._held_bytes = 0
        self._unreleased: set[bytes] = set()  # the numbers of its messages at QoS 2 that it may send again
        self._heard_s, self._patience_s = self._loop.time(), CONNECT_S

    @property
    def waiting_bytes(self) -> int:
        return self._held_bytes + len(self._out) + self._transport.get_write_buffer_size()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast("asyncio.Transport", transport)
        self._timer = self._loop.call_later(CONNECT_S, self._check_life)

    def connection_lost(self, _error: Exception | None) -> None:
        self.close()

    def close(self) -> None:
        self._timer.cancel()
        self._flush()
        self._transport.abort()
        if self._router.clients.get(self._id) is self:
            del self._router.clients[self._id]
            self._router.forget_routes()
            if self._will:
                self._router.publish(self._will, self)

    def data_received(self, data: bytes) -> None:
        self._heard_s = self._loop.time()
        buffer, at = self._in, 0
        buffer += data
        try:
            while not self._transport.is_closing() and (header := packets.read_varint(buffer, at + 1)):
                length, start = header
                if length > self._max_packet_bytes:
                    raise ProtocolError("a packet is too large")
                if start + length > len(buffer):
                    break
                self._handle(buffer[at] >> 4, buffer[at] & 0xF, Fields(bytes(buffer[start : start + length])))
                at = start + length
        except ProtocolError:
            self.close()
        del buffer[:at]

    def send(self, message: Message, subscription: Subscription, *, retain: bool) -> None:
        qos, number = min(message.qos, subscription.qos), b""
        if (waiting := self.waiting_bytes) > LITTLE_BYTES and self._is_behind(waiting - qos * SPARE_BYTES):
            if qos:
                self._loop.call_soon(self.close)
            return
        if qos:
            self._last_number = self._last_number % 0xFFFF + 1
            number = self._last_number.to_bytes(2)
        listed = properties(self._version, message.properties + subscription.id_property)
        data = packet(Kind.PUBLISH, string(message.topic), number, listed, message.payload, flags=qos << 1 | retain)
        if len(data) <= self._largest_packet:
            self._held.append((data, qos))
            self._held_bytes += len(data)
            self._release_held()

    def _release_held(self) -> None:
        while self._held and self._held[0][1] <= self._quota:
            data, qos = self._held.popleft()
            self._held_bytes -= len(data)
            self._quota -= qos
            self._write(data)

    def _is_behind(self, waiting: int) -> bool:
        everyone = sum(client.waiting_bytes for client in self._router.clients.values())
        return waiting > (LITTLE_BYTES if everyone > ALL_BEHIND_BYTES else BEHIND_BYTES)

    def _write(self, data: bytes) -> None:
        """All that one turn of the loop has for this client goes in one system call."""
        if not self._out:
            self._loop.call_soon(self._flush)
        self._out += data

    def _flush(self) -> None:
        out, self._out = self._out, bytearray()
        if not self._transport.is_closing():
            self._transport.write(out)
            if self.waiting_bytes > BEHIND_BYTES + 2 * SPARE_BYTES + self._max_packet_bytes:  # it reads no answers
                self._transport.abort()

    def _check_life(self) -> None:
        if (left_s := self._heard_s + self._patience_s - self._loop.time()) > 0:
            self._timer = self._loop.call_later(left_s, self._check_life)
        else:
            self.close()

    def _handle(self, kind: int, flags: int, fields: Fields) -> None:
        if (kind == Kind.CONNECT) == bool(self._version):
            raise ProtocolError("CONNECT comes first, and once")
        match kind:
            case Kind.PUBLISH:
                self._publish(flags, fields)
            case Kind.PUBACK:
                self._quota += 1  # sessions end with their connection, so nothing is ever sent again
                self._release_held()
            case Kind.CONNECT:
                self._connect(fields)
            case Kind.PUBREL:
                self._unreleased.discard(number := fields.take(2))
                self._write(packet(Kind.PUBCOMP, number))
            case Kind.SUBSCRIBE:
                self._subscribe(fields)
            case Kind.UNSUBSCRIBE:
                self._unsubscribe(fields)
            case Kind.PINGREQ:
                self._write(packet(Kind.PINGRESP))
            case Kind.DISCONNECT:
                self._will = self._will if any(fields.rest()[:1]) else None  # which only a normal one takes back
                self.close()
            case _:
                raise ProtocolError("no client sends such a packet")

    def _connect(self, fields: Fields) -> None:
        name, version, flags, keep_alive_s = fields.string(), fields.number(1), fields.number(1), fields.number(2)
        if (name, version) not in ((b"MQIsdp", 3), (b"MQTT", 4), (b"MQTT", V5)):
            self._write(packet(Kind.CONNACK, bytes([0, UNKNOWN_VERSION])))
            raise ProtocolError("an unknown version")
        asked = packets.numbers_in(fields.properties(version))
        self._largest_packet = asked.get(Property.MAXIMUM_PACKET_SIZE, math.inf)
        self._quota = asked.get(Property.RECEIVE_MAXIMUM, math.inf)
        listed = Property.SHARED_SUBSCRIPTIONS.of(bytes(1)) + Property.SESSION_EXPIRY.of(bytes(4))
        listed += Property.MAXIMUM_PACKET_SIZE.of(self._max_packet_bytes.to_bytes(4))
        if not (client_id := fields.string()):
            client_id = secrets.token_hex(8).encode()
            listed += Property.ASSIGNED_CLIENT_ID.of(string(client_id))
        has_will, will_qos, will_is_retained = flags & 0x04, flags >> 3 & 3, bool(flags & 0x20)
        if has_will:
            fields.properties(version)
            self._will = Message(packets.checked_topic(fields.string()), fields.string(), will_qos, will_is_retained)
        if former := self._router.clients.get(client_id):
            former.close()
        self._id, self._version, self._router.clients[client_id] = client_id, version, self
        self._timer.cancel()
        if keep_alive_s:
            self._patience_s = GRACE * keep_alive_s
            self._check_life()
        self._write(packet(Kind.CONNACK, b"\0\0", properties(version, listed)))

    def _publish(self, flags: int, fields: Fields) -> None:
        topic, qos = fields.string(), flags >> 1 & 3
        number = fields.take(2) if qos else b""
        listed = fields.properties(self._version)
        if qos > 2 or (listed and packets.numbers_in(listed).keys() & (Property.TOPIC_ALIAS, Property.SUBSCRIPTION_ID)):
            raise ProtocolError("no such QoS or property")
        if qos < 2 or number not in self._unreleased:
            self._router.publish(Message(topic, fields.rest(), qos, bool(flags & 1), listed), self)
        if qos == 1:
            self._write(packet(Kind.PUBACK, number))
        elif qos:
            self._unreleased.add(number)
            self._write(packet(Kind.PUBREC, number))

    def _subscribe(self, fields: Fields) -> None:
        number, its_id = (
            fields.take(2),
            packets.numbers_in(fields.properties(self._version)).get(Property.SUBSCRIPTION_ID),
        )
        id_property = Property.SUBSCRIPTION_ID.of(packets.varint(its_id)) if its_id else b""
        granted, wanting_retained = [], []
        while fields:
            wanted, options = fields.string(), fields.number(1)
            if not packets.is_filter(wanted) or len(self.subscriptions) >= MAX_SUBSCRIPTIONS:
                granted.append(REFUSED)
                continue
            before, retain_handling = self.subscriptions.get(wanted), options >> 4 & 3
            self.subscriptions[wanted] = subscription = Subscription(
                levels=wanted.split(b"/"),
                qos=min(options & 3, 1),
                not_own=bool(options & 4),
                keeps_retain=bool(options & 8),
                id_property=id_property,
            )
            granted.append(subscription.qos)
            if subscription != before:
                self._router.forget_routes()
            if retain_handling == 0 or (retain_handling == 1 and not before):
                wanting_retained.append(subscription)
        self._write(packet(Kind.SUBACK, number, properties(self._version), bytes(granted)))
        for subscription in wanting_retained:
            for message in self._router.retained_for(subscription):
                self.send(message, subscription, retain=True)

    def _unsubscribe(self, fields: Fields) -> None:
        number, count = fields.take(2), 0
        fields.properties(self._version)
        while fields:
            self.subscriptions.pop(fields.string(), None)
            count += 1
        self._router.forget_routes()
        self._write(packet(Kind.UNSUBACK, number, properties(self._version), bytes(count * (self._version == V5))))
