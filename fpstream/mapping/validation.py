"""Holds out whole places, to learn how far to trust a map and how good it is."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from fpstream.estimators.ellipse import Calibration, draw_ellipses
from fpstream.estimators.height import LEAST_WITNESSES
from fpstream.estimators.posterior import Posterior
from fpstream.estimators.protocol import no_hints
from fpstream.kinds import LEADING_KINDS, RSSI, Kind
from fpstream.mapping.assemble import Tunings, assemble, can_map
from fpstream.mapping.knowledge import Knowledge, without_fold
from fpstream.mapping.walkways import Walkways, walkways_of
from fpstream.model.maths import TINY, group_means, repeat_squares
from fpstream.model.matrix import is_inside_95, symmetric_of, trace
from fpstream.model.numeric import Index, Real, Records
from fpstream.model.observations import Scans, Survey
from fpstream.model.places import FOLDS, MIN_REPEATS, Places
from fpstream.model.site import Site
from fpstream.radiomap.header import Trust
from fpstream.radiomap.map import RadioMap

MIN_PLACES = FOLDS
ENOUGH_PLACES = 250  # no more folds are built once this many places are held out
MAX_SAMPLES = 800  # located in all folds together, which pins the 95% point to about a point
STRETCHES = 16  # a place's samples are drawn from this many parts of its record, since a burst shares its luck

MAX_TUNING_READINGS = 12_000  # bounds the time that one trial of the weights takes
HEARING_STEPS = {"silence_weight": (0.05, 0.15, 0.3, 0.6, 1.0), "heard_weight": (0.1, 0.3, 0.6, 1.0)}
DELAY_STEPS = 0.0, 0.2, 0.4, 0.8
WALKWAY_STEPS = 0.02, 0.05, 0.2, 1.0
ECHO_STEPS = 0.15, 0.3, 0.6
WILD_QUANTILE, WILD_FACTOR = 0.9, 3.0  # errors count up to this multiple of that quantile: one miss must not decide
STEP_DOUBTS, STEP_SHARE = 0.5, 0.002  # a step must gain this many standard errors, and this share of the error

# A held-out place is further from the rest of the survey than a device is from the whole. In simulation, an ellipse
# that holds this share of held-out errors holds 95% of real ones.
HELD_OUT_COVERAGE = 0.935
COV_SCALES = np.geomspace(0.3, 12, 50).tolist()  # 8% apart
UNSURVEYED_SCALE = 2.0  # poses that were fitted to one part of a site are less exact in the rest
ECHO_COV_SCALE = 1.3  # the usual one, for fixes that signals refine
SCALE_PRIOR_PLACES = 8  # what the default scale counts as: a few places say little about the tail
CHI2_95_ALONG_A_LINE = 3.841
AT_OTHER_HEIGHTS = 1.5  # the variance, over that at the survey's
LEAST_MISFIT = 0.5  # a survey that fits too well must not make ordinary fixes look odd
STEADY_LIMITS = 0.2, 0.95  # some of an error always repeats, and some never does
MAX_SCALED_ERROR = 2.0  # outliers are the tracker's gate's to deal with


@dataclass(frozen=True, slots=True)
class HeldOut:
    """Samples that were located by a map built without their place."""

    rows: Index
    place: Index
    error_m: Real

    def by_place(self, values: Real) -> Real:
        return _by_place(self.place, values)


class _Located(NamedTuple):
    held: HeldOut
    estimates: Records
    error: Real  # (N, 2)


class _Fold(NamedTuple):
    radio_map: RadioMap
    rows: Index  # the samples that it was built without, the most telling first
    scans: Scans  # theirs
    walkways: Walkways | None

    def under(self, trust: Trust) -> RadioMap:
        return (
            self.walkways.applied(self.radio_map, trust) if self.walkways else self.radio_map.with_header(trust=trust)
        )

    def first(self, count: int) -> "_Fold":
        return self._replace(rows=self.rows[:count], scans=self.scans.take(np.arange(min(count, len(self.rows)))))


class _Weight(NamedTuple):
    """One of the likelihood's weights, and the values that it may take."""

    steps: tuple[float, ...]
    field: str = ""
    kind: Kind | None = None  # whose correlation it is, if it is no field

    def of(self, trust: Trust) -> float:
        return trust.correlation(self.kind) if self.kind else float(getattr(trust, self.field))

    def set_to(self, value: float, trust: Trust) -> Trust:
        if self.kind:
            return replace(trust, correlations=trust.correlations | {self.kind.name: value})
        return replace(trust, **{self.field: value})


def validate(site: Site, survey: Survey, tunings: Tunings, knowledge: Knowledge) -> tuple[Trust, HeldOut | None]:
    """The weights with the least held-out error, and the scale at which 95% of those errors are in their ellipse."""
    places = Places.of(survey.xy, survey.floor)
    folds = list(_folds(site, survey, places, tunings, knowledge)) if len(places) >= MIN_PLACES else []
    if not folds:
        return Trust(), None
    trust = _tune_weights(survey, places, folds)
    plain = _held_out(survey, places, folds, replace(trust, echo_weight=0.0))
    if len(plain.held.rows) < MIN_PLACES:
        return Trust(), None
    trust = replace(trust, typical_misfit=max(float(np.median(plain.estimates["misfit"])), LEAST_MISFIT))
    trust, final = replace(trust, cov_scale=_cov_scale(plain, trust, folds[0].radio_map, trust.cov_scale)), plain
    if trust.echo_weight and len(folds[0].radio_map.echoes.images):
        final = _held_out(survey, places, folds, trust)
        trust = replace(
            trust, echo_scale=_cov_scale(final, trust, folds[0].radio_map, ECHO_COV_SCALE) / trust.cov_scale
        )
    scaled_error = final.error / np.sqrt(trace(symmetric_of(final.estimates["cov"])))[:, None]
    steady_share = _steady_share(final.held.place, scaled_error)
    trust = replace(trust, height_scale=_height_scale(final))
    return replace(trust, steady_share=steady_share, least_unsurveyed_scale=UNSURVEYED_SCALE), final.held


def _held_out(survey: Survey, places: Places, folds: list[_Fold], trust: Trust) -> _Located:
    rows, estimates = _locate(folds, trust)
    rows, estimates = rows[estimates["found"]], estimates.compress(estimates["found"])
    error = _errors(estimates, survey.xy[rows])
    return _Located(HeldOut(rows, places.of_sample[rows], np.linalg.norm(error, axis=1)), estimates, error)


def _cov_scale(located: _Located, trust: Trust, radio_map: RadioMap, usual: float) -> float:
    """The least that gives the coverage, drawn towards the usual one. Leaves the estimates with their ellipses."""
    held, estimates, error = located
    for scale in COV_SCALES:
        draw_ellipses(estimates, Calibration.of(replace(trust, cov_scale=scale), radio_map.header.grid))
        if held.by_place(1.0 * is_inside_95(error, symmetric_of(estimates["cov"]))).mean() >= HELD_OUT_COVERAGE:
            break
    count = len(np.unique(held.place))
    sure = count / (count + SCALE_PRIOR_PLACES)
    return float(scale**sure * usual ** (1 - sure))


def _height_scale(located: _Located) -> float:
    """Held-out samples are all at the map's height, so each one's pull is its error."""
    height = located.estimates["height"]
    is_seen = (height["witnesses"] >= LEAST_WITNESSES) & (height["information"] > 0)
    if not (count := len(np.unique(located.held.place[is_seen]))):
        return Trust().height_scale
    scale = np.quantile(height["pull"][is_seen] ** 2 / height["information"][is_seen], 0.95) / CHI2_95_ALONG_A_LINE
    sure = count / (count + SCALE_PRIOR_PLACES)
    return float(max(AT_OTHER_HEIGHTS * scale, min(COV_SCALES)) ** sure * Trust().height_scale ** (1 - sure))


def _folds(site: Site, survey: Survey, places: Places, tunings: Tunings, knowledge: Knowledge) -> Iterator[_Fold]:
    count = int(np.clip(np.ceil(ENOUGH_PLACES * FOLDS / len(places)), 1, FOLDS))
    fold, priority = places.fold[places.of_sample], _priority(places)
    for number in range(count):
        held, rest = np.flatnonzero(fold == number), survey.take(np.flatnonzero(fold != number))
        if len(held) and len(rest) and can_map(site, rest):
            rows = held[np.argsort(priority[held])[: MAX_SAMPLES // count]]
            radio_map, _ = assemble(site, rest, tunings, without_fold(knowledge, number))
            yield _Fold(radio_map, rows, survey.scans.take(rows), walkways_of(radio_map, rest))


def _priority(places: Places) -> Real:
    """Lowest first: one sample of every place before a second of any, and those far apart in its record."""
    samples = len(places.of_sample)
    first_of_place = places.samples.cumsum() - places.samples
    turn = np.empty(samples, int)  # each sample's number within its place
    turn[np.argsort(places.of_sample, kind="stable")] = np.arange(samples) - first_of_place.repeat(places.samples)
    stretch, within = np.divmod(turn, np.maximum(places.samples // STRETCHES, 1)[places.of_sample])
    priority: Real = within * samples + stretch + np.random.default_rng(0).random(samples)
    return priority


def _locate(folds: list[_Fold], trust: Trust) -> tuple[Index, Records]:
    """The held-out samples' rows, and their estimates."""
    estimates = [Posterior(fold.under(trust)).estimate(fold.scans, no_hints(len(fold.scans))).rows for fold in folds]
    return np.concatenate([fold.rows for fold in folds]), np.concatenate(estimates).view(estimates[0].dtype)


def _errors(estimates: Records, truth: Real) -> Real:
    """(N, 2); zero where there is no estimate."""
    error: Real = (np.column_stack([estimates["x_m"], estimates["y_m"]]) - truth) * estimates["found"][:, None]
    return error


def _by_place(place: Index, values: Real) -> Real:
    return group_means(np.unique(place, return_inverse=True)[1], values)


def _weights(radio_map: RadioMap, scans: Scans) -> list[_Weight]:
    """RSSI's correlation comes first, since the hearing terms are weighed by it."""
    others = [kind for kind in LEADING_KINDS if kind is not RSSI and scans.is_of(kind.number).any()]
    rssi_steps = RSSI.correlation_steps
    if len(radio_map.echoes.images):  # beside signals, a higher one wins only by chance, and blunts fixes from RSSI
        rssi_steps = tuple(step for step in rssi_steps if step <= RSSI.correlation)
    return [
        _Weight(rssi_steps, kind=RSSI),
        *(_Weight(steps, field) for field, steps in HEARING_STEPS.items()),
        *(_Weight(kind.correlation_steps, kind=kind) for kind in others),
        *([_Weight(DELAY_STEPS, "delay_weight")] if len(radio_map.delays.images) else []),
        *([_Weight(WALKWAY_STEPS, "off_walkway_share")] if any(kind.leaves_a_line for kind in others) else []),
    ]


def _tune_weights(survey: Survey, places: Places, folds: list[_Fold]) -> Trust:
    """Coordinate descent that takes a step only when its gain stands out from the places' scatter."""
    readings_a_sample = survey.scans.opens_reading.sum() / len(survey)
    folds = [fold.first(max(int(MAX_TUNING_READINGS / readings_a_sample / len(folds)), 1)) for fold in folds]

    def errors_m(trust: Trust) -> Real:
        rows, estimates = _locate(folds, trust)
        return _by_place(places.of_sample[rows], np.linalg.norm(_errors(estimates, survey.xy[rows]), axis=1))

    best = _descend(Trust(echo_weight=0.0), _weights(folds[0].radio_map, survey.scans), errors_m)
    if not len(folds[0].radio_map.echoes.images):
        return best
    with_echoes = replace(best, echo_weight=Trust().echo_weight)
    tuned = _descend(with_echoes, [_Weight(ECHO_STEPS, "echo_weight")], errors_m)
    tuned_m = errors_m(tuned)
    return best if _is_better(errors_m(best), tuned_m, _wild_m(tuned_m)) else tuned


def _descend(best: Trust, weights: list[_Weight], errors_m: Callable[[Trust], Real]) -> Trust:
    best_m = errors_m(best)
    wild_m = _wild_m(best_m)
    for weight in weights:
        default = weight.of(best)
        larger, smaller = [s for s in weight.steps if s > default], [s for s in weight.steps[::-1] if s < default]
        for values in (larger, smaller):
            for value in values:
                candidate = weight.set_to(value, best)
                if not _is_better(candidate_m := errors_m(candidate), best_m, wild_m):
                    break
                best, best_m = candidate, candidate_m
            if weight.of(best) != default:
                break
    return best


def _wild_m(errors_m: Real) -> float:
    return WILD_FACTOR * float(np.quantile(errors_m, WILD_QUANTILE))


def _is_better(candidate_m: Real, best_m: Real, wild_m: float) -> bool:
    gain_m = np.minimum(best_m, wild_m) - np.minimum(candidate_m, wild_m)
    return bool(gain_m.mean() > max(STEP_DOUBTS * gain_m.std() / np.sqrt(len(gain_m)), STEP_SHARE * best_m.mean()))


def _steady_share(place: Index, scaled_error: Real) -> float:
    """1 − the variance within a place / the whole variance."""
    _, member, counts = np.unique(place, return_inverse=True, return_counts=True)
    scaled_error = scaled_error.clip(-MAX_SCALED_ERROR, MAX_SCALED_ERROR)
    from_centre = np.linalg.norm(scaled_error - group_means(member, scaled_error)[member], axis=1)
    within = repeat_squares(from_centre, counts[member])
    if len(within) < 2 * MIN_REPEATS:  # it is a ratio of two variances
        return Trust().steady_share
    whole = (scaled_error**2).sum(axis=1).mean() + TINY
    return float(np.clip(1 - within.mean() / whole, *STEADY_LIMITS))
