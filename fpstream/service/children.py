"""Child processes that cannot outlive their parent."""

import os
import sys
import threading


def command(module: str, *arguments: str) -> list[str]:
    """Run it with a pipe on its standard input, and keep that pipe open."""
    return [sys.executable, "-P", "-m", module, *arguments]


def end_with_parent() -> None:
    """In the child: exit when the pipe closes, which the kernel sees to however the parent ends."""

    def watch() -> None:
        while os.read(0, 4096):
            pass
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
