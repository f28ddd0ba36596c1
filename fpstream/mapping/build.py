"""From a survey to a map that may go live."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from fpstream.mapping.assemble import Tunings
from fpstream.mapping.directions import configured_gains, with_angles
from fpstream.mapping.fits import described
from fpstream.mapping.heights import at_one_height
from fpstream.mapping.lag import lag_m
from fpstream.mapping.learning import Learned, learn
from fpstream.mapping.next_places import next_places
from fpstream.mapping.sessions import contradicting_sessions, suspect_sessions, worse_by
from fpstream.mapping.traffic.rounds import Taught
from fpstream.mapping.traffic.selection import usable
from fpstream.mapping.traffic.trust import trust_of
from fpstream.mapping.validation import HeldOut, validate
from fpstream.mapping.walkways import walkways_of
from fpstream.model.errors import MapError
from fpstream.model.observations import Survey, Traffic
from fpstream.model.places import Places, strays
from fpstream.model.regions import are_credible
from fpstream.model.site import Site
from fpstream.radiomap.header import Quality, Trust
from fpstream.radiomap.map import RadioMap


class Calibration(NamedTuple):
    """What a build has learned, which `update` can use again."""

    taught: Taught
    tunings: Tunings
    samples: int
    places: int


class _Candidate(NamedTuple):
    radio_map: RadioMap
    calibration: Calibration
    survey: Survey  # what it was built from
    held: HeldOut | None
    suspects: tuple[str, ...]


def build_map(site: Site, survey: Survey, previous: RadioMap | None = None, traffic: Traffic | None = None) -> RadioMap:
    return build(site, survey, previous, traffic)[0]


def build(
    site: Site, survey: Survey, previous: RadioMap | None, traffic: Traffic | None
) -> tuple[RadioMap, Calibration]:
    """Calibrate, complete and validate.

    `previous` is a map of the same site from part of this survey. If the new one is clearly worse at the same held-out
    places, the sessions that look wrong are left out; if that does not mend it, MapError says why.
    """
    credible = with_angles(site, credible_part(site, survey), configured_gains(site))
    traffic = traffic and usable(site, traffic)
    usual_m = site.device_height_m
    site, levelled = at_one_height(site, credible)
    traffic = traffic and traffic._replace(rise_m=usual_m - site.device_height_m)
    built = _build(site, levelled, traffic)
    if previous and changed_aps(previous) == changed_aps(built.radio_map):  # else their held-out scans differ
        built = _no_worse_than(previous.for_aps(site.ap_ids), site, built, traffic)
    radio_map, held, header = built.radio_map, built.held, built.radio_map.header
    radio_map.validate()

    quality = Quality(
        suspect_sessions=built.suspects,
        left_out=len(survey) - len(built.survey),
        next_places=next_places(site, radio_map, built.survey),
    )
    held_out_m = {}
    if held:
        means_m, p95_m = held.by_place(held.error_m), float(np.quantile(held.error_m, 0.95))
        quality = replace(quality, places=len(means_m), mean_m=round(float(means_m.mean()), 3), p95_m=round(p95_m, 3))
        errors_m = held.error_m.round(3).tolist()
        held_out_m = {built.survey.ids[row]: error_m for row, error_m in zip(held.rows, errors_m, strict=True)}
    kept = credible.take(np.flatnonzero(np.isin(credible.sessions, built.survey.sessions)))  # with all its signals
    trust = replace(header.trust, lag_m=lag_m(kept))
    return radio_map.with_header(trust=trust, quality=quality, held_out_m=held_out_m), built.calibration


def changed_aps(radio_map: RadioMap) -> set[str]:
    return {ap for ap, fit in zip(radio_map.header.ap_ids, radio_map.header.fits, strict=True) if fit.has_changed}


def credible_part(site: Site, survey: Survey) -> Survey:
    is_credible = are_credible(site, survey.xy, survey.floor)
    is_credible &= np.diff(survey.scans.start) > 0  # else only APs that have left the config heard it
    if not site.bounds:
        is_credible &= ~strays(survey.xy)
    return survey if is_credible.all() else survey.take(np.flatnonzero(is_credible))


def finished(site: Site, learned: Learned, radio_map: RadioMap, trust: Trust, traffic_scans: int) -> RadioMap:
    if walkways := walkways_of(radio_map, learned.survey):
        radio_map = walkways.applied(radio_map, trust)
    fits = described(site, learned, radio_map.header.fits)
    return radio_map.with_header(trust=trust, fits=fits, traffic=traffic_scans)


def _build(site: Site, survey: Survey, traffic: Traffic | None) -> _Candidate:
    learned = learn(site, survey, traffic)
    knowledge, traffic = learned.taught.knowledge, learned.traffic
    radio_map, tunings = learned.taught.map_of(learned.site, learned.survey, None)
    trust, held = validate(learned.site, learned.survey, tunings, knowledge)
    if traffic:
        trust = trust_of(site, radio_map, knowledge, traffic, trust if held else None, survey.xy)
    radio_map = finished(site, learned, radio_map, trust, len(traffic.scans) if traffic else 0)
    calibration = Calibration(learned.taught, tunings, len(survey), len(Places.of(survey.xy, survey.floor)))
    return _Candidate(radio_map, calibration, survey, held, suspect_sessions(survey, held))


def _no_worse_than(previous: RadioMap, site: Site, built: _Candidate, traffic: Traffic | None) -> _Candidate:
    if not (factor := worse_by(previous.header, built.survey, built.held)):
        return built
    cause = f"the rebuilt map is {factor:.1f} times worse at the same held-out places"
    if not (suspects := contradicting_sessions(previous, built.survey)):
        raise MapError(cause)
    rest = built.survey.take(np.flatnonzero(~np.isin(built.survey.sessions, suspects)))
    if len(rest) > previous.header.samples:
        mended = _build(site, rest, traffic)
        if not worse_by(previous.header, rest, mended.held):
            return mended._replace(suspects=suspects)
    raise MapError(f"{cause}. Check the coordinates of session {', '.join(map(repr, suspects))}, or remove it")
