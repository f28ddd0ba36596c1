"""The likelihood of all the signals of one scan at one point."""

import math
from typing import NamedTuple, Self

from fpstream.estimators.echoes.score import Room, Score, room_for, score
from fpstream.estimators.normal import Normal, no_normal, with_normal
from fpstream.estimators.protocol import Hint
from fpstream.model.compiling import jitable
from fpstream.model.matrix import Symmetric, Vector, apply, dot, inverse, isotropic, plus, times, trace
from fpstream.model.motion import drift_m2, way_s
from fpstream.model.numeric import Complex, Records
from fpstream.model.observations import Observation
from fpstream.radiomap.cells import Reach
from fpstream.radiomap.echoes import Antenna, Echoes
from fpstream.radiomap.map import RadioMap

LEAST_BLUR_M = 0.02  # no AP's place is known better
MOST_MISFIT = 30.0  # one reading that no path explains must not make a whole scan look wrong


class EchoModel(NamedTuple):
    echoes: Echoes
    reaches: Records
    corner: Vector  # of the grid
    far_corner: Vector
    cell_m: float
    plane_m: float
    weight: float
    scale: float
    room: Room

    @classmethod
    def of(cls, radio_map: RadioMap) -> Self:
        grid, trust = radio_map.header.grid, radio_map.header.trust
        x_min, y_min, x_max, y_max = map(float, grid.bounds)
        return cls(
            echoes=radio_map.echoes,
            reaches=radio_map.cells.reaches,
            corner=Vector(x_min, y_min),
            far_corner=Vector(x_max, y_max),
            cell_m=float(grid.cell_m),
            plane_m=float(radio_map.header.heights.plane_m),
            weight=float(trust.echo_weight),
            scale=float(trust.echo_scale),
            room=room_for(int(radio_map.echoes.antennas["elements"].max(initial=0))),
        )


class Scan(NamedTuple):
    observations: Records
    residuals: Records
    signals: Complex
    hint: Hint
    floor_index: int
    rise_m: float  # above the map's plane


class Quadratic(NamedTuple):
    """The slope and curvature of a log likelihood."""

    pull: Vector
    information: Symmetric


class ScanScore(NamedTuple):
    log_likelihood: float
    whole: Quadratic
    new: Quadratic  # of the signals that no earlier scan had
    log_misfit: float  # summed over the signals
    solid: Normal


@jitable
def is_scored(model: EchoModel, scan: Scan, k: int) -> bool:
    observation: Observation = scan.observations[k]
    antenna: Antenna = model.echoes.antennas[observation.ap]
    if not (observation.signal_size and antenna.images and scan.residuals[k].is_used):
        return False
    return antenna.floor_index == scan.floor_index and observation.signal_size % antenna.elements == 0


@jitable
def _first_share(model: EchoModel, antenna: Antenna, reach: Reach, point: Vector) -> int:
    i = min(max(int((point.x - model.corner.x) / model.cell_m) - reach.i, 0), reach.ni - 1)
    j = min(max(int((point.y - model.corner.y) / model.cell_m) - reach.j, 0), reach.nj - 1)
    return antenna.first_share + (i * reach.nj + j) * (antenna.images + 1)


@jitable
def _blurred(its: Score, blur_m2: float) -> Quadratic:
    """As seen from a point that is in doubt by b along each axis: J ← (I + b J)⁻¹ J, and the pull alike."""
    softer = inverse(plus(isotropic(1.0), times(blur_m2, its.information)))
    return Quadratic(apply(softer, its.pull), times(1 / blur_m2, plus(isotropic(1.0), times(-1.0, softer))))


@jitable
def _added(a: Quadratic, b: Quadratic) -> Quadratic:
    return Quadratic(Vector(a.pull.x + b.pull.x, a.pull.y + b.pull.y), plus(a.information, b.information))


@jitable
def score_scan(model: EchoModel, scan: Scan, point: Vector) -> ScanScore:
    """A signal with an age is scored where the device was then."""
    echoes, hint = model.echoes, scan.hint
    whole = new = Quadratic(Vector(0.0, 0.0), isotropic(0.0))
    solid = no_normal()
    log_likelihood, log_misfit, end = 0.0, 0.0, 0
    for k in range(len(scan.observations)):
        observation: Observation = scan.observations[k]
        end += observation.signal_size
        if not is_scored(model, scan, k):
            continue
        antenna: Antenna = echoes.antennas[observation.ap]
        then = Vector(point.x - way_s(observation.age_s) * hint.vx, point.y - way_s(observation.age_s) * hint.vy)
        first = _first_share(model, antenna, model.reaches[scan.floor_index, observation.ap], then)
        its = score(
            scan.signals[end - observation.signal_size : end],
            echoes.elements[antenna.first_element : antenna.first_element + antenna.elements],
            echoes.images[antenna.first_image : antenna.first_image + antenna.images],
            echoes.shares[first : first + antenna.images + 1],
            (then.x, then.y, scan.rise_m),
            model.room,
        )
        blur_m2 = LEAST_BLUR_M**2 + drift_m2(hint.velocity_variance, observation.age_s)
        blurred = _blurred(its, blur_m2)
        log_likelihood += its.log_likelihood + 0.5 * blur_m2 * dot(its.pull, blurred.pull)
        log_misfit += math.log(min(its.misfit, MOST_MISFIT))
        whole = _added(whole, blurred)
        solid = with_normal(solid, 1 / (1 + blur_m2 * trace(its.solid.plane)), its.solid)
        if observation.age_s < hint.new_within_s:
            new = _added(new, blurred)
    return ScanScore(log_likelihood, whole, new, log_misfit, solid)
