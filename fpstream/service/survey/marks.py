"""Collects the live readings of devices that a surveyor has marked as standing at a known place."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from fpstream.config.schema import Config
from fpstream.model.observations import Batch
from fpstream.pipeline.grouping import Grouper
from fpstream.pipeline.liveness import Liveness
from fpstream.wire.raw import RawReading, as_sent
from fpstream.wire.survey import Mark

MAX_SAMPLES = 100  # of one mark, spread over its time; more at one place add nothing
MAX_BYTES = 16 << 20  # of one mark's snapshots

Scan = dict[str, RawReading]


@dataclass(slots=True)
class Collection:
    mark: Mark
    start_s: float
    scans: list[Scan] = field(default_factory=list)
    bytes: int = 0
    next_s: float = -math.inf

    def add(self, scan: Scan) -> bool:
        if room := len(self.scans) < MAX_SAMPLES and self.bytes < MAX_BYTES:
            self.scans.append(scan)
            self.bytes += sum(len(reading.iq or b"") for reading in scan.values())
        return room


class Marks:
    def __init__(self, config: Config, liveness: Liveness) -> None:
        self._ap_ids = config.site.ap_ids
        # With a window of 0 the APs report out of step, and a sample is what they say within `max_age_s`.
        self.window_s = config.grouping.window_s or config.grouping.max_age_s
        self._grouper: Grouper[RawReading] = Grouper(liveness, self.window_s, 0.0, 4 * config.limits.marks)
        self.open: dict[str, Collection] = {}  # by device
        self.on_scan: Callable[[Mark, Scan], None] = lambda mark, scan: None

    def start(self, mark: Mark, now_s: float) -> Collection:
        collection = self.open[mark.device] = Collection(mark, now_s)
        return collection

    def observe(self, batches: list[Batch]) -> None:
        if not self.open:
            return
        self._collect(batches[0].received_s)
        for batch in batches:
            for row, reading in enumerate(batch.readings):
                collection = self.open.get(reading.device)
                during = collection and 0 <= batch.received_s - collection.start_s <= collection.mark.seconds
                if during and (raw := as_sent(batch, row)):
                    self._grouper.add(reading.device, batch.ap, raw, batch.received_s, reading.seq, reading.checksum)
        self._collect(batches[-1].received_s)

    def finish(self, collection: Collection, now_s: float) -> None:
        """Call a window after the mark's end."""
        self._collect(now_s)
        if self.open.get(collection.mark.device) is collection:
            del self.open[collection.mark.device]

    def _collect(self, now_s: float) -> None:
        for group in self._grouper.due(now_s):
            collection = self.open.get(group.device)
            if collection and group.opened_s >= max(collection.start_s, collection.next_s):
                collection.next_s = group.opened_s + collection.mark.seconds / MAX_SAMPLES
                scan = {self._ap_ids[ap]: reading for ap, reading in group.readings.items()}
                if collection.add(scan):
                    self.on_scan(collection.mark, scan)
