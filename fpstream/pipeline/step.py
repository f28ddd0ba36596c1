"""The stages in order. The daemon, replay, tables and the Python API all drive this one step."""

import math
from collections.abc import Collection, Sequence
from itertools import compress, repeat
from typing import NamedTuple

import numpy as np

from fpstream.estimators.protocol import Estimator, estimator_for
from fpstream.kinds import Kind
from fpstream.model.fixes import Fix
from fpstream.model.numeric import Records
from fpstream.model.observations import Batch, Transmissions
from fpstream.model.regions import regions_of
from fpstream.pipeline.attendance import Attendance
from fpstream.pipeline.confinement import confine
from fpstream.pipeline.devices import Device
from fpstream.pipeline.findings import Finding, survey_findings
from fpstream.pipeline.fixes import Source, add_latitudes, fixes_of, thinned
from fpstream.pipeline.health import Health
from fpstream.pipeline.intake import Intake, OnBad
from fpstream.pipeline.liveness import members
from fpstream.pipeline.results import Results
from fpstream.pipeline.settings import Settings
from fpstream.pipeline.timing.skew import Skews
from fpstream.pipeline.traffic.sample import TrafficSample
from fpstream.pipeline.zones.crossing import Zones
from fpstream.radiomap.map import RadioMap
from fpstream.tracking.track import RAISED_M
from fpstream.tracking.tracker import SavedTrack, Tracker

TICK_S = 1.0  # housekeeping runs in the first step of each whole second, so that it does not depend on the caller
STUCK_MEMORY_S = 30.0  # an AP stays named for this long after its last repeat
LATE_S = 0.1  # the least lag that is named


class Prepared(NamedTuple):
    """A map that is ready to go live."""

    map: RadioMap
    estimator: Estimator
    method: str


class Pipeline:
    """Has no clock and does no I/O. Times are seconds on any clock, which a busy caller may hold back a little."""

    def __init__(self, settings: Settings, on_bad: OnBad = lambda ap, error: None) -> None:
        self.site, self.settings = settings.site, settings
        self.intake = Intake(self.site, on_bad)
        self.attendance = Attendance(settings)
        self.devices = self.attendance.devices
        self.version = 0
        self.unfixed = 0
        self._ap_ids = self.site.ap_ids
        self._regions = regions_of(self.site)
        self._ap_names = np.array(self._ap_ids, object)
        self.health = Health(self.site)
        self.traffic: TrafficSample | None = None  # given by a caller that learns from it
        self._prepared: Prepared | None = None
        self._live_mask = self.intake.liveness.everyone  # as the estimator has it
        self._skews = Skews(self.intake.paces)
        self._tick = math.nan
        self.configure(settings)

    @property
    def map(self) -> RadioMap | None:
        return self._prepared.map if self._prepared else None

    @property
    def kinds(self) -> tuple[Kind, ...]:
        """Those that fixes rest on."""
        return self._prepared.estimator.kinds if self._prepared else ()

    def configure(self, settings: Settings, zones: Zones | None = None) -> None:
        """Take up settings for the same site. Tracks go on. Another `matching` waits for the next `prepare`."""
        self.settings = settings
        self.attendance.configure(settings, zones or Zones(settings.zones, self.site.bounds))
        self.roster = self.attendance.roster
        self.intake.admits = self.roster.is_listed if settings.tracking.listed_only else None
        grouper = self.intake.grouper
        grouper.window_s = settings.grouping.window_s
        grouper.max_age_s = settings.grouping.max_age_s
        grouper.limit = settings.max_devices

    def prepare(self, radio_map: RadioMap) -> Prepared:
        """The slow half of changing maps or methods, which is safe on another thread."""
        radio_map, matching = radio_map.for_site(self.site), self.settings.matching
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
        if not isinstance(observed, Transmissions) or observed.are_timed:
            self._keep_house(now_s)
        transmissions = observed if isinstance(observed, Transmissions) else self._group(observed, now_s)
        results = self.attendance.end_what_is_over(now_s, epoch_s)
        if transmissions and self._prepared:
            self._fix(self._prepared, transmissions, now_s, epoch_s, results)
        elif transmissions:
            results.is_fixed = [False] * len(transmissions.devices)
            self.unfixed += len(transmissions.devices)
        return results

    def listen_anew(self, now_s: float) -> None:
        """Nothing could be heard since the last step, so no AP's or device's silence counts."""
        self.devices.listen_anew(now_s)
        self.intake.liveness.listen_anew(now_s)

    def release(self, partitions: Collection[int]) -> list[Device]:
        """Forget the devices of these partitions with no event, since they are another worker's now."""
        self.intake.grouper.forget(partitions)
        return self.devices.remove(partitions)

    def findings(self, now_s: float) -> list[Finding]:
        intake, ap_ids = self.intake, self._ap_ids
        found = [Finding(ap_ids[ap], "silent") for ap in intake.liveness.silent(now_s)]
        stuck = [ap for ap, at_s in intake.grouper.stuck.items() if now_s - at_s < STUCK_MEMORY_S]
        found += [Finding(ap_ids[ap], "stuck") for ap in stuck]
        late = members(intake.paces.laggards & intake.liveness.mask)
        found += [Finding(ap_ids[ap], "late", round(intake.paces.of[ap].lag_s, 2)) for ap in late]
        found += self.health.findings
        return found + (survey_findings(self.site, self.map.header.fits) if self.map else [])

    def _keep_house(self, now_s: float) -> None:
        """Forget the devices that have gone, and judge the APs."""
        self.devices.heard_until_s = now_s
        tick = now_s // TICK_S
        if self._tick - 1 <= tick <= self._tick:
            return
        self._tick = tick
        self.intake.liveness.check(now_s)
        self.intake.grouper.expire(now_s)
        self.intake.paces.review(now_s, max(self.settings.grouping.window_s, LATE_S))
        self._skews.review()
        if self.health.check(now_s):
            self._tell_estimator()
        for ap in self.health.take_changed():
            if self.traffic is not None:
                self.traffic.forget(ap)
        self.devices.expire(now_s, self.roster)

    def _fix(
        self, prepared: Prepared, transmissions: Transmissions, now_s: float, epoch_s: float, results: Results
    ) -> None:
        times_s, partitions = transmissions.timings["time_s"].tolist(), transmissions.partitions or repeat(0)
        devices = list(map(self.devices.seen, transmissions.devices, times_s, partitions))
        located, tracked = self._locate(prepared, transmissions, devices, now_s, epoch_s)
        if self.traffic is not None and self.traffic.is_due(now_s):
            liveness = self.intake.liveness
            usual = [fix if fix and abs(fix.z - self.site.device_height_m) < RAISED_M else None for fix in located]
            self.traffic.observe(transmissions, usual, self.intake.gains, liveness.everyone & ~liveness.mask, now_s)
        results.is_fixed = [fix is not None for fix in located]
        fixes, devices = list(filter(None, located)), list(compress(devices, results.is_fixed))
        covs = compress(tracked["zone_cov"].tolist(), results.is_fixed) if self.settings.zones else ()
        self.attendance.note(fixes, covs, devices, results)
        if self.settings.origin:
            add_latitudes(fixes, self.settings.origin)
        results.fixes = thinned(fixes, devices, self.settings.thinning)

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
    ) -> tuple[list[Fix | None], Records]:
        """Estimate near each track, and update the tracks. An untracked scan gets a track that is thrown away.

        Returns a fix or none for each scan, and its track.
        """
        header = prepared.map.header
        if transmissions.are_timed and self.settings.tracking.enabled:
            tracks = [device.track for device in devices]
        else:
            tracks = [SavedTrack.new(device.id) for device in devices]
        tracker = Tracker(header, tracks, transmissions.timings, self.roster.heights_m(transmissions.devices))
        hints = tracker.hints()
        hints["needs_fine_residuals"] = self._skews.is_looking
        estimates = prepared.estimator.estimate(transmissions.scans, hints)
        tracked = tracker.update(estimates, self.site.bounds)
        if self._regions:
            confine(tracked, header.grid.floors, self._regions)
        self.unfixed += estimates.rows["found"].tolist().count(False)
        if transmissions.are_timed:
            self.health.observe(transmissions.scans, estimates, now_s)
            self._skews.observe(transmissions.scans, estimates.residuals, tracked)
        source = Source(self._ap_names, header.grid.floors, self.version, prepared.method)
        return fixes_of(transmissions, tracked, estimates.residuals["is_used"], source, epoch_s), tracked
