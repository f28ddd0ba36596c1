"""The embedded broker, with paho as the other side."""

import asyncio
import contextlib
import os
import signal
import socket

import aiomqtt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from paho.mqtt.client import topic_matches_sub
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from benchmarks import load
from fpsim.processes import free_port
from fpstream.service.broker.child import EmbeddedBroker
from fpstream.service.mqtt import packets
from support import PATIENCE_S, children_of, new_fixes, prepared

VERSIONS = [aiomqtt.ProtocolVersion.V311, aiomqtt.ProtocolVersion.V5]


@pytest.fixture
def broker():
    broker = EmbeddedBroker()
    broker.port = free_port()
    broker.ensure(broker.port, 4 << 20)
    yield broker
    broker.stop()


@contextlib.asynccontextmanager
async def client_of(broker, **options):
    async with asyncio.timeout(PATIENCE_S), aiomqtt.Client("127.0.0.1", broker.port, **options) as client:
        yield client


async def received(client, count):
    messages = [await anext(client.messages) for _ in range(count)]
    return [(message.topic.value, message.payload, message.qos, message.retain) for message in messages]


def raw_subscriber(broker, wanted):
    """One that reads nothing."""
    raw = load.connect(broker.port)
    raw.sendall(load.packet(0x82, b"\0\1" + load.text(wanted) + b"\0"))
    raw.recv(5)
    return raw


levels = st.lists(st.sampled_from(["a", "b", "", "$x", "été"]), min_size=1, max_size=3)
wildcards = st.lists(st.sampled_from(["a", "b", "+", "$x"]), max_size=3)


@given(levels, wildcards, st.booleans())
def test_filters_match_as_paho_has_it(topic, wanted, has_hash):
    wanted = wanted + ["#"] * (has_hash or not wanted)
    ours = packets.matches([level.encode() for level in wanted], [level.encode() for level in topic])
    assert ours == topic_matches_sub("/".join(wanted), "/".join(topic))


@given(st.integers(0, (1 << 28) - 1))
def test_a_length_is_read_back_and_only_once_it_is_whole(length):
    data = packets.varint(length)
    assert packets.read_varint(b"x" + data + b"y", 1) == (length, 1 + len(data))
    assert packets.read_varint(data[:-1], 0) is None


@pytest.mark.parametrize("version", VERSIONS, ids=["3.1.1", "5"])
async def test_messages_of_each_qos_and_any_topic_arrive_in_order_until_unsubscribed(broker, version):
    async with client_of(broker, protocol=version) as subscriber, client_of(broker) as publisher:
        await subscriber.subscribe([("été/#", 2), ("+/temp", 0), ("end", 1)])
        for qos in (0, 1, 2):
            await publisher.publish("été/temp", bytes([qos]), qos)
        assert await received(subscriber, 3) == [("été/temp", bytes([qos]), min(qos, 1), False) for qos in (0, 1, 2)]
        await subscriber.unsubscribe(["été/#", "+/temp"])
        await publisher.publish("été/temp", b"late")
        await subscriber.publish("end", b"", 1)
        assert await received(subscriber, 1) == [("end", b"", 1, False)]


async def test_a_subscribers_own_limits_are_kept_to(broker):
    limits = Properties(PacketTypes.CONNECT)
    limits.MaximumPacketSize, limits.ReceiveMaximum, limits.UserProperty = 100, 1, ("a", "b")
    async with client_of(broker, protocol=VERSIONS[1], properties=limits) as subscriber, client_of(broker) as publisher:
        await subscriber.subscribe("a", 1)
        for payload in (b"1", bytes(200), b"2", b"3"):
            await publisher.publish("a", payload, 1)
        assert [payload for _, payload, *_ in await received(subscriber, 3)] == [b"1", b"2", b"3"]


async def test_every_retained_message_is_delivered_but_those_that_were_cleared(broker):
    async with client_of(broker) as client:
        for n in range(5001):
            await client.publish(f"fix/{n}", b"x", retain=True)
        await client.publish("fix/0", b"", 1, retain=True)
        await client.subscribe("fix/+")
        assert await received(client, 5000) == [(f"fix/{n}", b"x", 0, True) for n in range(1, 5001)]


async def test_a_will_follows_a_takeover_and_not_a_goodbye(broker):
    async with client_of(broker) as subscriber:
        await subscriber.subscribe("will")
        async with client_of(broker, will=aiomqtt.Will("will", b"polite")):
            pass
        with contextlib.suppress(aiomqtt.MqttError):
            async with (
                client_of(broker, identifier="one", will=aiomqtt.Will("will", b"ousted")),
                client_of(broker, identifier="one"),
            ):
                pass
        assert await received(subscriber, 1) == [("will", b"ousted", 0, False)]


@pytest.mark.parametrize(
    "sent",
    [
        load.packet(0x30, load.text("a/+") + b"x"),
        load.packet(0x30, b"\0\2\xff\xfex"),
        load.packet(0x30, b"\xff\xff"),
        b"\x30\xff\xff\xff\x7f",
        b"\xf0\0",
    ],
    ids=["wildcard", "not UTF-8", "cut short", "too large", "unknown"],
)
async def test_a_bad_packet_ends_only_its_own_connection(broker, sent):
    async with client_of(broker) as client:
        await client.subscribe("#")
        with load.connect(broker.port) as raw, contextlib.suppress(ConnectionResetError):
            raw.sendall(sent)
            assert raw.recv(1) == b""
        await client.publish("well", b"1")
        assert await received(client, 1) == [("well", b"1", 0, False)]


@pytest.mark.long
def test_memory_stays_under_150_mb_with_wide_subscribers_that_stall_and_leave(broker):
    flood = load.packet(0x30, load.text("fpstream/obs/ap1/tag") + bytes(2000)) * 1000
    with load.connect(broker.port) as publisher:
        for _ in range(3):
            stalled = [raw_subscriber(broker, wanted) for wanted in ("#", "fpstream/#", "+/obs/#")]
            for _ in range(100):
                publisher.sendall(flood)
            publisher.sendall(load.packet(0xC0, b""))
            assert publisher.recv(2, socket.MSG_WAITALL) == b"\xd0\0"
            assert load.memory_mb(broker._process.pid) < 150
            for subscriber in stalled:
                subscriber.close()


@pytest.mark.long
async def test_a_mute_embedded_broker_is_started_anew(tmp_path):
    async with prepared(tmp_path) as site:
        await site.start()
        (pid,) = [pid for pid, line in children_of(site.daemon.process.pid).items() if "service.broker" in line]
        os.kill(pid, signal.SIGSTOP)
        await site.until(lambda: "starting it anew" in site.daemon.log_file.read_text(), PATIENCE_S)
        await new_fixes(site)
