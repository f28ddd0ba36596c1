"""The methods that fpstream is measured against: fingerprinting on the raw survey, and triangulation."""

from collections.abc import Iterable, Iterator
from itertools import product

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor
from sklearn.metrics import pairwise_distances

from benchmarks.triangulation import SCALES_DEG, triangulate
from fpstream.kinds import AOA, RSSI, Kind
from fpstream.model.numeric import Index, Real
from fpstream.model.observations import Survey
from fpstream.model.site import Site

KS = (1, 2, 3, 4, 5, 7, 9, 13, 21, 31, 51, 101, 201, 401)
Answer = tuple[Real, Index]  # positions and floors


def values_of(survey: Survey, aps: int, kind: Kind) -> Real:
    """(N, APs), with NaN where there is none."""
    scans, table = survey.scans.keep(survey.scans.kind == kind.number), np.full((len(survey), aps), np.nan)
    table[scans.owner, scans.ap] = scans.value
    return table


def features(survey: Survey, aps: int, silent_dbm: float) -> tuple[Real, Real]:
    """(N, APs) dB above silence, and angles with NaN where there is none."""
    return np.nan_to_num(values_of(survey, aps, RSSI) - silent_dbm).clip(min=0), values_of(survey, aps, AOA)


def _chords(angle_deg: Real) -> Real:
    """Angles as points on a circle whose arcs are degrees, so that distances wrap. No angle reads as boresight."""
    turn = np.radians(np.nan_to_num(angle_deg))
    return np.degrees(np.hstack([np.cos(turn), np.sin(turn)]))


def _spokes(angle_deg: Real) -> Real:
    """The same, but no angle is the circle's centre, equally far from every angle."""
    return _chords(angle_deg) * ~np.isnan(np.tile(angle_deg, 2))


def neighbours(distance: Real, survey: Survey, ks: tuple[int, ...]) -> Iterator[tuple[str, Answer]]:
    order = np.argsort(distance, axis=1)[:, : max(ks)]
    floors = np.unique(survey.floor)
    for k in (k for k in ks if k <= len(survey)):
        nearest = order[:, :k]
        inverse = 1 / (np.take_along_axis(distance, nearest, axis=1) + 1e-3)
        for name, weight in (("weighted", inverse), ("even", np.ones_like(inverse))):
            xy = np.einsum("nk,nkd->nd", weight, survey.xy[nearest]) / weight.sum(axis=1, keepdims=True)
            votes = np.einsum("nk,nkf->nf", weight, survey.floor[nearest][..., None] == floors)
            yield f"k={k} {name}", (xy, floors[votes.argmax(axis=1)])


def wknn(survey: Survey, test: Survey, aps: int, *, angles: bool = True, k: int = 4, weighted: bool = True) -> Answer:
    """Euclidean WKNN. With angles, this is DoA-LF: degrees are added to dB."""
    silent_dbm = min(float(np.nanmin(values_of(survey, aps, RSSI))) - 1, -105.0)
    both = [features(part, aps, silent_dbm) for part in (test, survey)]
    rows = [np.hstack([rssi, _chords(angle)]) if angles else rssi for rssi, angle in both]
    return list(neighbours(pairwise_distances(*rows), survey, (min(k, len(survey)),)))[not weighted][1]


def grid(survey: Survey, test: Survey, aps: int) -> Iterator[tuple[str, Answer]]:
    """KNN over representations, distances and K, then tree ensembles."""
    silent_dbm = float(np.nanmin(values_of(survey, aps, RSSI))) - 1
    heard = np.unique(survey.scans.ap)
    (rssi, angle), (test_rssi, test_angle) = (
        [f[:, heard] for f in features(s, aps, silent_dbm)] for s in (survey, test)
    )
    has_angles = not np.isnan(angle).all()
    for form, power in (("linear", 1.0), ("powed", np.e)):
        for scale, wrap in (
            product((0.0, 0.1, 0.3, 1.0, 3.0), (_chords, _spokes, np.nan_to_num))
            if has_angles and power == 1
            else [(0.0, None)]
        ):
            rows = [r**power for r in (test_rssi, rssi)]
            if scale:
                rows = [np.hstack([r, scale * wrap(a)]) for r, a in zip(rows, (test_angle, angle), strict=True)]
            manhattan = pairwise_distances(*rows, metric="manhattan")
            distances = {"Euclidean": pairwise_distances(*rows), "Manhattan": manhattan}
            if not scale:
                distances["Sørensen"] = manhattan / (rows[0].sum(axis=1)[:, None] + rows[1].sum(axis=1) + 1e-9)
            for metric, distance in distances.items():
                for name, answer in neighbours(distance, survey, KS):
                    yield f"{metric} KNN, {form}, {f'angles x{scale}, ' if scale else ''}{name}", answer
    rows = [np.hstack([r, _chords(a)]) if has_angles else r for r, a in ((rssi, angle), (test_rssi, test_angle))]
    floors = np.unique(survey.floor)
    targets = np.column_stack([survey.xy, 5.0 * (survey.floor[:, None] == floors)])
    for forest in (ExtraTreesRegressor, RandomForestRegressor):
        guess = forest(100, max_features=0.3, random_state=0).fit(rows[0], targets).predict(rows[1])
        yield forest.__name__.removesuffix("Regressor"), (guess[:, :2], floors[guess[:, 2:].argmax(axis=1)])


def score(answer: Answer, test: Survey) -> tuple[float, float]:
    """Mean error in metres and floor hit rate, over the rows that heard something."""
    heard = np.diff(test.scans.start) > 0
    return float(np.linalg.norm(answer[0] - test.xy, axis=1)[heard].mean()), float(
        (answer[1] == test.floor)[heard].mean()
    )


def triangulations(site: Site, survey: Survey, test: Survey) -> Iterator[tuple[str, Answer]]:
    """None unless every AP has a pose, and the survey has angles and one floor."""
    known_deg, test_deg = (values_of(part, len(site.aps), AOA) for part in (survey, test))
    if (
        all(ap.heading_deg is not None for ap in site.aps)
        and not np.isnan(known_deg).all()
        and not np.ptp(survey.floor)
    ):
        for scale_deg in SCALES_DEG:
            xy = triangulate(site, survey.xy, known_deg, test_deg, scale_deg)
            yield f"triangulation, {scale_deg:g}°", (xy, np.full(len(xy), survey.floor[0]))


def best(answers: Iterable[tuple[str, Answer]], test: Survey) -> tuple[float, float, str] | None:
    """The winner, chosen on the test rows themselves: an advantage that fpstream does not get."""
    return min(((*score(answer, test), name) for name, answer in answers), default=None)
