"""What worker 0 and the other workers send each other."""

from typing import Annotated

from msgspec import Meta, Struct

from fpstream.model.fixes import Fix
from fpstream.model.site import Id
from fpstream.wire.payloads import Parser
from fpstream.wire.raw import RawReading
from fpstream.wire.survey import Mark

ASK_S = 2.0  # between a worker's Wants
WATCH_S, DIGEST_S = 1.0, 0.1  # between Watches, and between Digests
DIGEST_FIXES = 1000  # keeps one well under 1 MiB
MAX_WATCHED = 17  # devices


class Relayed(Struct):
    """One scan that a worker collected for a mark."""

    mark: Mark
    readings: dict[str, RawReading]


class Want(Struct):
    has: int  # the version of its map


class Watch(Struct):
    """Worker 0 wants Digests."""

    devices: Annotated[list[str], Meta(max_length=MAX_WATCHED)]  # that somebody has chosen on the page; "" for none


class Sighted(Struct, array_like=True):
    """One value that an AP has measured of a watched device."""

    device: str
    ap: int
    kind: int
    value: float


class Digest(Struct, omit_defaults=True):
    """What a worker has had since its last one."""

    fixes: Annotated[list[Fix], Meta(max_length=DIGEST_FIXES)] = []  # each device's latest
    sighted: list[Sighted] = []
    heard: list[Id] = []  # devices, while there is no map


parse_relayed, parse_want, parse_watch, parse_digest = Parser(Relayed), Parser(Want), Parser(Watch), Parser(Digest)
