"""Runs the embedded broker as a child process, so that its work does not hold up fixes."""

import socket
import subprocess

from fpstream.model.errors import FpstreamError
from fpstream.service import children


class EmbeddedBroker:
    """The child ends by itself when this process does, however it does."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._settings: tuple[int, int] | None = None

    def ensure(self, port: int, payload_bytes: int) -> None:
        """Start it, unless it is running with these settings."""
        if self._process and self._process.poll() is None and self._settings == (port, payload_bytes):
            return
        self.stop()
        try:
            listener = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            fix = f'If a broker is there, set [mqtt] url = "mqtt://127.0.0.1:{port}"; else set [mqtt] embedded_port'
            raise FpstreamError(f"the embedded broker cannot listen on port {port} ({error}). {fix}.") from None
        with listener:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # A packet past the limit closes its publisher's connection, so the broker admits more than the daemon does.
            command = children.command(__package__, str(listener.fileno()), str(2 * payload_bytes))
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()])
        self._settings = port, payload_bytes

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
        self._process = None
