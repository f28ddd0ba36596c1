"""One AP's sweeps: the features that tell places apart best, and their trend. SLR completes each feature."""

from dataclasses import dataclass

import numpy as np
import scipy
from msgspec.structs import replace

from fpstream.kinds.beams.pattern import Pattern, fit_pattern
from fpstream.kinds.codebook import Codebook, Shapes
from fpstream.kinds.kind import ApFit, ApSurvey, Measured, Patch, Residuals
from fpstream.kinds.paths import planes
from fpstream.model.maths import group_means, repeat_squares
from fpstream.model.numeric import Index, Real, Records
from fpstream.model.places import FOLDS, MIN_REPEATS, Places, repeat_weight

MAX_FEATURES = 32
MIN_PLACES, MIN_SECTORS = 3, 2
FIT_SWEEPS = 3000  # more only cost time
LEAST_ROUNDING = 0.2  # of the errors' covariance towards one that is the same for all sectors
LEAST_ERROR = 0.05  # the variance of a sector from one day or device to another, at a contrast of 1
LEAST_VARIANCE = 0.1  # of a feature, for the same reason


@dataclass(frozen=True, slots=True)
class BeamTrend:
    survey: ApSurvey
    codebook: Codebook
    pattern: Pattern | None  # of the features; none for an AP with no position
    whole_variance: Real  # of each feature, over the site
    residuals: Residuals
    is_sine: bool = False

    def paths(self, patch: Patch) -> Records:
        """One for each feature."""
        mean, doubt = patch.residual, patch.unvisited
        if self.pattern:
            trend, doubt = self.pattern.at(self.survey.points(patch.xy, patch.floor))
            mean = mean + trend
        variance = patch.variance[..., None] + doubt[..., None] * self.whole_variance
        return np.stack([planes(mean[..., f], variance[..., f], patch.cell_m) for f in range(mean.shape[-1])], axis=-1)

    def noise(self, of_residuals: float) -> float:
        return of_residuals

    def describe(self, fit: ApFit, variance: float) -> ApFit:
        return replace(fit, codebook=self.codebook)


def fit_trend(survey: ApSurvey, places: Places) -> BeamTrend | None:
    """None for an AP with too few sweeps in the survey."""
    if len(np.unique((measured := survey.measured["beams"]).place)) < MIN_PLACES:
        return None
    first, sweeps_db = _sweeps(measured)
    place, member, counts = np.unique(measured.place[first], return_inverse=True, return_counts=True)
    if len(place) < MIN_PLACES:
        return None
    weight = (repeat_weight(counts) / counts)[member]
    shapes = Shapes.of(np.random.default_rng(0).permutation(sweeps_db)[:FIT_SWEEPS])
    forms = shapes.forms(sweeps_db)
    forms -= (usual := np.average(forms, axis=0, weights=weight))
    points = survey.points(measured.xy[first], places.floor[place[member]])

    pattern, errors = None, _from_the_neighbours(places, place, member, forms)
    if survey.ap.position:
        # Single places are held out. The usual blocks would hide a whole lobe near the AP, and ask for blunt patterns.
        fold = np.random.default_rng(0).permutation(len(place))[member] % FOLDS
        pattern, errors = fit_pattern(survey.pose, points, forms, weight, fold)
    weights = _telling_weights(forms, errors, weight, len(place))
    pattern = pattern and pattern._replace(at_knots=pattern.at_knots @ weights)

    features = forms @ weights
    residual = features - pattern.at(points)[0] if pattern else features
    of_place = group_means(member, residual)
    repeats = repeat_squares(np.sqrt(((residual - of_place[member]) ** 2).mean(axis=1)), counts[member])
    noise = float(repeats.mean()) if len(repeats) >= MIN_REPEATS else 0.0
    # The trend follows its own places closely. Between them, and on another day, it is nearer its held-out error.
    least = float(np.median(((errors @ weights) ** 2).mean(axis=1))) + LEAST_VARIANCE
    residuals = Residuals(place, of_place, repeat_weight(counts), max(float((of_place**2).mean()), least), noise)
    return BeamTrend(survey, Codebook.of(shapes, weights, usual @ weights), pattern, features.var(axis=0), residuals)


def _sweeps(measured: Measured) -> tuple[Index, Real]:
    """Each sweep's first entry, and the sweeps (N, sectors) with NaN for a missing sector."""
    _, first, row = np.unique(measured.sample, return_index=True, return_inverse=True)
    sweeps_db = np.full((len(first), measured.sector.max() + 1), np.nan)
    sweeps_db[row, measured.sector] = measured.value
    is_usual = (~np.isnan(sweeps_db)).sum(axis=0) >= MIN_PLACES  # one overlong sweep must not widen them all
    sweeps_db = sweeps_db[:, : np.flatnonzero(is_usual).max(initial=0) + 1]
    is_enough = (~np.isnan(sweeps_db)).sum(axis=1) >= MIN_SECTORS
    return first[is_enough], sweeps_db[is_enough]


def _from_the_neighbours(places: Places, place: Index, member: Index, forms: Real) -> Real:
    """Each sweep's error against the mean of the two places nearest to its own."""
    spots = np.column_stack([places.xy[place], places.spacing_m * 10 * places.floor[place]])
    _, nearest = scipy.spatial.KDTree(spots).query(spots, [2, 3])
    return np.asarray(forms - group_means(member, forms)[nearest].mean(axis=1)[member])


def _telling_weights(forms: Real, errors: Real, weight: Real, places: int) -> Real:
    """(sectors, features) by linear discriminant analysis: most variance over the site, for a unit of error."""
    sectors, share = forms.shape[1], weight / weight.sum()
    of_errors, of_site = ((values.T * share) @ values for values in (errors, forms))
    rounding = max(sectors / (sectors + places), LEAST_ROUNDING)
    even = rounding * np.trace(of_errors) / sectors + LEAST_ERROR
    _, weights = scipy.linalg.eigh(of_site, (1 - rounding) * of_errors + even * np.eye(sectors))
    weights = weights[:, ::-1][:, : min(MAX_FEATURES, sectors - 1, places - 1)]
    return np.asarray(weights)
