"""Indoor positioning from antenna-array snapshots and RSSI. docs/python.md describes the public names below."""

from importlib import import_module
from typing import TYPE_CHECKING

from fpstream.model.errors import FpstreamError

if TYPE_CHECKING:
    from fpstream.model.fixes import Fix
    from fpstream.offline.locator import Locator

__all__ = ["Fix", "FpstreamError", "Locator"]


def __getattr__(name: str) -> object:
    """Imported on first use, so that the command line starts without the numerical libraries."""
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module("fpstream.offline.locator"), name)
