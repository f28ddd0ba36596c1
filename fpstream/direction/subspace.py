"""MUSIC's first half: the sample covariance, its signal subspace, and the peaks of the spectrum."""

import math

import numpy as np

from fpstream.model.compiling import jitable
from fpstream.model.numeric import Complex, Index, Real

MAX_PATHS = 3
POWER_STEPS = 5  # the refinement does not need converged eigenvectors, only peaks in the right lobes
CONVERGED = 1e-4  # the eigenvalue's relative growth at which the iteration may stop sooner
MIN_PATH_SHARE = 0.004  # weaker eigenvalues are element errors more often than echoes
ROUNDING = 1e-12  # what is left of a covariance of unit trace once noiseless paths are taken out


@jitable
def power_of(value: complex) -> float:
    return value.real * value.real + value.imag * value.imag


@jitable
def scaled(factor: float, value: complex) -> complex:
    """With `*`, the factor would first be made complex, which doubles the work."""
    return complex(factor * value.real, factor * value.imag)


@jitable
def normalise(iq: Complex, parts: Real) -> bool:
    """Split iq (M, N) into parts (2, M, N), scaled to a total power of 1. False if that is zero or not finite."""
    elements, snapshots = iq.shape
    power = 0.0
    for m in range(elements):
        for n in range(snapshots):
            power += power_of(np.complex128(iq[m, n]))  # which may be beyond single precision
    scale = 1.0 / math.sqrt(power)
    for m in range(elements):
        for n in range(snapshots):
            parts[0, m, n] = iq[m, n].real * scale
            parts[1, m, n] = iq[m, n].imag * scale
    return 0.0 < power < math.inf


@jitable
def sample_covariance(parts: Real, gains: Complex, covariance: Complex) -> None:
    """R = G X Xᴴ Gᴴ, from the real and imaginary parts (2, M, N) of X and the elements' corrections G."""
    _, elements, snapshots = parts.shape
    for a in range(elements):
        for b in range(a + 1):
            real = imag = np.float32(0.0)  # single precision keeps the loop vectorised
            for n in range(snapshots):
                real += parts[0, a, n] * parts[0, b, n] + parts[1, a, n] * parts[1, b, n]
                imag += parts[1, a, n] * parts[0, b, n] - parts[0, a, n] * parts[1, b, n]
            entry = complex(real, imag) * gains[a] * gains[b].conjugate()
            covariance[a, b], covariance[b, a] = entry, entry.conjugate()


@jitable
def smooth(covariance: Complex, subarrays: Index, mirror: Index, smoothed: Complex) -> None:
    """Σ over the subarrays of R + J R* J: spatial smoothing with forward-backward averaging, which parts echoes.

    J exchanges each element for its `mirror`. An array with no such symmetry gets the first term alone.
    """
    for a in range(len(smoothed)):
        for b in range(a + 1):
            if len(mirror) and mirror[b] < a and mirror[a] < a:  # its mirror image is done, and is the same
                total = smoothed[mirror[b], mirror[a]]
            else:
                total = 0j
                for s in range(len(subarrays)):
                    total += covariance[subarrays[s, a], subarrays[s, b]]
                    if len(mirror):
                        total += covariance[subarrays[s, mirror[b]], subarrays[s, mirror[a]]]
            smoothed[a, b] = total
            smoothed[b, a] = total.conjugate()


@jitable
def leading_eigenvector(matrix: Complex, vector: Complex, product: Complex) -> float:
    """Fill `vector` by power iteration, v ← R v / ‖R v‖, from R's strongest column. Returns its eigenvalue."""
    size = len(matrix)
    strongest = 0
    for a in range(size):
        if matrix[a, a].real > matrix[strongest, strongest].real:
            strongest = a
    for a in range(size):
        product[a] = matrix[a, strongest]
    eigenvalue = 0.0
    for step in range(POWER_STEPS + 1):
        previous = eigenvalue
        squares = ROUNDING**4
        for a in range(size):
            squares += power_of(product[a])
        eigenvalue = math.sqrt(squares)
        for a in range(size):
            vector[a] = scaled(1.0 / eigenvalue, product[a])
        if step == POWER_STEPS or (step > 1 and eigenvalue - previous < CONVERGED * eigenvalue):
            break
        for a in range(size):
            total = 0j
            for b in range(size):
                total += matrix[a, b] * vector[b]
            product[a] = total
    return eigenvalue


@jitable
def _length(sum_of_logs: float, rest: float, k: int, size: int, snapshots: int) -> float:
    """MDL(k) = N (Σ log λᵢ + (m − k) log(the mean of the other m − k)) + ½ k (2m − k) log(N + 1)"""
    fit = snapshots * (sum_of_logs + (size - k) * math.log(max(rest, ROUNDING) / (size - k)))
    return fit + 0.5 * k * (2 * size - k) * math.log(snapshots + 1.0)


@jitable
def _largest_possible(total: float, squares: float, count: int) -> float:
    """Of so many numbers with that sum and that sum of squares, by Samuelson's inequality."""
    mean = total / count
    return min(mean + math.sqrt((count - 1) * max(squares / count - mean * mean, 0.0)), total)


@jitable
def signal_subspace(matrix: Complex, snapshots: int, vectors: Complex, eigenvalues: Real, product: Complex) -> int:
    """Fill in the leading eigenvectors and their values, using up the matrix. Returns how many are sources.

    The count is the first minimum of the description length, which needs the leading eigenvalues alone. One that
    could not shorten it, however large, is not looked for.
    """
    size = len(matrix)
    rest = squares = 0.0
    for a in range(size):
        rest += matrix[a, a].real
        for b in range(size):
            squares += power_of(matrix[a, b])
    weakest = MIN_PATH_SHARE * rest
    sum_of_logs = 0.0
    shortest = math.inf
    sources, most = 1, min(MAX_PATHS, size - 1)
    for k in range(1, most + 1):
        vector = vectors[k - 1]
        eigenvalue = eigenvalues[k - 1] = leading_eigenvector(matrix, vector, product)
        rest = max(rest - eigenvalue, ROUNDING)
        squares -= eigenvalue * eigenvalue
        sum_of_logs += math.log(eigenvalue)
        length = _length(sum_of_logs, rest, k, size, snapshots)
        if k > 1 and (length >= shortest or eigenvalue < weakest):
            break
        shortest = length
        sources = k
        largest = _largest_possible(rest, squares, size - k)
        if k == most or largest < weakest:
            break
        if _length(sum_of_logs + math.log(largest), rest - largest, k + 1, size, snapshots) >= shortest:
            break
        for a in range(size):  # R ← R − λ v vᴴ
            entry = scaled(eigenvalue, vector[a])
            for b in range(size):
                matrix[a, b] -= entry * vector[b].conjugate()
    return sources


@jitable
def fill_spectrum(steering: Real, vectors: Complex, projection: Real, spectrum: Real) -> None:
    """Σ |vᴴ a|² over the signal subspace, for each direction's a. It peaks where MUSIC's 1 / ‖Eₙᴴ a‖² does.

    `steering` (2, m, G) and `projection` (2, G) hold real and imaginary parts, so that the loops are vectorised.
    """
    _, elements, points = steering.shape
    for g in range(points):
        spectrum[g] = 0.0
    for k in range(len(vectors)):
        for g in range(points):
            projection[0, g] = projection[1, g] = 0.0
        for m in range(elements):
            entry = vectors[k, m]
            for g in range(points):
                projection[0, g] += entry.real * steering[0, m, g] + entry.imag * steering[1, m, g]
                projection[1, g] += entry.real * steering[1, m, g] - entry.imag * steering[0, m, g]
        for g in range(points):
            spectrum[g] += projection[0, g] ** 2 + projection[1, g] ** 2


@jitable
def next_peak(spectrum: Real, neighbours: Index, below: float) -> int:
    """The highest local maximum under `below`, or -1."""
    best = -1
    height = 0.0
    for g in range(len(spectrum)):
        if height < spectrum[g] < below:
            for k in range(neighbours.shape[1]):
                if spectrum[neighbours[g, k]] > spectrum[g]:
                    break
            else:
                best = g
                height = spectrum[g]
    return best
