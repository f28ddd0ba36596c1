"""MUSIC from snapshots to the strongest path's angles and their variances, as one compiled loop."""

import math
from typing import NamedTuple

import numpy as np

from fpstream.direction import refinement, subspace
from fpstream.direction.layout import ArrayLayout
from fpstream.direction.refinement import Paths
from fpstream.direction.subspace import ROUNDING
from fpstream.model.compiling import compiled, jitable
from fpstream.model.maths import wrap
from fpstream.model.matrix import Vector, information, inverse, isotropic, plus
from fpstream.model.numeric import Complex, Index, Real, Record, Records

DEGREES = 180 / math.pi
SCRAMBLER = 0x2545F4914F6CDD1D  # any large odd number with irregular bits
LEAST_SHARE = 1e-9  # of the power, for noise and for signal: clean or hopeless snapshots still get a variance
MIN_COSINE2 = 1e-3  # at end-fire a line array's variance would be infinite
LEAST_INFORMATION = 1e-6  # likewise a planar array's, straight below it and in its own plane
MAX_VARIANCE_DEG2 = 1e4  # about that of an angle drawn at random


class Direction(Record, gc=False):
    """What MUSIC makes of one reading. The rest means nothing unless it is `usable`."""

    usable: bool  # its snapshots are finite, and not all zero
    aoa_deg: float
    aoa_variance: float
    elevation_deg: float  # NaN for a line array
    elevation_variance: float
    sources: int
    rank: int  # of its signal
    checksum: int  # equal for identical snapshots, and hardly ever otherwise


class Workspace(NamedTuple):
    """Compiled code cannot allocate. M, m and G are as in ArrayLayout, with N snapshots."""

    parts: Real  # (2, M, N)
    covariance: Complex  # (M, M)
    smoothed: Complex  # (m, m)
    subspace: Complex  # (MAX_PATHS, m)
    unsmoothed: Complex  # (MAX_PATHS, M) the eigenvectors of the whole array
    eigenvalues: Real  # (MAX_PATHS,)
    product: Complex  # (M,)
    projection: Real  # (2, G)
    spectrum: Real  # (G,)
    paths: Paths


def workspace_for(layout: ArrayLayout) -> Workspace:
    """With no room for snapshots yet."""
    size, subarray, points = len(layout.elements), layout.subarrays.shape[1], len(layout.grid)
    paths = Paths(
        direction=np.zeros((subspace.MAX_PATHS, 3)),
        amplitude=np.zeros(subspace.MAX_PATHS, complex),
        steering=np.zeros((subspace.MAX_PATHS, size), complex),
        residual=np.zeros(size, complex),
    )
    return Workspace(
        parts=np.empty((2, size, 0), np.float32),
        covariance=np.empty((size, size), complex),
        smoothed=np.empty((subarray, subarray), complex),
        subspace=np.empty((subspace.MAX_PATHS, subarray), complex),
        unsmoothed=np.empty((subspace.MAX_PATHS, size), complex),
        eigenvalues=np.empty(subspace.MAX_PATHS),
        product=np.empty(size, complex),
        projection=np.empty((2, points)),
        spectrum=np.empty(points),
        paths=paths,
    )


@jitable
def _checksum(words: Index) -> int:
    """Each word is scrambled with its place and by itself, so that the loop is vectorised."""
    total = 0
    for n in range(len(words)):
        scrambled = ((words[n] ^ (words[n] >> 32)) + n) * SCRAMBLER
        total += scrambled ^ (scrambled >> 32)
    return total


@jitable
def _restart(paths: Paths, wavefront: Complex) -> None:
    for m in range(len(wavefront)):
        paths.residual[m] = wavefront[m]


@jitable
def _start_at_peaks(layout: ArrayLayout, spectrum: Real, sources: int, paths: Paths) -> int:
    """Start a path at each of the highest peaks that is a lobe of its own. Returns how many."""
    count = 0
    below = math.inf
    for _ in range(sources):
        peak = subspace.next_peak(spectrum, layout.neighbours, below)
        if peak < 0:
            break
        below = spectrum[peak]
        for axis in range(3):
            paths.direction[count, axis] = layout.grid[peak, axis]
        refinement.steer(layout.elements, paths, count)
        if not refinement.overlaps_earlier(paths, count):
            refinement.take_out(paths, count)
            count += 1
    return count


@jitable
def _strongest_path(layout: ArrayLayout, paths: Paths, count: int, wavefront: Complex) -> int:
    """Refine the paths together. If the echoes explain no more than chance would, refine the strongest alone."""
    strongest = refinement.refine(layout, paths, 0, count)
    if count > 1:
        misfit_alone = 1.0 - subspace.power_of(refinement.inner(paths.steering[strongest], wavefront)) / len(wavefront)
        misfit = refinement.inner(paths.residual, paths.residual).real + ROUNDING
        if misfit_alone / misfit < math.exp((count - 1) * layout.path_penalty):
            for k in range(count):
                paths.amplitude[k] = 0j
            _restart(paths, wavefront)
            refinement.refine(layout, paths, strongest, strongest + 1)
    return strongest


@jitable
def _phase_variance_rad2(eigenvalue: float, path_share: float, elements: int, snapshots: int) -> float:
    """Of one element, by the stochastic Cramér-Rao bound: (1 + 1 / (M · SNR)) / (2 N · SNR)."""
    noise = max(1.0 - eigenvalue, LEAST_SHARE) / (elements - 1)
    signal = max(eigenvalue - noise, LEAST_SHARE) * max(path_share, ROUNDING) / elements
    snr = signal / noise
    return (1 + 1 / (elements * snr)) / (2 * snapshots * snr)


@jitable
def _write_signal(vectors: Complex, eigenvalues: Real, snapshots: int, signal: Complex) -> None:
    """Rows √(λ − σ²) v, in units of the first one's error at an element, whose variance is σ² λ / (N (λ − σ²))."""
    rank, elements = len(eigenvalues), vectors.shape[1]
    rest = 1.0
    for k in range(rank):
        rest -= eigenvalues[k]
    noise = max(rest, LEAST_SHARE) / (elements - rank)
    error = noise * eigenvalues[0] / (snapshots * max(eigenvalues[0] - noise, LEAST_SHARE))
    for k in range(rank):
        length = math.sqrt(max(eigenvalues[k] - noise, LEAST_SHARE) / error)
        for m in range(elements):
            signal[k, m] = length * vectors[k, m]


@jitable
def _write_line_angle(layout: ArrayLayout, cosines: Real, noise: float, found: Direction) -> None:
    """θ = asin u, with the variance noise / (cos² θ Σ p²)."""
    sine = min(max(cosines[0], -1.0), 1.0)
    found.aoa_deg = DEGREES * math.asin(sine)
    found.aoa_variance = noise * layout.inverse_spread[0] / max(1 - sine * sine, MIN_COSINE2)
    found.elevation_deg = math.nan
    found.elevation_variance = math.nan


@jitable
def _write_two_angles(layout: ArrayLayout, cosines: Real, noise: float, found: Direction) -> None:
    """Azimuth and elevation, with the covariance noise · J⁻¹. J = Σ over the axes of g gᵀ Σ p², g = ∂u / ∂angles."""
    axes, normal = layout.axes, layout.normal
    u, v = cosines[0], cosines[1]
    w = cosines[2] if len(axes) == 3 else math.sqrt(max(1 - u * u - v * v, 0.0))
    x = u * axes[0, 0] + v * axes[1, 0] + w * normal[0]
    y = u * axes[0, 1] + v * axes[1, 1] + w * normal[1]
    z = u * axes[0, 2] + v * axes[1, 2] + w * normal[2]
    azimuth = math.atan2(y, x)
    elevation = math.atan2(z, math.sqrt(x * x + y * y))
    fisher = isotropic(LEAST_INFORMATION)
    for d in range(len(axes)):
        across = math.cos(azimuth) * axes[d, 1] - math.sin(azimuth) * axes[d, 0]
        along = math.cos(azimuth) * axes[d, 0] + math.sin(azimuth) * axes[d, 1]
        gradient = Vector(math.cos(elevation) * across, math.cos(elevation) * axes[d, 2] - math.sin(elevation) * along)
        fisher = plus(fisher, information(gradient, layout.inverse_spread[d]))
    bound = inverse(fisher)
    found.aoa_deg = DEGREES * azimuth
    found.aoa_variance = min(noise * bound.xx, MAX_VARIANCE_DEG2)
    found.elevation_deg = DEGREES * elevation
    found.elevation_variance = min(noise * bound.yy, MAX_VARIANCE_DEG2)


@compiled
def find_directions(
    iq: Complex, words: Index, gains: Complex, layout: ArrayLayout, work: Workspace, out: Records, signals: Complex
) -> None:
    """Fill a Direction in `out` for each of B readings iq (B, M, N), whose bytes are also given as `words` (B, MN).

    `gains` (B, M) correct the elements. `signals` (B, MAX_PATHS, M) gets each reading's signal, corrected likewise.
    """
    _, elements, snapshots = iq.shape
    paths = work.paths
    for b in range(len(out)):
        found: Direction = out[b]
        found.usable = subspace.normalise(iq[b], work.parts)
        if not found.usable:
            continue
        found.checksum = _checksum(words[b])
        subspace.sample_covariance(work.parts, gains[b], work.covariance)
        subspace.smooth(work.covariance, layout.subarrays, layout.mirror, work.smoothed)
        found.sources = subspace.signal_subspace(
            work.smoothed, snapshots, work.subspace, work.eigenvalues, work.product
        )
        subspace.fill_spectrum(layout.steering, work.subspace[: found.sources], work.projection, work.spectrum)

        found.rank = subspace.signal_subspace(
            work.covariance, snapshots, work.unsmoothed, work.eigenvalues, work.product
        )
        _write_signal(work.unsmoothed, work.eigenvalues[: found.rank], snapshots, signals[b])
        wavefront, eigenvalue = work.unsmoothed[0], work.eigenvalues[0]
        _restart(paths, wavefront)
        count = _start_at_peaks(layout, work.spectrum, found.sources, paths)
        strongest = _strongest_path(layout, paths, count, wavefront)

        cosines = paths.direction[strongest]
        for axis in range(3):
            cosines[axis] = wrap(cosines[axis], layout.period[axis])
        phase_variance = _phase_variance_rad2(eigenvalue, refinement.share_of(paths, strongest), elements, snapshots)
        noise = phase_variance * (DEGREES / math.tau) ** 2  # as a path difference in wavelengths, and for degrees
        if len(layout.axes) == 1:
            _write_line_angle(layout, cosines, noise, found)
        else:
            _write_two_angles(layout, cosines, noise, found)
