"""The gap between two devices, as a Gaussian: the difference of their fixes, under the sum of their ellipses."""

import math
from typing import NamedTuple, Self

import numpy as np

from fpstream.model.fixes import Fix

DRIFT_M_S = 0.3  # how fast the doubt of a fix grows with its age
COAST_S = 1.0  # for how long a device is taken to keep its velocity
TAIL_SPREADS = 4.0
_NODES = list(zip(*(part.tolist() for part in np.polynomial.legendre.leggauss(16)), strict=True))


class Gap(NamedTuple):
    distance_m: float
    along_m2: float  # the variance along the line between the two,
    across_m2: float  # that across it,
    shared_m2: float  # and the covariance of those

    @classmethod
    def between(cls, newer: Fix, older: Fix) -> Self:
        """At the moment of the newer."""
        age_s = newer.t - older.t
        coast_s = min(max(age_s, -COAST_S), COAST_S)
        dx = older.x + older.vx * coast_s - newer.x
        dy = older.y + older.vy * coast_s - newer.y
        drift_m2 = (DRIFT_M_S * age_s) ** 2
        xx = newer.cov[0][0] + older.cov[0][0] + drift_m2
        xy = newer.cov[0][1] + older.cov[0][1]
        yy = newer.cov[1][1] + older.cov[1][1] + drift_m2
        distance_m = math.hypot(dx, dy)
        cos, sin = (dx / distance_m, dy / distance_m) if distance_m else (1.0, 0.0)
        along_m2 = cos * cos * xx + 2 * cos * sin * xy + sin * sin * yy
        shared_m2 = cos * sin * (yy - xx) + (cos * cos - sin * sin) * xy
        return cls(distance_m, along_m2, xx + yy - along_m2, shared_m2)

    def chance_within(self, radius_m: float) -> float:
        """P = ∫ N(u; 0, across) P(|along| ≤ √(radius² − u²) given u) du, by Gauss-Legendre over the u that matter."""
        half_m = min(radius_m, TAIL_SPREADS * math.sqrt(self.across_m2))
        slope = self.shared_m2 / self.across_m2
        width_m = math.sqrt(2 * max(self.along_m2 - slope * self.shared_m2, 1e-12))
        total = 0.0
        for node, weight in _NODES:
            across_m = node * half_m
            chord_m = math.sqrt(radius_m**2 - across_m**2)
            mean_m = self.distance_m + slope * across_m
            inside = (math.erf((chord_m - mean_m) / width_m) + math.erf((chord_m + mean_m) / width_m)) / 2
            total += weight * math.exp(-(across_m**2) / (2 * self.across_m2)) * inside
        return total * half_m / math.sqrt(math.tau * self.across_m2)
