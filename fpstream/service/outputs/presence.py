"""Keeps presence stored. An event is published only once it is there, together with the change that it tells of."""

import asyncio
import contextlib
import itertools
import secrets
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Protocol

from fpstream.model.errors import StoreError
from fpstream.model.fixes import Event
from fpstream.pipeline.attendance import Attendance
from fpstream.pipeline.devices import CONFIRMED_AFTER, Device
from fpstream.pipeline.results import Results
from fpstream.pipeline.rhythm import Rhythm
from fpstream.service.logs import Sparing
from fpstream.service.outputs.outbox import Outbox
from fpstream.storage.presence import Change, Presence, PresenceFile, Present, Standing
from fpstream.tracking.tracker import SavedTrack

POLL_S = 0.002  # for the broker's acknowledgement
LINK_POLL_S = 0.1  # for a connection, while events wait
ALIVE_S = 30.0  # after a kill, the length of a stay that ended meanwhile is known to within this
RETRY_S = 5.0  # after the disk has failed
FLUSH_S = 1.0  # events that are not delivered by then wait for the next start


class Shelf(Protocol):
    """Where presence is stored. After a StoreError, events go out all the same."""

    @property
    def is_open(self) -> bool:
        """If not, the next change must hold everything."""

    async def read(self) -> Presence: ...

    async def write(self, change: Change, *, is_whole: bool) -> None: ...


class FileShelf:
    """Writes on a thread of its own."""

    def __init__(self, file: PresenceFile) -> None:
        self._file, self._thread = file, ThreadPoolExecutor(1, "presence")

    @property
    def is_open(self) -> bool:
        return self._file.is_open

    async def read(self) -> Presence:
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._file.read)

    async def write(self, change: Change, *, is_whole: bool) -> None:
        write = partial(self._file.write, change, is_whole=is_whole)
        await asyncio.get_running_loop().run_in_executor(self._thread, write)

    def close(self) -> None:
        self._thread.shutdown()
        self._file.close()


class PresenceKeeper:
    def __init__(self, shelf: Shelf, outbox: Outbox, keeps_all: Callable[[], bool] = lambda: False) -> None:
        """It keeps the confirmed devices, or all where the others leave something on the broker too."""
        self._shelf, self._outbox, self._keeps_all = shelf, outbox, keeps_all
        self.error: str | None = None
        self._retained: list[str] = []
        self._saved: dict[str, Device] = {}
        self._changed: dict[str, Device | None] = {}
        self._events: list[Event] = []
        self._ids = map(f"{secrets.token_hex(4)}-{{}}".format, itertools.count(1))
        self._written_s = 0.0
        self._is_due = False
        self._wake, self._writing = asyncio.Event(), asyncio.Lock()
        self._log = Sparing()

    async def restore(self, attendance: Attendance, partition: int = 0) -> list[str]:
        """Bring back the devices and the undelivered events. Returns the retained topics that were last ours."""
        try:
            presence = await self._shelf.read()
        except StoreError as error:
            presence = Presence()
            self._fail(error)
        epoch_s, standing, devices = _epoch_s(), presence.standing, attendance.devices
        unheard_s = max(time.time() - standing.alive, 0.0)  # which is no silence of the devices
        for name, present in sorted(presence.devices.items(), key=lambda item: item[1].seen):
            seen = present.seen if standing.is_exact else max(present.seen, standing.alive)
            device = _restored(name, present, min(seen - epoch_s, time.monotonic()), epoch_s)
            device.partition, device.deaf_s = partition, devices.deaf_s - unheard_s
            if name in devices:  # its readings have moved to another partition
                self._changed[name] = None
            else:
                attendance.take_in(device)
                self._saved[name] = device
        self._retained, self._written_s = standing.retained, time.monotonic()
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
                async with asyncio.timeout(self._wait_s):
                    await self._wake.wait()
            self._wake.clear()
            self._outbox.pump(time.monotonic())
            is_stale = (self._saved or self.error) and time.monotonic() - self._written_s >= ALIVE_S
            if self._changed or self._events or self._outbox.done or self._is_due or is_stale:
                await self.save()
                self._outbox.pump(time.monotonic())

    async def flush(self, within_s: float = FLUSH_S) -> bool:
        """Once its devices change no more. False if the broker is there, and has not taken all events."""
        await self.save()
        until_s = time.monotonic() + within_s
        while self._outbox.is_busy and time.monotonic() < until_s:
            self._outbox.pump(time.monotonic())
            await asyncio.sleep(POLL_S)
        await self.save(is_last=True)
        return not self._outbox.is_busy

    async def save(self, *, is_last: bool = False) -> None:
        async with self._writing:
            is_whole = is_last or not self._shelf.is_open
            events, self._events = self._events, []
            change = self._change(events, is_whole=is_whole, is_last=is_last)
            try:
                if is_last or not self.error or time.monotonic() - self._written_s >= RETRY_S:
                    self._written_s = time.monotonic()
                    await self._shelf.write(change, is_whole=is_whole)
                    self.error = None
            except StoreError as error:
                self._fail(error)
            self._outbox.add(events)

    @property
    def _wait_s(self) -> float:
        if self._outbox.is_busy:
            return POLL_S
        return ALIVE_S if self._outbox.is_empty else LINK_POLL_S

    def _is_kept(self, device: Device) -> bool:
        return device.is_confirmed or device.id in self._saved or device.id in self._changed or self._keeps_all()

    def _change(self, events: list[Event], *, is_whole: bool, is_last: bool) -> Change:
        changed, self._changed = self._changed, {}
        done, self._outbox.done = self._outbox.done, []
        for name, device in changed.items():
            if device:
                self._saved[name] = device
            else:
                self._saved.pop(name, None)
        if is_whole:
            changed, events = dict(self._saved), self._outbox.events + events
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
