"""The command line. Each command is imported only when it is run."""

import gc
import io
import os
import sys
import warnings
from importlib.metadata import version

from cyclopts import App, Parameter

from fpstream.model.errors import FpstreamError

COMMANDS = {
    "demo": ("demo:demo", "Run a broker, the daemon and a simulated site, with a live map."),
    "init": ("configure:init", "Write a starter config."),
    "check": ("configure:check", "Validate a config."),
    "plan": ("plan:plan", "Predict accuracy over the floor before any AP is mounted."),
    "run": ("run:run", "Run the daemon."),
    "survey": ("survey:app", "Import, export, list, remove or take survey samples."),
    "map": ("maps:app", "List map versions, or roll back to one."),
    "backup": ("maps:backup", "Copy the survey and the maps, also while the daemon runs."),
    "locate": ("locate:locate", "Locate each row of a table of readings."),
    "evaluate": ("evaluate:evaluate", "Score fixes against true positions, or cross-validate a survey."),
    "simulate": ("simulate:simulate", "Publish a simulated site's traffic to a broker."),
    "watch": ("watch:watch", "Show live fixes in the terminal."),
    "history": ("history:app", "Say where a device was, and how long it stayed; or erase that."),
    "doctor": ("doctor:doctor", "Say what is wrong with the daemon, its APs or its survey."),
    "record": ("recordings:record", "Capture the readings on the broker to a file."),
    "replay": ("recordings:replay", "Run a recording through a config and a map."),
}

app = App(
    "fpstream",
    help="Indoor positioning from antenna-array snapshots and RSSI, over MQTT.",
    version=lambda: version("fpstream"),
    default_parameter=Parameter(negative=()),
)
for name, (target, summary) in COMMANDS.items():
    app.command(f"{__name__}.{target}", name=name, help=summary)


def main() -> None:
    # The matrices are small, and idle BLAS threads spin against the event loop.
    for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    gc.set_threshold(50_000, 20, 100)  # millions of small records are made, and almost no cycles
    warnings.formatwarning = lambda message, *_, **__: f"fpstream: {message}\n"
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        app()
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        sys.exit(f"fpstream: {error.filename}: {error.strerror}." if error.filename else f"fpstream: {error}")
    except FpstreamError as error:
        sys.exit(f"fpstream: {error}")
