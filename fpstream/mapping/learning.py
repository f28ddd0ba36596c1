"""Calibrates a site from its survey and its traffic. The survey is believed first, unless it is out of date."""

from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np

from fpstream.mapping.assemble import assemble
from fpstream.mapping.calibration.angles import learn_angles
from fpstream.mapping.calibration.changes import without_earlier_mounts
from fpstream.mapping.calibration.delays import learn_delays
from fpstream.mapping.calibration.placed import Placed
from fpstream.mapping.calibration.signals import learn_signals
from fpstream.mapping.directions import configured_gains, with_delays, with_gains
from fpstream.mapping.knowledge import gains_of
from fpstream.mapping.traffic.changes import Changes, changes_since
from fpstream.mapping.traffic.rounds import Rounds, Taught
from fpstream.model.observations import Survey, Traffic
from fpstream.model.site import Site


class Learned(NamedTuple):
    site: Site  # with the APs that RSSI alone shows to have moved
    survey: Survey  # what still holds of it, with the angles that the learned gains give
    traffic: Traffic | None  # none if it could teach nothing
    taught: Taught
    changed: set[int]  # the APs whose survey was passed over or shifted


def learn(site: Site, survey: Survey, traffic: Traffic | None) -> Learned:
    """The signals of both must be corrected by the config's gains, and no others."""
    knowledge = learn_angles(site, Placed.surveyed(survey))
    survey, changed = without_earlier_mounts(site, survey, knowledge)
    if changed:
        knowledge = learn_angles(site, Placed.surveyed(survey))
    if traffic:
        surveyed, tunings = assemble(site, with_gains(site, survey, gains_of(knowledge)), None, knowledge)
        if Rounds(site, survey, knowledge, traffic, tunings).can_teach():
            changes = changes_since(site, surveyed, knowledge, traffic)
            site, survey = _as_it_is_now(site, survey, changes)
            valid = {ap: known for ap, known in knowledge.items() if ap not in changes.remounted}
            taught = Rounds(site, survey, valid, traffic, tunings).learn()
            return _learned(
                site, survey, traffic, taught, {*changed, *changes.remounted, *(ap for ap, _ in changes.shifts)}
            )
    return _learned(site, survey, None, Taught(learn_signals(site, Placed.surveyed(survey), knowledge)), changed)


def _learned(site: Site, survey: Survey, traffic: Traffic | None, taught: Taught, changed: set[int]) -> Learned:
    learned_gains = gains_of(taught.knowledge)
    survey = with_gains(site, survey, learned_gains)
    if survey.tone_spacings_hz:
        given = configured_gains(site)
        survey = with_delays(site, survey, {ap: gains * given.get(ap, 1) for ap, gains in learned_gains.items()})
        placed, knowledge = Placed.surveyed(survey), dict(taught.knowledge)
        for ap, known in taught.knowledge.items():
            knowledge[ap] = msgspec.structs.replace(
                known, delays=known.echoes and learn_delays(site, ap, placed, known.echoes)
            )
        taught = taught._replace(knowledge=knowledge)
    return Learned(site, survey, traffic, taught, changed)


def _as_it_is_now(site: Site, survey: Survey, changes: Changes) -> tuple[Site, Survey]:
    scans = survey.scans.keep(~np.isin(survey.scans.ap, list(changes.remounted)))
    for (ap, kind), shift in changes.shifts.items():
        scans.observations["value"][scans.is_of(kind.number) & (scans.ap == ap)] += shift
    aps = list(site.aps)
    for ap, position in changes.found_at.items():
        aps[ap] = msgspec.structs.replace(aps[ap], position=position)
    return msgspec.structs.replace(site, aps=tuple(aps)), replace(survey, scans=scans)
