"""Survey samples, marks and their acknowledgements."""

import contextlib
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from fpstream.model import limits
from fpstream.model.errors import BadMessageError
from fpstream.model.regions import why_not_credible
from fpstream.model.site import Floor, Height, Id, Metres, Site
from fpstream.wire.payloads import Parser
from fpstream.wire.raw import RawReading, check_elements, no_array, snapshots_of

Session = Annotated[str, Meta(pattern=r"\A[^\x00-\x1f\x7f-\x9f]{0,128}\Z")]
DEFAULT_SESSION = "default"


class Sample(Struct):
    id: Id
    x: Metres
    y: Metres
    readings: Annotated[dict[Id, RawReading], Meta(min_length=1, max_length=limits.MAX_APS)]
    floor: Floor = 0
    session: Session | None = None
    z: Height | None = None


class Mark(Struct, frozen=True, omit_defaults=True):
    id: Id
    device: Id
    x: Metres
    y: Metres
    floor: Floor = 0
    session: Session | None = None
    seconds: Annotated[float, Meta(gt=0, le=limits.MAX_MARK_S)] = 5.0
    cancel: bool = False
    z: Height | None = None


class Ack(Struct):
    id: str | None
    ok: bool
    error: str | None = None
    retry: bool = False
    samples: int = 0


class _Named(Struct):
    id: Annotated[str, Meta(max_length=256)]


_parse_named, parse_sample, parse_mark, parse_ack = Parser(_Named), Parser(Sample), Parser(Mark), Parser(Ack)


def id_in(payload: bytes) -> str | None:
    """The id of a message that is refused, if that much can be read."""
    with contextlib.suppress(BadMessageError):
        return _parse_named(payload).id
    return None


def check_place(site: Site, x: float, y: float, floor: int) -> None:
    if cause := why_not_credible(site, x, y, floor):
        raise BadMessageError("field", cause)


class SampleChecker:
    """Nothing enters the survey that the map could not be built from."""

    def __init__(self, site: Site) -> None:
        self._site, self._aps = site, {ap.id: ap for ap in site.aps}

    def __call__(self, sample: Sample) -> Sample:
        check_place(self._site, sample.x, sample.y, sample.floor)
        for name, reading in sample.readings.items():
            if not (ap := self._aps.get(name)):
                raise BadMessageError("field", f"{name} is not an AP of the config")
            if reading.iq is not None:
                snapshots = snapshots_of(reading.iq, reading.shape, reading.format)
                check_elements(ap, snapshots)
                if not (np.isfinite(snapshots).all() and snapshots.any()):
                    raise BadMessageError("snapshots", f"the iq of {name} is all zero, or holds NaN or infinity")
                if not ap.array and not reading.has_values:
                    raise no_array(ap)
        return sample
