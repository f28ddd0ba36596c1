"""Publishes fixes, and leaves none retained on the broker for a device that has gone."""

import asyncio
import contextlib

import msgspec

from fpstream.config.schema import Config
from fpstream.model.errors import FpstreamError
from fpstream.pipeline.devices import Devices
from fpstream.pipeline.results import Results
from fpstream.service.mqtt.link import Link, connected
from fpstream.wire.omlox import location_of

BATCH_FIXES = 1000  # keeps a `fixes` message well under 1 MiB
SWEEP_QUIET_S = 0.5  # the broker has sent all its retained fixes once none has come for this long


class Publisher:
    """A fix that finds no connection is dropped, since it would be stale."""

    def __init__(self, config: Config, link: Link, devices: Devices) -> None:
        self.config = config
        self._link, self._devices, self._prefix = link, devices, config.mqtt.prefix
        self.fixes = 0
        self.former_filters: list[str] = []  # under which an earlier config retained fixes
        self.sweep_wanted = asyncio.Event()

    @property
    def retains(self) -> bool:
        return self.config.output.retain and not self.config.output.batch

    @property
    def filter(self) -> str:
        return f"{self._prefix}/fix/+"

    def __call__(self, results: Results, _now_s: float) -> None:
        publish, prefix, settings, fixes = self._link.publish, self._prefix, self.config.output, results.fixes
        if results.gone and self.retains:  # first, since a device that is lost may be back in the same step
            for device in results.gone:
                publish(f"{prefix}/fix/{device.id}", b"", retain=True)
        encode = msgspec.json.encode if settings.encoding == "json" else msgspec.msgpack.encode
        if settings.batch:
            for start in range(0, len(fixes), BATCH_FIXES):
                publish(f"{prefix}/fixes", encode(fixes[start : start + BATCH_FIXES]))
        else:
            self._link.publish_all(
                [(f"{prefix}/fix/{fix.device}", encode(fix)) for fix in fixes], retain=settings.retain
            )
        if omlox := self.config.omlox:
            origin = self.config.site_table.origin
            self._link.publish_all([(f"{omlox.topic}/{fix.device}", location_of(fix, omlox, origin)) for fix in fixes])
        self.fixes += len(fixes)

    async def run(self) -> None:
        """Where workers retain fixes, none knows whose one is, and each clears those that it has stored as its own."""
        while await self.sweep_wanted.wait():
            self.sweep_wanted.clear()
            filters = [topic for topic in self.former_filters if topic != self.filter]
            if not (self.config.workers and self.retains):
                filters.append(self.filter)
            if filters:
                with contextlib.suppress(FpstreamError):  # the next connection tries again
                    await self._sweep(filters)

    async def _sweep(self, filters: list[str]) -> None:
        """Clear what an earlier run or setting has left."""
        has_more = True

        def receive(topic: str, _payload: bytes, retained: bool) -> None:
            nonlocal has_more
            has_more |= retained
            if retained and not (self.retains and topic.removeprefix(f"{self._prefix}/fix/") in self._devices):
                self._link.publish(topic, b"", retain=True)

        async with connected(self.config.mqtt, [(topic, 0) for topic in filters], receive):
            while has_more:
                has_more = False
                await asyncio.sleep(SWEEP_QUIET_S)
