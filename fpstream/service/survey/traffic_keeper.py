"""Has the pipeline sample its traffic, and hands that to the rebuild worker through the state folder."""

import asyncio
import contextlib
from pathlib import Path

from msgspec.structs import replace

from fpstream.kinds.kind import ApFit
from fpstream.model.errors import StoreError
from fpstream.pipeline.step import Pipeline
from fpstream.pipeline.traffic import TrafficSample
from fpstream.service.logs import log
from fpstream.storage import traffic


class TrafficKeeper:
    def __init__(self, pipeline: Pipeline, folder: Path) -> None:
        self._pipeline, self._folder = pipeline, folder
        self._is_on: bool | None = None

    async def switch(self, *, on: bool) -> None:
        """Off also erases the stored sample."""
        if on == self._is_on:
            return
        self._is_on, self._pipeline.traffic = on, await asyncio.to_thread(self._restored) if on else None
        if not on:
            with contextlib.suppress(OSError):
                traffic.remove(self._folder)

    def has_news(self, *, urgent: bool = False) -> bool:
        sample, radio_map = self._pipeline.traffic, self._pipeline.map
        fits = radio_map.header.fits if radio_map else [ApFit()] * len(self._pipeline.site.aps)
        return sample is not None and sample.has_news(fits, urgent=urgent)

    async def save(self) -> None:
        """Where that fails, the rebuild has what was stored before."""
        if not (sample := self._pipeline.traffic):
            return
        lesson, progress = sample.lesson(), [replace(progress) for progress in sample.progress]
        try:
            await asyncio.to_thread(
                lambda: traffic.save(self._folder, self._pipeline.site, traffic.Stored(lesson.traffic(), progress))
            )
        except StoreError as error:
            log.warning("traffic not stored", cause=str(error))

    def _restored(self) -> TrafficSample:
        sample = TrafficSample(len(self._pipeline.site.aps))
        try:
            if stored := traffic.load(self._folder, self._pipeline.site):
                sample.restore(*stored)
        except StoreError as error:
            log.warning("traffic not restored", cause=str(error))
        return sample
