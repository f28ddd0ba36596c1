"""From the APs' batches to transmissions: MUSIC, each reading's moment, and grouping."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import compress

import numpy as np

from fpstream.direction.finder import DirectionFinder, corrections, finder_for
from fpstream.direction.music import Direction
from fpstream.direction.tones import MIN_TONES, find_paths, with_the_first_strongest
from fpstream.kinds.angle.snapshots import angles_of
from fpstream.kinds.delays import delays_of
from fpstream.kinds.kind import ApFit
from fpstream.model.errors import BadMessageError
from fpstream.model.limits import MAX_BATCH_WORK
from fpstream.model.numeric import Complex
from fpstream.model.observations import Batch, Transmissions
from fpstream.model.site import Site
from fpstream.pipeline.grouping.grouper import Grouper
from fpstream.pipeline.grouping.scans import transmissions_of
from fpstream.pipeline.liveness import Liveness
from fpstream.pipeline.timing.pace import Paces

TOO_OLD_S = 10.0  # a fix from longer ago is of no use to those who follow devices live
USUAL_WORK = 50_000  # of MUSIC on one reading; with a heavier array, a turn takes fewer messages
SCANS_A_STEP = 256  # a fraction of a second on the largest maps; the rest wait for the next step

OnBad = Callable[[int, BadMessageError], None]  # with the AP


class Intake:
    def __init__(self, site: Site, on_bad: OnBad) -> None:
        self._site, self._on_bad = site, on_bad
        self.liveness, self.paces = Liveness(len(site.aps)), Paces(len(site.aps))
        self.grouper = Grouper(self.liveness, self.paces)
        self.readings = self.stale = self.unlisted = 0
        self.admits: Callable[[str], bool] | None = None  # by device; with none, all pass
        self.backlog_until_s = -math.inf  # what is received before this may have been held up for any time
        self.oldest_arrival_s = math.nan  # among the transmissions that were last taken
        self._finders = {n: finder_for(ap.array) for n, ap in enumerate(site.aps) if ap.array}
        self.gains: dict[int, Complex] = {}
        self.calibrate([ApFit()] * len(site.aps))

    @property
    def deadline_s(self) -> float:
        """When `take` has more to give, though nothing arrives."""
        return -math.inf if self.grouper.closed else self.grouper.deadline_s

    @property
    def heaviness(self) -> float:
        """The work of the site's largest array on one reading, over that of a usual one."""
        return max([1.0, *(finder.work(1) / USUAL_WORK for finder in self._finders.values())])

    def calibrate(self, fits: Sequence[ApFit]) -> None:
        self._with_delays = {ap for ap, fit in enumerate(fits) if fit.delay_images}
        self.gains = {}  # a new one, since the sample of traffic keeps the old
        for n, (ap, fit) in enumerate(zip(self._site.aps, fits, strict=True)):
            if ap.array:
                known = fit if fit.element_phases_deg else ap
                self.gains[n] = corrections(ap.array.size, known.element_phases_deg, known.element_gains_db)

    def take(self, batches: Sequence[Batch], now_s: float) -> Transmissions | None:
        """Those that are complete or out of time, if any."""
        for batch in batches:
            if batch.readings:
                self.liveness.published(batch.ap, batch.received_s)
            else:
                self.liveness.beat(batch.ap, batch.received_s, batch.alive_for_s)
        if self.admits:
            batches = [batch for batch in batches if self._keep_listed(batch, self.admits)]
        self.find_directions(batches)
        for batch in batches:
            self._add(batch)
        self.grouper.close_due(now_s)
        if not (closed := self.grouper.closed):
            return None
        groups = [closed.popleft() for _ in range(min(len(closed), SCANS_A_STEP))]
        self.oldest_arrival_s = groups[0].arrived_s
        return transmissions_of(groups, self.paces)

    def find_directions(self, batches: Sequence[Batch]) -> None:
        """Add the angles to each reading that has snapshots. One whose snapshots are unusable loses all it had."""
        alike: dict[tuple[DirectionFinder, int, float | None], list[Batch]] = defaultdict(list)
        for batch in batches:
            if batch.snapshots is not None:
                finder, length = self._finders[batch.ap], batch.snapshots.shape[-1]
                if len(batch.readings) == 1 or self._is_affordable(
                    batch, finder.work(length, are_tones=bool(batch.tone_spacing_hz))
                ):
                    alike[finder, length, batch.tone_spacing_hz].append(batch)
        for (finder, _, spacing_hz), its_batches in alike.items():
            self._find_together(finder, its_batches, spacing_hz)

    def _keep_listed(self, batch: Batch, admits: Callable[[str], bool]) -> bool:
        """In place, so that no later reader of the batch sees the others. False if that empties it."""
        is_listed = [admits(reading.device) for reading in batch.readings]
        if all(is_listed):
            return True
        self.unlisted += is_listed.count(False)
        batch.readings = list(compress(batch.readings, is_listed))
        if batch.snapshots is not None:
            batch.snapshots = batch.snapshots[is_listed]
        return bool(batch.readings)

    def _is_affordable(self, batch: Batch, work: int) -> bool:
        if len(batch.readings) <= (most := MAX_BATCH_WORK // work):
            return True
        cause = f"a batch has {len(batch.readings)} devices, and this AP's array allows {most}. Send smaller ones"
        self._on_bad(batch.ap, BadMessageError("limit", cause))
        for reading in batch.readings:
            reading.observations = []
        return False

    def _add(self, batch: Batch) -> None:
        received_s, pace = batch.received_s, self.paces.of[batch.ap]
        self.readings += len(batch.readings)
        pace.readings += len(batch.readings)
        if batch.readings:
            pace.has_seq = batch.readings[0].seq is not None
        if batch.smoothing_s:
            pace.smoothing_s, self.paces.any_smoothed = batch.smoothing_s, True
        pace.is_held_up = received_s < self.backlog_until_s
        time_s = received_s if batch.t is None else pace.moment(batch.t, received_s)
        is_timed = batch.t is not None and pace.clock.is_usable
        oldest_s = received_s - TOO_OLD_S if is_timed or not pace.is_held_up else math.inf
        time_s, oldest_s = time_s - pace.hidden_lag_s, oldest_s - pace.hidden_lag_s
        for reading in batch.readings:
            reading.time_s = time_s - reading.earlier_s if is_timed else time_s
            if reading.time_s < oldest_s:
                self.stale += 1
                reading.observations = []
        self.grouper.add(batch, is_timed=is_timed)

    def _find_together(self, finder: DirectionFinder, batches: list[Batch], spacing_hz: float | None) -> None:
        snapshots = np.concatenate([batch.snapshots for batch in batches])
        gains = np.array([self.gains[batch.ap] for batch in batches])
        if len(snapshots) > len(batches):
            gains = gains.repeat([len(batch.readings) for batch in batches], axis=0)
        directions, signals = finder(
            with_the_first_strongest(snapshots, spacing_hz) if spacing_hz else snapshots, gains
        )
        data, row_bytes = signals.tobytes(), signals.strides[1]
        found = zip(Direction.rows(directions), range(0, len(data), signals.strides[0]), strict=True)
        for batch in batches:
            ap, size = batch.ap, finder.size
            for reading, (direction, first) in zip(batch.readings, found, strict=False):
                if direction.usable:
                    reading.observations += angles_of(direction, ap, size)
                    reading.signal = data[first : first + direction.rank * row_bytes]
                    reading.checksum = direction.checksum
                else:
                    reading.observations = []
                    cause = f"the iq of {reading.device} is all zero, or holds NaN or infinity"
                    self._on_bad(batch.ap, BadMessageError("snapshots", cause))
        if spacing_hz and snapshots.shape[-1] >= MIN_TONES and any(batch.ap in self._with_delays for batch in batches):
            readings = [(batch.ap, reading) for batch in batches for reading in batch.readings]
            parted = delays_of(find_paths(snapshots, finder.array, spacing_hz, gains), [ap for ap, _ in readings])
            for (ap, reading), delays in zip(readings, parted, strict=True):
                if reading.observations and ap in self._with_delays:
                    reading.observations += delays
