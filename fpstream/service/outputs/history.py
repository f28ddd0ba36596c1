"""Writes history on a thread of its own. A slow or full disk costs history, and never a fix."""

import asyncio
import math
import time
from concurrent.futures import ThreadPoolExecutor

from fpstream.config.schema import Config, History
from fpstream.model.past import Entries
from fpstream.model.times import DAY_S
from fpstream.pipeline.chronicle import Chronicle
from fpstream.pipeline.results import Results
from fpstream.pipeline.settings import Thinning
from fpstream.service.logs import Sparing
from fpstream.service.schedule import Every
from fpstream.storage.history import erasure, writing
from fpstream.storage.history.files import DamagedError, folder_of

WRITE_S = 2.0  # the most that a kill or a power cut loses
BOUND_S = 10.0
STALLED_S = 10.0
MAX_WAITING = 100_000  # fixes and spans, some 60 MB; what comes beyond is dropped


class HistoryKeeper:
    def __init__(self, config: Config) -> None:
        self._folder = folder_of(config.storage.dir)
        self._settings: History | None = None
        self._chronicle = Chronicle(Thinning())
        self._waiting = Entries([], [])
        self.stored = self.dropped = 0
        self._failure: str | None = None
        self._started_s = math.inf  # of the write that is running
        self._thread, self._writing = ThreadPoolExecutor(1, "history"), asyncio.Lock()
        self._bounds, self._log = Every(BOUND_S), Sparing()

    @property
    def error(self) -> str | None:
        is_stalled = time.monotonic() - self._started_s > STALLED_S
        return f"history: the disk has taken nothing for over {STALLED_S:g} s" if is_stalled else self._failure

    def configure(self, settings: History | None) -> None:
        self._settings = settings
        if settings:
            self._chronicle.thinning = Thinning(settings.min_interval_s, settings.min_distance_m)
        else:
            self._chronicle.end_all()

    def note(self, results: Results, _now_s: float) -> None:
        if not self._settings:
            return
        self._chronicle.end(device.id for device in results.gone)
        if self._waiting.size + len(self._chronicle) < MAX_WAITING:
            self._chronicle.note(results.unthinned)
        else:
            self.dropped += len(results.unthinned)
            self._log.warn("dropped", "history is dropping fixes, since the disk does not take them")

    async def run(self) -> None:
        while True:
            await asyncio.shield(self._save())
            await asyncio.sleep(WRITE_S)

    async def flush(self) -> None:
        self._chronicle.end_all()
        await self._save()

    def close(self) -> None:
        self._thread.shutdown()

    async def _save(self) -> None:
        async with self._writing:
            new = self._chronicle.take()
            self._waiting.fixes.extend(new.fixes)
            self._waiting.spans.extend(new.spans)
            self._started_s = time.monotonic()
            try:
                if self._waiting.size or self._settings:
                    await asyncio.get_running_loop().run_in_executor(self._thread, self._write, self._settings)
                self._failure = None
            except Exception as error:  # whatever it is, fixes go on
                self._failure = f"history: {error}"
                self._log.warn("write", "history cannot be written", cause=str(error))
            finally:
                self._started_s = math.inf

    def _write(self, settings: History | None) -> None:
        """The bounds are kept also when adding fails, since that may be what makes room."""
        try:
            writing.add(self._folder, self._waiting)
            self.stored += sum(kept.is_new for kept in self._waiting.fixes)
            self._waiting = Entries([], [])
        except DamagedError:
            self.dropped += sum(kept.is_new for kept in self._waiting.fixes)
            self._waiting = Entries([], [])
            raise
        finally:
            if settings and self._bounds.take_turn(time.monotonic()):
                writing.expire(self._folder, time.time() - settings.keep_days * DAY_S)
                writing.trim(self._folder, settings.max_mb * 1e6, time.time())
                erasure.forget_notes(self._folder, time.time())
