"""MUSIC as compiled loops: covariance, signal subspace, source count, spectrum peaks and refinement.

Directions are direction cosines along the array's principal axes, which serves every geometry with one code path.
The source count is the minimum description length (MDL) rule, in a form that needs only the leading eigenvalues.
"""

import math
from typing import NamedTuple

import numpy as np

from fpstream.model.numeric import Complex, Index, Real, compiled

MAX_PATHS = 3
POWER_STEPS = 5  # the refinement does not need converged eigenvectors, only peaks in the right lobes
REFINE_SWEEPS = 12
MIN_PATH_SHARE = 0.004  # weaker eigenvalues are element errors more often than echoes
MAX_OVERLAP = 0.5  # squared correlation above which two paths are one lobe, and splitting it only adds noise
TAU = 2 * math.pi


class Plan(NamedTuple):
    """What is fixed for an array of M elements, with smoothing subarrays of m and a search grid of G."""

    elements: Real  # (M, 3) along the principal axes, zero beyond the array's own dimensions
    inverse_spread: Real  # (3, 3) pseudo-inverse of the sum of p pT
    period: Real  # (3,) directions this far apart look alike to evenly spaced elements
    path_penalty: float  # log of the factor by which each further path must shrink the wavefront's misfit
    subarrays: Index  # (S, m)
    mirror: Index  # (m,) each element's image through the centre; empty if there is no such symmetry
    grid: Real  # (G, 3)
    neighbours: Index  # (G, k)
    steering: Real  # (2, m, G) real and imaginary parts


class Work(NamedTuple):
    """Scratch space."""

    full: Complex  # (M, M)
    smooth: Complex  # (M, M)
    vectors: Complex  # (MAX_PATHS + 2, M): the signal subspace, then the wavefront's residual, then a temporary
    paths: Complex  # (MAX_PATHS, M + 1): steering vector, then amplitude
    directions: Real  # (MAX_PATHS, 3)
    spectrum: Real  # (3, G)
    rows: Real  # (2, M, snapshots)


@compiled
def _covariance(iq: Real, gains: Complex, rows: Real, full: Complex) -> float:
    """Fill `full` from iq (M, snapshots, 2), scaled to unit trace. Returns the total power; NaN if unusable."""
    size, count = iq.shape[0], iq.shape[1]
    total = np.float64(0.0)
    for m in range(size):
        for n in range(count):
            total += np.float64(iq[m, n, 0]) ** 2 + np.float64(iq[m, n, 1]) ** 2
    if not 0.0 < total < math.inf:
        return math.nan
    scale = 1.0 / math.sqrt(total)
    for m in range(size):
        for n in range(count):
            rows[0, m, n] = iq[m, n, 0] * scale
            rows[1, m, n] = iq[m, n, 1] * scale
    for a in range(size):
        for b in range(a + 1):
            real = imag = rows[0, 0, 0] - rows[0, 0, 0]  # a single-precision zero keeps the loop vectorised
            for n in range(count):
                real += rows[0, a, n] * rows[0, b, n] + rows[1, a, n] * rows[1, b, n]
                imag += rows[1, a, n] * rows[0, b, n] - rows[0, a, n] * rows[1, b, n]
            value = complex(real, imag) * gains[a] * gains[b].conjugate()
            full[a, b] = value
            full[b, a] = value.conjugate()
    return total


@compiled
def _leading(matrix: Complex, size: int, vector: Complex, product: Complex) -> float:
    """The leading eigenvalue and eigenvector by power iteration. Removes them from the matrix."""
    top = 0
    for a in range(size):
        if matrix[a, a].real > matrix[top, top].real:
            top = a
    for a in range(size):
        product[a] = matrix[a, top]
    value = 0.0
    for step in range(POWER_STEPS + 1):
        norm = 1e-60
        for a in range(size):
            norm += product[a].real ** 2 + product[a].imag ** 2
        previous, value = value, math.sqrt(norm)
        for a in range(size):
            vector[a] = product[a] * (1.0 / value)
        if step == POWER_STEPS or (step > 1 and value - previous < 1e-4 * value):
            break
        for a in range(size):
            total = 0j
            for b in range(size):
                total += matrix[a, b] * vector[b]
            product[a] = total
    for a in range(size):
        for b in range(size):
            matrix[a, b] -= value * vector[a] * vector[b].conjugate()
    return value


@compiled
def _count_sources(
    subarrays: Index, mirror: Index, full: Complex, smooth: Complex, vectors: Complex, count: int
) -> int:
    """Decorrelate echoes by smoothing and forward-backward averaging, and find the signal subspace."""
    size = subarrays.shape[1]
    rest = 0.0
    for a in range(size):
        for b in range(a + 1):
            total = 0j
            for s in range(subarrays.shape[0]):
                total += full[subarrays[s, a], subarrays[s, b]]
                if len(mirror):
                    total += full[subarrays[s, mirror[b]], subarrays[s, mirror[a]]]
            smooth[a, b] = total
            smooth[b, a] = total.conjugate()
        rest += smooth[a, a].real
    floor, logs, best, sources = rest * MIN_PATH_SHARE, 0.0, math.inf, 1
    for k in range(1, min(MAX_PATHS, size - 1) + 1):
        if k > 1 and rest < floor:
            break
        value = _leading(smooth, size, vectors[k - 1], vectors[MAX_PATHS + 1])
        rest = max(rest - value, 1e-12)
        logs += math.log(value)
        length = count * (logs + (size - k) * math.log(rest / (size - k)))
        length += 0.5 * k * (2 * size - k) * math.log(count + 1.0)
        if k > 1 and (length >= best or value < floor):
            break
        best, sources = length, k
    return sources


@compiled
def _spectrum(steering: Real, vectors: Complex, sources: int, spectrum: Real) -> None:
    """Row 0 becomes each direction's share in the signal subspace, which peaks where MUSIC's spectrum does."""
    points = steering.shape[2]
    for g in range(points):
        spectrum[0, g] = 0.0
    for k in range(sources):
        for g in range(points):
            spectrum[1, g] = spectrum[2, g] = 0.0
        for m in range(steering.shape[1]):
            real, imag = vectors[k, m].real, vectors[k, m].imag
            for g in range(points):
                spectrum[1, g] += real * steering[0, m, g] + imag * steering[1, m, g]
                spectrum[2, g] += real * steering[1, m, g] - imag * steering[0, m, g]
        for g in range(points):
            spectrum[0, g] += spectrum[1, g] ** 2 + spectrum[2, g] ** 2


@compiled
def _next_peak(spectrum: Real, neighbours: Index, below: float) -> int:
    best, height = -1, 0.0
    for g in range(neighbours.shape[0]):
        if height < spectrum[0, g] < below:
            peak = True
            for k in range(neighbours.shape[1]):
                if spectrum[0, neighbours[g, k]] > spectrum[0, g]:
                    peak = False
                    break
            if peak:
                best, height = g, spectrum[0, g]
    return best


@compiled
def _steer(elements: Real, direction: Real, path: Complex) -> None:
    for m in range(elements.shape[0]):
        phase = TAU * (elements[m, 0] * direction[0] + elements[m, 1] * direction[1] + elements[m, 2] * direction[2])
        path[m] = complex(math.cos(phase), math.sin(phase))


@compiled
def _refit(elements: Real, inverse_spread: Real, direction: Real, path: Complex, residual: Complex) -> float:
    """One Newton step of one path against the wavefront less the other paths. Returns the step, in rad² of phase."""
    size = elements.shape[0]
    total = gx = gy = gz = 0j
    for m in range(size):
        residual[m] += path[size] * path[m]
        aligned = residual[m] * path[m].conjugate()
        total += aligned
        gx += aligned * elements[m, 0]
        gy += aligned * elements[m, 1]
        gz += aligned * elements[m, 2]
    unit = total.conjugate() * (size / TAU / (total.real**2 + total.imag**2 + 1e-30))
    x, y, z = (gx * unit).imag, (gy * unit).imag, (gz * unit).imag
    moved = 0.0
    for d in range(3):
        step = inverse_spread[d, 0] * x + inverse_spread[d, 1] * y + inverse_spread[d, 2] * z
        moved += step * (x if d == 0 else y if d == 1 else z) * TAU**2 / size
    damping = 1.0 / math.sqrt(max(moved / 0.25, 1.0))  # stay inside the lobe
    for d in range(3):
        direction[d] += damping * (inverse_spread[d, 0] * x + inverse_spread[d, 1] * y + inverse_spread[d, 2] * z)
    _steer(elements, direction, path)
    total = 0j
    for m in range(size):
        total += residual[m] * path[m].conjugate()
    path[size] = total * (1.0 / size)
    for m in range(size):
        residual[m] -= path[size] * path[m]
    return moved


@compiled
def _refine(
    elements: Real, inverse_spread: Real, directions: Real, paths: Complex, count: int, residual: Complex
) -> tuple[int, float]:
    """Fit the paths to the wavefront in turn until they settle. Returns the strongest and its share of the power."""
    size = len(elements)
    best, strongest = 0, 1e-30
    for _ in range(REFINE_SWEEPS):
        strongest, unsettled = 1e-30, 0.0
        for k in range(count):
            moved = _refit(elements, inverse_spread, directions[k], paths[k], residual)
            share = size * (paths[k, size].real ** 2 + paths[k, size].imag ** 2)
            unsettled += moved * share
            if share > strongest:
                best, strongest = k, share
        if unsettled < 1e-4:
            break
    return best, strongest


@compiled
def _overlaps(paths: Complex, newest: int, size: int) -> bool:
    for k in range(newest):
        total = 0j
        for m in range(size):
            total += paths[k, m] * paths[newest, m].conjugate()
        if total.real**2 + total.imag**2 > MAX_OVERLAP * size * size:
            return True
    return False


@compiled
def find_paths(iq: Real, gains: Complex, plan: Plan, work: Work, out: Real, wavefronts: Complex) -> None:
    """For B readings iq (B, M, snapshots, 2) with element corrections gains (B, M), fill out (B, 5) with the
    strongest path's direction, the variance of an element's phase and the source count; NaN if unusable.

    `wavefronts` (B, M) receives each reading's leading eigenvector with that path's own phases removed.
    """
    size, count = iq.shape[1], iq.shape[2]
    residual = work.vectors[MAX_PATHS]
    for b in range(iq.shape[0]):
        if math.isnan(_covariance(iq[b], gains[b], work.rows, work.full)):
            for d in range(5):
                out[b, d] = math.nan
            continue
        sources = _count_sources(plan.subarrays, plan.mirror, work.full, work.smooth, work.vectors, count)
        _spectrum(plan.steering, work.vectors, sources, work.spectrum)
        power = _leading(work.full, size, residual, work.vectors[MAX_PATHS + 1])
        for m in range(size):
            wavefronts[b, m] = residual[m]
        found, below = 0, math.inf
        for _ in range(sources):
            peak = _next_peak(work.spectrum, plan.neighbours, below)
            if peak < 0:
                break
            below = work.spectrum[0, peak]
            for d in range(3):
                work.directions[found, d] = plan.grid[peak, d]
            _steer(plan.elements, work.directions[found], work.paths[found])
            total = 0j
            for m in range(size):
                total += residual[m] * work.paths[found, m].conjugate()
            if not _overlaps(work.paths, found, size):
                work.paths[found, size] = total * (1.0 / size)
                for m in range(size):
                    residual[m] -= work.paths[found, size] * work.paths[found, m]
                found += 1
        best, strongest = _refine(plan.elements, plan.inverse_spread, work.directions, work.paths, found, residual)
        if found > 1:
            alone, left = 0j, 1e-12
            for m in range(size):
                alone += wavefronts[b, m] * work.paths[best, m].conjugate()
                left += residual[m].real ** 2 + residual[m].imag ** 2
            gain = (1.0 - (alone.real**2 + alone.imag**2) / size) / left
            if gain < math.exp((found - 1) * plan.path_penalty):  # the echoes explain no more than chance would
                work.paths[best, size] = 0j
                for m in range(size):
                    residual[m] = wavefronts[b, m]
                lone, its = work.directions[best : best + 1], work.paths[best : best + 1]
                _, strongest = _refine(plan.elements, plan.inverse_spread, lone, its, len(lone), residual)
        noise = max(1.0 - power, 1e-9) / (size - 1)
        signal = max(power - noise, 1e-9) * strongest / size
        for d in range(3):
            cosine = work.directions[best, d]
            out[b, d] = cosine - plan.period[d] * math.floor(cosine / plan.period[d] + 0.5)
        out[b, 3] = noise / (2 * count * signal) * (1 + noise / (size * signal))
        out[b, 4] = sources
        for m in range(size):
            wavefronts[b, m] *= (work.paths[best, m] * work.paths[best, size]).conjugate()


@compiled
def to_angles(paths: Real, axes: Real, normal: Real, inverse_spread: Real, values: Real) -> None:
    """Turn `find_paths` rows into values (B, 4): aoa, its variance, elevation, its variance, in degrees."""
    degrees = 180 / math.pi
    for b in range(len(paths)):
        u, v, w, noise = paths[b, 0], paths[b, 1], paths[b, 2], paths[b, 3] * (degrees / TAU) ** 2
        values[b, 0] = values[b, 1] = values[b, 2] = values[b, 3] = math.nan
        if math.isnan(u):
            continue
        if len(axes) == 1:
            values[b, 0] = degrees * math.asin(min(max(u, -1.0), 1.0))
            values[b, 1] = noise * inverse_spread[0, 0] / max(1 - u * u, 1e-3)
            continue
        out_of_plane = math.sqrt(max(1 - u * u - v * v, 0.0)) if len(axes) == 2 else w
        x = u * axes[0, 0] + v * axes[1, 0] + out_of_plane * normal[0]
        y = u * axes[0, 1] + v * axes[1, 1] + out_of_plane * normal[1]
        z = u * axes[0, 2] + v * axes[1, 2] + out_of_plane * normal[2]
        azimuth, elevation = math.atan2(y, x), math.atan2(z, math.sqrt(x * x + y * y))
        ca, sa, ce, se = math.cos(azimuth), math.sin(azimuth), math.cos(elevation), math.sin(elevation)
        aa = ae = ee = 1e-6  # the Fisher matrix of (azimuth, elevation); the principal axes decouple the sum
        for d in range(len(axes)):
            turn = ce * (ca * axes[d, 1] - sa * axes[d, 0])
            rise = ce * axes[d, 2] - se * (ca * axes[d, 0] + sa * axes[d, 1])
            aa += turn * turn / inverse_spread[d, d]
            ae += turn * rise / inverse_spread[d, d]
            ee += rise * rise / inverse_spread[d, d]
        values[b, 0], values[b, 1] = degrees * azimuth, min(noise * ee / (aa * ee - ae * ae), 1e4)
        values[b, 2], values[b, 3] = degrees * elevation, min(noise * aa / (aa * ee - ae * ae), 1e4)
