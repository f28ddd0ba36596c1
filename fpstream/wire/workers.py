"""What the other workers send to worker 0."""

from msgspec import Struct

from fpstream.wire.payloads import Parser
from fpstream.wire.raw import RawReading
from fpstream.wire.survey import Mark

ASK_S = 2.0  # between a worker's Wants


class Relayed(Struct):
    """One scan that a worker collected for a mark."""

    mark: Mark
    readings: dict[str, RawReading]


class Want(Struct):
    has: int  # the version of its map


parse_relayed, parse_want = Parser(Relayed), Parser(Want)
