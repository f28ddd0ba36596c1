"""Recorded traffic: a stream of msgpack values, first a header and then [time, topic, payload] for each message."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import msgpack
import msgspec

from fpstream.model.errors import FpstreamError

FORMAT = 1


class Header(msgspec.Struct):
    fpstream_recording: int
    prefix: str


def write_header(file: BinaryIO, prefix: str) -> None:
    file.write(msgspec.msgpack.encode(Header(FORMAT, prefix)))


def write_message(file: BinaryIO, time_s: float, topic: str, payload: bytes) -> None:
    file.write(msgspec.msgpack.encode((time_s, topic, payload)))


def read_messages(path: Path, prefix: str) -> Iterator[tuple[float, str, bytes]]:
    """With topics moved under `prefix`. A recording that was cut short gives what it holds."""
    try:
        with path.open("rb", buffering=0) as file:  # a buffer would wait for a pipe to fill it
            values = msgpack.Unpacker(file)
            header = msgspec.convert(next(values, None), Header)
            if header.fpstream_recording > FORMAT:
                raise FpstreamError(f"{path}: recorded by a newer fpstream. Upgrade this one.")
            for value in values:
                time_s, topic, payload = msgspec.convert(value, tuple[float, str, bytes])
                own = topic.startswith(f"{header.prefix}/")
                yield time_s, prefix + topic.removeprefix(header.prefix) if own else topic, payload
    except OSError as error:
        raise FpstreamError(f"{path}: cannot be read: {error.strerror}.") from None
    except (ValueError, msgpack.UnpackException, msgspec.ValidationError):
        raise FpstreamError(f"{path}: damaged, or not made by `fpstream record`.") from None
