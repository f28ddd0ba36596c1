"""How the hot loops are compiled. Nothing else knows of numba."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

OPTIONS: dict[str, Any] = {
    "error_model": "numpy",  # division by zero gives infinity, as in NumPy
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},  # all but those that assume there is no NaN or infinity
    "forceinline": True,  # else each call copies its named tuples, and a reading costs 1.7 times as much
    # The last two are private. Counting references to arrays makes a reading cost 1.6 times as much. Without it,
    # compiled code cannot allocate, nor return an array that it was not given.
    "_nrt": False,
    "no_cfunc_wrapper": True,  # nothing here is called from C, and it saves a seventh of the compile time
}

_unregistered: list[Callable[..., Any]] = []


def jitable(function: F) -> F:
    """A plain function that compiled code may call too. With NumPy operations alone, it also serves whole arrays."""
    _unregistered.append(function)
    return function


def cache_folder(entry: Callable[..., Any]) -> str | None:
    """Of a `compiled` function. None where no folder can be written."""
    folder: str | None = entry.stats.cache_path  # type: ignore[attr-defined]
    return folder


def is_cached(entry: Callable[..., Any]) -> bool:
    """Whether a `compiled` function has ever been built here."""
    return any(Path(folder).glob(f"*.{entry.__name__}-*.nbi")) if (folder := cache_folder(entry)) else False


def compiled(function: F) -> F:
    """An entry to compiled code, built on its first call and cached on disk. Define it below all that it calls."""
    import numba.extending  # noqa: PLC0415 - takes 0.2 s, which commands without maths should not pay

    while _unregistered:
        numba.extending.register_jitable(**OPTIONS)(_unregistered.pop())
    entry = numba.njit(**OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # a read-only install with no home folder compiles on each start
        entry.enable_caching()
    return cast("F", entry)
