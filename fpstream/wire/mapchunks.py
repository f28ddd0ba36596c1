"""A map in pieces that fit any broker's payload limit, for the workers that do not own the survey."""

import zlib
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from fpstream.model.errors import MapError
from fpstream.wire.payloads import Parser

CHUNK_BYTES = 512 << 10  # NATS admits 1 MiB, and stores retained messages as base64
MAX_CHUNKS = 2048


class Chunk(Struct):
    version: Annotated[int, Meta(ge=0)]
    checksum: int
    index: Annotated[int, Meta(ge=0, lt=MAX_CHUNKS)]
    count: Annotated[int, Meta(ge=1, le=MAX_CHUNKS)]
    data: Annotated[bytes, Meta(max_length=CHUNK_BYTES)]


_parse = Parser(Chunk)


def split(version: int, data: bytes) -> list[bytes]:
    starts, checksum = range(0, len(data) or 1, CHUNK_BYTES), zlib.crc32(data)
    chunks = (Chunk(version, checksum, n, len(starts), data[at : at + CHUNK_BYTES]) for n, at in enumerate(starts))
    return [msgspec.msgpack.encode(chunk) for chunk in chunks]


class Joiner:
    """Chunks arrive in any order, and those of an older map may still be retained on the broker."""

    def __init__(self) -> None:
        self._chunks: dict[int, Chunk] = {}
        self._done: tuple[int, int] | None = None

    def add(self, payload: bytes) -> tuple[int, bytes] | None:
        """The version and the data, when this chunk completes a map other than the last one."""
        chunk = _parse(payload)
        if (key := (chunk.version, chunk.checksum)) == self._done:
            return None
        self._chunks[chunk.index] = chunk
        parts = [self._chunks.get(n) for n in range(chunk.count)]
        if not all(part and (part.version, part.checksum) == key for part in parts):
            return None
        data, self._chunks = b"".join(part.data for part in parts if part), {}
        if zlib.crc32(data) != chunk.checksum:
            raise MapError(f"map {chunk.version} arrived damaged")
        self._done = key
        return chunk.version, data
