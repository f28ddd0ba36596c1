"""One kind of angle of one AP, in the bundle adjustment.

An angle is the direct path's with Student's error, or else an echo from anywhere.
"""

import numpy as np

from fpstream.kinds.angle.bearing import (
    BIAS_TERMS,
    ECHO_DENSITY,
    PRIOR_DIRECT_SHARE,
    PRIOR_PLACES,
    UNSURVEYED_DEG,
    Bearing,
    LearnedAngle,
)
from fpstream.mapping.calibration.elimination import Terms
from fpstream.mapping.calibration.placed import VELOCITY_VARIANCE, Placed
from fpstream.model.geometry import NUDGE, POSE_TERMS
from fpstream.model.maths import TINY, student_t, student_t_weight, wrap_deg
from fpstream.model.motion import drift_m2
from fpstream.model.numeric import Index, Real

UNKNOWNS = POSE_TERMS + 2 * BIAS_TERMS  # of each AP: its pose, and the biases of its two angles
MOST_TRAFFIC = 60.0  # readings that all of an AP's traffic counts as, since the errors repeat
MOST_DISTRUST = 4.0  # the power of a reading's loudness that its chance of being direct is multiplied by, at first
PRIOR_SPREAD_DEG, PRIOR_FREEDOM = UNSURVEYED_DEG / 2, 0.5  # keeps a few angles from fitting exactly


class Series:
    def __init__(self, slot: int, bearing: Bearing, placed: Placed, chosen: Index, loudness: Real) -> None:
        """`slot` is the AP's place among the unknowns, and `chosen` are its observations."""
        observations = placed.scans.observations[chosen]
        self.slot, self.bearing, self._direct_share = slot, bearing, PRIOR_DIRECT_SHARE
        self._scan = placed.scans.owner[chosen]
        self._value_deg, self._noise = observations["value"], observations["variance"]
        self._way_m, self._drift_m2 = placed.ways_m(chosen), drift_m2(VELOCITY_VARIANCE, observations["age_s"])
        self._loudness, self._is_estimated = loudness[self._scan], placed.is_estimated[self._scan]
        self._weight = placed.weight[self._scan] * placed.teaches(self._scan)
        self._weight[self._is_estimated] *= min(MOST_TRAFFIC / (float(self._weight @ self._is_estimated) + TINY), 1)
        first_bias = POSE_TERMS + BIAS_TERMS * bearing.is_elevation
        self._columns = slot * UNKNOWNS + np.append(np.arange(POSE_TERMS), first_bias + np.arange(BIAS_TERMS))

    @property
    def learned(self) -> LearnedAngle:
        return LearnedAngle(self.bearing, self._direct_share)

    def terms(self, xy: Real, least_deg: float, most_deg: float) -> Terms:
        """With the spread held within limits. While the lower one is high, weak readings are taken for echoes."""
        bearing, at = self.bearing, xy[self._scan] - self._way_m
        ideal_deg, shapes = bearing.terms(at)
        nudged = [bearing._replace(pose=bearing.pose.changed(by)).ideal_deg(at) for by in NUDGE * np.eye(POSE_TERMS)]
        slopes = np.column_stack([*(wrap_deg(np.array(nudged) - ideal_deg) / NUDGE), shapes])
        gradient = -slopes[:, :2]  # a device moves the angle as the AP would, the other way

        self._error_deg = wrap_deg(self._value_deg - ideal_deg - shapes @ bearing.bias)
        self._own_variance = self._noise + self._drift_m2 * (gradient**2).sum(axis=1)
        self._stretch2 = bearing.stretch(ideal_deg) ** 2
        variance = max(min(bearing.spread_deg, most_deg), least_deg) ** 2 * self._stretch2 + self._own_variance
        density = self._direct_share * student_t(self._error_deg, variance)
        density *= self._loudness ** min(least_deg, MOST_DISTRUST)
        self._is_direct = density / (density + (1 - self._direct_share) * ECHO_DENSITY)
        self._robustness = self._is_direct * student_t_weight(self._error_deg**2 / variance)
        precision = self._robustness / variance
        return Terms(
            scan=self._scan,
            slopes=slopes,
            columns=np.tile(self._columns, (len(at), 1)),
            gradient=gradient * self._is_estimated[:, None],
            precision=precision,
            pull=precision * self._error_deg,
            weight=self._weight,
        )

    def take_step(self, unknowns: Real, leverage: Real) -> None:
        """The spread is that of an angle about what the other APs predict: a position hides its leverage's share."""
        seen, weight = 1 - leverage, self._weight
        excess = np.maximum(self._error_deg**2 - self._own_variance * seen, 0) / self._stretch2
        squares = weight @ (self._robustness * excess) + PRIOR_FREEDOM * PRIOR_SPREAD_DEG**2
        spread_deg = float(np.sqrt(squares / (weight @ (self._is_direct * seen) + PRIOR_FREEDOM)))
        directs = weight @ self._is_direct + PRIOR_PLACES * PRIOR_DIRECT_SHARE
        self._direct_share = float(directs / (weight.sum() + PRIOR_PLACES))
        numbers, bias = np.split(unknowns.ravel()[self._columns], [POSE_TERMS])
        pose = self.bearing.pose.changed(numbers - self.bearing.pose.numbers)
        self.bearing = self.bearing._replace(pose=pose, bias=bias, spread_deg=spread_deg)
