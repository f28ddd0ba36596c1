"""Runs MUSIC on what is stored: a survey's snapshots, and signals whose arrays have been calibrated anew."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fpstream.direction.finder import corrections, finder_for
from fpstream.direction.music import Direction
from fpstream.direction.tones import MIN_TONES, find_paths, with_the_first_strongest
from fpstream.kinds import AOA, ELEVATION, KINDS
from fpstream.kinds.angle.snapshots import angles_of
from fpstream.kinds.delays import delays_of
from fpstream.model.numeric import Complex, Index
from fpstream.model.observations import Observation, Scans, Survey
from fpstream.model.site import Array, Site

Gains = Mapping[int, Complex]  # by AP: (elements,) that undo its errors


CHUNK_VALUES = 1 << 20  # of snapshots that are worked on at once


class _Alike(NamedTuple):
    """Some of one AP's snapshots, of one shape."""

    ap: int
    array: Array
    spacing_hz: float | None
    samples: list[int]
    snapshots: Complex


def _in_chunks(site: Site, survey: Survey) -> Iterator[_Alike]:
    """Those that fit their AP's array."""
    alike: dict[tuple[int, Array, int, float | None], list[int]] = defaultdict(list)
    for sample, by_ap in enumerate(survey.snapshots):
        for ap, snapshots in by_ap.items():
            if ap < len(site.aps) and (array := site.aps[ap].array) and array.size == len(snapshots):
                spacing_hz = survey.tone_spacings_hz[sample].get(ap) if survey.tone_spacings_hz else None
                alike[ap, array, snapshots.shape[1], spacing_hz].append(sample)
    for (ap, array, length, spacing_hz), samples in alike.items():
        step = max(CHUNK_VALUES // (array.size * length), 1)
        for some in (samples[first : first + step] for first in range(0, len(samples), step)):
            yield _Alike(ap, array, spacing_hz, some, np.array([survey.snapshots[sample][ap] for sample in some]))


def with_angles(site: Site, survey: Survey, gains: Gains | None = None) -> Survey:
    """The survey with angles and signals in place of its snapshots. Subcarriers stay, for `with_delays`."""
    owners: list[int] = []
    angles: list[Observation] = []
    signals: list[Complex] = []
    for ap, array, spacing_hz, samples, snapshots in _in_chunks(site, survey):
        its_gains = np.tile(gains[ap], (len(samples), 1)) if gains and ap in gains else None
        found = finder_for(array)(
            with_the_first_strongest(snapshots, spacing_hz) if spacing_hz else snapshots, its_gains
        )
        for sample, direction, signal in zip(samples, Direction.rows(found.directions), found.signals, strict=True):
            if direction.usable:
                angles += (its := angles_of(direction, ap, array.size))
                owners += [sample] * len(its)
                signals.append(signal[: direction.rank].ravel())
    scans = _with_observations(survey.scans, owners, angles, np.concatenate(signals)) if angles else survey.scans
    return replace(survey, scans=scans, snapshots=survey.snapshots if survey.tone_spacings_hz else ())


def with_delays(site: Site, survey: Survey, gains: Gains) -> Survey:
    """With the paths that its subcarriers part, for the readings whose signals still count. `gains` are the whole."""
    scans, owners, delays = survey.scans, list[int](), list[Observation]()
    for ap, array, spacing_hz, samples, snapshots in _in_chunks(site, survey):
        if spacing_hz and snapshots.shape[-1] >= MIN_TONES and ap in gains:
            counting = set(scans.owner[with_signals(scans, ap)].tolist())
            parted = delays_of(find_paths(snapshots, array, spacing_hz, gains[ap]), [ap] * len(samples))
            for sample, its in zip(samples, parted, strict=True):
                delays += its if sample in counting else []
                owners += [sample] * (len(delays) - len(owners))
    if not delays:
        return survey
    observations = np.append(scans.observations, Observation.array(delays)).view(scans.observations.dtype)
    return replace(
        survey, scans=Scans.sorted_from(len(scans), np.append(scans.owner, owners), observations, scans.signals)
    )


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
