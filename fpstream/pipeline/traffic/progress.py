"""When an AP's traffic has something new to teach: after its first readings, and whenever those have multiplied."""

from msgspec import Struct

from fpstream.kinds.kind import ApFit

FIRST, FIRST_SINCE_A_CHANGE, FIRST_IF_SURVEYED = 6, 100, 1000  # readings
GROWTH, SLOW_GROWTH = 2, 4
SURVEYED_PLACES = 30
URGENT_READINGS = 1000  # until an AP has been learned from this many, its news does not wait for the rebuild interval


class Progress(Struct):
    """Of one AP, in readings since it last changed."""

    seen: int = 0
    taught: int = 0  # when a map was last built
    changes: int = 0  # in a row; each doubles the wait, since learning may be unable to mend it
    retired_revision: int = 0  # of the survey, when it was last retired

    def has_news(self, fit: ApFit, sample_size: int, *, urgent: bool) -> bool:
        if fit.places >= SURVEYED_PLACES and not self.changes:
            return not urgent and self.seen >= max(FIRST_IF_SURVEYED, SLOW_GROWTH * self.taught)
        if urgent and self.taught >= URGENT_READINGS:
            return False
        first: int = FIRST_SINCE_A_CHANGE * 2 ** (self.changes - 1) if self.changes else FIRST
        growth = SLOW_GROWTH if self.taught > sample_size else GROWTH
        return self.seen >= max(first, growth * self.taught)

    def after_a_change(self, sample_size: int) -> "Progress":
        """A change is one more in a row if the AP was learned anew since the last, and did not stay sound for long."""
        stayed_sound = self.seen >= sample_size
        in_a_row = 0 if stayed_sound else self.changes + (self.taught > 0)
        return Progress(changes=max(in_a_row, 1), retired_revision=self.retired_revision)
