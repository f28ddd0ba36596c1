"""Three interacting Kalman filters a device (still, walking, driving), as compiled loops.

Part of a fix's error repeats while the device stays near one place, and no filter can average that part away. It is
kept out of the filters' own covariance and added back on output, fading as the device moves on.
"""

import math

from fpstream.model.numeric import Index, Real, compiled
from fpstream.model.records import AMBIGUOUS, COV, CRLB_M, OFFSET_DB, X_M, Y_M

SPEEDS_M_S = (0.03, 0.6, 2.0)  # each model's typical speed along one axis
MODELS = len(SPEEDS_M_S)
COURSE_S = 5.0  # how long a velocity lasts
SWITCH_S = 20.0  # how long a kind of motion lasts
TYPICAL = 0.8  # of a fix's covariance: the rest allows for rare large errors, which the gate takes out
GATE = 16.0  # squared Mahalanobis distance past which a fix is an outlier, or a jump
MAX_GAP_S = 6.0  # a longer silence starts the track anew
COAST_S = 1.5  # after a longer one, a surprising fix is a jump at once
STEADY_M = 0.5  # how far a device moves before its steady error is a new one
FLOOR_S = 60.0  # how long a floor lasts
FLOOR_SURE = 0.9  # the belief that a change of floor takes

# A track is (MODELS + 1, 4, 5): for each model and then for their blend, the covariance with the mean beside it.
STATE = 4
# Its notes, which end with each model's weight.
TIME, COUNT, MISSES, FLOOR, OFFSET, KEPT, SHARED, USUAL, WEIGHTS = 0, 1, 2, 3, 4, 5, 6, 7, 10
NOTES = WEIGHTS + MODELS
# The columns that come out: the first five as in an estimate, then these.
RAW_CRLB_M, RAW_X_M, RAW_Y_M, VX, VY, R95_M, LEVEL = range(5, 12)


@compiled
def _predict(track: Real, notes: Real, dt: float) -> None:
    switch, keep = (1 - math.exp(-dt / SWITCH_S)) / MODELS + 1e-4, math.exp(-dt / COURSE_S)
    carry = COURSE_S * (1 - keep)
    for m in range(MODELS):
        own, blend = track[m], track[MODELS]
        notes[WEIGHTS + m] = (1 - MODELS * switch) * notes[WEIGHTS + m] + switch
        mix = switch / notes[WEIGHTS + m]
        for a in range(4):
            for b in range(4):
                apart = (own[a, STATE] - blend[a, STATE]) * (own[b, STATE] - blend[b, STATE])
                own[a, b] += mix * (blend[a, b] - own[a, b] + (1 - mix) * apart)
        for a in range(4):
            own[a, STATE] += mix * (blend[a, STATE] - own[a, STATE])
        for axis in range(2):
            for b in range(5):
                own[axis, b] += carry * own[axis + 2, b]
                own[axis + 2, b] *= keep
        for axis in range(2):
            for a in range(4):
                own[a, axis] += carry * own[a, axis + 2]
                own[a, axis + 2] *= keep
        power = SPEEDS_M_S[m] * SPEEDS_M_S[m]
        for axis in range(2):
            own[axis, axis] += power * COURSE_S * max(2 * dt - carry * (3 - keep), 0.0)
            own[axis, axis + 2] += power * carry * (1 - keep)
            own[axis + 2, axis] += power * carry * (1 - keep)
            own[axis + 2, axis + 2] += power * (1 - keep * keep)


@compiled
def _correct(track: Real, notes: Real, fix: Real, noises: Real, gain: Real) -> float:
    """Take in the fix unless every model rejects it. Returns the share of it that the position took, or -1."""
    nearest, total, taken = math.inf, 1e-300, 0.0
    for apply in range(2):
        for m in range(MODELS):
            own, noise = track[m], noises[m]
            xx, xy, yy = (
                own[0, 0] + noise * fix[COV],
                own[0, 1] + noise * fix[COV + 1],
                own[1, 1] + noise * fix[COV + 2],
            )
            determinant = xx * yy - xy * xy
            xx, xy, yy = yy / determinant, -xy / determinant, xx / determinant
            dx, dy = fix[0] - own[0, STATE], fix[1] - own[1, STATE]
            squared = dx * dx * xx + 2 * dx * dy * xy + dy * dy * yy
            nearest = min(nearest, squared)
            if apply:
                for a in range(4):
                    gain[a, 0], gain[a, 1] = own[a, 0] * xx + own[a, 1] * xy, own[a, 0] * xy + own[a, 1] * yy
                    gain[a, 2], gain[a, 3] = own[a, 0], own[a, 1]
                for a in range(4):
                    own[a, STATE] += gain[a, 0] * dx + gain[a, 1] * dy
                    for b in range(a + 1):
                        own[a, b] = own[b, a] = own[a, b] - gain[a, 0] * gain[b, 2] - gain[a, 1] * gain[b, 3]
                notes[WEIGHTS + m] *= math.exp(-0.5 * min(squared, 100.0)) / math.sqrt(determinant)
                total += notes[WEIGHTS + m]
                taken += notes[WEIGHTS + m] * (gain[0, 0] + gain[1, 1]) / 2
        if not nearest < GATE:
            return -1.0
    for m in range(MODELS):
        notes[WEIGHTS + m] /= total
    return taken / total


@compiled
def _blend(track: Real, notes: Real) -> None:
    blend = track[MODELS]
    for a in range(4):
        blend[a, STATE] = 0.0
        for m in range(MODELS):
            blend[a, STATE] += notes[WEIGHTS + m] * track[m, a, STATE]
    for a in range(4):
        for b in range(4):
            blend[a, b] = 0.0
            for m in range(MODELS):
                apart = (track[m, a, STATE] - blend[a, STATE]) * (track[m, b, STATE] - blend[b, STATE])
                blend[a, b] += notes[WEIGHTS + m] * (track[m, a, b] + apart)


@compiled
def _follow_floor(belief: Real, notes: Real, chance: Real, dt: float, fresh: bool) -> None:
    change, total, best = 1.0 if fresh else 1 - math.exp(-dt / FLOOR_S) + 1e-4, 0.0, 0
    for f in range(len(belief)):
        belief[f] = ((1 - change) * belief[f] + change / len(belief)) * math.sqrt(chance[f] + 0.005)
        total += belief[f]
        if belief[f] > belief[best]:
            best = f
    for f in range(len(belief)):
        belief[f] /= total
    if fresh or belief[best] > FLOOR_SURE:
        notes[FLOOR] = best


@compiled
def _r95_m(xx: float, xy: float, yy: float) -> float:
    """The radius of the circle that holds 95% of a Gaussian error, to within 0.5%."""
    middle, radius = (xx + yy) / 2, math.hypot((xx - yy) / 2, xy)
    ratio = math.sqrt(max(middle - radius, 0.0) / (middle + radius))
    return math.sqrt(middle + radius) * (1.960790 + ratio * (0.004071 + ratio * (0.114276 + ratio * 0.371625)))


@compiled
def update(
    tracks: Real,
    all_notes: Real,
    beliefs: Real,
    slots: Index,
    about: Real,
    fixes: Real,
    chances: Real,
    steady: float,
    lag_m: float,
    out: Real,
) -> None:
    """Take in N estimates in order, each with its time and novelty in `about`. Slot 0 is never tracked."""
    for n in range(len(slots)):
        track, notes, fix, time_s, novelty = tracks[slots[n]], all_notes[slots[n]], fixes[n], about[n, 0], about[n, 1]
        if math.isnan(fix[X_M]):
            for column in range(out.shape[1]):
                out[n, column] = math.nan
            continue
        dt = max(time_s - notes[TIME], 0.0)
        fresh, taken, lasting = slots[n] == 0 or notes[COUNT] == 0 or dt > MAX_GAP_S, -1.0, 1.0
        _follow_floor(beliefs[slots[n]], notes, chances[n], dt, fresh)
        # Averaging over look-alike places would end between them. Only a track that knows better outlasts such a fix.
        doubts = track[MODELS, 0, 0] + track[MODELS, 1, 1] > 0.1 * (fix[COV] + fix[COV + 2])
        fresh = fresh or (fix[AMBIGUOUS] > 0 and doubts)
        if not fresh:
            _predict(track, notes, dt)
            noises, lasting = tracks[0, 1, 0], 0.0  # nobody's track serves as scratch space
            for m in range(MODELS):
                lasts = math.exp(-SPEEDS_M_S[m] * dt / STEADY_M) if m else 1.0
                noises[m], lasting = TYPICAL * (1 - steady * lasts) / novelty, lasting + notes[WEIGHTS + m] * lasts
            taken = _correct(track, notes, fix, noises, tracks[0, 0])
            notes[MISSES] = notes[MISSES] + novelty if taken < 0 else 0.0
            fresh = taken < 0 and (notes[MISSES] > 1.5 or dt > COAST_S or notes[COUNT] < 2)
        if slots[n] == 0 or notes[COUNT] == 0:
            notes[OFFSET] = notes[COUNT] = 0.0
        notes[TIME], notes[COUNT] = time_s if fresh else notes[TIME] + dt, notes[COUNT] + novelty
        notes[OFFSET] += (fix[OFFSET_DB] - notes[OFFSET]) * novelty * max(1 / (notes[COUNT] + 3), 0.02)
        if fresh:
            for m in range(MODELS):
                for a in range(4):
                    for b in range(5):
                        track[m, a, b] = fix[COV + a + b] if a < 2 and b < 2 else 0.0
                track[m, 0, STATE], track[m, 1, STATE] = fix[0], fix[1]
                track[m, 2, 2] = track[m, 3, 3] = SPEEDS_M_S[m] * SPEEDS_M_S[m]
                notes[WEIGHTS + m] = 1 / MODELS
            notes[MISSES], taken = 0.0, 1.0
        _blend(track, notes)
        blend, doubt = track[MODELS], 0.25 if taken < 0 else 0.0  # a rejected fix may yet be a jump
        if taken >= 0:
            shared = notes[SHARED] * lasting
            notes[KEPT] = (1 - taken) * ((1 - taken) * notes[KEPT] + 2 * taken * shared) + taken * taken
            notes[SHARED] = (1 - taken) * shared + taken
            for k in range(3):
                notes[USUAL + k] += taken * (fix[COV + k] - notes[USUAL + k])
        for k in range(3):
            a, b = k // 2, (k + 1) // 2
            out[n, COV + k] = blend[a, b] + (
                0.0 if fresh else TYPICAL * steady * lasting * notes[KEPT] * notes[USUAL + k]
            )
            out[n, COV + k] += doubt * ((fix[a] - blend[a, STATE]) * (fix[b] - blend[b, STATE]) + 8 * fix[COV + k])
            out[n, COV + k] += lag_m * lag_m * (a == b)  # no filter removes a lag
        out[n, X_M], out[n, Y_M], out[n, VX], out[n, VY] = (
            blend[0, STATE],
            blend[1, STATE],
            blend[2, STATE],
            blend[3, STATE],
        )
        out[n, RAW_CRLB_M], out[n, RAW_X_M], out[n, RAW_Y_M], out[n, LEVEL] = (
            fix[CRLB_M],
            fix[X_M],
            fix[Y_M],
            notes[FLOOR],
        )
        out[n, R95_M] = _r95_m(out[n, COV], out[n, COV + 1], out[n, COV + 2])


@compiled
def advise(tracks: Real, all_notes: Real, slots: Index, about: Real, frame: Real, priors: Real) -> None:
    """Write each track's RSSI offset, and the box that its device should be in, into priors (N, 6).

    `frame` is the lattice's corner and cell size, then a margin in metres. Every eighth fix gets no box, so that a
    track cannot hold on to a look-alike place.
    """
    for n in range(len(slots)):
        notes, blend = all_notes[slots[n]], tracks[slots[n], MODELS]
        if slots[n] == 0 or notes[COUNT] == 0:
            continue
        priors[n, 0], dt = notes[OFFSET], about[n, 0] - notes[TIME]
        if notes[COUNT] >= 3 and int(notes[COUNT] + slots[n]) % 8 and dt < COAST_S and notes[MISSES] == 0:
            for axis in range(2):
                reach = frame[3] + 2 * SPEEDS_M_S[-1] * dt + 4 * math.sqrt(blend[axis, axis] + notes[USUAL + 2 * axis])
                priors[n, 2 + axis] = (blend[axis, STATE] - reach - frame[axis]) / frame[2]
                priors[n, 4 + axis] = (blend[axis, STATE] + reach - frame[axis]) / frame[2]
