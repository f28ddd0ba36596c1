"""Sorts a survey by AP, and has each kind fit its trends."""

from typing import NamedTuple

import numpy as np

from fpstream.kinds import KINDS, RSSI, Kind
from fpstream.kinds.angle.snapshots import own_variances
from fpstream.kinds.kind import ApSurvey, Measured, Trend, Trends
from fpstream.kinds.rssi.trend import RssiTrend, weakest_level_dbm
from fpstream.mapping.coverage import Coverage, assumed_ranges_m
from fpstream.mapping.knowledge import Knowledge, Known
from fpstream.model.building import Building
from fpstream.model.geometry import Pose
from fpstream.model.observations import Survey
from fpstream.model.places import Places
from fpstream.model.site import Site


class FittedAp(NamedTuple):
    ap: int
    coverage: Coverage
    trends: dict[Kind, Trend]
    needs_a_survey: bool  # it has measured something, and nothing that a pose could map


class FittedSite(NamedTuple):
    aps: list[FittedAp]  # those with a position or a reading
    weakest_dbm: float


def fit_site(site: Site, survey: Survey, places: Places, knowledge: Knowledge) -> FittedSite:
    surveys = _by_ap(site, survey, places, knowledge)
    trends: dict[str, Trends] = {}
    for kind in KINDS:
        trends[kind.name] = kind.fit(surveys, places, trends)
    weakest_dbm, ranges_m = weakest_level_dbm(surveys), assumed_ranges_m(site)
    fitted = []
    for ap, rssi in enumerate(trends[RSSI.name]):
        if isinstance(rssi, RssiTrend):
            coverage = Coverage.fit(places, rssi, surveys[ap].heard, ranges_m[ap], weakest_dbm)
            by_kind = {kind: its for kind in KINDS if (its := trends[kind.name][ap])}
            sent = [kind for kind in by_kind if len(surveys[ap].measured[kind.name].value)]
            fitted.append(FittedAp(ap, coverage, by_kind, bool(sent) and not any(kind.mapped_by for kind in sent)))
    return FittedSite(fitted, weakest_dbm)


def _by_ap(site: Site, survey: Survey, places: Places, knowledge: Knowledge) -> list[ApSurvey]:
    scans = survey.scans
    owner, opens_reading = scans.owner, scans.opens_reading
    place = places.of_sample[owner]
    every = Measured(place, scans.value, survey.xy[owner], owner, scans.observations["sector"], own_variances(scans))
    nothing = every.take(owner[:0])
    order = np.argsort(scans.ap, kind="stable")
    edges = np.searchsorted(scans.ap[order], np.arange(len(site.aps) + 1))
    is_of = {kind.name: scans.is_of(kind.number) for kind in KINDS}
    surveys, building = [], Building.of(site)
    for n, ap in enumerate(site.aps):
        its = order[edges[n] : edges[n + 1]]
        by_kind = {name: its[chosen[its]] for name, chosen in is_of.items()}
        measured = {name: every.take(chosen) if len(chosen) else nothing for name, chosen in by_kind.items()}
        known, heard = knowledge.get(n, Known()), place[its[opens_reading[its]]]
        surveys.append(
            ApSurvey(ap, Pose.of(ap, site.device_height_m), heard, measured, building, known.by_kind, known.traffic > 0)
        )
    return surveys
