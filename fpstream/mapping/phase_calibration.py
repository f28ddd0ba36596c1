"""Angles from a survey's snapshots, with each array's element phases calibrated on them."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from fpstream.direction.finder import DirectionFinder, Found, corrections, finder_for
from fpstream.direction.music import Direction
from fpstream.kinds import KINDS
from fpstream.kinds.angle.snapshots import angles_of
from fpstream.model.maths import TINY
from fpstream.model.numeric import Complex
from fpstream.model.observations import Observation, Scans, Survey
from fpstream.model.site import Site

MIN_PLACES = 12  # echoes bend a wavefront too, and only different places average them out
CALIBRATION_READINGS = 400  # bring the phases to well under a degree
ROUNDS = 3  # each finds the paths better, under the last one's phases
SIGNIFICANT = 2.0  # standard errors that the phases must stand out by, or they are left at zero

Phases = tuple[float, ...]  # each element's error, in degrees


def with_angles(site: Site, survey: Survey, *, calibrate: bool = True) -> tuple[Survey, dict[int, Phases]]:
    """The survey with angles in place of its snapshots, and the phase errors of the APs that show any."""
    samples_of: dict[int, list[int]] = defaultdict(list)
    for sample, by_ap in enumerate(survey.snapshots):
        for ap, snapshots in by_ap.items():
            if ap < len(site.aps) and (array := site.aps[ap].array) and array.size == len(snapshots):
                samples_of[ap].append(sample)
    phases: dict[int, Phases] = {}
    owners: list[int] = []
    angles: list[Observation] = []
    for ap, samples in samples_of.items():
        finder, readings = finder_for(site.aps[ap].array), [survey.snapshots[sample][ap] for sample in samples]
        places = len(np.unique(survey.xy[samples].round(), axis=0))
        if calibrate and places >= MIN_PLACES and (errors_deg := _phase_errors_deg(finder, readings, places)):
            phases[ap] = errors_deg
        for sample, found in zip(
            samples, Direction.rows(_find(finder, readings, phases.get(ap)).directions), strict=True
        ):
            its = angles_of(found, ap) if found.usable else []
            angles += its
            owners += [sample] * len(its)
    scans = _with_observations(survey.scans, owners, angles) if angles else survey.scans
    return replace(survey, scans=scans, snapshots=()), phases


def _with_observations(scans: Scans, owners: list[int], angles: list[Observation]) -> Scans:
    """The new angles override any that the same readings had."""
    added = Observation.array(angles)
    aps = max(scans.ap.max(initial=0), added["ap"].max()) + 1
    has_new = np.isin(scans.owner * aps + scans.ap, np.array(owners) * aps + added["ap"])
    is_angle = np.isin(scans.kind, [kind.number for kind in KINDS if kind.comes_from_snapshots])
    kept = scans.keep(~(has_new & is_angle))
    return Scans.sorted_from(len(scans), np.append(kept.owner, owners), np.append(kept.observations, added))


def _find(finder: DirectionFinder, readings: list[Complex], errors_deg: Phases | None) -> Found:
    """Of readings that may differ in length."""
    found = Found(Direction.zeros(len(readings)), np.empty((len(readings), finder.size), complex))
    lengths = np.array([snapshots.shape[1] for snapshots in readings])
    for length in np.unique(lengths):
        rows = np.flatnonzero(lengths == length)
        gains = np.tile(corrections(errors_deg, finder.size), (len(rows), 1))
        found.directions[rows], found.wavefronts[rows] = finder(np.array([readings[row] for row in rows]), gains)
    return found


def _phase_errors_deg(finder: DirectionFinder, readings: list[Complex], places: int) -> Phases | None:
    """What the cleaner half of the wavefronts have in common. A slope across the array is left to the angle bias."""
    some = [readings[n] for n in np.random.default_rng(0).permutation(len(readings))[:CALIBRATION_READINGS]]
    errors_deg = np.zeros(finder.size)
    for _ in range(ROUNDS):
        wavefronts = _find(finder, some, tuple(errors_deg)).wavefronts
        flatness = np.abs(wavefronts.sum(axis=1)) / (np.linalg.norm(wavefronts, axis=1) + TINY)
        clean = wavefronts[flatness >= np.median(flatness)]
        common = np.angle(clean.sum(axis=0))
        errors_deg += np.degrees(common)
    scatter_deg = np.degrees(np.angle(clean * np.exp(-1j * common)).std())
    doubt_deg = scatter_deg / np.sqrt(places / 2)  # half of the places are in the cleaner half
    return tuple(errors_deg.round(2).tolist()) if errors_deg.std() > SIGNIFICANT * doubt_deg else None
