"""What the page shows of readings. They are collected only while somebody looks."""

import time
from itertools import islice

from fpstream.kinds import KINDS
from fpstream.model.observations import Batch
from fpstream.pipeline.step import Pipeline
from fpstream.wire.workers import MAX_WATCHED, Digest, Sighted

KEPT_S = 3.0  # a reading, and a viewer's choice
MAX_HEARD = 2000


class Sightings:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self.heard: dict[str, None] = {}  # devices that can be surveyed with, though there is no map to place them on
        self._chosen: dict[str, float] = {}  # the device that each viewer has picked, and when they last asked
        self._seen: dict[str, dict[tuple[int, int], tuple[float, float]]] = {}  # of those: AP, kind -> value, and when

    @property
    def watched(self) -> list[str]:
        now_s = time.monotonic()
        return [device for device, at_s in self._chosen.items() if now_s - at_s < KEPT_S]

    def watch(self, device: str) -> None:
        if not (watched := self.watched):
            self.heard.clear()
        others = [other for other in watched if other != device][1 - MAX_WATCHED :]
        self._chosen = {other: self._chosen[other] for other in others} | {device: time.monotonic()}
        self._seen = {chosen: self._seen.get(chosen, {}) for chosen in self._chosen}

    def of(self, device: str, within_s: float = KEPT_S) -> list[Sighted]:
        now_s, seen = time.monotonic(), self._seen.get(device, {})
        return [Sighted(device, *key, value) for key, (value, at_s) in seen.items() if now_s - at_s < within_s]

    def note(self, batches: list[Batch]) -> None:
        if not self._chosen or batches[-1].received_s - max(self._chosen.values()) > KEPT_S:
            return
        for batch in batches:
            if not self._pipeline.map:
                self._hear([reading.device for reading in batch.readings])
            for reading in batch.readings:
                for observation in reading.observations if reading.device in self._seen else ():
                    self._seen[reading.device][batch.ap, observation.kind] = observation.value, batch.received_s

    def merge(self, digest: Digest) -> None:
        """Another worker's."""
        self._hear(digest.heard)
        aps, now_s = range(len(self._pipeline.site.aps)), time.monotonic()
        for its in digest.sighted:
            if its.device in self._seen and its.ap in aps and 0 <= its.kind < len(KINDS):
                self._seen[its.device][its.ap, its.kind] = its.value, now_s

    def _hear(self, devices: list[str]) -> None:
        self.heard |= dict.fromkeys(islice(devices, MAX_HEARD - len(self.heard)))
