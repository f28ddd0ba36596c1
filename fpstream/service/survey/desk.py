"""Takes in survey samples and marks, and acknowledges each only once it is on disk."""

import asyncio
import sqlite3
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import TypeVar

import msgspec

from fpstream.config.schema import Config
from fpstream.model.errors import BadMessageError, StoreError
from fpstream.model.suggestions import Place
from fpstream.radiomap.map import RadioMap
from fpstream.service.logs import BadMessages, Sparing
from fpstream.service.survey.marks import Marks
from fpstream.service.survey.store import Store
from fpstream.storage import samples
from fpstream.wire.survey import Ack, Mark, Sample, SampleChecker, check_place, id_in, parse_mark, parse_sample

MAX_WAITING, MAX_WAITING_BYTES = 10_000, 64 << 20
RELAY_S = 1.0  # how long other workers get to send what they collected for a mark
CANCEL_POLL_S = 0.2  # soon enough for someone who has pressed Ctrl-C
REMEMBERED_FAILURES = 256
CONFLICT = "this id is stored already with other content. Use a new id"

T = TypeVar("T")


class Progress(msgspec.Struct):
    left_s: float
    samples: int


class SurveyDesk:
    def __init__(
        self, config: Config, store: Store, marks: Marks, bad: BadMessages, send: Callable[[bytes], object]
    ) -> None:
        self._config, self._store, self._marks, self._bad, self._send = config, store, marks, bad, send
        self._site, self._check = config.site, SampleChecker(config.site)
        self.on_stored: Callable[[], None] = lambda: None
        self.why_unheard: Callable[[str], str | None] = lambda device: None  # if the config shows it
        self.live_map: Callable[[], RadioMap | None] = lambda: None
        self.acks = Counter[str]()
        self.error: str | None = None
        self._waiting: list[Sample] = []
        self._waiting_bytes = 0
        self._marking: dict[str, tuple[Mark, asyncio.Task[Ack]]] = {}
        self._cancelled: set[str] = set()
        self._failures: deque[Ack] = deque(maxlen=REMEMBERED_FAILURES)  # of marks that ran
        self._wake, self._log = asyncio.Event(), Sparing()

    def receive_sample(self, payload: bytes) -> None:
        if len(self._waiting) >= MAX_WAITING or self._waiting_bytes > MAX_WAITING_BYTES:
            self._acknowledge(Ack(id_in(payload), False, "too many samples are waiting for the disk", retry=True))
        elif sample := self._parsed(payload, lambda: self._checked(parse_sample(payload))):
            self._waiting.append(sample)
            self._waiting_bytes += len(payload)
            self._wake.set()

    def receive_mark(self, payload: bytes) -> None:
        if mark := self._parsed(payload, lambda: parse_mark(payload)):
            self.mark(mark)

    def mark(self, mark: Mark) -> "asyncio.Future[Ack]":
        """A mark that is sent again while it runs is the same mark, with one acknowledgement."""
        running = self._marking.get(mark.id)
        if running and running[0] == mark:
            return running[1]
        if running and mark.cancel:
            self._cancelled.add(mark.id)
            return running[1]
        if refusal := Ack(mark.id, False, CONFLICT) if running else self._refusal(mark):
            self._acknowledge(refusal)
            (answer := asyncio.get_running_loop().create_future()).set_result(refusal)
            return answer
        task = asyncio.create_task(self._run_mark(mark))
        self._marking[mark.id] = mark, task
        return task

    @property
    def places(self) -> list[Place]:
        """Of the marks that are running."""
        return [(mark.x, mark.y, mark.floor) for mark, _ in self._marking.values()]

    def progress(self, mark_id: str) -> Progress | None:
        """None unless it is running."""
        if mark_id not in self._marking:
            return None
        mark, _ = self._marking[mark_id]
        if not (collection := self._marks.open.get(mark.device)):
            return Progress(0.0, 0)
        return Progress(max(collection.end_s - time.monotonic(), 0.0), len(collection.scans))

    async def outcome(self, mark_id: str) -> Ack | None:
        """Of a mark that is over. None if it never came, or the daemon has been restarted in the middle of it."""
        if stored := await self._store.run(lambda sql: samples.samples_of_mark(sql, mark_id)):
            return Ack(mark_id, True, samples=stored)
        return next((ack for ack in reversed(self._failures) if ack.id == mark_id), None)

    async def run(self) -> None:
        """Whatever is waiting goes to disk in one transaction."""
        while True:
            await self._wake.wait()
            self._wake.clear()
            batch, self._waiting, self._waiting_bytes = self._waiting, [], 0
            try:
                conflicts = set((await self._write(lambda sql: samples.add(sql, batch)))[1])  # noqa: B023 - awaited here
                acks = [
                    Ack(s.id, False, CONFLICT) if n in conflicts else Ack(s.id, True, samples=1)
                    for n, s in enumerate(batch)
                ]
            except StoreError as error:
                acks = [Ack(sample.id, False, str(error), retry=True) for sample in batch]
            for ack in acks:
                self._acknowledge(ack)

    def abandon(self) -> None:
        """Tell the senders of all that is not on disk to send it again."""
        for _, task in self._marking.values():
            task.cancel()
        for name in [*self._marking, *(sample.id for sample in self._waiting)]:
            self._acknowledge(Ack(name, False, "the daemon is stopping", retry=True))
        self._waiting = []

    def _checked(self, sample: Sample) -> Sample:
        for ap, reading in self._check(sample).readings.items():
            if reading.beams and (radio_map := self.live_map()):
                radio_map.header.check_sweep(ap, reading.beams)
        return sample

    def _parsed(self, payload: bytes, parse: Callable[[], T]) -> T | None:
        try:
            if len(payload) > self._config.limits.payload_bytes:
                raise BadMessageError("limit", f"the payload has {len(payload)} bytes, past [limits] payload_bytes")
            return parse()
        except BadMessageError as error:
            self._bad(None, BadMessageError("survey", str(error)))
            self._acknowledge(Ack(id_in(payload), False, str(error)))
            return None

    def _refusal(self, mark: Mark) -> Ack | None:
        if mark.cancel:
            return Ack(mark.id, False, "no such mark is running, so none was cancelled")
        try:
            check_place(self._site, mark.x, mark.y, mark.floor)
        except BadMessageError as error:
            return Ack(mark.id, False, str(error))
        if any(other.device == mark.device for other, _ in self._marking.values()):
            return Ack(
                mark.id, False, f"{mark.device} is being marked elsewhere. Wait for that mark to end", retry=True
            )
        full = len(self._marking) >= self._config.limits.marks
        return Ack(mark.id, False, "too many marks are running: see [limits] marks", retry=True) if full else None

    async def _run_mark(self, mark: Mark) -> Ack:
        collection = self._marks.start(mark, time.monotonic())
        try:
            if known := await self._store.run(lambda sql: samples.find_mark(sql, mark)):
                ack = Ack(mark.id, True, samples=known[1]) if known[0] else Ack(mark.id, False, CONFLICT)
            else:
                end_s = collection.end_s + RELAY_S * bool(self._config.workers)
                while (left_s := end_s - time.monotonic()) > 0 and mark.id not in self._cancelled:
                    await asyncio.sleep(min(left_s, CANCEL_POLL_S))
                self._marks.finish(collection)
                heard = "too few APs" if collection.pending else "no AP"
                cause = f"{heard} heard {mark.device} during the mark. One that seldom transmits needs more seconds"
                ack = Ack(mark.id, False, cause, retry=True)
                if not collection.pending and (mistake := self.why_unheard(mark.device)):
                    ack = Ack(mark.id, False, mistake)
                if mark.id in self._cancelled:
                    ack = Ack(mark.id, False, "the mark was cancelled")
                elif collection.scans:
                    stored = await self._write(lambda sql: samples.add_mark(sql, mark, collection.scans))
                    ack = Ack(mark.id, True, samples=len(collection.scans)) if stored else Ack(mark.id, False, CONFLICT)
        except StoreError as error:
            ack = Ack(mark.id, False, str(error), retry=True)
        finally:
            self._marks.finish(collection)
            del self._marking[mark.id]
            self._cancelled.discard(mark.id)
        if not ack.ok:
            self._failures.append(ack)
        self._acknowledge(ack)
        return ack

    async def _write(self, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            result, self.error = await self._store.run(work, write=True), None
        except Exception as error:  # whatever it is, the sender gets an answer and fixes go on
            self.error = str(error)
            self._log.warn("write", "the survey cannot be written", cause=self.error)
            raise StoreError(self.error) from error
        finally:
            self.on_stored()
        return result

    def _acknowledge(self, ack: Ack) -> None:
        self.acks["ok" if ack.ok else "retry" if ack.retry else "refused"] += 1
        self._send(msgspec.json.encode(ack))
