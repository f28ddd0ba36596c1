"""The stages in order. The daemon, replay, tables and the Python API all drive this one step."""

import math
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from fpstream.estimators.protocol import Estimator, estimator_for
from fpstream.kinds import Kind
from fpstream.model.fixes import Event, Fix
from fpstream.model.observations import Batch, Transmissions
from fpstream.pipeline.devices import Device, Devices
from fpstream.pipeline.findings import Finding, survey_findings
from fpstream.pipeline.fixes import Source, add_latitudes, fixes_of, thinned
from fpstream.pipeline.health import Health
from fpstream.pipeline.intake import Intake, OnBad
from fpstream.pipeline.liveness import LIVE_S, members
from fpstream.pipeline.settings import Settings
from fpstream.pipeline.zones import Zones
from fpstream.radiomap.map import RadioMap
from fpstream.tracking.tracker import SavedTrack, Tracker

TICK_S = 1.0  # housekeeping runs in the first step of each whole second, so that it does not depend on the caller
STUCK_MEMORY_S = 10.0  # an AP stays named for this long after its last repeat


class Prepared(NamedTuple):
    """A map that is ready to go live."""

    map: RadioMap
    estimator: Estimator
    method: str


class Results(Struct, gc=False):
    """What one step gave, in the order that it happened."""

    lost: list[Event]
    fixes: list[Fix]
    crossings: list[Event]
    is_fixed: list[bool]  # for each transmission, before any thinning


class Pipeline:
    """Has no clock and does no I/O. Times are seconds on any clock, which a busy caller may hold back a little."""

    def __init__(self, settings: Settings, on_bad: OnBad = lambda ap, error: None) -> None:
        self.site, self.settings = settings.site, settings
        self.intake = Intake(self.site, on_bad)
        self.devices = Devices(settings.max_devices)
        self.version = 0
        self.unfixed = 0
        self._ap_ids = self.site.ap_ids
        self._ap_names = np.array(self._ap_ids, object)
        self.health = Health(self.site)
        self._prepared: Prepared | None = None
        self._live_mask = self.intake.liveness.everyone  # as the estimator has it
        self._started_s = math.inf
        self._tick = math.nan
        self.configure(settings)

    @property
    def map(self) -> RadioMap | None:
        return self._prepared.map if self._prepared else None

    @property
    def kinds(self) -> tuple[Kind, ...]:
        """Those that fixes rest on."""
        return self._prepared.estimator.kinds if self._prepared else ()

    def configure(self, settings: Settings) -> None:
        """Take up settings for the same site. Tracks go on."""
        before, self.settings = self.settings, settings
        self._zones = Zones(settings.zones)
        grouper = self.intake.grouper
        grouper.window_s = settings.grouping.window_s
        grouper.max_age_s = settings.grouping.max_age_s
        grouper.limit = self.devices.limit = settings.max_devices
        if self.map and settings.matching != before.matching:
            self.use(self.prepare(self.map), self.version)

    def prepare(self, radio_map: RadioMap) -> Prepared:
        """The slow half of changing maps, which is safe on another thread."""
        radio_map, matching = radio_map.for_aps(self._ap_ids), self.settings.matching
        return Prepared(radio_map, estimator_for(radio_map, matching), matching.method)

    def use(self, prepared: Prepared | None, version: int) -> None:
        """A map with other floors starts every track anew."""
        floors_before = self.map and self.map.header.grid.floors
        self._prepared, self.version = prepared, version
        if not prepared:
            return
        header = prepared.map.header
        if header.grid.floors != floors_before:
            for device in self.devices:
                device.track = SavedTrack.new(device.id)
        self.intake.calibrate(header.fits)
        self.health.use(header)
        self._tell_estimator()

    def step(self, observed: Sequence[Batch] | Transmissions, now_s: float, epoch_s: float = 0.0) -> Results:
        """Let time pass until `now_s`, and take in what was observed. `epoch_s` turns these times into Unix times.

        Batches wait to be grouped, so they may give their fixes in a later step. Transmissions are grouped already,
        and come from a site whose APs are all taken to be live.
        """
        transmissions: Transmissions | None
        if isinstance(observed, Transmissions):
            lost = self._keep_house(now_s, epoch_s) if observed.are_timed else []
            transmissions = observed
        else:
            lost = self._keep_house(now_s, epoch_s)
            transmissions = self._group(observed, now_s)
        if not transmissions or not self._prepared:
            count = len(transmissions.devices) if transmissions else 0
            self.unfixed += count
            return Results(lost, [], [], [False] * count)

        times_s = transmissions.timings["time_s"].tolist()
        devices = list(map(self.devices.seen, transmissions.devices, times_s))
        located = self._locate(self._prepared, transmissions, devices, now_s, epoch_s)
        is_fixed = [fix is not None for fix in located]
        fixes, devices = list(filter(None, located)), list(compress(devices, is_fixed))
        self.unfixed += len(located) - len(fixes)
        for device in devices:
            self.devices.count_fix(device)
        crossings = self._zones.update(fixes, devices)
        if self.settings.origin:
            add_latitudes(fixes, self.settings.origin)
        return Results(lost, thinned(fixes, devices, self.settings.thinning), crossings, is_fixed)

    def findings(self, now_s: float) -> list[Finding]:
        liveness, found = self.intake.liveness, []
        if now_s - self._started_s >= LIVE_S:
            found += [Finding(self._ap_ids[ap], "silent") for ap in members(liveness.everyone & ~self._live_mask)]
        stuck = [ap for ap, at_s in self.intake.grouper.stuck.items() if now_s - at_s < STUCK_MEMORY_S]
        found += [Finding(self._ap_ids[ap], "stuck") for ap in stuck]
        found += self.health.findings
        return found + (survey_findings(self._ap_ids, self.map.header.fits) if self.map else [])

    def _keep_house(self, now_s: float, epoch_s: float) -> list[Event]:
        """Forget the devices that have gone, and judge the APs."""
        tick = now_s // TICK_S
        if self._tick - 1 <= tick <= self._tick:
            return []
        self._tick = tick
        self._started_s = min(self._started_s, now_s)
        self.intake.grouper.expire(now_s)
        if self.health.check(now_s):
            self._tell_estimator()
        gone = self.devices.expire(now_s - self.settings.tracking.lost_after_s)
        return [Event(device.id, now_s + epoch_s, "lost", None) for device in gone]

    def _group(self, batches: Sequence[Batch], now_s: float) -> Transmissions | None:
        transmissions = self.intake.take(batches, now_s)
        if self._live_mask != self.intake.liveness.mask:
            self._live_mask = self.intake.liveness.mask
            self._tell_estimator()
        return transmissions

    def _tell_estimator(self) -> None:
        if self._prepared:
            live = np.zeros(len(self._ap_ids), bool)
            live[list(members(self._live_mask))] = True
            self._prepared.estimator.use_aps(live, self.health.trusted)

    def _locate(
        self, prepared: Prepared, transmissions: Transmissions, devices: list[Device], now_s: float, epoch_s: float
    ) -> list[Fix | None]:
        """Estimate near each track, and update the tracks. An untracked scan gets a track that is thrown away."""
        header = prepared.map.header
        if transmissions.are_timed and self.settings.tracking.enabled:
            tracks = [device.track for device in devices]
        else:
            tracks = [SavedTrack.new(device.id) for device in devices]
        tracker = Tracker(header, tracks, transmissions.timings)
        estimates = prepared.estimator.estimate(transmissions.scans, tracker.hints())
        tracked = tracker.update(estimates)
        if transmissions.are_timed:
            self.health.observe(transmissions.scans, estimates, now_s)
        source = Source(self._ap_names, header.grid.floors, self.version, prepared.method)
        return fixes_of(transmissions, tracked, estimates.residuals["is_used"], source, epoch_s)
