"""Readings whose columns are subcarriers, in rising order. A path of length L turns tone t by −2π t L / period.

The receiver's timing is unknown, so only differences of length count, and those only up to the period c / spacing.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import scipy

from fpstream.direction.layout import layout_of
from fpstream.model.antenna import steering_vectors
from fpstream.model.limits import MAX_TONE_PATHS
from fpstream.model.maths import wrap
from fpstream.model.numeric import Complex, Real
from fpstream.model.site import Array

LIGHT_M_S = 299_792_458.0
MIN_TONES = 8  # fewer part no paths
OVERSAMPLING = 4
WORK = 150  # for each element and tone, in multiplications

LEAST_PERIOD_M = 20.0  # in a shorter one, a late echo too often comes round again before the direct path
LEAD = 0.3  # of the period: the most by which the direct path is taken to come before the strongest
FAINTEST_DIRECT = 0.02  # of the strongest's power
DIRECT_OVER_OTHERS = 4.0
NOISE_DEVIATIONS = 8.0

LEAST_SNR, FAINTEST_PATH = 20.0, 3e-3  # of a path that is kept: over all the samples; beside the strongest
SWEEPS = 2
MOST_TURN_RAD = 0.5  # RMS across the array or the band, in one step


class TonePaths(NamedTuple):
    """For B readings, the strongest first. Those that were not found have an SNR of 0."""

    cosines: Real  # (B, MAX_TONE_PATHS, 3) along the array's principal axes
    later_m: Real  # (B, MAX_TONE_PATHS) than the strongest, within half a period either way
    snr: Real
    period_m: float
    resolved_m: float  # the least difference that the band parts,
    resolved_cosine: float  # and the array


def period_m(spacing_hz: float) -> float:
    return LIGHT_M_S / spacing_hz


def _delays(snapshots: Complex) -> Complex:
    """(..., OVERSAMPLING × tones) what arrives at each share of the period."""
    tones = snapshots.shape[-1]
    return np.asarray(scipy.fft.ifft(snapshots, OVERSAMPLING * tones) * OVERSAMPLING)


def _power(values: Complex) -> Real:
    return values.real**2 + values.imag**2


def _scaled(snapshots: Complex) -> Complex:
    """To about 1, so that no power overflows. Unusable ones become zeros."""
    with np.errstate(all="ignore"):
        largest = np.maximum(np.abs(snapshots.real), np.abs(snapshots.imag)).max(axis=(1, 2), keepdims=True)
        return np.where(np.isfinite(largest) & (largest > 0), snapshots / largest.astype(float), 0).astype(np.complex64)


def with_the_first_strongest(snapshots: Complex, spacing_hz: float) -> Complex:
    """Readings (B, M, tones) whose first arrival is made the strongest. This needs no calibration of the elements."""
    count, elements, tones = snapshots.shape
    if tones < MIN_TONES or period_m(spacing_hz) < LEAST_PERIOD_M:
        return snapshots
    snapshots, window = _scaled(snapshots), np.hanning(tones + 2)[1:-1].astype(np.float32)  # which hides the side lobes
    arrivals = _delays(snapshots * (window / window.mean()))
    profile, rows = _power(arrivals).sum(axis=1), np.arange(count)
    bins = profile.shape[1]
    strongest = profile.argmax(axis=1)
    noise = np.quantile(profile, 0.25, axis=1) * (
        1 + NOISE_DEVIATIONS / np.sqrt(elements) + NOISE_DEVIATIONS / elements
    )
    is_peak = (profile > np.roll(profile, 1, axis=1)) & (profile >= np.roll(profile, -1, axis=1))
    is_peak &= profile > np.maximum(FAINTEST_DIRECT * profile[rows, strongest], noise)[:, None]
    lead = (strongest[:, None] - np.arange(bins)) % bins
    first = (strongest - (lead * (is_peak & (lead < LEAD * bins))).max(axis=1)) % bins
    is_peak[rows, first] = False
    gain = np.sqrt(np.maximum(DIRECT_OVER_OTHERS * (profile * is_peak).max(axis=1) / (profile[rows, first] + 1e-30), 1))
    along = np.exp(-2j * np.pi * np.outer(first / bins, np.arange(tones))) * (gain[:, None] - 1)
    return np.asarray(snapshots + arrivals[rows, :, first][:, :, None] * along[:, None], np.complex64)


class _Search(NamedTuple):
    elements: Real  # (M, 3) along the principal axes
    inverse_spread: Real
    period: Real
    grid: Real  # (G, 3)
    matched: Complex  # (M, G)


@cache
def _search_for(array: Array) -> _Search:
    layout = layout_of(array)
    matched = steering_vectors(layout.elements, layout.grid, np.complex64).conj().T
    return _Search(layout.elements, layout.inverse_spread, layout.period, layout.grid, matched)


class _Path(NamedTuple):
    """One of each of B readings."""

    cosines: Real  # (B, 3)
    delay: Real  # (B,) as a share of the period
    power: Real
    wave: Complex  # (B, M, tones)


def find_paths(snapshots: Complex, array: Array, spacing_hz: float, gains: Complex) -> TonePaths:
    """Of readings (B, M, tones), by taking out the strongest in turn, then fitting each to what the others leave."""
    search, paths = _search_for(array), list[_Path]()
    residual = _scaled(snapshots) * gains.astype(np.complex64)[..., None]
    for _ in range(MAX_TONE_PATHS):
        arrivals = _delays(residual)
        best = _power(arrivals).sum(axis=1).argmax(axis=1)
        towards = search.grid[_power(arrivals[np.arange(len(best)), :, best] @ search.matched).argmax(axis=1)]
        paths.append(_fitted(search, residual, towards, best / arrivals.shape[-1]))
        residual -= paths[-1].wave
    for _ in range(SWEEPS):
        for number, path in enumerate(paths):
            residual += path.wave
            paths[number] = _fitted(search, residual, path.cosines, path.delay)
            residual -= paths[number].wave

    cosines, delay, power = (np.stack(field, axis=1) for field in zip(*(path[:3] for path in paths), strict=True))
    order = np.arange(len(power))[:, None], np.argsort(-power, axis=1)
    cosines, delay, power = cosines[order], delay[order], power[order]
    snr = power * residual[0].size / (_power(residual).mean(axis=(1, 2))[:, None] + 1e-12)
    is_kept = (snr > LEAST_SNR) & (power > FAINTEST_PATH * power[:, :1])
    return TonePaths(
        cosines=wrap(cosines, search.period),
        later_m=wrap(delay - delay[:, :1], 1.0) * period_m(spacing_hz),
        snr=snr * is_kept,
        period_m=period_m(spacing_hz),
        resolved_m=period_m(spacing_hz) / snapshots.shape[-1],
        resolved_cosine=float(np.sqrt(array.size * search.inverse_spread[:2].max() / 12)),  # one over the aperture
    )


def _fitted(search: _Search, residual: Complex, cosines: Real, delay: Real) -> _Path:
    """One Newton step in the direction and the delay, by the slope of the phases that are left."""
    _, elements, tones = residual.shape
    offsets = np.arange(tones, dtype=np.float32) - (tones - 1) / 2

    def matched(cosines: Real, delay: Real) -> tuple[Complex, Complex, Complex]:
        across = steering_vectors(search.elements, cosines, np.complex64)
        along = np.exp(-2j * np.pi * np.outer(delay, offsets)).astype(np.complex64)
        return across, along, across.conj() * (residual @ along.conj()[..., None])[..., 0]

    across, along, by_element = matched(cosines, delay)
    by_tone = (across.conj()[:, None] @ residual)[:, 0] * along.conj()
    total = by_element.sum(axis=1, keepdims=True)
    scale = total.conj() / (2 * np.pi * _power(total) + 1e-20)
    most = MOST_TURN_RAD / (2 * np.pi) * np.sqrt(elements * search.inverse_spread)
    cosines = cosines + (elements * search.inverse_spread * (by_element @ search.elements * scale).imag).clip(
        -most, most
    )
    most_delay = MOST_TURN_RAD / (2 * np.pi * offsets.std())
    delay = delay - ((by_tone @ offsets * scale[:, 0]).imag / offsets.var()).clip(-most_delay, most_delay)
    across, along, by_element = matched(cosines, delay)
    amplitude = by_element.sum(axis=1) / np.float32(elements * tones)
    return _Path(cosines, delay, _power(amplitude), (amplitude[:, None] * across)[..., None] * along[:, None])
