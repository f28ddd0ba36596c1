"""The phases of an array that nobody has calibrated, found to within what the echoes' fit can take from there."""

import numpy as np

from fpstream.direction.finder import finder_for
from fpstream.mapping.directions import with_signals
from fpstream.mapping.echoes.explanation import Heard, power, unit_steering
from fpstream.mapping.echoes.optics import Optics
from fpstream.model.antenna import element_positions, line_axis
from fpstream.model.geometry import Pose, direction_of
from fpstream.model.maths import wrap
from fpstream.model.numeric import Complex, Real
from fpstream.model.observations import Scans
from fpstream.model.site import Array, Site

TURNS_DEG = np.arange(0, 360, 6.0)
TURN_SPREAD_DEG, MOST_TURN_COST = 15.0, 6.0  # a slope of phase is nearly a turn, so the config decides between them
MIRROR_COST = 3.0  # nats, like that
MOST_PLACES = 30  # that the readings count as, since their positions may be rough
CLEANER = 0.7  # the quantile; echoes bend the others
ROUNDS = 6
SCRAMBLED, READINGS = 0.8, 150  # a flatness that echoes alone seldom give, and how many readings it is judged by


def rough_gains(heard: Heard, pose: Pose) -> Complex:
    """What the wavefronts have in common once each direct path's phases are taken out, at the best heading."""
    leading = heard.signals[:, 0] / np.linalg.norm(heard.signals[:, 0], axis=1, keepdims=True)
    best_score, best = -np.inf, leading
    for is_mirrored in (False, True):
        for turn_deg in TURNS_DEG:
            direct = Optics(pose.turned(turn_deg), is_mirrored).directions(heard.xy)[:, 0]
            left = leading * unit_steering(heard.elements, direct).conj()
            alike = power(left @ left.conj().T).sum()
            cost = (
                min(0.5 * (wrap(float(turn_deg), 360) / TURN_SPREAD_DEG) ** 2, MOST_TURN_COST)
                + is_mirrored * MIRROR_COST
            )
            if (score := min(heard.weight.sum(), MOST_PLACES) * np.log(alike) - cost) > best_score:
                best_score, best = score, left
    return np.asarray(np.exp(-1j * np.angle(_common(best, heard.weight))))


def flatness(signals: Complex, array: Array) -> float:
    """From 0 to 1: the share of the cleaner readings' power that one plane wave explains."""
    leading = signals[:, 0] / np.linalg.norm(signals[:, 0], axis=1, keepdims=True)
    found = finder_for(array)(leading[..., None]).directions
    if (axis := line_axis(array)) is None:
        towards = direction_of(found["aoa_deg"], found["elevation_deg"])
    else:
        towards = np.outer(np.sin(np.radians(found["aoa_deg"])), axis)
    along = (unit_steering(element_positions(array), towards).conj() * leading).sum(axis=1)
    return float(np.quantile(power(along), CLEANER))


def is_scrambled(site: Site, ap: int, scans: Scans) -> bool:
    """Whether its wavefronts are too far from flat for its angles to mean anything."""
    array, chosen = site.aps[ap].array, with_signals(scans, ap)[:READINGS]
    return bool(array and len(chosen) and flatness(scans.signals_of(chosen, array.size), array) < SCRAMBLED)


def _common(wavefronts: Complex, weight: Real) -> Complex:
    """Their leading eigenvector, with those that an echo has bent counted less and less."""
    common = np.linalg.svd(wavefronts * np.sqrt(weight)[:, None], full_matrices=False)[2][0]
    for _ in range(ROUNDS):
        along = wavefronts @ common.conj()
        common = (weight * power(along) * along.conj()) @ wavefronts
        common /= np.linalg.norm(common)
    return np.asarray(common)
