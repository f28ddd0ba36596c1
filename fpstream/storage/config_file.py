"""The config, from its file."""

from pathlib import Path

import msgspec
from msgspec.structs import replace

from fpstream.config.parsing import parse_config
from fpstream.config.schema import Config
from fpstream.model.errors import ConfigError
from fpstream.storage.text import read_text

MAX_CONFIG_BYTES = 8 << 20  # 10,000 APs take about 2 MB


def load_config(path: Path) -> Config:
    """With its relative paths resolved from its own folder."""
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
