"""The offsets and the scatter of ranges, from traffic at positions that are drawn from its posterior."""

import numpy as np

from fpstream.kinds import BEAMS, RANGE
from fpstream.kinds.kind import WITNESSES
from fpstream.kinds.range.anchor import Anchor, Ranged, fit_offset
from fpstream.mapping.calibration.placed import Placed
from fpstream.model.building import Building
from fpstream.model.geometry import Pose, raised
from fpstream.model.observations import Survey
from fpstream.model.site import Site

MIN_READINGS = 20


def learn_ranges(site: Site, placed: Placed, survey: Survey) -> dict[int, Anchor]:
    """Of the APs with a position whose ranges the survey lacks. Three readings always agree, and so teach nothing."""
    scans, owner, building = placed.scans, placed.scans.owner, Building.of(site)
    is_witnessed = np.bincount(owner, ~np.isnan(scans.value) & (scans.kind != BEAMS.number), len(scans)) >= WITNESSES
    chosen = np.flatnonzero(scans.is_of(RANGE.number) & is_witnessed[owner])
    surveyed, anchors = set(survey.scans.ap[survey.scans.is_of(RANGE.number)].tolist()), {}
    for number in set(scans.ap[chosen].tolist()) - surveyed:
        ap, its = site.aps[number], chosen[scans.ap[chosen] == number]
        if ap.position and len(its) >= MIN_READINGS:
            rows = owner[its]
            points = raised(placed.xy[rows] - placed.ways_m(its), building.rise_m(placed.floor[rows], ap.floor))
            ranged = Ranged(points, scans.value[its], placed.weight[rows])
            anchors[number] = fit_offset(Pose.of(ap, site.device_height_m), ranged)
    return anchors
