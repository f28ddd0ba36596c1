"""A map as bytes: NumPy's .npz, with the header as JSON and the cells as structured arrays."""

import io
import zipfile
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.lib.recfunctions import require_fields

from fpstream.kinds import KINDS
from fpstream.kinds.paths import Path
from fpstream.model.building import USUAL_STOREY_M
from fpstream.model.errors import MapError
from fpstream.model.numeric import dtype_of
from fpstream.model.site import Site
from fpstream.radiomap import format_1
from fpstream.radiomap.cells import Cells, Hearing, Layer, Reach
from fpstream.radiomap.echoes import Antenna, Echoes, Image
from fpstream.radiomap.header import Header
from fpstream.radiomap.map import RadioMap

FORMAT = 4  # 3 had no heights, bare layers or delays, and 2 no echoes either
DELAY = "delay_"
_DTYPES = {
    "reaches": dtype_of(Reach),
    "layers": dtype_of(Layer),
    "hearing": dtype_of(Hearing),
    "paths": dtype_of(Path),
    "log_prior": np.dtype(np.float32),
    "support": np.dtype(np.float32),
    "antennas": dtype_of(Antenna),
    "elements": np.dtype(np.float32),
    "images": dtype_of(Image),
    "shares": np.dtype(np.float32),
}
NPZ_DAMAGE = (OSError, ValueError, TypeError, LookupError, EOFError, zipfile.BadZipFile, msgspec.MsgspecError)


def encode_map(radio_map: RadioMap) -> bytes:
    header = msgspec.json.encode(msgspec.to_builtins(radio_map.header) | {"format": FORMAT})
    delays = {DELAY + name: table for name, table in radio_map.delays._asdict().items()}
    buffer = io.BytesIO()
    np.savez(
        buffer,
        header=np.frombuffer(header, np.uint8),
        **radio_map.cells._asdict(),
        **radio_map.echoes._asdict(),
        **delays,
    )
    return buffer.getvalue()


def decode_map(data: bytes) -> RadioMap:
    """Of this format or any earlier one."""
    try:
        with np.load(io.BytesIO(data)) as arrays:
            header = msgspec.json.decode(arrays["header"].tobytes())
            if not (read := {1: format_1.read, 2: _read, 3: _read, FORMAT: _read}.get(header["format"])):
                raise MapError(f"the stored map has format {header['format']}, and this release reads up to {FORMAT}")
            radio_map = read(header if "heights" in header else header | {"heights": _usual_heights(header)}, arrays)
    except NPZ_DAMAGE as error:
        raise MapError(f"the stored map is damaged: {error}") from None
    radio_map.validate()
    return radio_map.for_kinds([kind.name for kind in KINDS])


def _usual_heights(header: dict[str, Any]) -> dict[str, Any]:
    """Such a map has no viewpoints either, so that its fixes never depend on these."""
    floors = (header.get("grid") or header["lattice"])["floors"]
    return {
        "plane_m": Site(()).device_height_m,
        "elevations_m": [USUAL_STOREY_M * n for n in floors],
        "storeys": floors,
    }


def _read(header: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> RadioMap:
    def table(name: str, prefix: str = "") -> np.ndarray:
        """The view restores the very dtype that the hot loops were compiled for."""
        stored = arrays[prefix + name]
        if name == "layers" and header["format"] < 4:
            stored = require_fields(stored, dtype_of(Layer))
        return stored.astype(_DTYPES[name], "C", casting="equiv", copy=False).view(_DTYPES[name])

    def echoes(prefix: str, since: int) -> Echoes:
        if header["format"] < since:
            return Echoes.none(len(header["ap_ids"]))
        return Echoes(*(table(name, prefix) for name in Echoes._fields))

    return RadioMap(msgspec.convert(header, Header), Cells(*map(table, Cells._fields)), echoes("", 3), echoes(DELAY, 4))
