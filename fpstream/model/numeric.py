"""Array type names, and records: rows whose fields have the same names in Python, NumPy and compiled code."""

from collections.abc import Iterable
from functools import cache
from itertools import starmap
from typing import Annotated, Any, Self, get_type_hints

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple
from numpy.typing import NDArray

Real = NDArray[np.floating[Any]]
Complex = NDArray[np.complexfloating[Any, Any]]
Index = NDArray[np.signedinteger[Any]]
Mask = NDArray[np.bool_]
Records = NDArray[np.void]

Number = Annotated[Any, np.float64]  # a float, or an array of them: a formula serves both
Float32 = Annotated[float, np.float32]
Int32 = Annotated[int, np.int32]


@cache
def dtype_of(fields: Any) -> np.dtype[np.void]:
    """From a class's annotations. `Annotated[T, spec]` is stored as the NumPy `spec`, and another class is nested."""

    def stored_as(hint: Any) -> Any:
        if hasattr(hint, "__metadata__"):
            return hint.__metadata__[0]
        return hint if hint in (bool, int, float, complex) else dtype_of(hint)

    hints = get_type_hints(fields, include_extras=True)
    return np.dtype([(name, stored_as(hint)) for name, hint in hints.items()], align=True)


class Record(Struct, gc=False):
    """One row of a structured array. Compiled code reads `rows[n].field`, and NumPy code `rows["field"]`."""

    @classmethod
    def zeros(cls, shape: int | tuple[int, ...]) -> Records:
        return np.zeros(shape, dtype_of(cls))

    @classmethod
    def array(cls, rows: Iterable[Self]) -> Records:
        return np.fromiter(map(astuple, rows), dtype_of(cls))

    @classmethod
    def rows(cls, array: Records) -> list[Self]:
        """As Python objects. A nested record becomes a plain tuple."""
        return list(starmap(cls, array.tolist()))
