"""Keeps presence on disk. An event is published only once it is there, together with the change that it tells of."""

import asyncio
import contextlib
import itertools
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from fpstream.model.errors import StoreError
from fpstream.model.fixes import Event
from fpstream.pipeline.devices import CONFIRMED_AFTER, Device
from fpstream.pipeline.rhythm import Rhythm
from fpstream.pipeline.step import Pipeline, Results
from fpstream.service.logs import Sparing
from fpstream.service.outputs.outbox import Outbox
from fpstream.storage.presence import Change, Presence, PresenceFile, Present, Standing
from fpstream.tracking.tracker import SavedTrack

POLL_S = 0.002  # for the broker's acknowledgement
ALIVE_S = 30.0  # after a kill, the length of a stay that ended meanwhile is known to within this
RETRY_S = 5.0  # after the disk has failed


class PresenceKeeper:
    def __init__(self, file: PresenceFile, pipeline: Pipeline, outbox: Outbox) -> None:
        self._file, self._pipeline, self._devices, self._outbox = file, pipeline, pipeline.devices, outbox
        self.keeps_all = False  # and not only the confirmed, where the others leave something on the broker too
        self.error: str | None = None
        self._retained: list[str] = []
        self._saved: set[str] = set()
        self._changed: dict[str, Device | None] = {}
        self._events: list[Event] = []
        self._ids = map(f"{secrets.token_hex(4)}-{{}}".format, itertools.count(1))
        self._written_s = 0.0
        self._is_due = False
        self._thread, self._wake, self._writing = ThreadPoolExecutor(1, "presence"), asyncio.Event(), asyncio.Lock()
        self._log = Sparing()

    async def restore(self) -> list[str]:
        """Bring back the devices and the undelivered events. Returns the retained topics that were last ours."""
        try:
            presence = await asyncio.get_running_loop().run_in_executor(self._thread, self._file.read)
        except StoreError as error:
            presence = Presence()
            self._fail(error)
        epoch_s, standing = _epoch_s(), presence.standing
        self._pipeline.listen_anew(min(standing.alive - epoch_s, time.monotonic()))  # the next call adds the time since
        for name, present in sorted(presence.devices.items(), key=lambda item: item[1].seen):
            seen = present.seen if standing.is_exact else max(present.seen, standing.alive)
            self._devices.add(_restored(name, present, min(seen - epoch_s, time.monotonic()), epoch_s))
        self._saved, self._retained = set(presence.devices), standing.retained
        self._outbox.add(presence.events, in_doubt=True)
        return standing.retained

    def own(self, retained: list[str]) -> None:
        self._is_due |= retained != self._retained
        self._retained = retained
        self._wake.set()

    def note(self, results: Results, _now_s: float) -> None:
        if not (results.gone or results.changed):
            return
        self._changed |= {device.id: None for device in results.gone if self._is_kept(device)}
        self._changed |= {device.id: device for device in results.changed if self._is_kept(device)}
        for event in (*results.earlier_events, *results.events):
            event.id = next(self._ids)
            self._events.append(event)
        if self._changed:
            self._wake.set()

    async def run(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(POLL_S if self._outbox.is_busy else ALIVE_S):
                    await self._wake.wait()
            self._wake.clear()
            self._outbox.pump(time.monotonic())
            is_stale = (self._saved or self.error) and time.monotonic() - self._written_s >= ALIVE_S
            if self._changed or self._events or self._outbox.done or self._is_due or is_stale:
                await asyncio.shield(self.save())
                self._outbox.pump(time.monotonic())

    async def save(self, *, is_last: bool = False) -> None:
        """Events go out also when the disk fails."""
        async with self._writing:
            is_whole = is_last or not self._file.is_open
            events, self._events = self._events, []
            change = self._change(events, is_whole=is_whole, is_last=is_last)
            try:
                write = partial(self._file.write, change, is_whole=is_whole)
                if is_last or not self.error or time.monotonic() - self._written_s >= RETRY_S:
                    self._written_s = time.monotonic()
                    await asyncio.get_running_loop().run_in_executor(self._thread, write)
                    self.error = None
            except StoreError as error:
                self._fail(error)
            self._outbox.add(events)

    def close(self) -> None:
        self._thread.shutdown()
        self._file.close()

    def _is_kept(self, device: Device) -> bool:
        return device.is_confirmed or self.keeps_all or device.id in self._saved

    def _change(self, events: list[Event], *, is_whole: bool, is_last: bool) -> Change:
        changed, self._changed = self._changed, {}
        done, self._outbox.done = self._outbox.done, []
        if is_whole:
            changed = {device.id: device for device in self._devices if self._is_kept(device)}
            events, self._saved = self._outbox.events + events, set()
        self._saved |= changed.keys()
        self._saved -= {name for name, device in changed.items() if not device}
        self._is_due, epoch_s = False, _epoch_s()
        devices = {name: _present(device, epoch_s) if device else None for name, device in changed.items()}
        return Change(devices, events, done, Standing(time.time(), is_last, self._retained))

    def _fail(self, error: StoreError) -> None:
        self.error = str(error)
        self._log.warn("presence", "presence cannot be stored", cause=self.error)


def _epoch_s() -> float:
    return time.time() - time.monotonic()


def _present(device: Device, epoch_s: float) -> Present:
    since, seen = device.since_s + epoch_s, device.seen_s + epoch_s
    return Present(since, seen, device.is_confirmed, dict(device.stays), device.rhythm.beat_s, dict(device.encounters))


def _restored(name: str, present: Present, seen_s: float, epoch_s: float) -> Device:
    return Device(
        id=name,
        since_s=min(present.since - epoch_s, seen_s),
        seen_s=seen_s,
        track=SavedTrack.new(name),
        rhythm=Rhythm(seen_s, beat_s=present.beat_s),
        fixes=CONFIRMED_AFTER if present.is_confirmed else 1,
        is_confirmed=present.is_confirmed,
        stays=present.stays,
        encounters=present.encounters,
    )
