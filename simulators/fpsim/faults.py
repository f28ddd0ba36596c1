"""Things that go wrong with an AP."""

import math
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Literal, get_args

from msgspec import Struct

Kind = Literal[
    "silent",
    "stuck",
    "turned",
    "moved",
    "swapped",
    "replaced",
    "miswired",
    "gain",
    "range_offset",
    "mirrored",
    "clock",
    "drop",
    "corrupt",
    "late",
    "jittery",
    "bursty",
    "stalled",
]
SIZED = {"turned", "moved", "gain", "range_offset", "clock", "drop", "corrupt", "late", "jittery", "bursty"}
IN_ORDER = 1e-4  # of the time that a message was held: what is let go at once still arrives in order


class Fault(Struct, frozen=True, forbid_unknown_fields=True):
    """One fault of one AP, from `start_s` to `end_s` of simulated time. docs/testing.md describes each kind."""

    kind: Kind
    ap: str
    amount: float = 0.0
    start_s: float = 0.0
    end_s: float = float("inf")
    other: str | None = None  # the AP that it is swapped with

    def __post_init__(self) -> None:
        """A fault that would do nothing lets a test pass for no reason."""
        if self.kind not in get_args(Kind):
            raise ValueError(f"there is no fault {self.kind!r}. Use one of {', '.join(get_args(Kind))}")
        if self.kind in SIZED and not self.amount:
            raise ValueError(f'a "{self.kind}" fault does nothing without an amount')
        if not all(isinstance(number, Real) for number in (self.amount, self.start_s, self.end_s)):
            raise TypeError("a fault's amount, start_s and end_s must be numbers")
        if self.kind in ("drop", "corrupt") and not 0 < self.amount <= 1:
            raise ValueError(f'the amount of a "{self.kind}" fault is a share, from 0 to 1')
        if self.kind not in SIZED and self.amount:
            raise ValueError(f'a "{self.kind}" fault has no amount. For its time, give start_s and end_s')
        if self.end_s <= self.start_s:
            raise ValueError("a fault's end_s must come after its start_s")
        if (self.kind == "swapped") != (self.other is not None):
            raise ValueError('a "swapped" fault, and no other, names the second AP as `other`')


def check_aps(faults: Iterable[Fault], ap_ids: Sequence[str]) -> None:
    for fault in faults:
        for ap in {fault.ap, fault.other or fault.ap}.difference(ap_ids):
            raise ValueError(f"a fault names {ap!r}, which is not an AP of the scene. It has {', '.join(ap_ids[:8])}")


def active(faults: list[Fault], ap: str, time_s: float) -> dict[str, float]:
    """{kind: amount} of the faults that this AP has now."""
    return {fault.kind: fault.amount for fault in faults if fault.ap == ap and fault.start_s <= time_s < fault.end_s}


def swapped_with(faults: list[Fault], ap: str, time_s: float) -> str:
    """The AP in whose place this one hangs now: mostly its own."""
    for fault in faults:
        if fault.other and ap in (fault.ap, fault.other) and fault.start_s <= time_s < fault.end_s:
            return fault.ap if ap == fault.other else fault.other
    return ap


def arrival_s(faults: list[Fault], ap: str, time_s: float, luck: float) -> float:
    """When a message arrives that this AP makes now. `luck` is a draw from 0 to 1."""
    for fault in faults:
        if fault.ap != ap or not fault.start_s <= time_s < fault.end_s:
            continue
        if fault.kind == "late":
            time_s += fault.amount
        elif fault.kind == "jittery":
            time_s += luck * fault.amount
        elif fault.kind == "stalled":
            time_s = fault.end_s + IN_ORDER * (time_s - fault.start_s)
        elif fault.kind == "bursty" and fault.amount > 0:
            flushes, since_s = divmod(time_s - fault.start_s, fault.amount)
            time_s = fault.start_s + math.floor(flushes + 1) * fault.amount + IN_ORDER * since_s
    return time_s
