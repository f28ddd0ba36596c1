"""Indoor positioning from antenna arrays, ranges, sweeps and RSSI. docs/python.md describes the public names below."""

from importlib import import_module
from typing import TYPE_CHECKING

from fpstream.model.errors import FpstreamError

if TYPE_CHECKING:
    from fpstream.model.fixes import Fix
    from fpstream.offline.locator import Locator
    from fpstream.offline.research import crlb, music, slr

__all__ = ["Fix", "FpstreamError", "Locator", "crlb", "music", "slr"]


def __getattr__(name: str) -> object:
    """Imported on first use, so that the command line starts without the numerical libraries."""
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module(f"fpstream.offline.{'locator' if name in ('Fix', 'Locator') else 'research'}"), name)
