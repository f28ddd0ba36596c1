"""The broker's password and the HTTP token."""

import os
from pathlib import Path

from fpstream.config.schema import Config, is_loopback
from fpstream.model.errors import ConfigError
from fpstream.storage.text import read_bytes

MIN_TOKEN = 16  # characters: too many to guess over a network
MAX_SECRET_BYTES = 1 << 20


def read_secret(file: str | None, variable: str, credential: str) -> str | None:
    """From the configured file, else the environment, else the systemd credential of that name."""
    if not file and (value := os.environ.get(variable)):
        return value
    folder = os.environ.get("CREDENTIALS_DIRECTORY")
    path = Path(file) if file else Path(folder, credential) if folder else None
    if not path or not (file or path.exists()):
        return None
    try:  # no other encoding is tried: a wrong guess would be a wrong secret, with no sign of why
        secret = read_bytes(path, MAX_SECRET_BYTES, ConfigError).decode("utf-8-sig").strip("\r\n")
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: not UTF-8 text. Save the secret as UTF-8.") from None
    if not secret:
        raise ConfigError(f"{path}: the file is empty. Write the secret into it.")
    return secret


def token_of(config: Config) -> str | None:
    token = read_secret(config.http.token_file, "FPSTREAM_HTTP_TOKEN", "http-token")
    host, _ = config.http.address
    if token is None and not is_loopback(host):
        raise ConfigError(
            "http listen is not on loopback, and positions are private. Add token_file, or use 127.0.0.1."
        )
    if token is not None and len(token) < MIN_TOKEN:
        raise ConfigError(f"the HTTP token is too short to be safe. Use {MIN_TOKEN} characters or more.")
    return token
