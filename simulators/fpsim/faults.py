"""Things that go wrong with an AP."""

from typing import Literal

from msgspec import Struct


class Fault(Struct, frozen=True, forbid_unknown_fields=True):
    """One fault of one AP, from `start_s` to `end_s` of simulated time. docs/testing.md describes each kind."""

    kind: Literal["silent", "stuck", "turned", "moved", "gain", "mirrored", "clock", "drop", "corrupt"]
    ap: str
    amount: float = 0.0
    start_s: float = 0.0
    end_s: float = float("inf")


def active(faults: list[Fault], ap: str, time_s: float) -> dict[str, float]:
    """{kind: amount} of the faults that this AP has now."""
    return {fault.kind: fault.amount for fault in faults if fault.ap == ap and fault.start_s <= time_s < fault.end_s}
