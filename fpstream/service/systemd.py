"""The sd_notify protocol: one datagram to $NOTIFY_SOCKET for each change of state."""

import contextlib
import os
import socket
import time


def notify(*lines: str) -> None:
    if not (address := os.environ.get("NOTIFY_SOCKET")):
        return
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        message = "\n".join(line.replace("\n", " ") for line in lines).encode()
        sender.sendto(message, socket.MSG_DONTWAIT, "\0" + address[1:] if address.startswith("@") else address)


def reloading() -> None:
    notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")


def watchdog_interval_s() -> float | None:
    """Half of the time after which systemd would call this process stuck."""
    microseconds = os.environ.get("WATCHDOG_USEC", "")
    ours = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
    return int(microseconds) / 2e6 if ours and microseconds.isdigit() and int(microseconds) else None
