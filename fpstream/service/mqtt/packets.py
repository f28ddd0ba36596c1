"""MQTT's packets, as far as the embedded broker and the link's quick paths read and write them."""

from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

V5 = 5
MAX_LENGTH_BYTES = 4
REMEMBERED_LENGTHS = 1024


class Kind(IntEnum):
    CONNECT, CONNACK, PUBLISH, PUBACK, PUBREC, PUBREL, PUBCOMP = range(1, 8)
    SUBSCRIBE, SUBACK, UNSUBSCRIBE, UNSUBACK, PINGREQ, PINGRESP, DISCONNECT = range(8, 15)


PLAIN_PUBLISH = Kind.PUBLISH << 4  # a packet's first byte, at QoS 0
RETAIN_FLAG = 1


class Property(IntEnum):
    """Those of MQTT 5 that the broker heeds."""

    SUBSCRIPTION_ID = 0x0B
    SESSION_EXPIRY = 0x11
    ASSIGNED_CLIENT_ID = 0x12
    RECEIVE_MAXIMUM = 0x21
    TOPIC_ALIAS = 0x23
    MAXIMUM_PACKET_SIZE = 0x27
    SHARED_SUBSCRIPTIONS = 0x2A

    def of(self, value: bytes) -> bytes:
        return bytes([self]) + value


_NUMBER_BYTES = {0x01: 1, 0x02: 4, 0x11: 4, 0x17: 1, 0x19: 1, 0x21: 2, 0x22: 2, 0x23: 2, 0x27: 4}  # by property
_USER_PROPERTY = 0x26  # two strings, where the rest are one


class ProtocolError(Exception):
    """Ends that client's connection."""


class Message(NamedTuple):
    topic: bytes
    payload: bytes
    qos: int
    retain: bool
    properties: bytes = b""


class Fields:
    """Reads one packet's body from the front."""

    __slots__ = "_at", "_body"

    def __init__(self, body: bytes) -> None:
        self._body, self._at = body, 0

    def __bool__(self) -> bool:
        return self._at < len(self._body)

    def take(self, count: int) -> bytes:
        self._at += count
        if self._at > len(self._body):
            raise ProtocolError("a packet is cut short")
        return self._body[self._at - count : self._at]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size))

    def string(self) -> bytes:
        return self.take(self.number(2))

    def varint(self) -> int:
        if not (found := read_varint(self._body, self._at)):
            raise ProtocolError("a length is cut short")
        value, self._at = found
        return value

    def properties(self, version: int) -> bytes:
        return self.take(self.varint()) if version == V5 else b""

    def rest(self) -> bytes:
        return self._body[self._at :]


def read_varint(data: bytes | bytearray | memoryview, at: int) -> tuple[int, int] | None:
    """Its value and its end, or None if more must come."""
    value = shift = 0
    while at < len(data):
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
        shift += 7
        if shift == 7 * MAX_LENGTH_BYTES:
            raise ProtocolError("a length is too long")
    return None


@lru_cache(REMEMBERED_LENGTHS)
def varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def string(text: bytes) -> bytes:
    return len(text).to_bytes(2) + text


def properties(version: int, listed: bytes = b"") -> bytes:
    return varint(len(listed)) + listed if version == V5 else b""


def packet(kind: Kind, *parts: bytes, flags: int = 0) -> bytes:
    return b"".join([bytes([kind << 4 | flags]), varint(sum(map(len, parts))), *parts])


def plain_publish(topic: bytes, payload: bytes, *, retain: bool) -> bytes:
    """At QoS 0 in MQTT 3.1.1, several times as quick as `packet`."""
    head = varint(2 + len(topic) + len(payload)) + len(topic).to_bytes(2)
    return b"%c%b%b%b" % (PLAIN_PUBLISH | retain, head, topic, payload)


def numbers_in(listed: bytes) -> dict[int, int]:
    """The properties that are numbers."""
    fields, numbers = Fields(listed), {}
    while fields:
        name = fields.number(1)
        if name == Property.SUBSCRIPTION_ID:
            numbers[name] = fields.varint()
        elif name in _NUMBER_BYTES:
            numbers[name] = fields.number(_NUMBER_BYTES[name])
        else:
            for _ in range(2 if name == _USER_PROPERTY else 1):
                fields.string()
    return numbers


def checked_topic(topic: bytes) -> bytes:
    """Subscribers drop their connection over a topic that is not UTF-8, so it must not reach them."""
    try:
        text = topic.decode()
    except UnicodeDecodeError:
        raise ProtocolError("a topic is not UTF-8") from None
    if not text or "+" in text or "#" in text or "\0" in text:
        raise ProtocolError("a topic is empty or holds a wildcard")
    return topic


def is_filter(wanted: bytes) -> bool:
    levels = wanted.split(b"/")
    plain = [level for level in (levels[:-1] if levels[-1] == b"#" else levels) if level != b"+"]
    return bool(wanted) and not wanted.startswith(b"$share/") and not any(b"+" in p or b"#" in p for p in plain)


def matches(wanted: list[bytes], topic: list[bytes]) -> bool:
    """By their levels. A wildcard in first place passes over the topics that start with $."""
    if topic[0].startswith(b"$") and wanted[0] in (b"+", b"#"):
        return False
    if wanted[-1] == b"#":
        wanted, topic = wanted[:-1], topic[: len(wanted) - 1]
    return len(wanted) == len(topic) and all(level in (b"+", its) for level, its in zip(wanted, topic, strict=True))
