"""One device's track: when it starts anew, which fixes it believes, and what it reports.

It is the filter of `imm`, fed the position z and covariance C of what is new in each fix. These are not in the
textbook:

    R    = TYPICAL · (1 − steady · lasts) · C                   for each model, since a repeated error is no news
    gate : a fix is rejected if yᵀ S⁻¹ y ≥ GATE under every model
    cov  = P + TYPICAL · steady · lasting · kept · C̄            but no less than `scatter` leaves unexplained,
           + what the readings trail the device by              and, while a rejected fix may be a jump,
           + JUMP_CHANCE · ((z − x)(z − x)ᵀ + JUMP_SPREAD · C)

`steady` is the map's. `lasts`, its mean `lasting`, `kept` and C̄ come from `steady_error`.
"""

import math
from typing import NamedTuple

from fpstream.estimators.ellipse import r95_m
from fpstream.estimators.protocol import Estimate
from fpstream.estimators.summary import likeliest
from fpstream.model.compiling import compiled, jitable
from fpstream.model.geometry import HEIGHT_SPREAD_M
from fpstream.model.matrix import (
    Symmetric,
    Vector,
    apply,
    at_least,
    dot,
    inverse,
    isotropic,
    outer,
    plus,
    store,
    times,
    trace,
)
from fpstream.model.numeric import Index, Real, Record, Records
from fpstream.model.observations import MOSTLY_NEW, Timing
from fpstream.model.site import Bounds
from fpstream.tracking import beyond, imm, kalman, scatter, steady_error, trailing
from fpstream.tracking.beyond import Beyond
from fpstream.tracking.imm import Mixture
from fpstream.tracking.scatter import Scatter
from fpstream.tracking.steady_error import SteadyError
from fpstream.tracking.trailing import Trail

# Counts of fixes go by novelty: a fix that shares most of its readings with the last one counts for little.
TYPICAL = 0.8  # of a fix's covariance: the rest allows for rare large errors, which the gate takes out
GATE = 16.0  # the squared Mahalanobis distance past which a fix is an outlier or a jump: 1 in 3,000 by chance
JUMP_AFTER = 1.5  # one rejected fix is an outlier; more in a row are a jump
SETTLED_AFTER = 2.0  # a track of fewer fixes may itself be the outlier
COAST_S = 1.5  # after a longer silence, a surprising fix is a jump at once
SWERVE_M_S = 8.0  # the change of velocity of a forklift that turns about
KNOWS_BETTER = 0.1  # a track with less than this share of an ambiguous fix's variance outlasts it
JUMP_CHANCE = 0.25  # that a rejected fix was right, which the reported covariance allows for
JUMP_SPREAD = 8.0  # times that fix's covariance, so that the ellipse holds the device if it was

LEAST_OF_WHOLE = 0.1  # of a fix's novelty, that its whole estimate counts for: one bearing alone gives no position
SLOW_ROUND_S = 2.5  # in which all the APs report once
SWERVE = 0.1  # of a device's squared speed: how much of a doubt in time may lie across its course
MOVING_M_S = 0.5  # a device surely moves at this speed, if that also passes its standard deviation

FLOOR_S = 60.0  # how long a floor lasts
LEAST_FLOOR_CHANGE = 1e-4  # so that no floor's chance dies out
LEAST_FLOOR_CHANCE = 0.005  # one fix cannot rule a floor out
FLOOR_SURE = 0.9  # the belief that a change of floor takes

RAISED_M = 0.5
OFFSET_PRIOR_FIXES = 3.0  # a new device is taken to be like the survey's, as firmly as by this many fixes
OFFSET_MEMORY_FIXES = 50.0  # it changes as the device is carried otherwise


class Track(Record, gc=False):
    """All zero before its first fix, but for the phase."""

    phase: int  # which fix in `hints.FREE_EVERY` is the free one; it differs between devices, to even out the load
    time_s: float
    fixes: float
    rejected: float  # in a row
    floor_index: int
    offset_db: float
    is_raised: bool  # it was last seen well away from its usual height,
    height_m: float  # at this one
    motion: Mixture
    steady: SteadyError
    scatter: Scatter
    beyond: Beyond
    trail: Trail


class Tracked(Record, gc=False):
    """A track just after an estimate. The rest means nothing unless that was `found`, and is to be told."""

    found: bool
    x_m: float
    y_m: float
    z_m: float
    z_sd_m: float
    vx: float
    vy: float
    floor_index: int
    cov: Symmetric
    zone_cov: Symmetric  # zones follow trailing readings late, and may take a device to be inside while in doubt
    r95_m: float
    raw_x_m: float
    raw_y_m: float
    crlb_m: float
    news: float  # from 0 to 1: how far the device has come since its last fix, if it is surely moving


class Tracks(NamedTuple):
    """Some devices' tracks, and whose each of N scans is."""

    tracks: Records  # (devices,) of Track
    floor_beliefs: Real  # (devices, floors)
    of_scan: Index  # (N,)
    usual_heights_m: Real  # (N,)
    decks_m: Real  # (floors,) how far each lies above the lowest of its storey


class FixErrors(NamedTuple):
    """From the map's Trust, and the site."""

    steady_share: float
    beyond_the_filter_m: float  # along each axis: from angles that trail, and from the frame of the map
    cov_scale: float
    bounds: Bounds


@jitable
def _follow_floor(track: Track, belief: Real, chance: Real, dt_s: float, is_new: bool) -> None:
    """A hidden Markov model: belief ← ((1 − change) belief + change / floors) · √chance.

    The root allows for successive fixes sharing their error.
    """
    change = 1.0 if is_new else 1 - math.exp(-dt_s / FLOOR_S) + LEAST_FLOOR_CHANGE
    total = 0.0
    for f in range(len(belief)):
        belief[f] = ((1 - change) * belief[f] + change / len(belief)) * math.sqrt(chance[f] + LEAST_FLOOR_CHANCE)
        total += belief[f]
    for f in range(len(belief)):
        belief[f] /= total
    best = likeliest(belief)
    if is_new or belief[best] > FLOOR_SURE:
        track.floor_index = best


@jitable
def _restart(track: Track, fix: Estimate) -> Symmetric:
    """Returns the covariance to report."""
    imm.start(track.motion, Vector(fix.x_m, fix.y_m), fix.cov)
    imm.blend(track.motion)
    steady_error.take_in(track.steady, fix.cov, 1.0, 1.0)
    scatter.start(track.scatter, fix.cov)
    track.rejected = 0.0
    return kalman.position_cov_of(track.motion.blend)


@jitable
def _new_part(fix: Estimate, novelty: float, cov_scale: float) -> tuple[Vector, Symmetric]:
    """What a fix adds to the earlier ones that it shares readings with, as a position and its covariance."""
    if novelty > MOSTLY_NEW:
        return Vector(fix.x_m, fix.y_m), times(1.0, fix.cov)
    news = fix.news
    of_whole = novelty * (max(1 - fix.sharp_share, LEAST_OF_WHOLE) if trace(news.information) > 0 else 1.0)
    cov = inverse(plus(times(of_whole, inverse(fix.cov)), times(1 / cov_scale, news.information)))
    shift = apply(cov, Vector(news.pull_x / cov_scale, news.pull_y / cov_scale))
    return Vector(fix.x_m + shift.x, fix.y_m + shift.y), cov


@jitable
def _stale_share(fix: Estimate, dt_s: float, novelty: float) -> float:
    """Of a fix, the part that only repeats earlier ones. It matters where a round is short enough to follow a walk."""
    if novelty > MOSTLY_NEW or dt_s > SLOW_ROUND_S * novelty:
        return 0.0
    return (1 - novelty) * (1 - fix.sharp_share)


@jitable
def _follow(track: Track, fix: Estimate, dt_s: float, novelty: float, errors: FixErrors) -> Symmetric:
    """Move the track on, and take in the fix unless every model rejects it. Returns the covariance to report."""
    motion, steady_share = track.motion, errors.steady_share
    position, noise = _new_part(fix, novelty, errors.cov_scale)
    imm.predict(motion, dt_s)
    stale = _stale_share(fix, dt_s, novelty)
    lasts = steady_error.lasting_shares(dt_s / max(1 - stale, LEAST_OF_WHOLE))
    lasting = 0.0
    for m in range(imm.MODELS):
        lasting += motion.weights[m] * lasts[m]
    # Each model's R is the part of the fix's covariance that is new to it.
    noise_shares = (
        TYPICAL * (1 - steady_share * lasts[0]),
        TYPICAL * (1 - steady_share * lasts[1]),
        TYPICAL * (1 - steady_share * lasts[2]),
    )
    if imm.nearest_squared(motion, position, noise, noise_shares) < GATE:
        gain = imm.correct(motion, position, noise, noise_shares, stale)
        steady_error.take_in(track.steady, fix.cov, gain, lasting)
        track.rejected = 0.0
    else:
        track.rejected += novelty
    imm.blend(motion)
    believed = kalman.position_of(motion.blend)
    miss = Vector(fix.x_m - believed.x, fix.y_m - believed.y)
    scatter.take_in(track.scatter, fix, miss, novelty, lasting)

    steady = times(TYPICAL * steady_share * lasting * track.steady.kept, track.steady.usual)
    cov = at_least(plus(kalman.position_cov_of(motion.blend), steady), scatter.unexplained(track.scatter))
    if track.rejected:
        if_jumped = plus(outer(miss), times(JUMP_SPREAD, fix.cov))
        cov = plus(cov, times(JUMP_CHANCE, if_jumped))
    return cov


@jitable
def _has_swerved(track: Track, fix: Estimate, timing: Timing, dt_s: float) -> bool:
    """A sure fix that the gate rejects is believed at once, if a sharp turn could have led there."""
    believed = kalman.position_of(track.motion.blend)
    is_in_reach = math.hypot(fix.x_m - believed.x, fix.y_m - believed.y) < SWERVE_M_S * dt_s
    return fix.is_sure and is_in_reach and timing.novelty > MOSTLY_NEW


@jitable
def _update(
    track: Track, floor_belief: Real, fix: Estimate, floor_chance: Real, timing: Timing, errors: FixErrors
) -> Symmetric:
    """Returns the covariance to report."""
    dt_s = max(timing.time_s - track.time_s, 0.0)
    is_new = track.fixes == 0
    _follow_floor(track, floor_belief, floor_chance, dt_s, is_new)

    # Averaging over look-alike places would end between them.
    knows_better = trace(kalman.position_cov_of(track.motion.blend)) <= KNOWS_BETTER * trace(fix.cov)
    restarts = is_new or (fix.is_ambiguous and not knows_better)
    cov = isotropic(0.0)
    if not restarts:
        cov = _follow(track, fix, dt_s, timing.novelty, errors)
        may_be_outlier = track.rejected <= JUMP_AFTER and dt_s <= COAST_S and track.fixes >= SETTLED_AFTER
        restarts = track.rejected > 0 and (not may_be_outlier or _has_swerved(track, fix, timing, dt_s))
    if restarts:
        cov = _restart(track, fix)

    track.time_s = timing.time_s if restarts else track.time_s + dt_s
    track.fixes += timing.novelty
    learning_rate = timing.novelty / min(track.fixes + OFFSET_PRIOR_FIXES, OFFSET_MEMORY_FIXES)
    track.offset_db += learning_rate * (fix.offset_db - track.offset_db)
    beyond.take_in(track.beyond, fix, timing.novelty)
    position = Vector(fix.x_m, fix.y_m)
    trailing.follow(track.trail, position, math.inf if is_new else dt_s, timing.smoothing_s)
    return cov


@jitable
def _untimely(track: Track, timing: Timing, errors: FixErrors) -> Symmetric:
    """What no filter removes: the way made while APs smooth their angles, or while the time is in doubt."""
    velocity = kalman.velocity_of(track.motion.blend)
    sideways = kalman.velocity_variance_of(track.motion.blend) + SWERVE * dot(velocity, velocity)
    unknown = isotropic(errors.beyond_the_filter_m**2 + timing.doubt_s**2 * sideways)
    return plus(unknown, times(timing.doubt_s**2, outer(velocity)))


@jitable
def _news(track: Track, timing: Timing) -> float:
    """See `Tracked.news`."""
    velocity, dt_s = kalman.velocity_of(track.motion.blend), timing.time_s - track.time_s
    speed_m_s = math.hypot(velocity.x, velocity.y)
    is_moving = speed_m_s**2 > max(MOVING_M_S**2, kalman.velocity_variance_of(track.motion.blend))
    if not is_moving or track.rejected or not 0 < dt_s < COAST_S or timing.smoothing_s:
        return 0.0
    return min(speed_m_s * dt_s / steady_error.STEADY_M, timing.novelty)


@jitable
def _report(track: Track, fix: Estimate, cov: Symmetric, bounds: Bounds, out: Tracked) -> None:
    mean = track.motion.blend.mean
    x_min, y_min, x_max, y_max = bounds  # a track may overshoot them, and so may the outermost cells
    out.x_m = min(max(mean[kalman.X], x_min), x_max)
    out.y_m = min(max(mean[kalman.Y], y_min), y_max)
    out.vx = mean[kalman.VX]
    out.vy = mean[kalman.VY]
    out.floor_index = track.floor_index
    if_outside = plus(cov, beyond.allowance(track.beyond))
    store(out.cov, plus(if_outside, trailing.allowance(track.trail, cov, scatter.noise_m(track.scatter))))
    out.r95_m = r95_m(out.cov)
    store(out.zone_cov, cov if track.beyond.is_inside else if_outside)
    out.raw_x_m = min(max(fix.x_m, x_min), x_max)
    out.raw_y_m = min(max(fix.y_m, y_min), y_max)
    out.crlb_m = fix.crlb_m


@jitable
def _follow_height(track: Track, fix: Estimate, usual_m: float, decks_m: Real, out: Tracked) -> None:
    """It is not filtered: each fix starts from the last one's."""
    if fix.height.is_seen:
        track.is_raised, track.height_m = abs(fix.z_m - usual_m) > RAISED_M, fix.z_m
    out.z_m, out.z_sd_m = usual_m, HEIGHT_SPREAD_M
    if fix.z_variance:  # the track's floor may not have followed the fix's yet
        out.z_m = max(fix.z_m + (decks_m[fix.floor_index] - decks_m[track.floor_index]) * fix.height.is_seen, 0.0)
        out.z_sd_m = math.sqrt(fix.z_variance)


@compiled
def update_tracks(
    tracks: Tracks, timings: Records, estimates: Records, floor_chances: Real, errors: FixErrors, out: Records
) -> None:
    """Take in N estimates in order, and fill a Tracked for each."""
    for n in range(len(estimates)):
        fix: Estimate = estimates[n]
        if fix.found:
            device = tracks.of_scan[n]
            track: Track = tracks.tracks[device]
            out[n].found = timings[n].is_told
            out[n].news = _news(track, timings[n])
            cov = _update(track, tracks.floor_beliefs[device], fix, floor_chances[n], timings[n], errors)
            _report(track, fix, plus(cov, _untimely(track, timings[n], errors)), errors.bounds, out[n])
            _follow_height(track, fix, tracks.usual_heights_m[n], tracks.decks_m, out[n])
