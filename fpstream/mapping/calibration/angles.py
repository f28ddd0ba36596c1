"""The poses, biases and rough element phases of the APs that measure angles."""

import numpy as np

from fpstream.kinds import AOA
from fpstream.mapping.calibration.bundle import adjust
from fpstream.mapping.calibration.mounting import mounting_of, on_vacated_brackets
from fpstream.mapping.calibration.placed import Placed
from fpstream.mapping.directions import corrected
from fpstream.mapping.knowledge import Known
from fpstream.model.site import Site

READINGS_AN_AP = 600  # more do not improve a pose


def learn_angles(site: Site, placed: Placed) -> dict[int, Known]:
    """Of each AP whose angles show a pose, or agree with the config's."""
    is_angle = placed.scans.is_of(AOA.number)
    aps = np.unique(placed.scans.ap[is_angle]).tolist()
    if not aps:
        return {}
    placed = placed.at_most(int(READINGS_AN_AP * len(aps) * len(placed.xy) / is_angle.sum()))
    mountings = {ap: mounting_of(site, ap, placed.of_ap(ap, site.aps[ap])) for ap in aps}
    mountings = on_vacated_brackets(site, mountings)
    gains = {ap: mounting.gains for ap, mounting in mountings.items() if mounting.gains is not None}
    adjusted = adjust(site, placed._replace(scans=corrected(site, placed.scans, gains)), mountings)
    return {ap: Known(its.angles, gains.get(ap), its.prior, its.bend_m) for ap, its in adjusted.items()}
