"""The embedded broker: iotcore's rumqttd in a child process, on loopback only."""

import tempfile
from pathlib import Path

import iotcore

from fpstream.model.errors import FpstreamError

# A packet past the payload limit closes its publisher's connection, so the broker admits more than the daemon does.
CONFIG = """\
id = 0
[router]
max_connections = 1000
max_outgoing_packet_count = 200
max_segment_size = 16777216
max_segment_count = 4
[v4.1]
name = "v4"
listen = "127.0.0.1:{port}"
next_connection_delay_ms = 1
[v4.1.connections]
connection_timeout_ms = 60000
max_payload_size = {payload}
max_inflight_count = 100
dynamic_filters = true
"""


class EmbeddedBroker:
    """The child ends by itself when this process does, however it does."""

    def __init__(self) -> None:
        self._broker: iotcore.Broker | None = None
        self._settings: tuple[int, int] | None = None

    def ensure(self, port: int, payload_bytes: int) -> None:
        """Start it, unless it is running with these settings. Blocks until it listens."""
        if self._broker and self._broker.is_running and self._settings == (port, payload_bytes):
            return
        self.stop()
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "broker.toml")).write_text(CONFIG.format(port=port, payload=2 * payload_bytes))
            try:
                self._broker = iotcore.Broker(config_path=str(path)).start()
            except (OSError, RuntimeError) as error:
                fix = f'If a broker is there, set [mqtt] url = "mqtt://127.0.0.1:{port}"; else set [mqtt] embedded_port'
                raise FpstreamError(f"the embedded broker cannot listen on port {port} ({error}). {fix}.") from None
        self._settings = port, payload_bytes

    def stop(self) -> None:
        if self._broker:
            self._broker.stop()
        self._broker = None
