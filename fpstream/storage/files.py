"""Reading the files that people write, and writing files that only their owner can read."""

import gzip
import os
import zlib
from pathlib import Path
from typing import BinaryIO

import msgspec
from bs4.dammit import UnicodeDammit
from msgspec.structs import replace

from fpstream.config.schema import Config, is_loopback, parse_config
from fpstream.model.errors import ConfigError, FpstreamError

MIN_TOKEN = 16
MAX_CONFIG_BYTES = 8 << 20  # 10,000 APs take about 2 MB


def read_text(path: Path, limit_bytes: int, error: type[FpstreamError]) -> str:
    try:
        with path.open("rb") as file:
            data = (gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file).read(limit_bytes + 1)
    except (OSError, EOFError, zlib.error) as cause:
        raise error(f"{path}: cannot be read: {getattr(cause, 'strerror', None) or cause}.") from None
    if len(data) > limit_bytes:
        raise error(f"{path}: larger than the limit of {limit_bytes >> 20} MiB. Split it.")
    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup if data else ""
    if text is None or data.startswith(b"PK\x03\x04"):
        raise error(f"{path}: not a text file. Save it as UTF-8 text, or as CSV from a spreadsheet.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def load_config(path: Path) -> Config:
    """The config, with its relative paths resolved from its own folder."""
    config = parse_config(read_text(path, MAX_CONFIG_BYTES, ConfigError), str(path))

    def resolved(table: msgspec.Struct, *keys: str) -> msgspec.Struct:
        named = {key: name for key in keys if (name := getattr(table, key))}
        return replace(table, **{key: str(path.absolute().parent / name) for key, name in named.items()})

    return replace(
        config,
        storage=resolved(config.storage, "dir"),
        mqtt=resolved(config.mqtt, "password_file", "ca_file", "cert_file", "key_file"),
        http=resolved(config.http, "token_file"),
        plans=tuple(resolved(plan, "image") for plan in config.plans),
    )


def read_secret(file: str | None, variable: str, credential: str) -> str | None:
    """From the configured file, else the environment, else the systemd credential of that name."""
    if not file and (value := os.environ.get(variable)):
        return value
    folder = os.environ.get("CREDENTIALS_DIRECTORY")
    path = Path(file) if file else Path(folder, credential) if folder else None
    if not path or not (file or path.exists()):
        return None
    if not (secret := read_text(path, 1 << 20, ConfigError).strip("\n")):
        raise ConfigError(f"{path}: the file is empty. Write the secret into it.")
    return secret


def token_of(config: Config) -> str | None:
    token = read_secret(config.http.token_file, "FPSTREAM_HTTP_TOKEN", "http-token")
    if token is None and not is_loopback(config.http.address[0]):
        raise ConfigError(
            "http listen is not on loopback, and positions are private. Add token_file, or use 127.0.0.1."
        )
    if token is not None and len(token) < MIN_TOKEN:
        raise ConfigError(f"the HTTP token is too short to be safe. Use {MIN_TOKEN} characters or more.")
    return token


def create_private(path: Path, *, exclusive: bool = False) -> BinaryIO:
    flags = os.O_WRONLY | os.O_CREAT | (os.O_EXCL if exclusive else os.O_TRUNC)
    return os.fdopen(os.open(path, flags, 0o600), "wb")


def write_durably(path: Path, data: bytes) -> None:
    """The file is whole and on disk when this returns, and absent or as before if it does not."""
    partial = path.with_suffix(".partial")
    try:
        with create_private(partial) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
