"""All that MUSIC finds in one reading, for those who want to look."""

from typing import NamedTuple

import numpy as np

from fpstream.direction import tones
from fpstream.direction.finder import DirectionFinder
from fpstream.direction.layout import ArrayLayout
from fpstream.direction.music import Direction
from fpstream.model.antenna import steering_vectors
from fpstream.model.geometry import direction_of
from fpstream.model.maths import wrap
from fpstream.model.numeric import Complex, Real
from fpstream.model.site import Array

LINE_STEP_DEG, SOLID_STEP_DEG = 0.25, 1.0
LEAST_NOISE = 1e-9  # of a steering vector's power, in the noise subspace


class Path(NamedTuple):
    aoa_deg: float
    elevation_deg: float | None  # none for a line array
    share: float  # of the paths' power
    later_m: float | None  # than the strongest; none without subcarriers


class Music(NamedTuple):
    aoa_deg: float  # what the daemon takes the reading's angle to be
    elevation_deg: float | None
    paths: list[Path]  # the strongest first
    spectrum_db: Real  # (aoas,) or (aoas, elevations), with its peak at 0
    spectrum_aoa_deg: Real
    spectrum_elevation_deg: Real | None


def inspect(snapshots: Complex, array: Array, spacing_hz: float | None) -> Music:
    finder, readings = DirectionFinder(array), snapshots[None]
    (found,) = Direction.rows(
        finder(tones.with_the_first_strongest(readings, spacing_hz) if spacing_hz else readings).directions
    )
    (plain,) = Direction.rows(finder(readings).directions)
    layout, work = finder.layout, finder.workspace
    is_line = len(layout.axes) == 1
    cosines, power = work.paths.direction, np.abs(work.paths.amplitude) ** 2
    later_m: list[float | None] = [None] * len(power)
    if spacing_hz and snapshots.shape[1] >= tones.MIN_TONES:
        parted = tones.find_paths(readings, array, spacing_hz, np.ones(array.size, complex))
        cosines, power, later_m = parted.cosines[0], parted.snr[0], parted.later_m[0].tolist()
    paths = [
        Path(*_angles(layout, cosines[k]), float(power[k] / power.sum()), later_m[k])
        for k in np.argsort(-power).tolist()
        if power[k]
    ]
    elevation_deg = None if is_line else found.elevation_deg
    return Music(found.aoa_deg, elevation_deg, paths, *_spectrum(layout, work.subspace[: plain.sources]))


def _angles(layout: ArrayLayout, cosines: Real) -> tuple[float, float | None]:
    cosines, dimensions = wrap(cosines, layout.period), len(layout.axes)
    if dimensions == 1:
        return float(np.degrees(np.arcsin(cosines[0].clip(-1, 1)))), None
    out_of_its_plane = np.sqrt(max(1 - cosines @ cosines, 0)) * (dimensions == 2)
    x, y, z = cosines[:dimensions] @ layout.axes + out_of_its_plane * layout.normal
    return float(np.degrees(np.arctan2(y, x))), float(np.degrees(np.arctan2(z, np.hypot(x, y))))


def _spectrum(layout: ArrayLayout, subspace: Complex) -> tuple[Real, Real, Real | None]:
    """1 / ‖Eₙᴴ a‖², on the subarray that smoothing leaves."""
    elements, elevation_deg = layout.elements[layout.subarrays[0]], None
    if len(layout.axes) == 1:
        aoa_deg = np.arange(-90, 90.1, LINE_STEP_DEG)
        cosines = np.outer(np.sin(np.radians(aoa_deg)), (1, 0, 0))
    else:
        aoa_deg, elevation_deg = np.arange(-180, 180, SOLID_STEP_DEG), np.arange(-90, 90.1, SOLID_STEP_DEG)
        axes = np.vstack([layout.axes, np.zeros((3 - len(layout.axes), 3))])
        cosines = direction_of(*np.meshgrid(aoa_deg, elevation_deg, indexing="ij")) @ axes.T
    basis, _ = np.linalg.qr(subspace.T)
    in_signal = np.array(
        [(np.abs(steering_vectors(elements, row) @ basis.conj()) ** 2).sum(axis=-1) for row in cosines]
    )
    spectrum_db = -10 * np.log10(np.maximum(1 - in_signal / len(elements), LEAST_NOISE))
    return spectrum_db - spectrum_db.max(), aoa_deg, elevation_deg
