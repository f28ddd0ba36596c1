"""Notices an AP that was mounted anew in the course of the survey, and passes over what it measured before."""

from dataclasses import replace

import numpy as np

from fpstream.kinds import AOA
from fpstream.mapping.calibration.mounting import Mounting, agreements, mounting_of
from fpstream.mapping.calibration.placed import Placed
from fpstream.mapping.knowledge import Knowledge
from fpstream.model.maths import wrap_deg
from fpstream.model.numeric import Mask
from fpstream.model.observations import Scans, Survey
from fpstream.model.site import AccessPoint, Site

END_PLACES = 12  # the first and the last that an AP heard, which are compared
CONTRADICTED, BORNE_OUT = 0.25, 0.5  # mean agreements
AS_CONFIGURED_DEG = 8.0


def without_earlier_mounts(site: Site, survey: Survey, knowledge: Knowledge) -> tuple[Survey, set[int]]:
    """Also returns the APs. It takes the config's word, since a steady echo too can look like another pose."""
    placed, is_old, changed = Placed.surveyed(survey), np.zeros(len(survey.scans.ap), bool), set()
    is_angle, owner = survey.scans.is_of(AOA.number), survey.scans.owner
    for number, ap in enumerate(site.aps):
        if ap.heading_deg is None:
            continue
        rows = owner[is_angle & (survey.scans.ap == number) & (survey.floor[owner] == ap.floor)]
        known = knowledge.get(number)
        whole = Mounting(known.bearing, known.gains) if known else Mounting(None)
        if first := _first_since_the_change(site, number, placed.take(rows).of_ap(number, ap), whole):
            is_old |= (survey.scans.ap == number) & (owner < rows[first])
            changed.add(number)
    return (replace(survey, scans=blanked(survey.scans, is_old)) if changed else survey), changed


def blanked(scans: Scans, chosen: Mask) -> Scans:
    """Those readings still show that their AP heard the device, and nothing else."""
    opens = chosen & scans.opens_reading
    return scans.keep(~chosen).with_unknown(scans.owner[opens], scans.ap[opens])


def _first_since_the_change(site: Site, number: int, its: Placed, whole: Mounting) -> int:
    """Of the AP's angles, in the order of their arrival; 0 if it has not changed."""
    arrivals = np.sort(np.unique(its.place, return_index=True)[1])
    if len(arrivals) < 2 * END_PLACES:
        return 0
    rows = np.arange(len(its.xy))
    oldest, newest = rows[: arrivals[END_PLACES]], rows[arrivals[-END_PLACES] :]
    with_whole = agreements(site, number, its, whole)
    if min(with_whole[oldest].mean(), with_whole[newest].mean()) > CONTRADICTED:
        return 0
    old, new = (mounting_of(site, number, its.take(end)) for end in (oldest, newest))
    with_old, with_new = agreements(site, number, its, old), agreements(site, number, its, new)
    is_change = min(with_old[oldest].mean(), with_new[newest].mean()) > BORNE_OUT
    is_change &= max(with_old[newest].mean(), with_new[oldest].mean()) < CONTRADICTED
    if not is_change or not _is_as_configured(site.aps[number], new):
        return 0
    return int((with_old - with_new).cumsum().argmax()) + 1


def _is_as_configured(ap: AccessPoint, mounting: Mounting) -> bool:
    if not (bearing := mounting.bearing) or mounting.is_elsewhere or bearing.sign < 0:
        return False
    return bool(abs(wrap_deg(np.array(bearing.heading_deg - (ap.heading_deg or 0)))) < AS_CONFIGURED_DEG)
