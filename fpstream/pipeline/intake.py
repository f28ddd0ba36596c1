"""From the APs' batches to transmissions: MUSIC, and then grouping."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np

from fpstream.direction.finder import DirectionFinder, corrections, finder_for
from fpstream.direction.music import Direction
from fpstream.kinds.angle.snapshots import angles_of
from fpstream.kinds.kind import ApFit
from fpstream.model.errors import BadMessageError
from fpstream.model.numeric import Complex
from fpstream.model.observations import Batch, Observation, Scans, Timing, Transmissions
from fpstream.model.site import Site
from fpstream.pipeline.grouping import Group, Grouper
from fpstream.pipeline.liveness import Liveness, members

OnBad = Callable[[int, BadMessageError], None]  # with the AP


class Intake:
    def __init__(self, site: Site, on_bad: OnBad) -> None:
        self._site, self._on_bad = site, on_bad
        self.liveness = Liveness(len(site.aps))
        self.grouper: Grouper[list[Observation]] = Grouper(self.liveness, window_s=0, max_age_s=0, limit=0)
        self.readings = 0
        self._finders = {n: finder_for(ap.array) for n, ap in enumerate(site.aps) if ap.array}
        self._gains: dict[int, Complex] = {}
        self.calibrate([ApFit()] * len(site.aps))

    def calibrate(self, fits: Sequence[ApFit]) -> None:
        for n, (ap, fit) in enumerate(zip(self._site.aps, fits, strict=True)):
            if ap.array:
                self._gains[n] = corrections(fit.element_phases_deg, ap.array.size)

    def take(self, batches: Sequence[Batch], now_s: float) -> Transmissions | None:
        """Those that are complete or out of time, if any."""
        for batch in batches:
            self.liveness.published(batch.ap, batch.received_s)
        self.find_directions(batches)
        add = self.grouper.add
        for batch in batches:
            self.readings += len(batch.readings)
            for reading in batch.readings:
                if reading.observations:
                    add(reading.device, batch.ap, reading.observations, batch.received_s, reading.seq, reading.checksum)
        self.liveness.expire(now_s)
        groups = self.grouper.due(now_s)
        return _transmissions_of(groups) if groups else None

    def find_directions(self, batches: Sequence[Batch]) -> None:
        """Add the angles to each reading that has snapshots. One whose snapshots are unusable loses all it had."""
        alike: dict[tuple[DirectionFinder, int], list[Batch]] = defaultdict(list)
        for batch in batches:
            if batch.snapshots is not None:
                alike[self._finders[batch.ap], batch.snapshots.shape[-1]].append(batch)
        for (finder, _), its_batches in alike.items():
            self._find_together(finder, its_batches)

    def _find_together(self, finder: DirectionFinder, batches: list[Batch]) -> None:
        snapshots = np.concatenate([batch.snapshots for batch in batches])
        gains = np.array([self._gains[batch.ap] for batch in batches])
        if len(snapshots) > len(batches):
            gains = gains.repeat([len(batch.readings) for batch in batches], axis=0)
        found = iter(Direction.rows(finder(snapshots, gains).directions))
        for batch in batches:
            for reading in batch.readings:
                direction = next(found)
                if direction.usable:
                    reading.observations += angles_of(direction, batch.ap, batch.received_s)
                    reading.checksum = direction.checksum
                else:
                    reading.observations = []
                    cause = f"the iq of {reading.device} is all zero, or holds NaN or infinity"
                    self._on_bad(batch.ap, BadMessageError("snapshots", cause))


def _transmissions_of(groups: list[Group[list[Observation]]]) -> Transmissions:
    scans = [list(chain.from_iterable(group.readings.values())) for group in groups]
    for group, scan in zip(groups, scans, strict=True):
        if group.missing:
            scan.extend(Observation.unknown(ap, group.opened_s) for ap in members(group.missing))
    timings = Timing.array([Timing(group.opened_s, group.novelty, group.silence_counts) for group in groups])
    return Transmissions([group.device for group in groups], timings, Scans.of(scans))
