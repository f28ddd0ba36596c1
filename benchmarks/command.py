"""Runs an fpstream command as users do, and measures it."""

import subprocess
import sys
import time

# The process reports its own peak: the kernel's figure for a child starts from its parent's size.
LAUNCH = """
import atexit, pathlib, sys
from fpstream.cli import main
status = pathlib.Path("/proc/self/status")
atexit.register(lambda: print(status.read_text().split("VmHWM:")[1].split()[0], file=sys.stderr))
main()
"""


def run_command(*arguments: object) -> tuple[str, float, float]:
    """Its standard output, its seconds and its peak megabytes."""
    started = time.monotonic()
    done = subprocess.run(
        [sys.executable, "-c", LAUNCH, *map(str, arguments)], capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout, time.monotonic() - started, int(done.stderr.split()[-1]) / 1024
