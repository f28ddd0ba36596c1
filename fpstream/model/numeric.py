"""Array type names, and the compiler settings that all hot loops share."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

Real = NDArray[np.floating[Any]]
Complex = NDArray[np.complexfloating[Any, Any]]
Index = NDArray[np.signedinteger[Any]]
Mask = NDArray[np.bool_]

F = TypeVar("F", bound=Callable[..., Any])


def compiled(function: F) -> F:
    """Compile on first call and cache on disk.

    NaN keeps its meaning. Reference counting is off, which halves the compile time, so a compiled function
    cannot allocate: its caller passes every array in.
    """
    import numba  # noqa: PLC0415 - takes 0.2 s, which commands without maths should not pay

    private = function.__name__.startswith("_")  # called only from compiled code, whose cache entry holds it
    options: dict[str, Any] = {
        "cache": not private,
        "no_cpython_wrapper": private,
        "no_cfunc_wrapper": True,
        "no_rewrites": True,
        "_nrt": False,
        "error_model": "numpy",
        "fastmath": {"reassoc", "contract", "arcp", "nsz"},
    }
    return cast("F", numba.njit(**options)(function))
