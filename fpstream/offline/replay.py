"""Drives the pipeline from messages with recorded times, as the daemon does from live ones."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

from fpstream.config.schema import Config
from fpstream.mapping.assemble import assemble
from fpstream.mapping.build import build_map
from fpstream.model.errors import BadMessageError, MapError
from fpstream.model.fixes import Event, Fix
from fpstream.model.observations import Batch, Survey
from fpstream.offline.stored import stored_map
from fpstream.pipeline.step import TICK_S, Pipeline
from fpstream.pipeline.traffic.sample import TrafficSample
from fpstream.radiomap.map import RadioMap
from fpstream.storage.database import FILE
from fpstream.tables.layout import Layout
from fpstream.tables.site import read_survey
from fpstream.wire.readings import ReadingDecoder

TURN_S = 0.005  # messages this close together are taken in at once, as if they had been waiting
BUILD_S = 4.0  # about the least time between two of a daemon's maps
TURN_MESSAGES = 1000  # bounds the memory of one step


def choose_map(config: Config, version: int | None, survey: Path | None) -> tuple[RadioMap, int]:
    """From a survey table, else the stored version, else the newest, else the APs' poses."""
    folder, site, stored = Path(config.storage.dir), config.site, None
    if survey:
        if version is not None:
            raise MapError("give --map or --survey, not both.")
        return build_map(site, read_survey(survey, site, Layout().about(config.site_table.origin))), 1
    if version or (version is None and (folder / FILE).exists() and any(folder.glob("maps/*.npz"))):
        stored = stored_map(config, version)
    if stored:
        return stored
    radio_map, _ = assemble(site, Survey.empty())
    return radio_map, 0


class Replayer:
    def __init__(self, config: Config, radio_map: RadioMap, version: int, learns_on: Survey | None = None) -> None:
        """Given the map's survey, it builds further maps from the traffic as the daemon would, but in no time."""
        self.bad, self.first_bad = 0, ""
        self._now_s = 0.0
        self.pipeline = Pipeline(config.pipeline, self._on_bad)
        self.pipeline.use(self.pipeline.prepare(radio_map), version)
        self.pipeline.traffic = TrafficSample(len(config.aps)) if learns_on is not None else None
        self._survey = learns_on or Survey.empty()
        self._built_s, self._every_s = -math.inf, config.map.rebuild_every_s
        self._decode = ReadingDecoder(config, self._on_bad)

    def run(self, messages: Iterable[tuple[float, str, bytes]], until_s: float | None = None) -> Iterator[Fix | Event]:
        """Time then passes until `until_s`, or else until every group has closed. It may be called again."""
        batches: list[Batch] = []
        for time_s, topic, payload in messages:
            if batches and (time_s - batches[0].received_s > TURN_S or len(batches) >= TURN_MESSAGES):
                yield from self._step(batches, batches[-1].received_s)
                batches = []
            if not batches:
                yield from self._wait(time_s)
            if batch := self._decode(topic, payload, time_s):
                batches.append(batch)
        if batches:
            yield from self._step(batches, batches[-1].received_s)
        yield from self._wait(math.inf if until_s is None else until_s)

    def _wait(self, until_s: float) -> Iterator[Fix | Event]:
        """Wake as the daemon would: when a group is due, and each tick for as long as a device could be lost."""
        pipeline = self.pipeline
        while (due_s := pipeline.intake.deadline_s) < until_s or (len(pipeline.devices) and until_s < math.inf):
            if (wake_s := min(due_s, (self._now_s // TICK_S + 1) * TICK_S)) > until_s:
                break
            yield from self._step([], max(wake_s, self._now_s))

    def _step(self, batches: list[Batch], now_s: float) -> list[Fix | Event]:
        self._now_s = now_s
        results = self.pipeline.step(batches, now_s)
        if self.pipeline.traffic and results.unthinned:
            self._learn(self.pipeline.traffic, now_s)
        return [*results.earlier_events, *results.fixes, *results.events]

    def _learn(self, sample: TrafficSample, now_s: float) -> None:
        pipeline, waited_s = self.pipeline, now_s - self._built_s
        if (
            pipeline.map
            and waited_s >= BUILD_S
            and sample.has_news(pipeline.map.header.fits, urgent=waited_s < self._every_s)
        ):
            self._built_s = now_s
            radio_map = build_map(pipeline.site, self._survey, traffic=sample.lesson().traffic())
            pipeline.use(pipeline.prepare(radio_map), pipeline.version + 1)

    def _on_bad(self, _ap: int | None, error: BadMessageError) -> None:
        self.bad += 1
        self.first_bad = self.first_bad or str(error)
