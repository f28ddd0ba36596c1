"""What grouping remembers of one device: each AP's latest reading, which APs report together, and how often."""

import math
from dataclasses import dataclass, field

from fpstream.model.observations import Reading
from fpstream.pipeline.grouping.group import Group
from fpstream.pipeline.grouping.numbering import Numbering
from fpstream.pipeline.grouping.repeats import Repeats
from fpstream.pipeline.liveness import members

FRESH_BEATS = 2.2  # a reading stands until its AP has missed two turns,
LEAST_FRESH_S = 2.0  # and for this long in any case
FIRST_FRESH_S = 12.0  # while its AP's beat is unknown; also the most for an AP that is slower than the rest
CLOSE_BEATS = 0.75  # readings that are further apart may be of successive transmissions
STRAGGLE_BEATS, MAX_STRAGGLE_S = 0.05, 2.0  # the readings of a rare transmission may take this long to come
QUICK_BEATS_S = 0.01, 0.15  # shorter gaps are a burst, and longer ones outlast a window
UNREST_GAPS = 20
SPARE_READINGS = 16  # stale ones are kept for the gaps that they show, until there are this many


def is_most(part: int, whole: int) -> bool:
    return 2 * part.bit_count() > whole.bit_count()


@dataclass(slots=True)
class History:
    since_s: float  # when it was met, or came back
    seen_s: float
    partition: int
    open: list[Group] = field(default_factory=list)
    last: Group | None = None  # the latest that gave a scan
    told: Group | None = None  # the latest of those whose scan gives a fix
    latest: dict[int, Reading] = field(default_factory=dict)  # by AP
    heard: int = 0  # APs whose latest reading is fresh
    in_step: int = 0  # those of them that report together with most others
    unspent: int = 0  # those whose latest reading has been in no scan
    awaited: int = 0  # those that a group waits for; all live ones if none
    beat_s: float = 0.0  # between two readings of one AP; 0 while unknown
    gaps_s: tuple[float, float] = 0.0, 0.0  # the last two
    unrest_s: float = 0.0  # by how much the gaps differ
    groups: int = 0
    is_straggling: bool = False  # the readings of its rare transmissions take longer than a window to come
    is_bursty: bool = False  # several of its transmissions come at once, with no time of their own
    numbering: Numbering | None = None
    repeats: dict[int, Repeats] = field(default_factory=dict)  # by AP

    @property
    def has_counted(self) -> bool:
        """Whether its `seq` has ever moved."""
        return bool(self.numbering and self.numbering.steps)

    def wait_s(self, window_s: float) -> float:
        """For the rest of a transmission."""
        return max(window_s, min(STRAGGLE_BEATS * self.beat_s, MAX_STRAGGLE_S)) if self.is_straggling else window_s

    def closeness_s(self, window_s: float) -> float:
        """Readings that are measured further apart belong to different groups."""
        return min(self.wait_s(window_s), CLOSE_BEATS * self.beat_s or math.inf)

    def open_at(self, time_s: float, ap: int, window_s: float) -> Group | None:
        """The first open group of about that moment that lacks the AP."""
        closeness_s = self.closeness_s(window_s)
        for group in self.open:
            if abs(time_s - group.time_s) <= closeness_s and not group.mask >> ap & 1:
                return group
        return None

    def has_missed_a_beat(self, waited_s: float) -> bool:
        """For a device that is quicker than a window. Else one lost packet would mix its transmissions for good."""
        low_s, high_s = QUICK_BEATS_S
        return waited_s > CLOSE_BEATS * self.beat_s and low_s < self.beat_s < high_s

    def note_silence(self, time_s: float, silence_s: float) -> None:
        if silence_s < STRAGGLE_BEATS * self.beat_s:
            self.is_straggling = True
        elif silence_s > max(FRESH_BEATS * self.beat_s, FIRST_FRESH_S):  # it may now be anywhere
            self.since_s = time_s
            self.heard = self.in_step = self.unspent = self.awaited = 0

    def note_gap(self, gap_s: float) -> None:
        """The beat is the median of the last three, so that neither an absence nor a burst changes it."""
        older_s, last_s = self.gaps_s
        self.gaps_s = last_s, gap_s
        if older_s:
            unrest_s = min(abs(gap_s - older_s), abs(gap_s - last_s), self.beat_s)  # which one lost packet leaves at 0
            self.unrest_s += (unrest_s - self.unrest_s) / UNREST_GAPS
            _, self.beat_s, _ = sorted((older_s, last_s, gap_s))
        else:
            self.beat_s = min(last_s or math.inf, gap_s)

    def keep_for_later(self, ap: int, reading: Reading, *, in_step: bool) -> None:
        """A reading that gives no scan of its own goes into the next."""
        bit, held = 1 << ap, self.latest.get(ap)
        if not held or held.time_s < reading.time_s:
            self.latest[ap] = reading
            self.heard |= bit
            self.unspent |= bit
        self.in_step = self.in_step | bit if in_step else self.in_step & ~bit
        self.settle_awaited()

    def settle_awaited(self) -> None:
        is_in_step = self.in_step == self.heard or is_most(self.in_step, self.heard)
        self.awaited = self.in_step if is_in_step else self.heard

    def let_age(self, aps: int, time_s: float, max_age_s: float | None) -> None:
        """Stop counting on those of some APs whose readings are no longer fresh."""
        on_the_beat_s = max(FRESH_BEATS * self.beat_s, LEAST_FRESH_S)
        for ap in members(aps):
            reading = self.latest[ap]
            age_s = time_s - reading.time_s
            fresh_s = max(min(FRESH_BEATS * reading.gap_s or math.inf, FIRST_FRESH_S), on_the_beat_s)
            if age_s > (max_age_s or fresh_s):
                self.heard &= ~(1 << ap)
            elif age_s > on_the_beat_s:
                self.in_step &= ~(1 << ap)
        self.in_step &= self.heard
        self.unspent &= self.heard
        if len(self.latest) > 2 * self.heard.bit_count() + SPARE_READINGS:
            self.latest = {ap: self.latest[ap] for ap in members(self.heard)}
