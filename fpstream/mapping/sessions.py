"""Notices a survey that has got worse, and the sessions to blame."""

import numpy as np

from fpstream.estimators.posterior import Posterior
from fpstream.estimators.protocol import no_hints
from fpstream.mapping.validation import HeldOut
from fpstream.model.matrix import is_inside_95, symmetric_of
from fpstream.model.observations import Survey
from fpstream.model.places import Places
from fpstream.radiomap.header import Header
from fpstream.radiomap.map import RadioMap

MIN_COMMON_PLACES = 10  # fewer give no standard error to speak of
CLEARLY_WORSE, WORSE_DOUBTS = 1.5, 3.0  # times the error at the same places, and by this many standard errors
SMALL_ERROR_M = 0.05  # a change from 1 cm to 2 cm is not "twice as bad"

# A session's median error is measured against the better part of the survey, so that a large wrong session cannot pass
# for the norm. For Gaussian errors in the plane, the median is this factor times that quantile.
GOOD_QUANTILE, TO_MEDIAN = 0.3, 1.4
LEAST_USUAL_SPACINGS = 1 / 8  # however well the rest agrees, a held-out place may be off by this
SUSPECT = 3.0  # times the usual error,
FEW_PLACES = 2.0  # and (1 + this / places) times more, since a small session may be merely unlucky
LEAST_SUSPECT_M = 1.0  # a smaller error is a sloppy tape and not a wrong coordinate
MAX_CHECKED = 2000  # samples: enough for every session of any weight


def worse_by(previous: Header, survey: Survey, held: HeldOut | None) -> float | None:
    """The geometric mean of the errors' ratio at the places that both maps held out, if it is clearly above 1."""
    if not held:
        return None
    before_m = np.array([previous.held_out_m.get(survey.ids[row], np.nan) for row in held.rows])
    common = ~np.isnan(before_m)
    pairs = HeldOut(held.rows[common], held.place[common], held.error_m[common])
    change = pairs.by_place(np.log((pairs.error_m + SMALL_ERROR_M) / (before_m[common] + SMALL_ERROR_M)))
    if len(change) < MIN_COMMON_PLACES:
        return None
    least = max(np.log(CLEARLY_WORSE), WORSE_DOUBTS * change.std() / np.sqrt(len(change)))
    return float(np.exp(change.mean())) if change.mean() >= least else None


def suspect_sessions(survey: Survey, held: HeldOut | None) -> tuple[str, ...]:
    """Those that the rest of the survey places far from where they claim to be."""
    if not held:
        return ()
    sessions = np.array(survey.sessions)[held.rows]
    names = np.unique(sessions).tolist()
    if len(names) < 2:
        return ()
    spacing_m = Places.of(survey.xy, survey.floor).spacing_m
    usual_m = max(TO_MEDIAN * float(np.quantile(held.error_m, GOOD_QUANTILE)), LEAST_USUAL_SPACINGS * spacing_m)

    def is_suspect(name: str) -> bool:
        its = sessions == name
        limit_m = SUSPECT * usual_m * (1 + FEW_PLACES / len(np.unique(held.place[its])))
        return bool(np.median(held.error_m[its]) > max(limit_m, LEAST_SUSPECT_M))

    return tuple(filter(is_suspect, names))


def contradicting_sessions(trusted: RadioMap, survey: Survey) -> tuple[str, ...]:
    """Those that mostly lie outside the ellipses that a sound map gives them."""
    rows = np.random.default_rng(0).permutation(len(survey))[:MAX_CHECKED]
    estimates = Posterior(trusted).estimate(survey.scans.take(rows), no_hints(len(rows)))
    is_inside = is_inside_95(estimates.xy - survey.xy[rows], symmetric_of(estimates.rows["cov"]))
    is_outside, sessions = estimates.rows["found"] & ~is_inside, np.array(survey.sessions)[rows]
    return tuple(name for name in np.unique(sessions).tolist() if is_outside[sessions == name].mean() > 0.5)
