"""What the whole signals add for the APs that send snapshots: reflectors, and finer poses and element gains."""

import numpy as np
from msgspec.structs import replace

from fpstream.kinds import AOA, ELEVATION
from fpstream.kinds.angle.bearing import LEAST_DIRECT_SHARE, Bearing, fit_bias
from fpstream.mapping.calibration.placed import Placed
from fpstream.mapping.directions import corrected
from fpstream.mapping.echoes.adjustment import Anchor
from fpstream.mapping.echoes.learning import Learner
from fpstream.mapping.echoes.optics import Optics
from fpstream.mapping.echoes.shares import EchoFit
from fpstream.mapping.knowledge import Knowledge, Known
from fpstream.model.antenna import element_positions, principal_axes
from fpstream.model.maths import group_means
from fpstream.model.numeric import Complex
from fpstream.model.site import Site

MIN_PLACES = 10
SEARCH_READINGS, SHARE_READINGS = 300, 3000
PHASE_RAD = 0.1  # the error of an element that was thought to be calibrated


def learn_signals(site: Site, placed: Placed, knowledge: Knowledge) -> dict[int, Known]:
    """It goes on from any echoes that are known already."""
    return {ap: _learn(site, ap, placed, known) for ap, known in knowledge.items()}


def _learn(site: Site, number: int, everything: Placed, known: Known) -> Known:
    ap, bearing = site.aps[number], known.bearing
    if not ap.array or not bearing or not known.prior:
        return known
    placed = everything.of_ap(number, ap).with_signals(number)
    floor = ap.floor if ap.position or not len(placed.xy) else int(np.median(placed.floor))
    placed = placed.take(np.flatnonzero(placed.floor == floor)).at_most(SHARE_READINGS)
    if len(np.unique(placed.place)) < MIN_PLACES or known.by_kind[AOA.name].direct_share < LEAST_DIRECT_SHARE:
        return known

    gains = np.ones(ap.array.size, complex) if known.gains is None else known.gains
    optics = known.echoes.optics if known.echoes else Optics(bearing.pose, bearing.sign < 0)
    phase_rad = max(float(np.angle(gains * gains.sum().conj()).std()), PHASE_RAD)
    squint = phase_rad / (2 * np.pi * np.linalg.norm(element_positions(ap.array), axis=0).max())
    anchor = Anchor(known.prior, squint)
    learner = Learner(placed.at_most(SEARCH_READINGS).heard(number, ap).corrected(gains), anchor)
    learned = learner.learn(optics, site.device_height_m, principal_axes(ap.array))
    gains = gains * learned.gains

    heard = placed.heard(number, ap).corrected(gains)
    fold = np.empty(heard.place.max() + 1, int)
    fold[heard.place] = placed.fold
    echoes = EchoFit(
        optics=learned.optics,
        elements=heard.elements,
        floor=floor,
        xy=group_means(heard.place, heard.xy),
        weight=np.bincount(heard.place, heard.weight),
        fold=fold,
        shares=group_means(heard.place, Learner(heard, anchor).shares(learned.optics)),
    )
    return replace(
        known,
        by_kind=known.by_kind | _biases(site, number, placed, gains, learned.optics, bearing.spread_deg),
        gains=gains,
        echoes=echoes,
    )


def _biases(
    site: Site, number: int, placed: Placed, gains: Complex, optics: Optics, spread_deg: float
) -> dict[str, object]:
    """What MUSIC's angles are still off by, under the new pose and gains."""
    scans, biases = corrected(site, placed.scans, {number: gains}), {}
    bearings = {
        AOA: Bearing(optics.pose, sign=-1.0 if optics.is_mirrored else 1.0),
        ELEVATION: Bearing(optics.pose, is_elevation=True),
    }
    for kind, bearing in bearings.items():
        if (chosen := scans.is_of(kind.number)).any():
            rows = scans.owner[chosen]
            biases[kind.name] = fit_bias(
                bearing._replace(spread_deg=spread_deg), placed.xy[rows], scans.value[chosen], placed.weight[rows]
            )
    return biases
