"""A load generator that costs almost nothing while it runs: ready-made MQTT packets on a plain loopback socket."""

import contextlib
import json
import socket
import struct
import threading
import time
from bisect import bisect_right
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgpack
import numpy as np

from fpsim import World

STAMP = struct.Struct(">d")  # as MessagePack has a float
ROUNDING_S = 0.001  # of a fix's `t`


def packet(kind: int, body: bytes) -> bytes:
    length, head = len(body), bytearray([kind])
    while True:
        length, digit = divmod(length, 128)
        head.append(digit | (128 if length else 0))
        if not length:
            return bytes(head) + body


def text(value: str) -> bytes:
    return len(value).to_bytes(2) + value.encode()


def connect(port: int) -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", port))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    keepalive = bytes(2)  # none
    connection.sendall(packet(0x10, text("MQTT") + b"\x04\x02" + keepalive + text("")))
    if connection.recv(4) != packet(0x20, b"\0\0"):
        raise ConnectionError("the broker refused the connection")
    return connection


def _publishes(chunks: list[tuple[float, bytes]]) -> Iterator[tuple[float, bytes]]:
    """Each payload in a byte stream, with the time that its last byte came."""
    data, at = b"".join(chunk for _, chunk in chunks), 0
    ends = np.cumsum([len(chunk) for _, chunk in chunks]).tolist()
    while at < len(data):
        kind, length, shift, at = data[at], 0, 0, at + 1
        while at < len(data):
            length, shift, at = length | (data[at] & 127) << shift, shift + 7, at + 1
            if data[at - 1] < 128:
                break
        if kind >> 4 == 3 and at + length <= len(data):
            topic_length = int.from_bytes(data[at : at + 2])
            yield chunks[bisect_right(ends, at + length - 1)][0], data[at + 2 + topic_length : at + length]
        at += length


def cpu_s(pid: int) -> float:
    """Of all its threads."""
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def memory_mb(pid: int, key: str = "VmRSS") -> float:
    return (
        next(
            int(line.split()[1])
            for line in Path(f"/proc/{pid}/status").read_text().splitlines()
            if line.startswith(key)
        )
        / 1024
    )


class Burst(NamedTuple):
    """What all APs send of one device, or of one batch of them."""

    due_s: float
    packets: list[bytes]  # each but for the value of its `t`, which is added as it is sent
    readings: int
    truth: dict[str, tuple[float, float]]


def traffic(world: World, rate: float, seconds: float, batch: int = 0, prefix: str = "fpstream") -> list[Burst]:
    """Evenly paced, at `rate` readings a second. The devices walk in real time."""
    period_s, bursts = len(world.devices) * len(world.scene.aps) / rate, []
    number = {device: n for n, device in enumerate(world.devices)}
    for frame in range(round(seconds / period_s)):
        world.step(period_s)
        truth, parts = world.truth(), {}
        for topic, payload in world.messages(batch):
            body = msgpack.unpackb(payload)
            if devices := body.get("devices", [topic.rsplit("/", 1)[1]]):
                packets, heard = parts.setdefault(number[devices[0]] // (batch or 1), ([], []))
                body["t"] = body.pop("t")  # last, so that its value ends the packet
                packets.append(packet(0x30, text(f"{prefix}/{topic}") + msgpack.packb(body))[: -STAMP.size])
                heard.extend(devices)
        for n, (packets, heard) in enumerate(parts.values()):
            due_s = (frame + n / len(parts)) * period_s
            bursts.append(Burst(due_s, packets, len(heard), {device: truth[device] for device in heard}))
    return bursts


class Result(NamedTuple):
    readings: int
    groups: int
    cpu_us: float  # a reading
    errors_m: np.ndarray
    inside: np.ndarray
    latencies_ms: np.ndarray  # from sending a group to receiving its fix, so with the broker twice
    ages_ms: np.ndarray  # from the fix's own `t` to receiving it


def play(port: int, pid: int, bursts: list[Burst], prefix: str = "fpstream", rounds: int = 1) -> Result:
    """With several rounds the traffic repeats, and only the CPU time and the ages mean anything."""
    sender, listener, chunks = connect(port), connect(port), []
    listener.sendall(packet(0x82, b"\x00\x01" + text(f"{prefix}/fix/+") + b"\0" + text(f"{prefix}/fixes") + b"\0"))
    listener.recv(6)

    def listen() -> None:
        with contextlib.suppress(ConnectionResetError):  # fixes were still coming when it was shut
            while chunk := listener.recv(1 << 20):
                chunks.append((time.time(), chunk))

    thread = threading.Thread(target=listen)
    thread.start()
    sent_s, before = [], cpu_s(pid)
    for _ in range(rounds):
        start = time.time()
        for burst in bursts:
            if (wait_s := start + burst.due_s - time.time()) > 0:
                time.sleep(wait_s)
            sent_s.append(time.time())
            sender.sendall(STAMP.pack(sent_s[-1]).join([*burst.packets, b""]))
    time.sleep(0.5)
    used = cpu_s(pid) - before
    listener.shutdown(socket.SHUT_RDWR)
    thread.join()
    sender.close()
    listener.close()

    history: dict[str, list] = {}
    for at_s, burst in zip(sent_s, bursts * rounds, strict=True):
        for device, xy in burst.truth.items():
            history.setdefault(device, []).append((at_s, xy))
    rows = []
    for at_s, payload in _publishes(chunks):
        for fix in body if isinstance(body := json.loads(payload), list) else [body]:
            if its := history.get(fix["device"]):
                sent, truth = its[bisect_right(its, fix["t"] + ROUNDING_S, key=lambda entry: entry[0]) - 1]
                (dx, dy), ((xx, xy), (_, yy)) = (fix["x"] - truth[0], fix["y"] - truth[1]), fix.get("cov", np.eye(2))
                inside = (dx * dx * yy - 2 * dx * dy * xy + dy * dy * xx) / (xx * yy - xy * xy) <= 5.991
                rows.append((np.hypot(dx, dy), inside, 1e3 * (at_s - sent), 1e3 * (at_s - fix["t"])))
    readings, groups = (
        rounds * sum(count(burst) for burst in bursts) for count in (lambda b: b.readings, lambda b: len(b.truth))
    )
    return Result(readings, groups, 1e6 * used / readings, *np.reshape(rows, (-1, 4)).T)
