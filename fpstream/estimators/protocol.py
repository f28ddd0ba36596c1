"""What an estimator is given, and what it returns."""

import math
from collections.abc import Callable
from pkgutil import resolve_name
from typing import NamedTuple, Protocol

import numpy as np

from fpstream.estimators.methods import METHODS, Matching
from fpstream.kinds import Kind
from fpstream.model.matrix import Symmetric
from fpstream.model.numeric import Mask, Real, Record, Records
from fpstream.model.observations import Scans
from fpstream.radiomap.map import RadioMap


class Hint(Record, gc=False):
    """What is known of a device before its scan. The defaults say nothing."""

    offset_db: float = 0.0  # how much stronger it is than the survey's device
    silence_counts: bool = True  # a live AP that is not in the scan did not hear it
    # The box that it is probably in. An estimator may look there first, but must not be bound by it.
    x_min: float = -math.inf
    y_min: float = -math.inf
    x_max: float = math.inf
    y_max: float = math.inf
    expected_x_m: float = math.nan  # a climb may start there, once a search has come to the same place
    expected_y_m: float = math.nan
    indoor_offset_db: float = 0.0  # its offset when it was last surely on the map
    # Its velocity, which says where it was when an observation with an age was measured.
    vx: float = 0.0
    vy: float = 0.0
    velocity_variance: float = 1.0  # along one axis
    new_within_s: float = math.inf  # older observations have been in an earlier scan
    height_m: float = math.nan  # above its floor; NaN for that which the map is drawn for
    height_variance: float = 0.0  # on top of the little that the map allows for
    needs_fine_residuals: bool = False  # they will be searched for a lag, which rough ones can feign
    luck: float = math.nan  # from 0 to 1, to have the estimate drawn from the posterior


_NO_HINT = Hint.array([Hint()])


def no_hints(count: int) -> Records:
    return _NO_HINT.repeat(count)


class News(Record, gc=False):
    """What a scan's new observations of the sharper kinds say, as planes through its estimate. May be left all zero."""

    information: Symmetric  # Σ g gᵀ / σ²
    pull_x: float  # Σ g e / σ²
    pull_y: float


class HeightEvidence(Record, gc=False):
    """What a scan says of the height, with the position left free. May be left all zero."""

    witnesses: int  # observations that change with it
    information: float
    pull: float
    drift_x: float  # how far the position moves for each metre of it
    drift_y: float
    is_seen: bool


class Estimate(Record, gc=False):
    """From one scan alone. The rest means nothing unless it is `found`."""

    found: bool
    is_ambiguous: bool  # the posterior has separate peaks
    is_sure: bool  # several signals agree on it, so it is no outlier
    x_m: float
    y_m: float
    floor_index: int
    z_m: float  # above that floor; the hint's stands in while the variance is 0
    z_variance: float
    height: HeightEvidence
    log_evidence: float  # the posterior's mass before it is normalised
    cov: Symmetric  # holds the device 95% of the time
    spread: Symmetric  # the posterior's own covariance, which `cov` is calibrated from
    fisher: Symmetric
    crlb_m: float  # NaN where the Fisher matrix is singular
    misfit: float  # the mean squared error of its observations, in variances
    support: float  # from 0 to 1: how well the survey covers that place
    offset_db: float
    sharp_share: float  # of its say in the position, the part that kinds other than RSSI have
    news: News
    log_inside: float  # the log odds that the device is on the map at all,
    if_outside: Symmetric  # and the second moment of where else it would be; zero if that is not in doubt


class Residual(Record, gc=False):
    """One observation beside the map, at its scan's estimate."""

    is_used: bool
    error: float  # against the direct path, less the device's offset; NaN where the map expects none
    deviations: float  # that error, in its standard deviations
    rate: float  # how fast the hinted velocity changes the observation, in those a second; 0 if there is no error


class Estimates(NamedTuple):
    rows: Records  # (N,) of Estimate
    floor_chance: Real  # (N, floors of the map)
    residuals: Records  # (K,) of Residual

    @property
    def xy(self) -> Real:
        """(N, 2), NaN where there is no estimate."""
        xy = np.column_stack([self.rows["x_m"], self.rows["y_m"]])
        return np.where(self.rows["found"][:, None], xy, np.nan)


class Estimator(Protocol):
    """Bound to one map. At first every AP is live and trusted."""

    @property
    def kinds(self) -> tuple[Kind, ...]:
        """Those that its position rests on."""

    def use_aps(self, live: Mask, trusted: Mask) -> None:
        """Only a `live` (APs,) AP's silence is evidence, and only `trusted` (APs, kinds) observations are."""

    def estimate(self, scans: Scans, hints: Records) -> Estimates:
        """Each scan's estimate must not depend on the others."""


def estimator_for(radio_map: RadioMap, matching: Matching) -> Estimator:
    factory: Callable[[RadioMap, Matching], Estimator] = resolve_name(METHODS[matching.method])
    return factory(radio_map, matching)
