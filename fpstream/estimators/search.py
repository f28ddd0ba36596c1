"""The posterior over position, by a quadtree that grows where the probability is."""

import math

from fpstream.estimators.likelihood import BOX, LEVEL, MASS, SCORE, SIZE, Model, X, Y, _score
from fpstream.model.numeric import Index, Real, compiled
from fpstream.model.records import AMBIGUOUS, AOA, FLOOR_INDEX, RSSI, SPREAD, X_M, Y_M

MAX_ROOTS = 4096
MAX_LEAVES = MAX_ROOTS + 1024
MAX_ROUNDS = 12
GUIDES = 2  # the search covers the windows of this many of the strongest APs
SPLIT_SHARE = 0.15  # a leaf is split if it holds more of the probability than this,
SPLIT_VARIANCE = 0.03  # or if its own size makes up more of the posterior's variance than this
HOLLOW = 0.03  # of the probability within half a standard distance of the mean, where a Gaussian has 0.22
MIN_LEAF_M = 0.02
NEGLIGIBLE = 25.0  # nats below the best leaf


@compiled
def _plant(model: Model, aps: Index, values: Real, near: Real, leaves: Real, boxes: Real) -> tuple[int, float]:
    """Cover the floor that the strongest APs hear, within the box `near`, with roots.

    Returns how many, and their depth over their width: they are not quite square, so that they tile the lattice.
    """
    floors, area, weaker_than = model.windows.shape[0], 0.0, math.inf
    for level in range(floors):
        boxes[level, 0] = boxes[level, 1] = math.inf
        boxes[level, 2] = boxes[level, 3] = -math.inf
    for _ in range(GUIDES):
        guide, strength = -1, -math.inf
        for k in range(len(aps)):
            rssi = values[k, RSSI] if not math.isnan(values[k, RSSI]) else values[k, AOA] * 0 - 200
            if strength < rssi - 1e-9 * k < weaker_than:
                guide, strength = aps[k], rssi - 1e-9 * k
        if guide < 0:
            break
        weaker_than = strength
        for level in range(floors):
            for axis in range(2):
                low, count = model.windows[level, guide, axis], model.windows[level, guide, axis + 2]
                if count:
                    boxes[level, axis] = min(boxes[level, axis], max(low, near[axis]))
                    boxes[level, axis + 2] = max(boxes[level, axis + 2], min(low + count, near[axis + 2]))
    for level in range(floors):
        area += max(boxes[level, 2] - boxes[level, 0], 0.0) * max(boxes[level, 3] - boxes[level, 1], 0.0)
    size, planted = max(model.root_cells, math.sqrt(2 * area / MAX_ROOTS)), 0
    width = model.log_prior.shape[1] / math.ceil(model.log_prior.shape[1] / size)
    depth = model.log_prior.shape[2] / math.ceil(model.log_prior.shape[2] / size)
    for level in range(floors):
        if boxes[level, 0] < boxes[level, 2] and boxes[level, 1] < boxes[level, 3]:
            for i in range(int(boxes[level, 0] / width), math.ceil(boxes[level, 2] / width - 1e-6)):
                for j in range(int(boxes[level, 1] / depth), math.ceil(boxes[level, 3] / depth - 1e-6)):
                    x, y = (i + 0.5) * width, (j + 0.5) * depth
                    if planted < MAX_ROOTS and model.log_prior[level, int(x), int(y)] > -math.inf:
                        leaves[planted, X], leaves[planted, Y] = x, y
                        leaves[planted, SIZE], leaves[planted, LEVEL] = width, level
                        planted += 1
    return planted, depth / width


@compiled
def _weigh(leaves: Real, count: int, fresh: int, reference: float) -> tuple[int, float, float, float]:
    """Give the leaves from `fresh` on their mass, and drop the negligible and the split.

    Returns how many are left, the score that a mass of 1 now stands for, their total and their variance.
    """
    top = -math.inf
    for leaf in range(count):
        top = max(top, leaves[leaf, SCORE])
    rescale = math.exp(reference - top) if fresh else 0.0
    kept, total, sx, sy, squares = 0, 1e-300, 0.0, 0.0, 0.0
    for leaf in range(count):
        if leaves[leaf, SCORE] > top - NEGLIGIBLE:
            x, y, size = leaves[leaf, X], leaves[leaf, Y], leaves[leaf, SIZE]
            mass = leaves[leaf, MASS] * rescale if leaf < fresh else math.exp(leaves[leaf, SCORE] - top) * size * size
            for column in range(MASS):
                leaves[kept, column] = leaves[leaf, column]
            leaves[kept, MASS] = mass
            kept += 1
            total += mass
            sx += mass * x
            sy += mass * y
            squares += mass * (x * x + y * y + size * size * (1 / 6))
    return kept, top, total, squares / total - (sx * sx + sy * sy) / total / total


@compiled
def _summarise(leaves: Real, total: float, log_prior: Real, cell_m: float, out: Real, floor_chance: Real) -> None:
    """Write the geometric median, which has the least expected error, and the second moments about it.

    Where the posterior is hollow, as between look-alike places, the median is taken about its highest peak alone.
    """
    best = floor = 0
    mean_x = mean_y = squares = core = 0.0
    for leaf in range(len(leaves)):
        leaves[leaf, MASS] /= total
        floor_chance[int(leaves[leaf, LEVEL])] += leaves[leaf, MASS]
        if leaves[leaf, MASS] > leaves[best, MASS]:
            best = leaf
        x, y = leaves[leaf, X], leaves[leaf, Y]
        mean_x, mean_y = mean_x + leaves[leaf, MASS] * x, mean_y + leaves[leaf, MASS] * y
        squares += leaves[leaf, MASS] * (x * x + y * y)
    variance = squares - mean_x * mean_x - mean_y * mean_y
    for leaf in range(len(leaves)):
        dx, dy, size = leaves[leaf, X] - mean_x, leaves[leaf, Y] - mean_y, leaves[leaf, SIZE]
        core += leaves[leaf, MASS] * (dx * dx + dy * dy < 0.25 * variance + size * size)
    out[AMBIGUOUS], reach = core < HOLLOW, variance if core < HOLLOW else math.inf
    x, y = leaves[best, X], leaves[best, Y]
    for _ in range(12):
        sx, sy, weights = 0.0, 0.0, 1e-300
        for leaf in range(len(leaves)):
            dx, dy, size = leaves[leaf, X] - x, leaves[leaf, Y] - y, leaves[leaf, SIZE]
            if leaves[leaf, MASS] > 1e-4 and dx * dx + dy * dy < reach:
                weight = leaves[leaf, MASS] / math.sqrt(dx * dx + dy * dy + size * size)
                sx += weight * dx
                sy += weight * dy
                weights += weight
        x, y = x + sx / weights, y + sy / weights
        if abs(sx) + abs(sy) < 0.004:
            break
    for level in range(len(floor_chance)):
        if floor_chance[level] > floor_chance[floor]:
            floor = level
    if not log_prior[floor, int(x), int(y)] > -math.inf:  # as across the inner corner of an L
        gap = math.inf
        for leaf in range(len(leaves)):
            distance = abs(leaves[leaf, X] - x) + abs(leaves[leaf, Y] - y)
            if leaves[leaf, LEVEL] == floor and distance < gap:
                best, gap = leaf, distance
        x, y = leaves[best, X], leaves[best, Y]
    xx = xy = yy = 0.0
    for leaf in range(len(leaves)):
        dx, dy, own = leaves[leaf, X] - x, leaves[leaf, Y] - y, leaves[leaf, SIZE] * leaves[leaf, SIZE] * (1 / 12)
        xx += leaves[leaf, MASS] * (dx * dx + own)
        xy += leaves[leaf, MASS] * dx * dy
        yy += leaves[leaf, MASS] * (dy * dy + own)
    out[X_M], out[Y_M], out[FLOOR_INDEX] = x * cell_m, y * cell_m, floor
    out[SPREAD], out[SPREAD + 1], out[SPREAD + 2] = xx * cell_m * cell_m, xy * cell_m * cell_m, yy * cell_m * cell_m


@compiled
def search(
    model: Model,
    start: Index,
    aps: Index,
    values: Real,
    priors: Real,
    leaves: Real,
    scratch: Real,
    out: Real,
    floors: Real,
) -> None:
    """Fill each scan's position, spread and floor into its row of `out`, and each floor's chance into `floors`."""
    smallest = MIN_LEAF_M / model.cell_m
    for n in range(len(out)):
        its_aps, its_values = aps[start[n] : start[n + 1]], values[start[n] : start[n + 1]]
        count, aspect = _plant(model, its_aps, its_values, priors[n, BOX:], leaves, scratch)
        fresh, reference, total = count * 0, -math.inf, 0.0
        for turn in range(MAX_ROUNDS):
            _score(model, its_aps, its_values, priors[n], leaves[fresh:count], scratch)
            count, reference, total, variance = _weigh(leaves, count, fresh, reference)
            fresh = count
            for leaf in range(fresh if turn < MAX_ROUNDS - 1 else 0):
                share, size = leaves[leaf, MASS] / total, leaves[leaf, SIZE]
                # Early blurred scores flatter some leaves, so the first rounds split more of them.
                coarse = (
                    share > SPLIT_SHARE / (8 if turn == 0 else 1) or share * size * size > SPLIT_VARIANCE * variance
                )
                if coarse and size > smallest and count + 4 <= len(leaves):
                    for corner in range(4):
                        leaves[count, X] = leaves[leaf, X] + size * (0.25 if corner & 1 else -0.25)
                        leaves[count, Y] = leaves[leaf, Y] + size * aspect * (0.25 if corner & 2 else -0.25)
                        leaves[count, SIZE], leaves[count, LEVEL] = size / 2, leaves[leaf, LEVEL]
                        count += 1
                    leaves[leaf, SCORE] = -math.inf
            if count == fresh:
                break
        if count:
            _summarise(leaves[:count], total, model.log_prior, model.cell_m, out[n], floors[n])
            out[n, X_M] += model.x_m
            out[n, Y_M] += model.y_m
        else:
            out[n, X_M] = out[n, Y_M] = math.nan
