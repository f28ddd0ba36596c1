"""What every incoming payload shares: msgpack or JSON in, a typed record or a named fault out."""

import re
from typing import Annotated, Generic, Literal, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Struct

from fpstream.model import limits
from fpstream.model.errors import BadMessageError
from fpstream.model.numeric import Complex
from fpstream.model.site import AccessPoint, Degrees

T = TypeVar("T")

Rssi = Annotated[float, Meta(ge=limits.RSSI_MIN_DBM, le=limits.RSSI_MAX_DBM)]
Elevation = Annotated[float, Meta(ge=-90, le=90)]
Size = Annotated[int, Meta(ge=0, lt=1 << 31)]
Format = Literal["cf32_le", "ci16_le"]

is_id = re.compile(limits.ID_PATTERN).fullmatch
MSGPACK_MAP = frozenset([*range(0x80, 0x90), 0xDE, 0xDF])


class Reading(Struct, gc=False, omit_defaults=True):
    """What one AP measured, as it is sent and as the survey stores it."""

    rssi: Rssi | None = None
    aoa: Degrees | None = None
    elevation: Elevation | None = None
    iq: bytes | None = None
    shape: tuple[Size, Size] | None = None
    format: Format = "cf32_le"

    def __post_init__(self) -> None:
        if self.rssi is None and self.aoa is None and self.iq is None:
            raise ValueError("a reading needs rssi, aoa or iq")


class Parser(Generic[T]):
    def __init__(self, record: type[T]) -> None:
        self._msgpack, self._json = msgspec.msgpack.Decoder(record), msgspec.json.Decoder(record)

    def __call__(self, payload: bytes) -> T:
        try:
            return (self._msgpack if payload and payload[0] in MSGPACK_MAP else self._json).decode(payload)
        except msgspec.ValidationError as error:
            raise BadMessageError("field", str(error)[:200]) from None
        except (ValueError, TypeError, OverflowError, msgspec.DecodeError) as error:
            raise BadMessageError("encoding", f"neither a msgpack map nor a JSON object: {str(error)[:200]}") from None
        except RecursionError:
            raise BadMessageError("limit", "the payload is nested too deeply") from None


def snapshots_of(iq: bytes, shape: tuple[int, ...] | None, form: Format, devices: int = 1) -> Complex:
    """(devices, elements, snapshots). `shape` is the last two."""
    if not shape:
        raise BadMessageError("shape", "iq needs a shape")
    elements, count = shape
    if not (1 <= elements <= limits.MAX_ELEMENTS and 1 <= count <= limits.MAX_SNAPSHOTS):
        most = f"{limits.MAX_ELEMENTS} elements and {limits.MAX_SNAPSHOTS} snapshots"
        raise BadMessageError("limit", f"shape {list(shape)} is empty or past the limit of {most}")
    if len(iq) != (needed := devices * elements * count * (8 if form == "cf32_le" else 4)):
        raise BadMessageError("shape", f"iq has {len(iq)} bytes, and its shape in {form} needs {needed}")
    if form == "ci16_le":
        return np.frombuffer(iq, "<i2").astype(np.float32).view(np.complex64).reshape(devices, elements, count)
    return np.ndarray((devices, elements, count), np.complex64, iq)


def check_elements(ap: AccessPoint, elements: int) -> None:
    if ap.array and ap.array.size != elements:
        raise BadMessageError("shape", f"iq has {elements} elements, and the array of {ap.id} has {ap.array.size}")


def no_array(ap: AccessPoint) -> BadMessageError:
    return BadMessageError("shape", f"iq cannot be used, because {ap.id} has no array in the config")
