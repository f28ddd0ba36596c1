"""The likelihood of the paths that one reading's subcarriers part, against the AP's images at one spot.

Each path j is a stray, or that of an image k, with the odds

    a(j, k) = presence(k) · t(its cosines − the image's) / a stray's

One of the strongest paths, matched with one of the images, sets the unknown timing. The others then multiply by

    1 + Σ over k of a(j, k) · t(how much later it is − how much longer that image's path is) / a stray's

The score sums over those first matches. It is 0 where all the paths are strays.
"""

import math

from fpstream.estimators.evidence import Evidence, Model, Ray, Spot
from fpstream.kinds.delays import FIRST_COSINE, LATER, PER_PATH, SECOND_COSINE, STRAYS, stray_span_m
from fpstream.model.compiling import jitable
from fpstream.model.maths import student_t, wrap
from fpstream.model.matrix import Symmetric, Vector, dot, information, isotropic, plus, times
from fpstream.model.numeric import Records
from fpstream.model.observations import Observation
from fpstream.radiomap.echoes import Antenna, Image

FIRST_PATHS = 2  # that may set the timing
ABSENT = 0.01  # an image that is less often present is left to the strays
GATE = 36.0  # squared spreads of a cosine
LEAST_ODDS, LEAST_OF_THE_BEST = 0.01, 0.05  # of a match; of a first one, beside the best


@jitable
def _trace(model: Model, evidence: Evidence, antenna: Antenna, spot: Spot, cell: int) -> int:
    """Fill in a Ray for each image that may be seen from the spot. Returns how many."""
    x = model.x_m + (spot.i + 0.5) * model.cell_m + spot.dx_m
    y = model.y_m + (spot.j + 0.5) * model.cell_m + spot.dy_m
    count = 0
    for k in range(antenna.images):
        presence = model.delays.shares[antenna.first_share + cell * (antenna.images + 1) + k]
        if presence > ABSENT:
            image: Image = model.delays.images[antenna.first_image + k]
            ray: Ray = evidence.rays[count]
            dx, dy, dz = x - image.origin[0], y - image.origin[1], evidence.rise_m - image.origin[2]
            ray.presence, ray.length_m = presence, math.sqrt(dx * dx + dy * dy + dz * dz) + 1e-6
            ray.way_x, ray.way_y, up = dx / ray.length_m, dy / ray.length_m, dz / ray.length_m
            ray.first = ray.way_x * image.axes[0, 0] + ray.way_y * image.axes[1, 0] + up * image.axes[2, 0]
            ray.second = ray.way_x * image.axes[0, 1] + ray.way_y * image.axes[1, 1] + up * image.axes[2, 1]
            count += 1
    return count


@jitable
def _align(evidence: Evidence, paths: Records, rays: int, blur_m2: float, is_line: bool) -> None:
    """Fill in a(j, k). A stray's cosines are even over −1 to 1."""
    for j in range(len(paths) // PER_PATH):
        first: Observation = paths[j * PER_PATH + FIRST_COSINE]
        for k in range(rays):
            ray: Ray = evidence.rays[k]
            variance, error = first.variance + blur_m2 / ray.length_m**2, first.value - ray.first
            odds = 0.0
            if error * error < GATE * variance:
                odds = ray.presence * 2 * student_t(error, variance) / STRAYS
                if not is_line:
                    odds *= 2 * student_t(paths[j * PER_PATH + SECOND_COSINE].value - ray.second, variance)
            evidence.alignments[j, k] = odds


@jitable
def _others(
    evidence: Evidence, reading: Records, rays: int, match: tuple[int, int], blur_m2: float
) -> tuple[float, Symmetric]:
    """The product over the later paths, given a first match; and what their lengths add to the Fisher matrix."""
    (anchor, image), period_m, paths = match, reading[0].value, reading[1:]
    timed: Observation = paths[anchor * PER_PATH + LATER]
    base: Ray = evidence.rays[image]
    product, fisher = 1.0, isotropic(0.0)
    for j in range(anchor + 1, len(paths) // PER_PATH):
        path: Observation = paths[j * PER_PATH + LATER]
        total, its_fisher = 1.0, isotropic(0.0)
        for k in range(rays):
            if evidence.alignments[j, k] > LEAST_ODDS:
                ray: Ray = evidence.rays[k]
                gradient = Vector(ray.way_x - base.way_x, ray.way_y - base.way_y)
                variance = path.variance + timed.variance + blur_m2 * dot(gradient, gradient)
                error_m = wrap(path.value - timed.value - (ray.length_m - base.length_m), period_m)
                odds = evidence.alignments[j, k] * student_t(error_m, variance) * stray_span_m(period_m)
                total += odds
                its_fisher = plus(its_fisher, times(odds, information(gradient, variance)))
        product *= total
        fisher = plus(fisher, times(1 / total, its_fisher))
    return product, fisher


@jitable
def score_delays(model: Model, evidence: Evidence, reading: Records, spot: Spot, cell: int) -> tuple[float, Symmetric]:
    """Of one AP's observations, in a cell of its reach. Also the Fisher matrix of their lengths."""
    antenna: Antenna = model.delays.antennas[reading[0].ap]
    paths = min(len(reading) // PER_PATH, len(evidence.alignments))
    if not antenna.images or antenna.floor_index != spot.floor_index or cell < 0:
        return 0.0, isotropic(0.0)
    rays, reading = _trace(model, evidence, antenna, spot, cell), reading[: 1 + paths * PER_PATH]
    _align(evidence, reading[1:], rays, spot.blur_m2, model.views[reading[0].ap].is_line)
    total, fisher = 1.0, isotropic(0.0)
    for j in range(min(FIRST_PATHS, paths)):
        least = LEAST_ODDS
        for k in range(rays):
            least = max(least, LEAST_OF_THE_BEST * evidence.alignments[j, k])
        for k in range(rays):
            if evidence.alignments[j, k] > least:
                product, its_fisher = _others(evidence, reading, rays, (j, k), spot.blur_m2)
                total += evidence.alignments[j, k] * product
                fisher = plus(fisher, times(evidence.alignments[j, k] * product, its_fisher))
    return math.log(total), times(1 / total, fisher)
