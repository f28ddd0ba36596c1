"""What it takes to log in to the broker."""

import ssl
from typing import NamedTuple

from fpstream.config.schema import Mqtt
from fpstream.model.errors import ConfigError
from fpstream.storage.secrets import read_secret


class Login(NamedTuple):
    settings: Mqtt
    password: str | None
    tls: ssl.SSLContext | None

    @classmethod
    def of(cls, settings: Mqtt) -> "Login":
        """Reads the secrets. TLS always verifies the broker's certificate and name."""
        password, tls = read_secret(settings.password_file, "FPSTREAM_MQTT_PASSWORD", "mqtt-password"), None
        if settings.tls:
            key = f"ca_file {settings.ca_file}"
            try:
                tls = ssl.create_default_context(cafile=settings.ca_file)
                if settings.cert_file:
                    key = f"cert_file {settings.cert_file} or its key"
                    tls.load_cert_chain(settings.cert_file, settings.key_file, password="")
            except OSError as error:
                raise ConfigError(f"mqtt {key}: {error.strerror}. Name a readable, unencrypted PEM file.") from None
        return cls(settings, password, tls)

    def __repr__(self) -> str:
        return "Login(…)"  # never the password
