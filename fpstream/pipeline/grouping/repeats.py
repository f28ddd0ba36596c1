"""Finds an AP that goes on sending one reading of a device. Noise never repeats, unless it is rounded away."""

from dataclasses import dataclass
from typing import NamedTuple

from fpstream.model.observations import Reading


class Patience(NamedTuple):
    repeats: int
    seconds: float


SNAPSHOTS = Patience(5, 2.0)
FINE_VALUES = Patience(10, 60.0)  # to the hundredth. A trailing mean may rest for a few of its spans
COARSE_VALUES = Patience(100, 600.0)  # a still device on a quiet channel may give one whole dB for minutes


@dataclass(slots=True)
class Repeats:
    """Of one reading."""

    since_s: float
    count: int = 0

    def is_stuck(self, reading: Reading) -> bool:
        """Count one more."""
        self.count += 1
        patience = SNAPSHOTS
        if reading.checksum is None:
            is_fine = any(round(observation.value, 1) != observation.value for observation in reading.observations)
            patience = FINE_VALUES if is_fine else COARSE_VALUES
        return self.count > patience.repeats and reading.time_s - self.since_s >= patience.seconds
