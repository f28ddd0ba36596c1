"""How the hot loops are compiled. Nothing else knows of numba."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

OPTIONS: dict[str, Any] = {
    "error_model": "numpy",  # division by zero gives infinity, as in NumPy
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},  # all but those that assume there is no NaN or infinity
    "forceinline": True,
    "_nrt": False,
}

_unregistered: list[Callable[..., Any]] = []


def jitable(function: F) -> F:
    """A plain function that compiled code may call too. With NumPy operations alone, it also serves whole arrays."""
    _unregistered.append(function)
    return function


def compiled(function: F) -> F:
    """An entry to compiled code, built on its first call and cached on disk. Define it below all that it calls."""
    import numba.extending  # noqa: PLC0415 - takes 0.2 s, which commands without maths should not pay

    while _unregistered:
        numba.extending.register_jitable(**OPTIONS)(_unregistered.pop())
    return cast("F", numba.njit(cache=True, **OPTIONS)(function))
