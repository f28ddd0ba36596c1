"""Bundle adjustment: the poses and biases of all APs, and the positions of the traffic, that the angles agree on.

An angle is the direct path's with Student's error, or else an echo from anywhere. Each step is one of Gauss-Newton,
with the positions eliminated first. The config's poses are priors, and fix the frame.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import scipy

from fpstream.kinds import AOA, ELEVATION
from fpstream.kinds.angle.bearing import (
    BIAS_DEG,
    BIAS_TERMS,
    ECHO_DENSITY,
    PRIOR_DIRECT_SHARE,
    PRIOR_PLACES,
    UNSURVEYED_DEG,
    Bearing,
    LearnedAngle,
)
from fpstream.mapping.calibration.mounting import Mounting
from fpstream.mapping.calibration.placed import VELOCITY_VARIANCE, Placed
from fpstream.mapping.directions import with_signals
from fpstream.mapping.echoes.adjustment import PosePrior
from fpstream.model.maths import TINY, student_t, student_t_weight, wrap_deg
from fpstream.model.motion import drift_m2
from fpstream.model.numeric import Index, Real
from fpstream.model.site import AccessPoint, Site

STEPS = 16
FIRST_SPREAD_DEG, NARROWING = 14.0, 0.7  # no spread is taken to be less than this, which shrinks so with each step
TAPED = np.array([0.6, 0.6, 0.3, 15.0, 10.0, 10.0])  # how wrong a config may be, as the six numbers of a pose
UNKNOWN = np.array([5.0, 5.0, 1.0, 180.0, 10.0, 10.0])
LEAST_TAPED = 0.1  # of that, on a site where the other APs show it to be right
WIDE_SQUINT_DEG = 60.0
WANDER_M = 3.0  # of a position from where it starts: holds those that too few angles fix
MOST_TRAFFIC = 60.0  # readings of each AP that all its traffic counts as, since the errors repeat
NUDGE = 1e-4
POSE_TERMS = len(TAPED)
UNKNOWNS = POSE_TERMS + 2 * BIAS_TERMS  # of each AP
FREE_BIAS = 1.0
SNAPSHOT_BIAS = 0.2
WIDEST_SPREAD = 1.8
SAME_HEADING_DEG = 45.0


class Adjusted(NamedTuple):
    angles: dict[int, dict[str, LearnedAngle]]  # by AP and kind
    priors: dict[int, PosePrior]
    xy: Real


class _Series:
    """One kind of angle of one AP."""

    def __init__(self, slot: int, bearing: Bearing, placed: Placed, chosen: Index, loudness: Real) -> None:
        scans = placed.scans
        self.slot, self.bearing, self.share = slot, bearing._replace(spread_deg=FIRST_SPREAD_DEG), PRIOR_DIRECT_SHARE
        self.rows, self._value_deg = scans.owner[chosen], scans.value[chosen]
        self._noise, self._way_m = scans.observations["variance"][chosen], placed.ways_m(chosen)
        self._drift_m2 = drift_m2(VELOCITY_VARIANCE, scans.observations["age_s"][chosen])
        self.weight, is_estimated = placed.weight[self.rows] * placed.teaches(self.rows), placed.is_estimated[self.rows]
        self.weight = self.weight * np.where(
            is_estimated, min(MOST_TRAFFIC / (self.weight @ is_estimated + TINY), 1), 1
        )
        self._loudness = loudness[self.rows]
        first = slot * UNKNOWNS
        first_bias = first + POSE_TERMS + BIAS_TERMS * bearing.is_elevation
        self.columns = np.append(first + np.arange(POSE_TERMS), first_bias + np.arange(BIAS_TERMS))

    def linearise(self, xy: Real, least_deg: float, most_deg: float) -> None:
        bearing, at = self.bearing, xy[self.rows] - self._way_m
        ideal_deg, terms = bearing.terms(at)
        nudged = [bearing._replace(pose=bearing.pose.changed(by)).ideal_deg(at) for by in NUDGE * np.eye(POSE_TERMS)]
        self.slopes = np.column_stack([*(wrap_deg(np.array(nudged) - ideal_deg) / NUDGE), terms])
        self.error_deg = wrap_deg(self._value_deg - ideal_deg - terms @ bearing.bias)
        self._own_variance = self._noise + self._drift_m2 * (self.slopes[:, :2] ** 2).sum(axis=1)
        self._stretch2 = bearing.stretch(ideal_deg) ** 2
        variance = max(min(bearing.spread_deg, most_deg), least_deg) ** 2 * self._stretch2 + self._own_variance
        density = self.share * student_t(self.error_deg, variance)
        density *= self._loudness ** min(least_deg, 4.0)
        self._direct = density / (density + (1 - self.share) * ECHO_DENSITY)
        self._robust = self._direct * student_t_weight(self.error_deg**2 / variance)
        self.precision = self._robust / variance

    def reweigh(self, leverage: Real) -> None:
        """A position follows each of its angles by the leverage, and hides that share of the error."""
        squares = self.weight @ (
            self._robust * np.maximum(self.error_deg**2 - self._own_variance * (1 - leverage), 0) / self._stretch2
        )
        freedom = self.weight @ (self._direct * (1 - leverage))
        prior = PRIOR_PLACES / 4
        spread_deg = np.sqrt((squares + prior * UNSURVEYED_DEG**2 / 4) / (freedom + prior))
        self.bearing = self.bearing._replace(spread_deg=float(spread_deg))
        directs = self.weight @ self._direct + PRIOR_PLACES * PRIOR_DIRECT_SHARE
        self.share = float(directs / (self.weight.sum() + PRIOR_PLACES))


def adjust(site: Site, placed: Placed, mountings: Mapping[int, Mounting]) -> Adjusted:
    """The scans' angles must be those under the mountings' gains."""
    bearings = {ap: mounting.bearing for ap, mounting in mountings.items() if mounting.bearing}
    series = _series_of(site, placed, bearings)
    if not series:
        return Adjusted({}, {}, placed.xy)
    priors = [
        _prior(site.aps[ap], mountings[ap], bearing, len(with_signals(placed.scans, ap)) > 0)
        for ap, bearing in bearings.items()
    ]
    mean, widest = np.array(priors).swapaxes(0, 1)
    is_taped = np.array([not mountings[ap].is_elsewhere for ap in bearings])
    unknowns = np.zeros_like(mean)
    unknowns[:, :POSE_TERMS] = [bearing.pose.numbers for bearing in bearings.values()]
    xy, spread = placed.xy.copy(), widest
    for step in range(STEPS):
        most_deg = WIDEST_SPREAD * float(np.median([one.bearing.spread_deg for one in series]))
        for one in series:
            one.linearise(xy, FIRST_SPREAD_DEG * NARROWING**step, most_deg if placed.is_estimated.any() else np.inf)
        change, moves = _step(series, placed, placed.xy - xy, (mean - unknowns).ravel(), spread.ravel())
        unknowns += change.reshape(unknowns.shape)
        xy += moves
        for one in series:
            its = unknowns.ravel()[one.columns]
            pose = one.bearing.pose.changed(its[:POSE_TERMS] - one.bearing.pose.numbers)
            one.bearing = one.bearing._replace(pose=pose, bias=its[POSE_TERMS:])
        if step >= STEPS // 3 and is_taped.any():
            spread = _as_the_site_shows(widest, unknowns - mean, is_taped)
    aps = list(bearings)
    angles: dict[int, dict[str, LearnedAngle]] = {ap: {} for ap in aps}
    for one in series:
        name = (ELEVATION if one.bearing.is_elevation else AOA).name
        angles[aps[one.slot]][name] = LearnedAngle(one.bearing, one.share)
    return Adjusted(
        angles, dict(zip(aps, map(PosePrior, mean[:, :POSE_TERMS], spread[:, :POSE_TERMS]), strict=True)), xy
    )


def _series_of(site: Site, placed: Placed, bearings: Mapping[int, Bearing]) -> list[_Series]:
    scans, series = placed.scans, []
    floor = placed.floor[scans.owner]
    is_of = {kind: scans.is_of(kind.number) for kind in (AOA, ELEVATION)}
    for slot, (ap, bearing) in enumerate(bearings.items()):
        in_view = (scans.ap == ap) & ((floor == site.aps[ap].floor) | (not site.aps[ap].position))
        for kind, its in ((AOA, bearing), (ELEVATION, Bearing(bearing.pose, is_elevation=True))):
            if len(chosen := np.flatnonzero(in_view & is_of[kind])) and not (its.is_elevation and its.pose.is_line):
                series.append(_Series(slot, its, placed, chosen, placed.loudness(site.aps[ap], ap)))
    return series


def _prior(ap: AccessPoint, mounting: Mounting, bearing: Bearing, has_signals: bool) -> tuple[Real, Real]:
    """The mean and spread of one AP's unknowns. The first term of each bias is a turn, which the heading has."""
    pose, spread = bearing.pose, UNKNOWN if mounting.is_elsewhere else TAPED
    of_bias = np.tile(np.append(NUDGE, np.full(BIAS_TERMS - 1, BIAS_DEG * FREE_BIAS)), 2)
    of_bias[BIAS_TERMS] = BIAS_DEG
    if has_signals and (pose.is_line or mounting.gains is None):
        of_bias *= SNAPSHOT_BIAS
    if (
        ap.heading_deg is not None
        and abs(off_deg := float(wrap_deg(np.array(pose.heading_deg - ap.heading_deg)))) < SAME_HEADING_DEG
    ):
        pose = pose.turned(-off_deg)
    if has_signals and pose.is_line:
        of_bias[1] = BIAS_DEG / 2 if mounting.gains is None else WIDE_SQUINT_DEG
    return np.append(pose.numbers, np.zeros(2 * BIAS_TERMS)), np.append(spread, of_bias)


def _as_the_site_shows(widest: Real, off: Real, is_taped: Real) -> Real:
    """An installer is about as careful with each AP. One whose own position is far off gets a wide prior."""
    spread, off_m2 = widest.copy(), (off[is_taped, :2] ** 2).mean(axis=1, keepdims=True)
    share = np.sqrt(np.median(off_m2) + 2 * off_m2) / TAPED[0]
    spread[is_taped, :3] *= np.column_stack([share, share, np.minimum(share, 1)]).clip(LEAST_TAPED)
    return spread


def _step(series: list[_Series], placed: Placed, back_m: Real, back: Real, spread: Real) -> tuple[Real, Real]:
    """The change of the APs' unknowns, and of the positions (N, 2). `back` leads to the priors' means."""
    rows = np.concatenate([one.rows for one in series])
    slopes = np.concatenate([one.slopes for one in series])
    columns = np.concatenate([np.tile(one.columns, (len(one.rows), 1)) for one in series])
    error_deg = np.concatenate([one.error_deg for one in series])
    precision = np.concatenate([one.precision for one in series])
    weight = np.concatenate([one.weight for one in series])
    count, scans = len(rows), len(placed.xy)

    # A position moves as the AP's own would, the other way.
    gradient = -slopes[:, :2] * placed.is_estimated[rows, None]
    information = np.zeros((scans, 2, 2)) + np.eye(2) / WANDER_M**2
    np.add.at(information, rows, precision[:, None, None] * gradient[:, :, None] * gradient[:, None])
    cov = np.linalg.inv(information)
    leverage = precision * np.einsum("ka,kab,kb->k", gradient, cov[rows], gradient)
    for one, its in zip(series, np.split(leverage, np.cumsum([len(one.rows) for one in series])), strict=False):
        one.reweigh(its)

    def sparse(values: Real, at: Index, width: int) -> scipy.sparse.csr_array:
        return scipy.sparse.csr_array(
            (values.ravel(), at.ravel(), values.shape[1] * np.arange(len(values) + 1)), (len(values), width)
        )

    of_aps = sparse(slopes, columns, len(spread))
    of_xy = sparse(gradient, 2 * rows[:, None] + (0, 1), 2 * scans)
    covs = sparse(cov.reshape(-1, 2), np.repeat(2 * np.arange(scans), 2)[:, None] + (0, 1), 2 * scans)
    to_moves = covs @ (of_xy.T * precision)
    moves = to_moves @ error_deg + covs @ back_m.ravel() / WANDER_M**2
    follows = to_moves @ of_aps
    left = of_aps - of_xy @ follows
    weighted = left.T * (weight * precision)
    normal = weighted @ left + scipy.sparse.diags_array(spread**-2)
    change = scipy.sparse.linalg.spsolve(normal.tocsc(), weighted @ (error_deg - of_xy @ moves) + back / spread**2)
    return change, (moves - follows @ change).reshape(-1, 2)
