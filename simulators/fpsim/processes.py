"""A daemon and a broker as child processes, on loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any


def free_port() -> int:
    """It is left in TIME_WAIT, so for a minute the kernel gives it to nobody else, while a server may still bind it."""
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()):
        server.accept()[0].close()
        return int(server.getsockname()[1])


class Child:
    """A process that can be stopped and started again, with its output in a file."""

    def __init__(self, command: list[str], log_file: Path, port: int | None = None) -> None:
        self.command, self.log_file, self.port = command, log_file, port
        self.env: dict[str, str] = {}
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Returns once it listens, if it has a port."""
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=os.environ | self.env
            )
        deadline = time.monotonic() + 10
        while self.port:
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", self.port)):
                    return
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{self.command[0]} did not start: {self.log_file.read_text()}")
            time.sleep(0.01)

    def send(self, number: int) -> None:
        if self.process:
            self.process.send_signal(number)

    def stop(self, number: int = signal.SIGTERM) -> int | None:
        """Returns its exit code."""
        if not self.process:
            return None
        self.send(number)
        self.send(signal.SIGCONT)
        try:
            return self.process.wait(15)
        finally:
            self.process.kill()

    def logs(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.log_file.read_text().splitlines() if line.startswith("{")]


def daemon(config: Path, worker: int = 0) -> Child:
    command = [sys.executable, "-P", "-m", "fpstream", "run", "--config", str(config), "--worker", str(worker)]
    return Child(command, config.with_name(f"daemon{worker}.log"))


def program(name: str) -> str:
    if found := shutil.which(name, path=f"{os.environ.get('PATH', '')}:/usr/sbin:/usr/local/sbin"):
        return found
    raise FileNotFoundError(f"{name} is not installed")


def mosquitto(folder: Path) -> Child:
    port, config = free_port(), folder / "mosquitto.conf"
    config.write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n")
    return Child([program("mosquitto"), "-c", str(config)], folder / "mosquitto.log", port)
