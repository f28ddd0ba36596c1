"""What the whole signals add for the APs that send snapshots: reflectors, and finer poses and element gains."""

import numpy as np
from msgspec.structs import replace

from fpstream.kinds import AOA, ELEVATION
from fpstream.kinds.angle.bearing import LEAST_DIRECT_SHARE, Bearing, LearnedAngle, fit_bias
from fpstream.mapping.calibration.placed import Placed
from fpstream.mapping.directions import corrected
from fpstream.mapping.echoes.adjustment import Anchor
from fpstream.mapping.echoes.learning import Learner
from fpstream.mapping.echoes.optics import EchoFit, Optics
from fpstream.mapping.knowledge import Knowledge, Known
from fpstream.model.antenna import element_positions, principal_axes
from fpstream.model.maths import group_means
from fpstream.model.numeric import Complex
from fpstream.model.observations import Scans
from fpstream.model.site import Array, Site

MIN_PLACES = 10
SEARCH_READINGS, SHARE_READINGS = 300, 3000  # more only cost time
PHASE_RAD = 0.1  # the error of an element that was thought to be calibrated


def learn_signals(site: Site, placed: Placed, knowledge: Knowledge) -> dict[int, Known]:
    """It goes on from any echoes that are known already."""
    return {ap: _learn(site, ap, placed, known) for ap, known in knowledge.items()}


def _learn(site: Site, number: int, everything: Placed, known: Known) -> Known:
    ap, bearing = site.aps[number], known.bearing
    if not (ap.array and bearing and known.prior) or known.by_kind[AOA.name].direct_share < LEAST_DIRECT_SHARE:
        return known
    placed = everything.of_ap(number, ap).with_signals(number)
    floor = ap.floor if ap.position or not len(placed.xy) else int(np.median(placed.floor))
    placed = placed.take(np.flatnonzero(placed.floor == floor)).at_most(SHARE_READINGS)
    if placed.places < MIN_PLACES:
        return known

    gains = np.ones(ap.array.size, complex) if known.gains is None else known.gains
    start = known.echoes.optics if known.echoes else Optics(bearing.pose, bearing.sign < 0)
    anchor = Anchor(known.prior, _squint(ap.array, gains))
    some = placed.at_most(SEARCH_READINGS).heard(number, ap.array).corrected(gains)
    learned = Learner(some, anchor).learn(start, site.device_height_m, principal_axes(ap.array))
    optics, gains = learned.optics, gains * learned.gains

    heard = placed.heard(number, ap.array).corrected(gains)
    _, first_of_place = np.unique(heard.place, return_index=True)
    echoes = EchoFit(
        optics=optics,
        elements=heard.elements,
        floor=floor,
        xy=group_means(heard.place, heard.xy),
        weight=np.bincount(heard.place, heard.weight).astype(float),
        fold=placed.fold[first_of_place],
        shares=group_means(heard.place, Learner(heard, anchor).shares(optics)),
    )
    biases = _biases(placed, corrected(site, placed.scans, {number: gains}), optics, bearing.spread_deg)
    return replace(known, by_kind=known.by_kind | biases, gains=gains, echoes=echoes)


def _squint(array: Array, gains: Complex) -> float:
    """The spread of the slope that element errors of the size of these gains have by chance."""
    phase_rad = max(float(np.angle(gains * gains.sum().conj()).std()), PHASE_RAD)
    return phase_rad / float(2 * np.pi * np.linalg.norm(element_positions(array), axis=0).max())


def _biases(placed: Placed, scans: Scans, optics: Optics, spread_deg: float) -> dict[str, LearnedAngle]:
    """What MUSIC's angles are still off by, under the new pose and gains."""
    bearings = {
        AOA: Bearing(optics.pose, sign=-1.0 if optics.is_mirrored else 1.0, spread_deg=spread_deg),
        ELEVATION: Bearing(optics.pose, is_elevation=True, spread_deg=spread_deg),
    }
    biases = {}
    for kind, bearing in bearings.items():
        if (chosen := scans.is_of(kind.number)).any():
            rows = scans.owner[chosen]
            biases[kind.name] = fit_bias(bearing, placed.xy[rows], scans.value[chosen], placed.weight[rows])
    return biases
