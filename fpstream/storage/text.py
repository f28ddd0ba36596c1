"""Reading the text files that people save."""

import codecs
import gzip
import math
import zlib
from pathlib import Path

import charset_normalizer

from fpstream.model.errors import FpstreamError

ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]  # the first that fits is taken: a later one hardly ever fits it
GZIP, ZIP = b"\x1f\x8b", b"PK\x03\x04"


def read_bytes(path: Path, limit_bytes: int, error: type[FpstreamError]) -> bytes:
    """Unpacked, if it is gzipped."""
    try:
        with path.open("rb") as file:
            data = (gzip.GzipFile(fileobj=file) if file.peek().startswith(GZIP) else file).read(limit_bytes + 1)
    except (OSError, EOFError, zlib.error) as cause:
        raise error(f"{path}: cannot be read: {getattr(cause, 'strerror', None) or cause}.") from None
    if len(data) > limit_bytes:
        raise error(f"{path}: larger than the limit of {limit_bytes >> 20} MiB. Split it.")
    return data


def read_text(path: Path, limit_bytes: int, error: type[FpstreamError]) -> str:
    data = read_bytes(path, limit_bytes, error)
    # The library's own ranking goes by how much the result looks like prose, which a table does not.
    allowed = ["utf_8"] if data.startswith(codecs.BOM_UTF8) else ENCODINGS
    fits = charset_normalizer.from_bytes(data, cp_isolation=allowed, threshold=math.inf, preemptive_behaviour=False)
    if not fits or data.startswith(ZIP):
        raise error(
            f"{path}: not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8 text, or as CSV from a spreadsheet."
        )
    best = min(fits, key=lambda fit: ENCODINGS.index(fit.encoding))
    if best.encoding == "cp1252" and not data.decode(errors="ignore").isascii():  # it would garble every other letter
        line = data.decode(errors="replace").partition("\ufffd")[0].count("\n") + 1
        raise error(f"{path}, line {line}: a stray byte in text that is otherwise UTF-8. Type that line again.")
    return str(best).replace("\r\n", "\n").replace("\r", "\n")
