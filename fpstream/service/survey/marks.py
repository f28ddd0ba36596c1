"""Collects the live readings of devices that a surveyor has marked as standing at a known place.

The device stands still, so a sample is simply one reading from each AP, however late or out of step they are.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from fpstream.config.schema import Config
from fpstream.model.observations import Batch, Reading
from fpstream.pipeline.grouping.history import is_most
from fpstream.pipeline.intake import Intake
from fpstream.wire import adapters
from fpstream.wire.raw import RawReading, as_sent
from fpstream.wire.survey import Mark

MAX_SAMPLES = 100  # of one mark, spread over its time; more at one place add nothing
MAX_BYTES = 16 << 20  # of one mark's snapshots
SLOWER = 2.5  # times an AP's gap: more than a lost packet explains
GRACE_S = 0.1  # for the rest of the last transmission

Scan = dict[str, RawReading]


@dataclass(slots=True)
class Collection:
    mark: Mark
    start_s: float
    end_s: float
    scans: list[Scan] = field(default_factory=list)
    bytes: int = 0
    next_s: float = -math.inf
    pending: Scan = field(default_factory=dict)  # the sample that is being filled,
    pending_aps: int = 0
    pending_s: float = 0.0  # and when its latest reading was measured
    seqs: dict[int, int | None] = field(default_factory=dict)  # each AP's last

    def add(self, scan: Scan) -> bool:
        if room := len(self.scans) < MAX_SAMPLES and self.bytes < MAX_BYTES:
            self.scans.append(scan)
            self.bytes += sum(len(reading.iq or b"") for reading in scan.values())
        return room


class Marks:
    def __init__(self, config: Config, intake: Intake) -> None:
        self._ap_ids, self._grouper = config.site.ap_ids, intake.grouper
        self._settling_s = adapters.smoothing_s(config)
        self.open: dict[str, Collection] = {}  # by device
        self.on_scan: Callable[[Mark, Scan], None] = lambda mark, scan: None

    def start(self, mark: Mark, now_s: float) -> Collection:
        """Where readings are means over some time, it lasts that much longer: they first hold the way there."""
        end_s = now_s + self._settling_s + mark.seconds + GRACE_S
        collection = self.open[mark.device] = Collection(mark, now_s, end_s)
        return collection

    def observe(self, batches: list[Batch]) -> None:
        """Once the pipeline has given each reading its moment."""
        for batch in batches if self.open else ():
            for row, reading in enumerate(batch.readings):
                collection = self.open.get(reading.device)
                is_during = collection and collection.start_s + batch.smoothing_s <= reading.time_s <= collection.end_s
                if collection and is_during and (raw := as_sent(batch, row)):
                    self._take(collection, batch.ap, raw, reading)

    def finish(self, collection: Collection) -> None:
        if self.open.get(collection.mark.device) is collection:
            del self.open[collection.mark.device]
            slower = self._grouper.aps_slower_than(collection.mark.device, collection.end_s - collection.pending_s)
            if not collection.scans or not slower & ~collection.pending_aps:
                self._close_sample(collection)

    def _take(self, collection: Collection, ap: int, raw: RawReading, reading: Reading) -> None:
        """An AP's next reading ends the sample, unless slower APs are still to report: then it replaces its last."""
        seq, time_s = reading.seq, reading.time_s
        is_repeat = seq is not None and seq == collection.seqs.get(ap) and time_s - collection.pending_s < GRACE_S / 2
        if collection.pending_aps >> ap & 1 and not is_repeat:
            slower = self._grouper.aps_slower_than(reading.device, SLOWER * reading.gap_s)
            if not slower & ~collection.pending_aps:
                self._close_sample(collection)
        collection.pending[self._ap_ids[ap]] = raw
        collection.pending_aps |= 1 << ap
        collection.pending_s, collection.seqs[ap] = time_s, seq

    def _close_sample(self, collection: Collection) -> None:
        """Not with too few of the APs that hear the device: the map would take the others for silent."""
        hearing = self._grouper.aps_hearing(collection.mark.device) | collection.pending_aps
        if not is_most(collection.pending_aps, hearing):
            return
        scan, collection.pending, collection.pending_aps = collection.pending, {}, 0
        if collection.pending_s >= collection.next_s:
            collection.next_s = collection.pending_s + (collection.end_s - collection.start_s) / MAX_SAMPLES
            if collection.add(scan):
                self.on_scan(collection.mark, scan)
