"""What a track tells the estimator before the next scan: the device's offset and velocity, and where to search."""

import math

from fpstream.estimators.protocol import Hint
from fpstream.model.compiling import compiled, jitable
from fpstream.model.matrix import plus
from fpstream.model.numeric import Records
from fpstream.tracking import imm, kalman
from fpstream.tracking.track import COAST_S, Track, Tracks

HINT_AFTER = 3.0  # fixes, before a track may narrow the search
HINT_SPREADS = 4.0  # the box's reach in standard deviations of the track and a fix together,
HINT_SPEED_M_S = 2 * imm.SPEEDS_M_S[-1]  # and in the way that the fastest device could have made
ROUNDING_S = 1e-4  # so that a reading from the very moment of the last fix does not count as new
FREE_EVERY = 8  # fixes, one of which searches everywhere, so that a track cannot hold on to a look-alike place


@jitable
def _hint_velocity(track: Track, dt_s: float, hint: Hint) -> None:
    velocity = kalman.velocity_of(track.motion.blend)
    hint.new_within_s = dt_s - ROUNDING_S
    hint.vx = velocity.x
    hint.vy = velocity.y
    hint.velocity_variance = kalman.velocity_variance_of(track.motion.blend)


@compiled
def write_hints(tracks: Tracks, timings: Records, margin_m: float, hints: Records) -> None:
    """Tell each scan's estimator its device's offset, and the box that it should be in."""
    for n in range(len(hints)):
        track: Track = tracks.tracks[tracks.of_scan[n]]
        hint: Hint = hints[n]
        hint.offset_db = track.offset_db
        hint.indoor_offset_db = track.beyond.indoor_offset_db
        hint.silence_counts = timings[n].silence_counts
        hint.height_m = track.height_m if track.is_raised else tracks.usual_heights_m[n]
        dt_s = timings[n].time_s - track.time_s
        if track.fixes:
            _hint_velocity(track, dt_s, hint)
        is_sure = track.fixes >= HINT_AFTER and dt_s < COAST_S and track.rejected == 0
        centre = kalman.position_of(track.motion.blend)
        if is_sure:
            hint.expected_x_m = centre.x + hint.vx * dt_s
            hint.expected_y_m = centre.y + hint.vy * dt_s
        if is_sure and (int(track.fixes) + track.phase) % FREE_EVERY:
            cov = plus(kalman.position_cov_of(track.motion.blend), track.scatter.typical)
            reach_x = margin_m + HINT_SPEED_M_S * dt_s + HINT_SPREADS * math.sqrt(cov.xx)
            reach_y = margin_m + HINT_SPEED_M_S * dt_s + HINT_SPREADS * math.sqrt(cov.yy)
            hint.x_min, hint.x_max = centre.x - reach_x, centre.x + reach_x
            hint.y_min, hint.y_max = centre.y - reach_y, centre.y + reach_y
