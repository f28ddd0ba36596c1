import json
import math
from types import SimpleNamespace

import msgpack
import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fpsim import hall
from fpsim.scene import Array
from fpstream.kinds import KINDS, RSSI
from fpstream.model.errors import BadMessageError
from fpstream.model.observations import Observation
from fpstream.model.site import Origin
from fpstream.pipeline.results import Results
from fpstream.service.outputs.homeassistant import HomeAssistantFeed
from fpstream.wire import mapchunks
from fpstream.wire.readings import ReadingDecoder, size_of
from fpstream.wire.survey import SampleChecker, id_in, parse_mark, parse_sample
from rig import Rig, config_of

CONFIG = config_of(hall(), "[espresense]\n[silabs]")
IQ = (np.arange(16) + 1j * np.arange(16, 0, -1)).astype("<c8").reshape(8, 2)

scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**63), 2**64 - 1),
    st.floats(),
    st.floats(-100, 0),
    st.text(max_size=5),
    st.binary(max_size=8),
)
anything = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=6,
)
pairs = st.lists(scalars, min_size=2, max_size=2)
readings = st.fixed_dictionaries(
    {},
    optional={
        "rssi": st.floats(-100, 0) | anything,
        "aoa": st.floats(-90, 90) | anything,
        "elevation": scalars,
        "seq": scalars,
        "iq": st.binary(min_size=128, max_size=128) | scalars,
        "shape": st.just([8, 2]) | pairs,
    },
)
batches = st.fixed_dictionaries(
    {"devices": st.just(["a", "b"]) | pairs},
    optional={
        "rssi": pairs,
        "aoa": pairs,
        "seq": pairs,
        "iq": st.binary(min_size=128, max_size=128),
        "shape": st.just([2, 8, 1]) | anything,
    },
)


def decode(topic, body, config=CONFIG):
    faults = []
    payload = body if isinstance(body, bytes) else msgpack.packb(body)
    batch = ReadingDecoder(config, lambda ap, error: faults.append(str(error)))(topic, payload, 0.0)
    return batch, faults


def held(batch):
    """Each reading's device, seq and values by kind."""
    return [(r.device, r.seq, {KINDS[o.kind].name: o.value for o in r.observations}) for r in batch.readings]


def test_json_and_msgpack_mean_the_same_and_unknown_fields_are_ignored():
    body = {"rssi": -60, "aoa": 12.5, "seq": 7, "t": "any clock", "battery": {"volts": [3]}}
    for payload in (body, json.dumps(body).encode()):
        batch, faults = decode("fpstream/obs/ap2/cart-7", payload)
        assert (batch.ap, held(batch), faults) == (1, [("cart-7", 7, {"rssi": -60, "aoa": 12.5})], [])


def test_an_observation_has_the_time_that_it_arrived_and_snapshots_override_the_aps_own_angles():
    decoder, iq = ReadingDecoder(CONFIG, print), {"iq": IQ.tobytes()}
    single = msgpack.packb(iq | {"shape": [8, 2], "rssi": -60, "aoa": 5})
    many = msgpack.packb(iq | {"shape": [1, 8, 2], "devices": ["a"], "rssi": [-60], "aoa": [5]})
    for batch in (decoder("fpstream/obs/ap2/a", single, 12.5), decoder("fpstream/obs/ap2", many, 12.5)):
        assert batch.readings[0].observations == [Observation(ap=1, kind=RSSI.number, value=-60)]


def test_both_sample_formats_are_row_major_with_i_then_q():
    for form, data in (("cf32_le", IQ.tobytes()), ("ci16_le", IQ.view("<f4").astype("<i2").tobytes())):
        np.testing.assert_array_equal(
            decode("fpstream/obs/ap1/a", {"iq": data, "shape": [8, 2], "format": form})[0].snapshots[0], IQ
        )


@pytest.mark.parametrize(
    ("topic", "body", "cause"),
    [
        ("ap1/a", {"rssi": 100}, "rssi"),
        ("ap1/a", {"rssi": math.nan}, "rssi"),
        ("ap1/a", {"seq": 1}, "needs rssi, aoa, range, beams or iq"),
        ("ap1/a", {"iq": IQ.tobytes()}, "needs a shape"),
        ("ap1/a", {"iq": IQ.tobytes(), "shape": [8, 3]}, "128 bytes"),
        ("ap1/a", {"iq": IQ.tobytes(), "shape": [4, 4]}, "the array of ap1 has 8"),
        ("ap1/a", {"iq": b"", "shape": [8, 10**9]}, "limit"),
        ("ap1/a", b"\x81\xa1x" + b"\x91" * 3_000_000 + b"\x01", "nested"),
        ("ap1/a", b'{"x":' + b"[" * 3_000_000, "nested"),
        ("ap1/a", b"x" * (5 << 20), "payload_bytes"),
        ("ap1/a", b"\xff\x00", "neither"),
        ("ap1/a b", {"rssi": -60}, "device id"),
        ("ap9/a", {"rssi": -60}, "an AP of the config"),
        ("ap1", {"devices": ["a"], "rssi": [-60, -61]}, "2 entries for 1 devices"),
        ("ap1", {"devices": ["a"] * 10_001}, "10000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_message_is_dropped_with_its_cause(topic, body, cause):
    batch, faults = decode(f"fpstream/obs/{topic}", body)
    assert batch is None
    assert cause in faults[0]


def test_a_bad_entry_does_not_harm_its_neighbours_in_a_batch():
    devices, rssi = ["a", "b", "c/#", "d", 5, "f", "g"], [-60, "loud", -62, math.inf, -64, None, -66]
    batch, faults = decode("fpstream/obs/ap1", {"devices": devices, "rssi": rssi})
    assert (held(batch), len(faults)) == ([("a", None, {"rssi": -60}), ("g", None, {"rssi": -66})], 5)


def test_an_empty_batch_is_a_heartbeat_and_a_batch_of_1000_is_admitted():
    assert decode("fpstream/obs/ap1", {"devices": []})[0].readings == []
    body = {
        "devices": [f"d{n}" for n in range(1000)],
        "iq": np.ones((1000, 8, 32), "<c8").tobytes(),
        "shape": [1000, 8, 32],
    }
    assert (
        len(decode("fpstream/obs/ap1", body)[0].snapshots) == size_of("fpstream/obs/ap1", msgpack.packb(body)) == 1000
    )


@given(
    st.lists(st.tuples(st.just("obs/ap1/a"), readings | anything) | st.tuples(st.just("obs/ap2"), batches), max_size=8)
)
def test_no_message_crashes_the_pipeline_or_puts_nan_in_a_fix(surveyed_hall, messages):
    for fix in surveyed_hall.fresh().feed([(topic, msgpack.packb(body)) for topic, body in messages]).fixes:
        assert np.isfinite([fix.x, fix.y, fix.vx, fix.vy, fix.r95_m, fix.crlb_m or 0]).all()
        assert np.linalg.eigvalsh(fix.cov).min() > 0


def test_mutated_messages_are_decoded_or_refused_by_name():
    reading, rng, outcomes = (
        {"rssi": -60.0, "aoa": 3, "iq": IQ.tobytes(), "shape": [8, 2]},
        np.random.default_rng(0),
        set(),
    )
    sample = {"id": "s", "x": 1, "y": 2.5, "session": "é", "readings": {"ap1": reading}}
    mark, batch = {"id": "m", "device": "d", "x": 1, "y": 2}, {"devices": ["a", "b"], "rssi": [-1, -2.5], "seq": [1, 2]}
    seeds = [
        *map(msgpack.packb, (reading, sample, mark, batch)),
        *(json.dumps(body).encode() for body in (mark, batch)),
    ]
    decoder = ReadingDecoder(CONFIG, lambda ap, error: outcomes.add(error.kind))
    for _ in range(6000):
        payload = bytearray(seeds[rng.integers(len(seeds))])
        for at in rng.integers(0, len(payload), rng.integers(1, 4)):
            payload[at : at + rng.integers(0, 3)] = rng.bytes(rng.integers(0, 3))
        for topic in ("fpstream/obs/ap1/a", "fpstream/obs/ap1", "silabs/aoa/angle/ap1/a"):
            decoder(topic, bytes(payload), 0.0)
        for parse in (parse_mark, lambda data: SampleChecker(CONFIG.site)(parse_sample(data)), id_in):
            try:
                msgspec.json.encode(parse(bytes(payload)))
            except BadMessageError as error:
                msgspec.json.encode(str(error))
    assert outcomes >= {"encoding", "field", "shape"}


@given(
    st.fixed_dictionaries(
        {
            "id": st.just("s"),
            "x": st.floats(0, 40) | scalars,
            "y": st.just(1),
            "readings": st.fixed_dictionaries({"ap1": readings}),
        }
    )
)
def test_only_sound_samples_pass_into_the_survey(body):
    try:
        sample = SampleChecker(CONFIG.site)(parse_sample(msgpack.packb(body)))
    except BadMessageError:
        assert id_in(msgpack.packb(body)) == "s"
    else:
        reading = sample.readings["ap1"]
        assert -1 <= sample.x <= 31
        assert np.isfinite([reading.rssi or 0, reading.aoa or 0, *np.frombuffer(reading.iq or b"", "<f4")]).all()


def test_espresense_rooms_are_aps_and_odd_ids_become_safe_ones():
    batch, _ = decode("espresense/devices/irk:0a1b/ap3", b'{"id":"irk:0a1b","rssi@1m":-65,"rssi":-78.4,"distance":2.7}')
    assert (batch.ap, held(batch)) == (2, [("irk:0a1b", None, {"rssi": -78.4})])
    names = {
        decode(f"espresense/devices/{name}/ap1", b'{"rssi":-70}')[0].readings[0].device
        for name in ("my phone", "my.phone")
    }
    assert len(names) == 2
    assert all(name.startswith("my_phone-") for name in names)


@pytest.mark.parametrize(("facing", "sign"), [("down", -1), ("up", 1)])
def test_silicon_labs_angles_are_turned_into_the_aps_frame(facing, sign):
    report = b'{"azimuth":-49.86,"azimuth_stdev":4.61,"elevation":17.5,"distance":0.04,"sequence":9}'
    batch, _ = decode("silabs/aoa/angle/ap1/ble-pd-6C5CB1", report, config_of(hall(), f'[silabs]\nfacing = "{facing}"'))
    assert held(batch) == [("ble-pd-6C5CB1", 9, {"aoa": -49.86 * sign, "elevation": 17.5 * sign})]
    assert batch.readings[0].observations[0].variance == pytest.approx(4.61**2)


@given(st.randoms(), st.integers(0, 3 * mapchunks.CHUNK_BYTES))
def test_a_map_is_joined_once_from_chunks_in_any_order_after_an_older_one(random, size):
    data, joiner = np.random.default_rng(size).bytes(size), mapchunks.Joiner()
    chunks = mapchunks.split(8, data)
    random.shuffle(chunks)
    stale = mapchunks.split(7, bytes(4 * mapchunks.CHUNK_BYTES))[1:]
    assert [*filter(None, map(joiner.add, stale + chunks + chunks))] == [(8, data)]


def test_a_batch_that_would_stall_the_loop_is_refused_and_one_within_the_limit_is_not():
    scene = hall(blockers=0)
    scene = msgspec.structs.replace(scene, aps=(msgspec.structs.replace(scene.aps[0], array=Array("uca", 256)),))
    rig = Rig.surveyed(scene, 0)

    def batch(devices):
        iq = np.random.default_rng(0).normal(size=(devices, 256, 2)).astype("<f4").tobytes()
        body = {"devices": [f"d{n}" for n in range(devices)], "iq": iq, "shape": [devices, 256, 1]}
        return [("obs/ap1", msgpack.packb(body))]

    assert (len(rig.feed(batch(2000)).fixes), len(rig.feed(batch(3)).fixes)) == (0, 3)
    assert "this AP's array allows 6" in rig.replayer.first_bad
    assert rig.pipeline.intake.heaviness > 100  # so that a turn takes only a few single readings


def test_home_assistant_gets_chosen_devices_at_a_limited_rate_with_their_latitude(surveyed_hall):
    rig, sent = surveyed_hall.fresh('[home_assistant]\ndevices = ["tag1"]\nmin_interval_s = 2', devices=2), []
    table = msgspec.structs.replace(rig.config.site_table, origin=Origin(60.0, 10.0, 90.0))
    config = msgspec.structs.replace(rig.config, site_table=table)
    rig.pipeline.configure(config.pipeline)
    link = SimpleNamespace(publish=lambda topic, payload, retain: sent.append((topic, payload, retain)))
    feed = HomeAssistantFeed(config, config.home_assistant, link, rig.pipeline, "fpstream/status")
    for _ in range(25):
        feed(Results([], [], fixes=rig.walk(0.2).fixes), rig.world.time_s)
    feed(Results(list(rig.pipeline.devices), []), rig.world.time_s)
    assert all(is_retained for _, _, is_retained in sent)
    assert [payload for topic, payload, _ in sent if topic.endswith("/state")] == [b"home"] * 3 + [b"not_home"]
    first = json.loads(sent[0][1])  # +x points north, where a degree is 111,412 m; one of longitude is 55,800 m
    assert (first["latitude"] - 60) * 111_412 == pytest.approx(first["x"], abs=0.01)
    assert (first["longitude"] - 10) * 55_800 == pytest.approx(-first["y"], abs=0.01)


def test_ranges_sweeps_and_own_deviations_mean_the_same_singly_and_in_a_batch():
    body = {"range": 7.5, "range_sd": 0.5, "beams": [12.5, None, 21.0]}
    single, _ = decode("fpstream/obs/ap1/a", body)
    many, _ = decode("fpstream/obs/ap1", {"devices": ["a"]} | {name: [value] for name, value in body.items()})
    for batch in (single, many):
        found = [(KINDS[o.kind].name, o.sector, o.value, o.variance) for o in batch.readings[0].observations]
        assert found == [("range", 0, 7.5, 0.25), ("beams", 0, 12.5, 0), ("beams", 2, 21.0, 0)]


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"range": 1e9}, "range"),
        ({"range": 5, "range_sd": -1}, "range_sd"),
        ({"beams": [1.0] * 257}, "beams"),
        ({"beams": [1.0, "loud"]}, "beams"),
        ({"iq": IQ.tobytes(), "shape": [8, 2], "tone_spacing_hz": -5}, "tone_spacing_hz"),
    ],
)
def test_a_bad_range_sweep_or_spacing_is_named(body, field):
    batch, faults = decode("fpstream/obs/ap1/a", body)
    assert not batch or not batch.readings
    assert field in faults[0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"seconds": 0}, "seconds must be above 0"),
        ({"z": -1}, "z must be at least 0"),
        ({"device": "tag 1"}, "device must be 1 to 64 letters, digits, '_', ':' or '-'"),
        ({"x": "1"}, "x must be a number, not text in quotes"),
    ],
)
def test_a_bad_field_is_named_in_plain_words(change, cause):
    with pytest.raises(BadMessageError) as refusal:
        parse_mark(msgpack.packb({"id": "m", "device": "d", "x": 1, "y": 1} | change))
    assert str(refusal.value) == cause
