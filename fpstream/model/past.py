"""What history keeps, and what it answers. Times are Unix seconds."""

from typing import NamedTuple

from msgspec import Struct

from fpstream.model.fixes import Fix

SITE = ""  # in place of a zone's id, for a stay on the site
BEAT_S = 60.0  # a fix is kept this often, though its device stands still
LONGEST_SILENCE_S = 1200.0  # within one stay. It also keeps a clock that jumps from making one of years


class Kept(NamedTuple):
    fix: Fix
    stands_for_s: float  # until its device's next. It is entered again as that grows
    is_new: bool


class Span(NamedTuple):
    """All or part of a stay."""

    device: str
    zone: str
    since: float
    until: float


class Entries(NamedTuple):
    fixes: list[Kept]
    spans: list[Span]

    @property
    def size(self) -> int:
        return len(self.fixes) + len(self.spans)


class PastFix(Struct, gc=False, omit_defaults=True):
    """A stored fix. The name and the kind are those of today's config."""

    device: str
    t: float
    x: float
    y: float
    floor: int
    z: float
    z_sd: float
    r95_m: float
    cov: tuple[tuple[float, float], tuple[float, float]]
    zones: tuple[str, ...]
    name: str | None = None
    kind: str | None = None


class Dwell(Struct, gc=False, omit_defaults=True):
    """One device's stays in one zone, or on the site where that is null, as far as they lie in the time asked for."""

    device: str
    zone: str | None
    visits: int
    total_s: float
    longest_s: float
    first: float
    last: float
    name: str | None = None
    kind: str | None = None


class Occupancy(Struct):
    """`cells` holds [x, y, seconds] for each square in which devices have spent time, by its lowest corner."""

    cell_m: float
    cells: list[tuple[float, float, float]]


class Extent(Struct):
    """The times of the oldest and the newest stored fix."""

    first: float | None
    last: float | None
