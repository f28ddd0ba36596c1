"""Holds out whole places, to learn how far to trust a map and how good it is."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from fpstream.estimators import uncertainty
from fpstream.estimators.matcher import Matcher, widen
from fpstream.mapping.assemble import Recipes, assemble, can_map
from fpstream.model.numeric import Index, Real
from fpstream.model.places import FOLDS, Places
from fpstream.model.records import COV, CRLB_M, MISFIT, X_M, Survey
from fpstream.model.site import Site
from fpstream.radiomap.map import RadioMap, Trust

MIN_PLACES = 5
ENOUGH_PLACES = 250  # no more folds are built once this many places are held out
# A held-out place is further from the rest of the survey than a device is from the whole. In simulation, an ellipse
# that holds this share of held-out errors holds 95% of real ones.
HELD_OUT_COVERAGE = 0.935
MAX_ROWS = 800
MAX_TUNING_READINGS = 12_000  # bounds the time that one trial of the weights takes
WEIGHTS = {
    "rssi_correlation": (0.0, 0.02, 0.06, 0.15, 0.4),
    "silence_weight": (0.05, 0.15, 0.3, 0.6, 1.0),
    "heard_weight": (0.1, 0.3, 0.6, 1.0),
    "angle_correlation": (0.0, 0.15, 0.5),
}


@dataclass(frozen=True, slots=True)
class HeldOut:
    """Samples that were located by a map built without their place."""

    rows: Index
    place: Index
    error_m: Real

    def by_place(self, values: Real) -> Real:
        member = np.unique(self.place, return_inverse=True)[1]
        return np.bincount(member, values) / np.bincount(member)


def validate(site: Site, survey: Survey, recipes: Recipes) -> tuple[Trust, HeldOut | None]:
    """The weights with the least held-out error, and the scale at which 95% of those errors are in their ellipse."""
    places = Places.of(survey.xy, survey.floor)
    folds = list(_folds(site, survey, places, recipes)) if len(places) >= MIN_PLACES else []
    if not folds:
        return Trust(), None
    trust = _tune(survey, places, folds)
    located = [Matcher(fold.with_header(trust=trust))(survey.scans.take(rows)) for fold, rows in folds]
    table = np.concatenate([estimates.table for estimates in located])
    found = ~np.isnan(table[:, X_M])
    if found.sum() < MIN_PLACES:
        return Trust(), None
    rows, table = np.concatenate([rows for _, rows in folds])[found], table[found]
    error, cov = table[:, :COV] - survey.xy[rows], table[:, COV:CRLB_M]
    held = HeldOut(rows, places.of_sample[rows], np.linalg.norm(error, axis=1))
    count = len(np.unique(held.place))
    trust = replace(trust, typical_misfit=max(float(np.median(table[:, MISFIT])), 0.5))
    for scale in np.geomspace(0.3, 12, 50).tolist():
        widen(table, replace(trust, cov_scale=scale), folds[0][0].header.lattice)
        if (
            held.by_place(1.0 * (uncertainty.mahalanobis2(error, cov) <= uncertainty.CHI2_95)).mean()
            >= HELD_OUT_COVERAGE
        ):
            break
    sure = count / (count + 8)  # a few places say little about the tail
    trust = replace(trust, cov_scale=scale**sure * trust.cov_scale ** (1 - sure))
    return replace(trust, steady_share=_steady_share(held, error / np.sqrt(cov[:, :1] + cov[:, 2:]))), held


def _folds(site: Site, survey: Survey, places: Places, recipes: Recipes) -> Iterator[tuple[RadioMap, Index]]:
    count = int(np.clip(np.ceil(ENOUGH_PLACES * FOLDS / len(places)), 1, FOLDS))
    fold = places.fold[places.of_sample]
    order = np.argsort(places.of_sample, kind="stable")
    turn = np.empty(len(survey), int)  # each sample's number within its place
    turn[order] = np.arange(len(survey)) - np.repeat(places.samples.cumsum() - places.samples, places.samples)
    # Samples from all over a place's record, since a burst of them shares its luck.
    stride = np.maximum(places.samples // 16, 1)[places.of_sample]
    priority = turn // stride + turn % stride * len(survey) + np.random.default_rng(0).random(len(survey))
    for number in range(count):
        rows, rest = np.flatnonzero(fold == number), survey.take(np.flatnonzero(fold != number))
        if len(rows) and len(rest) and can_map(site, rest):
            yield assemble(site, rest, recipes)[0], rows[np.argsort(priority[rows])[: MAX_ROWS // count]]


def _tune(survey: Survey, places: Places, folds: list[tuple[RadioMap, Index]]) -> Trust:
    """Coordinate descent that takes a step only when its gain stands out from the places' scatter."""
    each = max(int(MAX_TUNING_READINGS * len(survey) / len(survey.scans.ap) / len(folds)), 1)
    trials = [(Matcher(fold), survey.scans.take(rows[:each])) for fold, rows in folds]
    rows = np.concatenate([rows[:each] for _, rows in folds])
    held, errors = HeldOut(rows, places.of_sample[rows], np.zeros(len(rows))), {}

    def error_m(trust: Trust) -> Real:
        if trust not in errors:
            xy = np.concatenate([matcher.weighted(trust)(scans).xy for matcher, scans in trials])
            errors[trust] = held.by_place(np.nan_to_num(np.linalg.norm(xy - survey.xy[rows], axis=1)))
        return errors[trust]

    best = Trust()
    cap_m = 3 * np.quantile(error_m(best), 0.9)  # one wild miss must not decide
    for name, steps in WEIGHTS.items():
        if name == "angle_correlation" and not len(folds[0][0].cells.angles):
            continue
        start = steps.index(getattr(best, name))
        for way in (steps[start + 1 :], steps[:start][::-1]):
            for value in way:
                candidate = replace(best, **{name: value})
                gain = np.minimum(error_m(best), cap_m) - np.minimum(error_m(candidate), cap_m)
                if gain.mean() <= max(0.5 * gain.std() / np.sqrt(len(gain)), 0.002 * error_m(best).mean()):
                    break
                best = candidate
            if getattr(best, name) != steps[start]:
                break
    return best


def _steady_share(held: HeldOut, scaled_error: Real) -> float:
    member, counts = np.unique(held.place, return_inverse=True, return_counts=True)[1:]
    repeated = counts[member] > 1
    if repeated.sum() < 20:
        return Trust().steady_share
    scaled_error = scaled_error.clip(-2, 2)
    centres = np.column_stack([held.by_place(column) for column in scaled_error.T])
    within = ((scaled_error - centres[member]) ** 2).sum(axis=1)[repeated] * (1 + 1 / (counts[member][repeated] - 1))
    return float(np.clip(1 - within.mean() / ((scaled_error**2).sum(axis=1).mean() + 1e-12), 0.2, 0.95))
