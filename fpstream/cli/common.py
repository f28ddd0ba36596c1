"""What several commands share."""

import asyncio
import contextlib
import signal
import sys
from collections.abc import Callable, Coroutine, Iterator, Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Annotated

from cyclopts import Parameter, validators
from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

from fpstream.model.errors import FpstreamError

ConfigFile = Annotated[Path, Parameter(help="The config file.", env_var="FPSTREAM_CONFIG")]
Positive = Annotated[float, Parameter(validator=validators.Number(gt=0, lt=1e9))]
Count = Annotated[int, Parameter(validator=validators.Number(gte=0, lte=1_000_000))]
Height = Annotated[
    float | None,
    Parameter(
        help="How high devices are carried. By default as the survey's z, else 1.2.",
        validator=validators.Number(gte=0, lte=100),
    ),
]
DEFAULT_CONFIG = Path("config.toml")


def say(text: str) -> None:
    """On standard error, which leaves standard output to the data."""
    print(text, file=sys.stderr, flush=True)


def table(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> Table:
    """Cells are shown as they are, never read as markup."""
    shown = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        shown.add_row(*(Text("-" if cell is None else "".join(filter(str.isprintable, str(cell)))) for cell in row))
    return shown


def show(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    Console(width=None if sys.stdout.isatty() else 400).print(table(columns, rows))


@contextlib.contextmanager
def progress(title: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task(title, total=total)
        yield lambda done: bar.advance(task, done)


def figures() -> ModuleType:
    """The module that draws images. It needs matplotlib, which is an extra, and slow to import."""
    try:
        import_module("matplotlib")
    except ModuleNotFoundError:
        raise FpstreamError("images need matplotlib. In fpstream's folder, run: pip install '.[plot]'") from None
    return import_module("fpstream.cli.figures")


def run_until_stopped(work: Coroutine[None, None, None]) -> None:
    """Ctrl-C and SIGTERM end it cleanly."""
    from fpstream.service import logs  # noqa: PLC0415 - only commands that connect need it

    async def guarded() -> None:
        task = asyncio.ensure_future(work)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        with contextlib.suppress(asyncio.CancelledError):
            await task

    logs.configure("error")
    asyncio.run(guarded())
