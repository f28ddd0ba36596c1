"""Expectation-maximisation of one AP's images, which grow by those that best explain the paths that are left over."""

from typing import NamedTuple

import numpy as np
import scipy

from fpstream.kinds.delays import STRAYS, stray_span_m
from fpstream.mapping.delays.images import Arrivals, Images
from fpstream.model.geometry import unit
from fpstream.model.maths import student_t, student_t_weight, wrap
from fpstream.model.numeric import Index, Real
from fpstream.radiomap.echoes import MAX_DELAY_IMAGES

ROUNDS, STEPS = 8, 3
NEW_A_ROUND = 4
ANCHORS = 6  # pairs of a path and an image that are tried for each reading's timing
FIRST_PRESENCE = 0.25
LEAST_SEEN = 2.5  # places, for an image to stay
LEAST_GAIN, NEW_SHARE = 4.0, 0.03  # nats for a new one, were it seen in this share of the paths that are left
WIDER = 1.5  # a candidate's spread, over a fitted image's
MAX_LEFT_OVER, MAX_LAPS = 400, 5  # paths that propose mirrors, and the periods by which each may be longer
STEP_SPREADS = np.array([0.2, 0.2, 0.05, 0.01])  # of an image's shift in metres, and of its turn about z
CEILINGS_M = 0.2, 0.4, 0.7, 1.0, 1.5  # above the AP

NEIGHBOURS, USUAL_SAY, LEAST_PRESENCE = 12, 0.03, 0.003


class Sight(NamedTuple):
    """One AP's readings from known places."""

    arrivals: Arrivals
    offsets: Real  # (N, 3) from the AP
    place: Index  # numbered from 0, with none left out
    axes: Real  # (3, 3) in the site frame: the array's principal ones as columns, and then the side that it sees


class _Match(NamedTuple):
    share: Real  # (N, J, K) the chance that each path is each image's
    timing_m: Real  # (N,) what a path's `later_m` exceeds its length by


def presence_at(xy: Real, places_xy: Real, seen: Real, *, but_its_own: bool = False) -> Real:
    """(len(xy), K) the chance of each image, from how often the places nearby saw it (P, K)."""
    tree = scipy.spatial.KDTree(places_xy)
    spacing_m = float(np.median(tree.query(places_xy, [min(3, len(seen))])[0])) + 1e-3
    distance_m, nearest = tree.query(xy, range(1 + but_its_own, min(NEIGHBOURS, len(seen)) + 1))
    say = (1 + (distance_m / spacing_m) ** 2) ** -3
    rows = say.shape[1] * np.arange(len(say) + 1)
    nearby = scipy.sparse.csr_array((say.ravel(), nearest.ravel(), rows), (len(say), len(seen))) @ seen
    return np.asarray(
        (nearby + USUAL_SAY * seen.mean(axis=0)) / (say.sum(axis=1)[:, None] + USUAL_SAY) + LEAST_PRESENCE
    )


class Learner:
    def __init__(self, sight: Sight) -> None:
        self._sight, self._arrivals = sight, sight.arrivals
        self._dimensions = sight.arrivals.cosines.shape[-1]
        self._axes = sight.axes[:, : self._dimensions]
        counts = np.bincount(sight.place)
        self._weight = 1 / counts[sight.place]
        self._by_place = scipy.sparse.csr_array((self._weight, (sight.place, np.arange(len(sight.place)))))

    def learn(self, images: Images, above_the_floor_m: float) -> tuple[Images, Real]:
        """From those that the angles have shown. Also returns how often each place saw each (P, K)."""
        places_xy = self._by_place @ self._sight.offsets[:, :2]
        presence = np.full((len(self._weight), images.size), FIRST_PRESENCE)
        presence[:, 0] = 1 - FIRST_PRESENCE
        levels_m = np.array([-above_the_floor_m, *CEILINGS_M])
        level = Images.of_mirrors(np.tile([0.0, 0.0, 1.0], (len(levels_m), 1)), levels_m)
        for turn in range(ROUNDS + 1):
            for _ in range(STEPS):
                match = self._match(images, presence)
                seen = self._by_place @ match.share.sum(axis=1).clip(max=1)
                presence = presence_at(places_xy, places_xy, seen, but_its_own=True)[self._sight.place]
                images = self._stepped(images, match)
            stays = (seen.sum(axis=0) > LEAST_SEEN) | (np.arange(images.size) == 0)
            images, presence, seen = images.take(stays), presence[:, stays], seen[:, stays]
            if turn < ROUNDS:
                new = self._new(images, level, match._replace(share=match.share[..., stays]))
                images = images.joined(new)
                presence = np.hstack([presence, np.full((len(presence), new.size), FIRST_PRESENCE)])
        return images, seen

    def _expected(self, images: Images, offsets: Real) -> tuple[Real, Real]:
        """The lengths (N, K) and the cosines (N, K, D)."""
        seen = images.seen(offsets)
        length_m = np.linalg.norm(seen, axis=-1) + 1e-6
        return length_m, seen @ self._axes / length_m[..., None]

    def _match(self, images: Images, presence: Real) -> _Match:
        """Each density is over that of a stray, which is even over the cosines and the period."""
        arrivals, (length_m, cosines) = self._arrivals, self._expected(images, self._sight.offsets)
        rows, period_m = np.arange(len(length_m)), arrivals.period_m[:, None, None, None]
        aligned = 2 * student_t(arrivals.cosines[:, :, None] - cosines[:, None], arrivals.cosine2[..., None, None])
        aligned = aligned.prod(axis=-1) * presence[:, None] * arrivals.is_found[..., None] / STRAYS
        over_m = arrivals.later_m[..., None] - length_m[:, None]
        anchors = np.argsort(-aligned.reshape(len(rows), -1), axis=1)[:, :ANCHORS]
        timings_m = np.take_along_axis(over_m.reshape(len(rows), -1), anchors, axis=1)
        error_m = wrap(over_m[:, None] - timings_m[..., None, None], period_m)
        odds = aligned[:, None] * student_t(error_m, arrivals.length_m2[:, None, :, None]) * stray_span_m(period_m)
        best = np.log1p(odds.sum(axis=-1)).sum(axis=-1).argmax(axis=1)
        share = odds[rows, best] / (1 + odds[rows, best].sum(axis=-1, keepdims=True))
        shift_m = (share * error_m[rows, best]).sum(axis=(1, 2)) / (share.sum(axis=(1, 2)) + 1e-9)
        return _Match(share, timings_m[rows, best] + shift_m)

    def _stepped(self, images: Images, match: _Match) -> Images:
        """One Gauss-Newton step of each image but the first: a shift, and a turn about the middle of what it shows."""
        arrivals, (length_m, cosines) = self._arrivals, self._expected(images, self._sight.offsets)
        seen = images.seen(self._sight.offsets)
        middle, way = seen.mean(axis=0), seen / length_m[..., None]
        moves = np.zeros((*seen.shape, 4))  # (N, K, 3, unknowns)
        moves[..., :3], moves[..., 3] = np.eye(3), np.cross((0, 0, 1), seen - middle)
        turning = (self._axes.T - cosines[..., None] * way[:, :, None]) / length_m[..., None, None]
        slopes = np.concatenate([way[:, :, None], turning], axis=2) @ moves  # (N, K, 1 + D, unknowns)

        over_m = arrivals.later_m[..., None] - length_m[:, None] - match.timing_m[:, None, None]
        of_length = wrap(over_m, arrivals.period_m[:, None, None])[..., None]
        errors = np.concatenate([of_length, arrivals.cosines[:, :, None] - cosines[:, None]], axis=-1)
        variance = np.stack([arrivals.length_m2, *[arrivals.cosine2] * self._dimensions], axis=-1)[:, :, None]
        weight = (
            (match.share * self._weight[:, None, None])[..., None] * student_t_weight(errors**2 / variance) / variance
        )
        # A length says nothing unless another image has set the timing.
        weight[..., 0] *= (match.share.sum(axis=(1, 2))[:, None] - match.share.sum(axis=1)).clip(0, 1)[:, None]
        normal = np.einsum("nkv,nkva,nkvb->kab", weight.sum(axis=1), slopes, slopes, optimize=True)
        pull = np.einsum("nkv,nkva->ka", (weight * errors).sum(axis=1), slopes)
        step = np.linalg.solve(normal + np.diag(STEP_SPREADS**-2), pull[..., None])[..., 0]
        step[0] = 0
        turn = scipy.spatial.transform.Rotation.from_rotvec(np.outer(step[:, 3], (0, 0, 1))).as_matrix()
        return Images(turn @ images.turn, middle + np.einsum("kab,kb->ka", turn, images.shift - middle) + step[:, :3])

    def _new(self, images: Images, level: Images, match: _Match) -> Images:
        """The best few of: a wall for each path that is left over, the floor and the ceiling, and pairs of images."""
        arrivals, room = self._arrivals, MAX_DELAY_IMAGES - images.size
        left = (1 - match.share.sum(axis=-1)) * arrivals.is_found * (match.share.sum(axis=(1, 2)) > 0.5)[:, None]
        row, path = np.random.default_rng(0).permutation(np.argwhere(left > 0.5))[:MAX_LEFT_OVER].T
        if not len(row):
            return images.take(row)
        offsets, period_m, its_cosines = self._sight.offsets[row], arrivals.period_m[row], arrivals.cosines[row, path]
        direct_m = np.linalg.norm(offsets, axis=1)
        its_m = direct_m + (arrivals.later_m[row, path] - match.timing_m[row] - direct_m) % period_m
        walls = self._walls(offsets, its_m, period_m, its_cosines)
        candidates = walls.joined(level, images.take(np.arange(1, images.size)).in_pairs())
        length_m, cosines = self._expected(candidates, offsets)
        odds = (2 * student_t(its_cosines[:, None] - cosines, arrivals.cosine2[row, path, None, None])).prod(axis=-1)
        error_m, variance = (
            wrap(its_m[:, None] - length_m, period_m[:, None]),
            WIDER**2 * arrivals.length_m2[row, path, None],
        )
        odds *= (
            student_t(error_m, variance)
            * stray_span_m(period_m[:, None])
            * (length_m > direct_m[:, None] - np.sqrt(variance))
        )
        gains, weight, chosen = np.log1p(NEW_SHARE * (odds - 1)), left[row, path] * self._weight[row], list[int]()
        while len(chosen) < min(NEW_A_ROUND, room) and (scores := weight @ gains).max() > LEAST_GAIN:
            chosen.append(int(scores.argmax()))
            weight = weight / (1 + FIRST_PRESENCE * odds[:, chosen[-1]])
        return candidates.take(np.array(chosen, int))

    def _walls(self, offsets: Real, length_m: Real, period_m: Real, cosines: Real) -> Images:
        """Each path shows an image of its device, at its own height. The wall lies halfway between the two."""
        laps = int(np.clip(np.ptp(self._sight.offsets, axis=0).max() * 2 / period_m.min(), 1, MAX_LAPS))
        length_m = (length_m[:, None] + period_m[:, None] * np.arange(laps)).ravel()
        offsets, cosines = offsets.repeat(laps, axis=0), cosines.repeat(laps, axis=0)
        if self._dimensions == 1:  # the height says how much of the direction is neither along the line nor ahead
            cosines = np.column_stack([cosines, offsets[:, 2] / length_m * self._sight.axes[2, 1]])
        ways = np.column_stack([cosines, np.sqrt(np.maximum(1 - (cosines**2).sum(axis=1), 0))]) @ self._sight.axes.T
        across_m = np.sqrt(np.maximum(length_m**2 - offsets[:, 2] ** 2, 0))
        seen = unit(ways * (1, 1, 0)) * across_m[:, None] + offsets * (0, 0, 1)
        normals = unit(seen - offsets)
        return Images.of_mirrors(normals, ((seen + offsets) / 2 * normals).sum(axis=1))
