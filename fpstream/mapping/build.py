"""From a survey to a map that may go live."""

import numpy as np
from msgspec.structs import replace

from fpstream.estimators.error_bound import expected_error_m
from fpstream.estimators.matcher import Matcher
from fpstream.estimators.uncertainty import CHI2_95, mahalanobis2
from fpstream.mapping.assemble import assemble
from fpstream.mapping.lag import lag_m
from fpstream.mapping.next_places import next_places
from fpstream.mapping.phase_calibration import with_angles
from fpstream.mapping.validation import HeldOut, validate
from fpstream.model.errors import MapError
from fpstream.model.places import Places, strays
from fpstream.model.records import COV, CRLB_M, Survey
from fpstream.model.site import Site
from fpstream.radiomap.map import Header, Quality, RadioMap

MIN_COMMON_PLACES = 10
CLEARLY_WORSE = 1.5  # times the error at the same places, and by three standard errors
MAX_CHECKED = 2000
SUSPECT = 3.0  # times the other sessions' error


def build_map(site: Site, survey: Survey, previous: RadioMap | None = None) -> RadioMap:
    """Calibrate, complete and validate.

    `previous` is a map of the same site from part of this survey. If the new one is clearly worse at the same held-out
    places, the sessions that look wrong are left out; if that does not mend it, MapError says why.
    """
    credible = np.array([site.admits(x, y) for x, y in survey.xy.tolist()], bool)
    if not site.bounds:
        credible &= ~strays(survey.xy)
    usable, phases = with_angles(site, survey.take(np.flatnonzero(credible)))
    radio_map, held = _validated(site, usable)
    suspects = _suspect_sessions(usable, held)
    if previous and (factor := _worse_by(previous.header, usable, held)):
        cause = f"the rebuilt map is {factor:.1f} times worse at the same held-out places"
        if suspects := _contradicting_sessions(previous, usable):
            cause += f". Check the coordinates of session {', '.join(map(repr, suspects))}, or remove it"
        usable = usable.take(np.flatnonzero(~np.isin(usable.sessions, suspects)))
        if not suspects or len(usable) <= previous.header.samples:
            raise MapError(cause)
        radio_map, held = _validated(site, usable)
        if _worse_by(previous.header, usable, held):
            raise MapError(cause)
    radio_map.validate()
    advice = next_places(site, radio_map, usable.xy, usable.floor, expected_error_m(radio_map))
    quality = Quality(suspect_sessions=suspects, left_out=len(survey) - len(usable), next_places=advice)
    errors = {}
    if held:
        means, p95_m = held.by_place(held.error_m), float(np.quantile(held.error_m, 0.95))
        quality = replace(quality, places=len(means), mean_m=round(float(means.mean()), 3), p95_m=round(p95_m, 3))
        errors = {usable.ids[row]: round(error, 3) for row, error in zip(held.rows, held.error_m.tolist(), strict=True)}
    fits = tuple(replace(fit, element_phases_deg=phases.get(ap)) for ap, fit in enumerate(radio_map.header.fits))
    return radio_map.with_header(quality=quality, held_out_m=errors, fits=fits)


def _validated(site: Site, survey: Survey) -> tuple[RadioMap, HeldOut | None]:
    radio_map, recipes = assemble(site, survey)
    trust, held = validate(site, survey, recipes)
    return radio_map.with_header(trust=replace(trust, lag_m=lag_m(survey))), held


def _worse_by(previous: Header, survey: Survey, held: HeldOut | None) -> float | None:
    if not held:
        return None
    before = np.array([previous.held_out_m.get(survey.ids[row], np.nan) for row in held.rows])
    common = ~np.isnan(before)
    pairs = HeldOut(held.rows[common], held.place[common], held.error_m[common])
    change = pairs.by_place(np.log((pairs.error_m + 0.05) / (before[common] + 0.05)))
    if len(change) < MIN_COMMON_PLACES or change.mean() < max(
        np.log(CLEARLY_WORSE), 3 * change.std() / len(change) ** 0.5
    ):
        return None
    return float(np.exp(change.mean()))


def _suspect_sessions(survey: Survey, held: HeldOut | None) -> tuple[str, ...]:
    """Sessions that the rest of the survey places far from where they claim to be."""
    if not held or len(names := np.unique(sessions := np.array(survey.sessions)[held.rows])) < 2:
        return ()
    medians = {name: float(np.median(held.error_m[sessions == name])) for name in names.tolist()}
    sizes = {name: len(np.unique(held.place[sessions == name])) for name in medians}
    # The measure is the better half of the survey, so that a large wrong session cannot pass for the norm.
    usual_m = max(float(np.quantile(held.error_m, 0.3)) * 1.4, Places.of(survey.xy, survey.floor).spacing_m / 8)
    limits = {name: max(SUSPECT * usual_m * (1 + 2 / size), 1.0) for name, size in sizes.items()}
    return tuple(name for name in medians if medians[name] > limits[name])


def _contradicting_sessions(trusted: RadioMap, survey: Survey) -> tuple[str, ...]:
    """Sessions that mostly lie outside the ellipses that a sound map gives them."""
    rows = np.random.default_rng(0).permutation(len(survey))[:MAX_CHECKED]
    table, sessions = Matcher(trusted)(survey.scans.take(rows)).table, np.array(survey.sessions)[rows]
    outside = mahalanobis2(table[:, :COV] - survey.xy[rows], table[:, COV:CRLB_M]) > CHI2_95
    return tuple(name for name in np.unique(sessions).tolist() if outside[sessions == name].mean() > 0.5)
