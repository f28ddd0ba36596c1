"""Readings as a Python caller has them: dicts with the fields of the protocol, and NumPy's numbers."""

import difflib
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from fpstream.model.errors import BadMessageError, InputWarning
from fpstream.model.observations import Observation, Scans
from fpstream.model.wording import in_plain_words
from fpstream.wire.raw import FIELD_TYPES, RawReading, fields_of

Readings = dict[str, dict[str, Any]]  # by AP
FIELDS = *RawReading.__struct_fields__, "t", "seq"
ALIKE = 0.75  # a name this much like a field's is a slip of the hand


def raw_of(ap: str, fields: Mapping[str, Any]) -> RawReading | None:
    """NaN means "not measured", as in a table. None if that leaves nothing."""
    for name in fields.keys() - FIELDS:
        if meant := difflib.get_close_matches(str(name).lower(), FIELDS, 1, ALIKE):
            raise BadMessageError("field", f"the reading of {ap} has {name!r}. Did you mean {meant[0]!r}?")
        warnings.warn(f"ignoring the field {name!r}.", InputWarning, stacklevel=4)
    try:
        plain = {name: _plain(value) for name, value in fields.items() if name in FIELDS and name != "iq"}
        if (iq := fields.get("iq")) is not None:
            plain |= _snapshots(iq)
        given = [plain[name] for name in (*FIELD_TYPES, "iq") if name in plain]
        if given and all(
            value is None or (isinstance(value, list) and not any(its is not None for its in value)) for value in given
        ):
            return None
        return msgspec.convert(plain, RawReading, builtin_types=[bytes])
    except (TypeError, ValueError, msgspec.ValidationError) as error:
        raise BadMessageError("field", f"the reading of {ap}: {in_plain_words(str(error))}") from None


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    return None if isinstance(value, float) and math.isnan(value) else value


def _snapshots(iq: Any) -> dict[str, Any]:
    if isinstance(iq, bytes | bytearray | memoryview):
        return {"iq": bytes(iq)}
    if (snapshots := np.asarray(iq, "<c8")).ndim != 2:
        raise ValueError(f"iq has the shape {snapshots.shape}. Give (elements, snapshots)")
    return {"iq": snapshots.tobytes(), "shape": snapshots.shape, "format": "cf32_le"}


def readings_of(scans: Scans, ap_ids: Sequence[str]) -> Iterator[Readings]:
    scans = scans.keep(~np.isnan(scans.value))
    for first, end in pairwise(scans.start.tolist()):
        by_ap = groupby(Observation.rows(scans.observations[first:end]), attrgetter("ap"))
        yield {ap_ids[ap]: fields_of(its) for ap, its in by_ap}
