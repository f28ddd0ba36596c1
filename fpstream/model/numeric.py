"""Array type names, and records: rows whose fields have the same names in Python, NumPy and compiled code."""

import struct
from collections.abc import Iterable
from functools import cache
from itertools import islice, starmap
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

ROWS_AT_ONCE = 4096  # as Python objects

Number = Annotated[Any, np.float64]  # a float, or an array of them: a formula serves both
Float32 = Annotated[float, np.float32]
Int32 = Annotated[int, np.int32]
_CODES: dict[Any, str] = {bool: "?", int: "q", float: "d"}  # of `struct`


@cache
def dtype_of(fields: Any) -> np.dtype[np.void]:
    """From a class's annotations. `Annotated[T, spec]` is stored as the NumPy `spec`, and another class is nested."""

    def stored_as(hint: Any) -> Any:
        if hasattr(hint, "__metadata__"):
            return hint.__metadata__[0]
        return hint if hint in (bool, int, float, complex) else dtype_of(hint)

    hints = get_type_hints(fields, include_extras=True)
    return np.dtype([(name, stored_as(hint)) for name, hint in hints.items()], align=True)


@cache
def _packing(fields: Any) -> struct.Struct | None:
    """Of a record of plain numbers, which `struct` converts in a third of NumPy's time."""
    hints = get_type_hints(fields, include_extras=True).values()
    if not all(hint in _CODES for hint in hints):
        return None
    return struct.Struct("".join(_CODES[hint] for hint in hints) + "0q" * (dtype_of(fields).alignment == 8))


@cache
def _columns(fields: Any, names: tuple[str, ...]) -> Index:
    return np.array([dtype_of(fields).fields[name][1] // 8 for name in names])  # type: ignore[index]


class Record(Struct, gc=False):
    """One row of a structured array. Compiled code reads `rows[n].field`, and NumPy code `rows["field"]`."""

    @classmethod
    def zeros(cls, shape: int | tuple[int, ...]) -> Records:
        return np.zeros(shape, dtype_of(cls))

    @classmethod
    def array(cls, rows: Iterable[Self]) -> Records:
        if not (packing := _packing(cls)):
            return np.fromiter(map(astuple, rows), dtype_of(cls))
        packed, data = starmap(packing.pack, map(astuple, rows)), bytearray()
        while some := b"".join(islice(packed, ROWS_AT_ONCE)):
            data += some
        return np.frombuffer(data, dtype_of(cls))

    @classmethod
    def rows(cls, array: Records) -> list[Self]:
        """As Python objects. A nested record becomes a plain tuple."""
        packing = _packing(cls)
        return list(starmap(cls, packing.iter_unpack(array.tobytes()) if packing else array.tolist()))

    @classmethod
    def floats(cls, array: Records, names: tuple[str, ...]) -> Real:
        """(rows, names) of fields that are plain floats."""
        table: Real = array.view(float).reshape(-1, array.itemsize // 8).take(_columns(cls, names), axis=1)
        return table
