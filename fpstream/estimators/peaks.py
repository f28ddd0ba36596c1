"""The posterior as a few Gaussians, each small enough for a sharper likelihood to have one peak in it."""

from fpstream.estimators.evidence import Model
from fpstream.estimators.quadtree import Leaf
from fpstream.model.compiling import jitable
from fpstream.model.matrix import Symmetric, Vector, isotropic, outer, plus, store, times
from fpstream.model.numeric import Record, Records

MAX_PEAKS = 12
RADIUS_M = 0.8  # about as far as a signal draws a point, at a usual distance and aperture
LEAST_MASS = 0.005  # of a peak: looking at lighter ones costs more than it finds


class Peak(Record, gc=False):
    mass: float  # 0 for those after the last
    x_m: float
    y_m: float
    cov: Symmetric


@jitable
def _heaviest(leaves: Records) -> int:
    best = 0
    for n in range(len(leaves)):
        if leaves[n].mass > leaves[best].mass:
            best = n
    return best


@jitable
def gather_peaks(model: Model, leaves: Records, floor_index: int, peaks: Records) -> None:
    """Those of one floor, each from the leaves around the heaviest that is left. It uses up their masses."""
    for n in range(len(leaves)):
        leaves[n].mass *= leaves[n].floor_index == floor_index
    for number in range(len(peaks) if len(leaves) else 0):
        seed: Leaf = leaves[_heaviest(leaves)]
        mass, sum_x, sum_y, squares = 0.0, 0.0, 0.0, isotropic(0.0)
        for n in range(len(leaves)):
            leaf: Leaf = leaves[n]
            away = Vector((leaf.x - seed.x) * model.cell_m, (leaf.y - seed.y) * model.cell_m)
            if away.x**2 + away.y**2 < RADIUS_M**2:
                mass += leaf.mass
                sum_x += leaf.mass * away.x
                sum_y += leaf.mass * away.y
                own = isotropic((leaf.width * model.cell_m) ** 2 / 12)
                squares = plus(squares, times(leaf.mass, plus(outer(away), own)))
                leaf.mass = 0.0
        if not mass > LEAST_MASS:
            break
        peak: Peak = peaks[number]
        mean = Vector(sum_x / mass, sum_y / mass)
        peak.mass = mass
        peak.x_m = model.x_m + seed.x * model.cell_m + mean.x
        peak.y_m = model.y_m + seed.y * model.cell_m + mean.y
        store(peak.cov, plus(times(1 / mass, squares), times(-1.0, outer(mean))))
