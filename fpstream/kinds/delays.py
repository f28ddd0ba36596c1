"""The paths that subcarriers part: each one's direction, and how much longer it is than the strongest.

No AP sends these. A reading's observations are its period, and then PER_PATH for each path.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from fpstream.kinds.angle import AOA
from fpstream.kinds.kind import ApSurvey, Kind, Trends
from fpstream.model.compiling import jitable
from fpstream.model.geometry import Pose
from fpstream.model.numeric import Number, Real
from fpstream.model.observations import Observation
from fpstream.model.places import Places
from fpstream.model.site import AccessPoint

if TYPE_CHECKING:
    from fpstream.direction.tones import TonePaths

PER_PATH = 3
LATER, FIRST_COSINE, SECOND_COSINE = range(PER_PATH)

# Paths too close to part bend each other. These spreads are shares of what the band and the aperture resolve.
LENGTH_SPREAD, COSINE_SPREAD = 0.2, 0.07
LEAST_LENGTH_M, LEAST_COSINE = 0.02, 0.01  # no image is known better
AT_AN_SNR_OF_ONE = 0.7  # the spread that noise adds, in the same units
STRAY_SPAN_M = 30.0  # longer echoes are too weak to be found
STRAYS = 0.25  # the weight of a path that no image gives, beside 1 for an image that is always seen


class Delays(Kind):
    def fit(self, surveys: Sequence[ApSurvey], places: Places, earlier: Mapping[str, Trends]) -> Trends:
        """They have no layer: `mapping.delays` learns the images that they are held against."""
        return [None] * len(surveys)

    def predict(self, ap: AccessPoint, pose: Pose, xy: Real, spread: float) -> None:
        return None


DELAYS = Delays(
    number=5,
    name="delays",
    limits=(0.0, 0.0),
    out_of_range_advice="",
    is_sent=False,
    accompanies=AOA,
    comes_from_snapshots=True,
    stray_density=STRAYS,
)


@jitable
def stray_span_m(period_m: Number) -> Number:
    """Over which a stray's length is even."""
    return np.minimum(period_m, STRAY_SPAN_M)


def delays_of(paths: "TonePaths", aps: Sequence[int]) -> list[list[Observation]]:
    """For each reading, whose AP is given; none where only one path was found."""
    of_noise = AT_AN_SNR_OF_ONE**2 / (paths.snr + 1e-9)
    length_m2 = paths.resolved_m**2 * (LENGTH_SPREAD**2 + of_noise) + LEAST_LENGTH_M**2
    cosine2 = paths.resolved_cosine**2 * (COSINE_SPREAD**2 + of_noise) + LEAST_COSINE**2
    columns = (paths.snr > 0).sum(axis=1), paths.later_m, paths.cosines, length_m2, cosine2
    readings = []
    for ap, count, later_m, cosines, its_length_m2, its_cosine2 in zip(
        aps, *(column.tolist() for column in columns), strict=True
    ):
        numbers = [(paths.period_m, 0.0)] if count > 1 else []
        for path in range(count if numbers else 0):
            first, second, _ = cosines[path]
            numbers += (later_m[path], its_length_m2[path]), (first, its_cosine2[path]), (second, its_cosine2[path])
        readings.append([Observation(ap, DELAYS.number, *pair, 0.0, 0, sector) for sector, pair in enumerate(numbers)])
    return readings
