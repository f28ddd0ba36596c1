"""Angles from a survey's snapshots, with each array's element phases calibrated on them."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from fpstream.direction.finder import DirectionFinder, corrections, finder_for
from fpstream.model.numeric import Complex, Real
from fpstream.model.records import AOA, Survey
from fpstream.model.site import Site

MIN_PLACES = 12  # echoes bend a wavefront too, and only different places average them out
CALIBRATION_READINGS = 400


def with_angles(site: Site, survey: Survey, *, calibrate: bool = True) -> tuple[Survey, dict[int, tuple[float, ...]]]:
    """The survey with angles in place of its snapshots, and the phase errors in degrees of the APs that show any."""
    by_ap: dict[int, list[int]] = defaultdict(list)
    for reading, snapshots in survey.snapshots.items():
        ap = int(survey.scans.ap[reading])
        if ap < len(site.aps) and (array := site.aps[ap].array) and array.size == len(snapshots):
            by_ap[ap].append(reading)
    values, owner, phases = survey.scans.values.copy(), survey.scans.owner, {}
    for ap, readings in by_ap.items():
        finder, errors_deg = finder_for(site.aps[ap].array), None
        places = len(np.unique(survey.xy[owner[readings]].round(), axis=0))
        if calibrate and places >= MIN_PLACES:
            some = np.random.default_rng(0).permutation(readings)[:CALIBRATION_READINGS]
            errors_deg = _phase_errors_deg(finder, [survey.snapshots[reading] for reading in some], places)
        if errors_deg:
            phases[ap] = errors_deg
        angles = _directions(finder, [survey.snapshots[reading] for reading in readings], errors_deg)[0]
        values[readings, AOA:] = np.where(np.isnan(angles[:, :1]), values[readings, AOA:], angles)
    return replace(survey, scans=replace(survey.scans, values=values), snapshots={}), phases


def _directions(
    finder: DirectionFinder, all_snapshots: list[Complex], errors_deg: tuple[float, ...] | None
) -> tuple[Real, Complex]:
    angles, wavefronts = np.empty((len(all_snapshots), 4)), np.empty((len(all_snapshots), finder.size), complex)
    lengths = np.array([snapshots.shape[1] for snapshots in all_snapshots])
    for length in np.unique(lengths):
        rows = np.flatnonzero(lengths == length)
        gains = corrections(errors_deg, finder.size)[None].repeat(len(rows), axis=0)
        angles[rows], _, wavefronts[rows] = finder(np.array([all_snapshots[row] for row in rows]), gains)
    return angles, wavefronts


def _phase_errors_deg(finder: DirectionFinder, snapshots: list[Complex], places: int) -> tuple[float, ...] | None:
    """What the cleaner half of the wavefronts have in common. A slope across the array is left to the angle bias."""
    errors_deg = np.zeros(finder.size)
    for _ in range(3):
        wavefronts = _directions(finder, snapshots, tuple(errors_deg))[1]
        flatness = np.abs(wavefronts.sum(axis=1)) / (np.linalg.norm(wavefronts, axis=1) + 1e-30)
        clean = wavefronts[flatness >= np.median(flatness)]
        common = np.angle(clean.sum(axis=0))
        errors_deg += np.degrees(common)
    scatter_deg = np.degrees(np.angle(clean * np.exp(-1j * common)).std())
    return tuple(errors_deg.round(2).tolist()) if errors_deg.std() > 2 * scatter_deg / np.sqrt(places / 2) else None
