"""A device's readings that were measured at about one moment."""

from msgspec import Struct

from fpstream.model.observations import Reading

SAME_S = 0.01  # a walker moves a centimetre in this


class Group(Struct, eq=False, gc=False):
    device: str
    partition: int
    seq: int | None  # where that says which readings belong together
    time_s: float
    arrived_s: float  # its first reading
    is_timed: bool  # by its first AP's own clock
    readings: dict[int, Reading]  # by AP, the first one first
    deadline_s: float = 0.0
    mask: int = 0
    is_spread: bool = False  # its readings' times differ
    is_patient: bool = False  # it has outlasted its window, to wait for APs that lag
    replaced: int = 0  # readings, by newer ones from the same burst
    is_closed: bool = False
    # Once it is closed:
    earlier: dict[int, Reading] | None = None  # other APs' readings that its scan holds too
    missing: int = 0  # APs that heard the device lately but are not in its scan: a lost packet as likely as not
    silence_counts: bool = True
    novelty: float = 1.0  # the share of its scan's readings that no earlier scan had
    is_told: bool = True  # false for a scan that only helps the track
    doubt_s: float = 0.0

    @property
    def first_ap(self) -> int:
        return next(iter(self.readings))
