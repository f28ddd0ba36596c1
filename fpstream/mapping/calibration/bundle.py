"""Bundle adjustment: the poses and biases of all APs, and the positions of the traffic, that the angles agree on.

The config's poses are priors, and fix the frame.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fpstream.kinds import AOA, ELEVATION, Kind
from fpstream.kinds.angle.bearing import BIAS_DEG, BIAS_TERMS, Bearing, LearnedAngle
from fpstream.mapping.calibration.elimination import Prior, Terms, joint_step
from fpstream.mapping.calibration.mounting import Mounting
from fpstream.mapping.calibration.placed import Placed
from fpstream.mapping.calibration.series import Series
from fpstream.mapping.directions import with_signals
from fpstream.mapping.echoes.adjustment import PosePrior
from fpstream.model.geometry import NUDGE, POSE_TERMS
from fpstream.model.maths import wrap
from fpstream.model.numeric import Mask, Real
from fpstream.model.site import AccessPoint, Site

STEPS = 16
FIRST_SPREAD_DEG, NARROWING = 14.0, 0.7  # no spread is taken to be less than this, which shrinks so with each step
WIDEST_SPREAD = 1.8  # times the site's median, among traffic: else echoes pass for a direct path that scatters
WANDER_M = 3.0  # of a position from where it starts, which holds those that too few angles fix

# Spreads of the six numbers of a pose.
TAPED = np.array([0.6, 0.6, 0.3, 15.0, 10.0, 10.0])
MOVED = np.array([5.0, 5.0, 0.3, 180.0, 10.0, 10.0])
UNKNOWN = np.array([5.0, 5.0, 1.0, 180.0, 10.0, 10.0])
LEAST_TAPED = 0.1  # of that of a position, on a site that the angles show to be well taped
SAME_HEADING_DEG = 45.0  # a heading further than this from the config's owes nothing to it

# Spreads of the bias terms. A line array's second term is a squint, from a slope of phase.
SNAPSHOT_BIAS_DEG = 0.6  # MUSIC's angles have next to none, once the elements are calibrated
SQUINT, SQUINT_DEG, UNCALIBRATED_SQUINT_DEG = 1, 1.5, 60.0


class Adjusted(NamedTuple):
    angles: dict[str, LearnedAngle]  # by kind
    prior: PosePrior
    bend_m: float  # how far the traffic may all be off, along each axis, for what is left unknown of the APs


def adjust(site: Site, placed: Placed, mountings: Mapping[int, Mounting]) -> dict[int, Adjusted]:
    """The scans' angles must be those under the mountings' gains."""
    bearings = {ap: mounting.bearing for ap, mounting in mountings.items() if mounting.bearing}
    if not (series := _series_of(site, placed, bearings)):
        return {}
    mean = np.array([_prior_mean(site.aps[ap], bearing) for ap, bearing in bearings.items()])
    has_signals = {ap: len(with_signals(placed.scans, ap)) > 0 for ap in bearings}
    widest = np.array([_prior_spread(site.aps[ap], mountings[ap], bearings[ap], has_signals[ap]) for ap in bearings])
    is_taped = np.array([not mountings[ap].is_elsewhere for ap in bearings])
    unknowns = np.zeros_like(mean)
    unknowns[:, :POSE_TERMS] = [bearing.pose.numbers for bearing in bearings.values()]

    xy, spread = placed.xy, widest
    for turn in range(STEPS):
        usual_deg = float(np.median([one.bearing.spread_deg for one in series]))
        most_deg = WIDEST_SPREAD * usual_deg if placed.is_estimated.any() else np.inf
        parts = [one.terms(xy, FIRST_SPREAD_DEG * NARROWING**turn, most_deg) for one in series]
        terms = Terms(*map(np.concatenate, zip(*parts, strict=True)))
        step = joint_step(
            terms, Prior((mean - unknowns).ravel(), spread.ravel()), Prior(placed.xy - xy, WANDER_M), own_is_known=False
        )
        unknowns, xy = unknowns + step.shared.reshape(unknowns.shape), xy + step.own
        edges = np.cumsum([len(part.scan) for part in parts[:-1]], dtype=int)
        for one, leverage in zip(series, np.split(step.leverage, edges), strict=True):
            one.take_step(unknowns, leverage)
        if turn >= STEPS // 3 and is_taped.any():
            spread = _as_the_site_shows(widest, unknowns - mean, is_taped)

    bend_m = float(np.median(step.doubt[placed.is_estimated])) if placed.is_estimated.any() else 0.0
    aps, adjusted = list(bearings), dict[int, Adjusted]()
    for one in series:
        prior = PosePrior(mean[one.slot, :POSE_TERMS], spread[one.slot, :POSE_TERMS])
        kind = ELEVATION if one.bearing.is_elevation else AOA
        adjusted.setdefault(aps[one.slot], Adjusted({}, prior, bend_m)).angles[kind.name] = one.learned
    return adjusted


def _series_of(site: Site, placed: Placed, bearings: Mapping[int, Bearing]) -> list[Series]:
    scans, series = placed.scans, []
    floor = placed.floor[scans.owner]
    is_of: dict[Kind, Mask] = {kind: scans.is_of(kind.number) for kind in (AOA, ELEVATION)}
    for slot, (number, bearing) in enumerate(bearings.items()):
        ap, by_kind = site.aps[number], dict[Kind, Bearing]({AOA: bearing})
        if not bearing.pose.is_line:
            by_kind[ELEVATION] = Bearing(bearing.pose, is_elevation=True)
        in_view = (scans.ap == number) & ((floor == ap.floor) | (not ap.position))
        for kind, its in by_kind.items():
            if len(chosen := np.flatnonzero(in_view & is_of[kind])):
                first = its._replace(spread_deg=FIRST_SPREAD_DEG)
                series.append(Series(slot, first, placed, chosen, placed.loudness(number, ap)))
    return series


def _prior_mean(ap: AccessPoint, bearing: Bearing) -> Real:
    pose = bearing.pose
    if ap.heading_deg is not None and abs(off_deg := wrap(pose.heading_deg - ap.heading_deg, 360)) < SAME_HEADING_DEG:
        pose = pose.turned(-off_deg)
    return np.append(pose.numbers, np.zeros(2 * BIAS_TERMS))


def _prior_spread(ap: AccessPoint, mounting: Mounting, bearing: Bearing, has_signals: bool) -> Real:
    is_line, is_calibrated = bearing.pose.is_line, mounting.gains is None
    is_exact = has_signals and (is_line or is_calibrated)  # on other arrays, only the biases can take up a squint
    of_biases = np.full(2 * BIAS_TERMS, SNAPSHOT_BIAS_DEG if is_exact else BIAS_DEG)
    of_biases[0] = NUDGE  # a turn, which the heading has
    if has_signals and is_line:
        of_biases[SQUINT] = SQUINT_DEG if is_calibrated else UNCALIBRATED_SQUINT_DEG
    elsewhere = MOVED if ap.position else UNKNOWN
    return np.append(elsewhere if mounting.is_elsewhere else TAPED, of_biases)


def _as_the_site_shows(widest: Real, off: Real, is_taped: Mask) -> Real:
    """An installer is about as careful with each AP. But one that is far off gets a wide prior, and drags no others."""
    spread, off_m2 = widest.copy(), (off[is_taped, :2] ** 2).mean(axis=1, keepdims=True)
    share = np.sqrt(np.median(off_m2) + 2 * off_m2) / TAPED[0]
    spread[is_taped, :3] *= np.hstack([share, share, np.minimum(share, 1)]).clip(LEAST_TAPED)
    return spread
