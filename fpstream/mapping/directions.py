"""Runs MUSIC on what is stored: a survey's snapshots, and signals whose arrays have been calibrated anew."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fpstream.direction.finder import corrections, finder_for
from fpstream.direction.music import Direction
from fpstream.kinds import AOA, ELEVATION, KINDS
from fpstream.kinds.angle.snapshots import angles_of
from fpstream.model.numeric import Complex, Index
from fpstream.model.observations import Observation, Scans, Survey
from fpstream.model.site import Site

Gains = Mapping[int, Complex]  # by AP: (elements,) that undo its errors


def with_angles(site: Site, survey: Survey, gains: Gains | None = None) -> Survey:
    """The survey with angles and signals in place of its snapshots."""
    alike: dict[tuple[int, int], list[int]] = defaultdict(list)
    for sample, by_ap in enumerate(survey.snapshots):
        for ap, snapshots in by_ap.items():
            if ap < len(site.aps) and (array := site.aps[ap].array) and array.size == len(snapshots):
                alike[ap, snapshots.shape[1]].append(sample)
    owners: list[int] = []
    angles: list[Observation] = []
    signals: list[Complex] = []
    for (ap, _), samples in alike.items():
        finder = finder_for(site.aps[ap].array)
        its_gains = np.tile(gains[ap], (len(samples), 1)) if gains and ap in gains else None
        found = finder(np.array([survey.snapshots[sample][ap] for sample in samples]), its_gains)
        for sample, direction, signal in zip(samples, Direction.rows(found.directions), found.signals, strict=True):
            if direction.usable:
                angles += (its := angles_of(direction, ap, finder.size))
                owners += [sample] * len(its)
                signals.append(signal[: direction.rank].ravel())
    scans = _with_observations(survey.scans, owners, angles, np.concatenate(signals)) if angles else survey.scans
    return replace(survey, scans=scans, snapshots=())


def corrected(site: Site, scans: Scans, gains: Gains) -> Scans:
    """With these gains on top of those that the signals had. The angles change, and keep their variances."""
    if not gains:
        return scans
    observations, signals = scans.observations.copy(), scans.signals.copy()
    ap_of_value = np.repeat(scans.ap, observations["signal_size"])
    for ap, its_gains in gains.items():
        if len(its := with_signals(scans, ap)):
            is_its = ap_of_value == ap
            signals[is_its] = (signals[is_its].reshape(-1, len(its_gains)) * its_gains).ravel()
            as_snapshots = scans.signals_of(its, len(its_gains)).swapaxes(1, 2)
            found = finder_for(site.aps[ap].array)(as_snapshots, np.tile(its_gains, (len(its), 1))).directions
            observations["value"][its] = found["aoa_deg"]
            has_elevation = scans.is_of(ELEVATION.number) & (scans.ap == ap)
            follows = np.flatnonzero(np.append(has_elevation[1:], False)[its])
            observations["value"][its[follows] + 1] = found["elevation_deg"][follows]
    return Scans(scans.start, observations, signals)


def with_gains(site: Site, survey: Survey, gains: Gains) -> Survey:
    return replace(survey, scans=corrected(site, survey.scans, gains))


def configured_gains(site: Site) -> dict[int, Complex]:
    return {
        n: corrections(ap.array.size, ap.element_phases_deg, ap.element_gains_db)
        for n, ap in enumerate(site.aps)
        if ap.array and (ap.element_phases_deg or ap.element_gains_db)
    }


def with_signals(scans: Scans, ap: int) -> Index:
    """The observations of one AP that have a signal."""
    return np.flatnonzero((scans.ap == ap) & (scans.kind == AOA.number) & (scans.observations["signal_size"] > 0))


def _with_observations(scans: Scans, owners: list[int], angles: list[Observation], signals: Complex) -> Scans:
    """The new angles override any that the same readings had."""
    added = Observation.array(angles)
    aps = max(scans.ap.max(initial=0), added["ap"].max()) + 1
    has_new = np.isin(scans.owner * aps + scans.ap, np.array(owners) * aps + added["ap"])
    is_angle = np.isin(scans.kind, [kind.number for kind in KINDS if kind.comes_from_snapshots])
    kept = scans.keep(~(has_new & is_angle))
    observations = np.append(kept.observations, added).view(added.dtype)
    return Scans.sorted_from(len(scans), np.append(kept.owner, owners), observations, np.append(kept.signals, signals))
