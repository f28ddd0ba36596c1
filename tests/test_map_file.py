import io

import msgspec
import numpy as np
import pytest

from fpstream.kinds import AOA, RSSI
from fpstream.model.errors import MapError
from fpstream.radiomap.echoes import Echoes
from fpstream.radiomap.file import decode_map, encode_map
from rig import Rig


def rewritten(data, change):
    arrays = dict(np.load(io.BytesIO(data)))
    header = msgspec.json.decode(arrays["header"].tobytes())
    change(header, arrays)
    np.savez(buffer := io.BytesIO(), **arrays | {"header": np.frombuffer(msgspec.json.encode(header), np.uint8)})
    return buffer.getvalue()


def test_a_map_survives_storage_with_the_types_that_the_hot_loops_were_compiled_for(surveyed_hall):
    again = decode_map(encode_map(surveyed_hall.map))
    assert again.header == surveyed_hall.map.header
    for read, written in zip(
        (*again.cells, *again.echoes), (*surveyed_hall.map.cells, *surveyed_hall.map.echoes), strict=True
    ):
        assert np.array_equal(read, written)
        assert (read.dtype.isalignedstruct, read.flags.carray) == (written.dtype.isalignedstruct, True)


def test_a_damaged_map_is_refused(surveyed_hall):
    data = encode_map(surveyed_hall.map)
    for damaged in (data[:-100], data[:50_000] + b"x" * 8 + data[50_008:], b"nonsense"):
        with pytest.raises(MapError, match="damaged"):
            decode_map(damaged)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda header, arrays: header.update(format=99), "format 99"),
        (lambda header, arrays: header["ap_ids"].pop(), "do not match"),
        (lambda header, arrays: arrays["reaches"]["first"].fill(10**8), "outside"),
        (lambda header, arrays: arrays["reaches"]["i"].fill(10**4), "outside"),
        (lambda header, arrays: arrays["layers"]["paths"].fill(50), "outside"),
        (lambda header, arrays: arrays["layers"]["first"].fill(-1), "outside"),
        (lambda header, arrays: arrays["paths"]["mean"].fill(np.nan), "not finite"),
        (lambda header, arrays: arrays["antennas"]["first_share"].fill(10**8), "outside"),
        (lambda header, arrays: arrays["antennas"]["images"].fill(14), "outside"),
        (lambda header, arrays: arrays["shares"].fill(0), "not positive"),
        (lambda header, arrays: arrays.update(paths=np.zeros(5)), "damaged"),
    ],
)
def test_a_map_that_compiled_code_could_not_trust_is_refused(surveyed_hall, change, cause):
    with pytest.raises(MapError, match=cause):
        decode_map(rewritten(encode_map(surveyed_hall.map), change))


def test_a_map_from_a_release_with_other_kinds_keeps_those_that_this_one_knows(surveyed_hall):
    stored = surveyed_hall.map.for_kinds(["aoa", "humidity", "rssi"])
    again = decode_map(encode_map(stored))
    for kind in (RSSI, AOA):
        assert np.array_equal(again.paths(0, 2, kind), surveyed_hall.map.paths(0, 2, kind))


def test_a_map_of_format_2_opens_with_no_echoes(surveyed_hall):
    def as_format_2(header, arrays):
        header["format"] = 2
        for name in Echoes._fields:
            del arrays[name]

    again = decode_map(rewritten(encode_map(surveyed_hall.map), as_format_2))
    assert len(again.echoes.images) == 0
    assert Rig(surveyed_hall.scene, surveyed_hall.config, again).single_fixes().errors.mean() < 0.3
