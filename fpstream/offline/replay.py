"""Drives the pipeline from messages with recorded times, as the daemon does from live ones."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

from fpstream.config.schema import Config
from fpstream.mapping.assemble import assemble
from fpstream.mapping.build import build_map
from fpstream.model.errors import BadMessageError, MapError
from fpstream.model.records import Batch, Event, Fix, Survey
from fpstream.pipeline.step import Pipeline
from fpstream.radiomap.map import RadioMap
from fpstream.storage import maps
from fpstream.storage.database import FILE, Database
from fpstream.tables.scans import read_table
from fpstream.wire.readings import ReadingDecoder

TURN_S = 0.005  # messages this close together are taken in at once, as if they had been waiting
TURN_MESSAGES = 1000


def choose_map(config: Config, version: int | None, survey: Path | None) -> tuple[RadioMap, int]:
    """From a survey table, else the stored version, else the newest, else the APs' poses."""
    folder, site = Path(config.storage.dir), config.site
    if survey:
        if version is not None:
            raise MapError("give --map or --survey, not both.")
        return build_map(site, read_table(survey).indexed_by(site.ap_ids)[0].survey), 1
    if version or (version is None and (folder / FILE).exists() and any(folder.glob("maps/*.npz"))):
        with Database(folder, create=False) as database:
            version = maps.find(database, version).version
        if data := maps.read(folder, version):
            return RadioMap.from_bytes(data), version
    return assemble(site, Survey.empty())[0], 0


class Replayer:
    def __init__(self, config: Config, radio_map: RadioMap, version: int) -> None:
        self.bad, self.first_bad, self.samples = 0, "", radio_map.header.samples
        self.pipeline, self._decode = Pipeline(config, self._on_bad), ReadingDecoder(config, self._on_bad, worker=None)
        self.pipeline.use(self.pipeline.prepare(radio_map), version)
        self._tick_s = -math.inf

    def run(self, messages: Iterable[tuple[float, str, bytes]]) -> Iterator[Fix | Event]:
        """May be called again with later messages."""
        batches: list[Batch] = []
        for time_s, topic, payload in messages:
            if batches and (time_s - batches[0].received_s > TURN_S or len(batches) >= TURN_MESSAGES):
                yield from self._turn(batches, time_s)
                batches = []
            if batch := self._decode(topic, payload, time_s):
                batches.append(batch)
        if batches:
            yield from self._turn(batches, batches[-1].received_s + self.pipeline.grouper.window_s)

    def _turn(self, batches: list[Batch], next_s: float) -> Iterator[Fix | Event]:
        """Take in the batches, and let time pass until `next_s`."""
        pipeline, now_s = self.pipeline, batches[-1].received_s
        pipeline.receive(batches)
        for at_s in (now_s, next_s):
            fixes, events = pipeline.due(at_s)
            yield from fixes
            yield from events
        if next_s >= self._tick_s:
            self._tick_s = next_s + 1
            yield from pipeline.tick(next_s)

    def _on_bad(self, _ap: int | None, error: BadMessageError) -> None:
        self.bad, self.first_bad = self.bad + 1, self.first_bad or str(error)
