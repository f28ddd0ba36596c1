"""Has the pipeline sample its traffic, and hands that to the rebuild worker through the state folder."""

import asyncio
import contextlib
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from fpstream.kinds.kind import ApFit
from fpstream.model.errors import StoreError
from fpstream.pipeline.step import Pipeline
from fpstream.pipeline.traffic.sample import TrafficSample
from fpstream.service.logs import log
from fpstream.storage import traffic
from fpstream.storage.samples import Retired


class TrafficKeeper:
    def __init__(self, pipeline: Pipeline, folder: Path) -> None:
        self._pipeline, self._folder = pipeline, folder
        self._is_on: bool | None = None
        self._file_lock = asyncio.Lock()

    async def switch(self, *, on: bool) -> None:
        """Off also erases the stored sample."""
        if on == self._is_on:
            return
        self._is_on = on
        if on:
            self._pipeline.traffic = await asyncio.to_thread(self._restored)
            return
        self._pipeline.traffic = None
        async with self._file_lock:
            with contextlib.suppress(OSError):
                traffic.remove(self._folder)

    def retire(self, retired: list[Retired]) -> None:
        """An AP's traffic goes with its survey, once for each time that it is retired."""
        if (sample := self._pipeline.traffic) is None:
            return
        revisions = {one.ap: one.revision for one in retired}
        for number, ap in enumerate(self._pipeline.site.aps):
            if revisions.get(ap.id, 0) > sample.progress[number].retired_revision:
                sample.forget(number)
                sample.progress[number].retired_revision = revisions[ap.id]

    def has_news(self, *, urgent: bool = False) -> bool:
        sample = self._pipeline.traffic
        return sample is not None and sample.has_news(self._fits, urgent=urgent)

    async def save(self) -> None:
        """Where that fails, the rebuild has what was stored before."""
        if not (sample := self._pipeline.traffic):
            return
        lesson, progress = sample.lesson(), [replace(progress) for progress in sample.progress]
        try:
            async with self._file_lock:
                await asyncio.to_thread(
                    lambda: traffic.save(self._folder, self._pipeline.site, traffic.Stored(lesson.traffic(), progress))
                )
        except StoreError as error:
            log.warning("traffic not stored", cause=str(error))

    @property
    def _fits(self) -> Sequence[ApFit]:
        radio_map = self._pipeline.map
        return radio_map.header.fits if radio_map else [ApFit()] * len(self._pipeline.site.aps)

    def _restored(self) -> TrafficSample:
        """A new pose in the config means that the AP was mounted anew, unless it is the pose that the map found."""
        aps = self._pipeline.site.aps
        sample = TrafficSample(len(aps))
        try:
            if stored := traffic.load(self._folder, self._pipeline.site):
                sample.restore(stored.traffic, stored.progress)
                for number in stored.reposed:
                    if not self._fits[number].agrees_with(aps[number]):
                        sample.forget(number)
        except StoreError as error:
            log.warning("traffic not restored", cause=str(error))
        return sample
