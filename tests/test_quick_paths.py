"""The quick ways give what the plain ones would."""

import asyncio
import cmath
import math
import socket

import aiomqtt
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fpstream.direction.music import Direction
from fpstream.model.antenna import phasor
from fpstream.model.numeric import dtype_of
from fpstream.model.observations import Timing
from fpstream.service.mqtt import internals
from fpstream.service.mqtt.packets import Kind, packet, plain_publish, string
from fpstream.service.schedule import Allowance
from fpstream.service.workers.leases.holder import quota

MESSAGES = st.lists(st.tuples(st.text("aé/", min_size=1, max_size=200), st.binary(max_size=300), st.booleans()))


@given(st.floats(-300, 300))
def test_a_phasor_is_the_exponential(turns):
    assert phasor(turns) == pytest.approx(cmath.exp(1j * math.tau * turns), abs=2e-6)


@given(st.sampled_from([Timing, Direction]), st.data())
def test_records_are_packed_as_numpy_lays_them_out(record, data):
    values = {"b": st.booleans(), "i": st.integers(-(2**63), 2**63 - 1), "f": st.floats(allow_nan=False)}
    layout = dtype_of(record)
    rows = data.draw(st.lists(st.tuples(*(values[layout[name].kind] for name in layout.names))))
    assert record.array(record(*row) for row in rows).tolist() == rows
    assert record.rows(np.array(rows, layout)) == [record(*row) for row in rows]


@given(MESSAGES, st.integers(1, 700))
def test_messages_are_read_whole_however_the_stream_is_cut_and_however_small_the_buffer(messages, step):
    stream = packet(Kind.PINGRESP).join(plain_publish(to.encode(), body, retain=kept) for to, body, kept in messages)

    async def read():
        client, received = aiomqtt.Client("unused"), []
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(internals, "READ_BYTES", 16)
            reader = internals.Reader(client, lambda *message: received.append(message))
        ours, theirs = socket.socketpair()
        with ours, theirs:
            ours.setblocking(False)
            internals.paho_of(client)._sock = ours
            for first in range(0, len(stream), step):
                theirs.sendall(stream[first : first + step])
                while reader.read():
                    pass
            internals.paho_of(client)._sock = None
        return received

    assert asyncio.run(read()) == messages
    for topic, body, kept in messages:
        assert plain_publish(topic.encode(), body, retain=kept) == packet(
            Kind.PUBLISH, string(topic.encode()), body, flags=kept
        )


def test_turns_come_at_any_pace_for_a_while_and_then_at_intervals():
    turns, times_s = Allowance(0.25, 4), [100.0]
    for _ in range(8):
        turns.take_turn(times_s[-1])
        times_s.append(max(times_s[-1], turns.next_s))
    assert times_s == [100] * 5 + [100.25, 100.5, 100.75, 101]


@given(st.integers(1, 256), st.integers(1, 256))
def test_shares_are_even_and_add_up(partitions, members):
    shares = [quota(partitions, members, rank) for rank in range(members)]
    assert (sum(shares), max(shares) - min(shares) <= 1) == (partitions, True)
