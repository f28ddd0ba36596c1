"""The stages in order: MUSIC, grouping, matching, tracking, zones. Every command and the daemon drive this one."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np

from fpstream.config.schema import Config
from fpstream.direction.finder import corrections, finder_for
from fpstream.estimators.likelihood import BOX, SILENCE
from fpstream.estimators.matcher import NO_PRIOR, Matcher
from fpstream.model.errors import BadMessageError, MapError
from fpstream.model.geometry import latitude_longitude
from fpstream.model.numeric import Complex, Index, Real
from fpstream.model.records import (
    AOA,
    AOA_VAR,
    COLUMNS,
    COV,
    CRLB_M,
    MISFIT,
    RSSI,
    X_M,
    Batch,
    Estimates,
    Event,
    Fix,
    Point,
    Scans,
)
from fpstream.model.site import Array
from fpstream.pipeline.devices import CONFIRMED_AFTER, Device, Devices
from fpstream.pipeline.grouping import LIVE_S, Group, Grouper, Liveness, members
from fpstream.pipeline.health import Finding, Health, survey_findings
from fpstream.pipeline.zones import Zones
from fpstream.radiomap.map import RadioMap
from fpstream.tracking.tracker import Tracker

UNKNOWN = [math.nan] * COLUMNS
STUCK_MEMORY_S = 10.0
ODD = 2.5  # times the typical misfit: the device may not be where its track is


class Pipeline:
    """Has no clock and does no I/O. Times are seconds on any clock that never steps back."""

    def __init__(self, config: Config, on_bad: Callable[[int, BadMessageError], None] = lambda ap, error: None) -> None:
        self.site, self.on_bad = config.site, on_bad
        self._ap_ids = self.site.ap_ids
        self.liveness, self.devices, self.tracker = Liveness(len(config.aps)), Devices(0), Tracker()
        self.grouper: Grouper[list[float]] = Grouper(self.liveness, 0, 0, 0)
        self.health = Health(self.site)
        self.matcher: Matcher | None = None
        self.version = 0
        self.counts: Counter[str] = Counter()
        self._gains: dict[int, Complex] = {}
        self._live_mask, self._started_s = -1, math.inf
        self.configure(config)

    def configure(self, config: Config) -> None:
        """Take up a config that has the same site. Tracks go on."""
        self.config, self.zones = config, Zones(config.zones)
        self.grouper.window_s, self.grouper.max_age_s = config.grouping.window_s, config.grouping.max_age_s
        self.devices.limit = self.grouper.limit = config.limits.devices
        if self.matcher:
            self.use(self.prepare(self.matcher.map), self.version)

    def prepare(self, radio_map: RadioMap) -> Matcher:
        """The slow half of changing maps, which is safe on another thread."""
        matching = self.config.matching
        return Matcher(radio_map.for_aps(self._ap_ids), matching.method, matching.k, scaled=matching.scale_by_noise)

    def use(self, matcher: Matcher | None, version: int) -> None:
        self.matcher, self.version, self._live_mask = matcher, version, -1
        if matcher:
            header = matcher.map.header
            arrays = [(n, ap.array, fit) for n, (ap, fit) in enumerate(zip(self.site.aps, header.fits, strict=True))]
            self._gains = {n: corrections(fit.element_phases_deg, array.size) for n, array, fit in arrays if array}
            self._frame = np.array([header.lattice.x, header.lattice.y, header.lattice.cell_m, header.spacing_m])
            self._floors = header.lattice.floors
            self.tracker.use_floors(header.lattice.floors)
            self.health.use(header)
            matcher.distrust(self.health.faulty)

    def receive(self, batches: list[Batch]) -> None:
        """Run MUSIC on all the snapshots at once, and add the readings to their groups."""
        for batch in batches:
            self.liveness.published(batch.ap, batch.received_s)
        self._find_directions(batches)
        add = self.grouper.add
        for batch in batches:
            ap, now_s = batch.ap, batch.received_s
            self.counts["readings"] += len(batch.devices)
            for device, values, seq in zip(batch.devices, batch.values, batch.seqs, strict=True):
                if values[AOA_VAR] >= 0 or self._is_usable(ap, device, values):
                    add(device, ap, values, now_s, seq, values[AOA_VAR])

    def due(self, now_s: float, epoch_s: float = 0.0) -> tuple[list[Fix], list[Event]]:
        """Fixes for the groups that have closed. `epoch_s` turns this clock's times into Unix times."""
        self.liveness.expire(now_s)
        if self.matcher and self._live_mask != self.liveness.mask:
            self._live_mask, live = self.liveness.mask, np.zeros(len(self._ap_ids), bool)
            live[list(members(self._live_mask))] = True
            self.matcher.set_live(live)
        return self._fix(self.grouper.due(now_s), now_s, epoch_s, track=self.config.tracking.enabled)

    def locate_now(self, device: str, batches: list[Batch], now_s: float | None) -> Fix | None:
        """The fix from readings that the caller has grouped. It is tracked if there is a time."""
        self._find_directions(batches)
        readings = {
            batch.ap: values
            for batch in batches
            for values in batch.values
            if self._is_usable(batch.ap, device, values)
        }
        track, now_s = now_s is not None and self.config.tracking.enabled, now_s or 0.0
        self.tick(now_s)
        return next(iter(self._fix([Group(device, now_s, None, readings)], now_s, 0.0, track=track)[0]), None)

    def _fix(
        self, groups: list[Group[list[float]]], now_s: float, epoch_s: float, *, track: bool
    ) -> tuple[list[Fix], list[Event]]:
        if not groups or not self.matcher:
            self.counts["unfixed"] += len(groups)
            return [], []
        devices = [self.devices.seen(group.device, group.opened_s) for group in groups]
        for device in devices if track else ():
            if not device.slot and not device.forgotten:
                device.slot = self.tracker.open()
        scans = Scans.of(
            [g.readings | dict.fromkeys(members(g.missing), UNKNOWN) if g.missing else g.readings for g in groups]
        )
        about = np.array([(group.opened_s, group.novelty, group.silence_counts) for group in groups])
        estimates, tracked = self.solve(scans, np.array([device.slot * track for device in devices]), about)
        self.health.observe(scans, estimates, now_s)
        fixes = self._fixes(groups, self.matcher.usable(scans), scans, tracked, epoch_s)
        if len(fixes) < len(groups):
            self.counts["unfixed"] += len(groups) - len(fixes)
            devices = [device for device, x in zip(devices, tracked[:, X_M].tolist(), strict=True) if not math.isnan(x)]
        return self._finish(fixes, devices)

    def solve(self, scans: Scans, slots: Index, about: Real) -> tuple[Estimates, Real]:
        """Match near each track, search everywhere for the scans that do not fit there, and update the tracks.

        `about` (N, 3) holds each scan's time, its novelty, and whether an AP's silence counts.
        """
        if not (matcher := self.matcher):
            raise MapError("there is no map yet")
        priors, trust = NO_PRIOR.repeat(len(scans), axis=0), matcher.map.header.trust
        priors[:, SILENCE] = about[:, 2]
        self.tracker.advise(slots, about, self._frame, priors)
        table, floor_chance, residuals = estimates = matcher(scans, priors)
        facts = zip(table[:, MISFIT].tolist(), priors[:, BOX].tolist(), strict=True)
        if odd := [
            n
            for n, (misfit, box) in enumerate(facts)
            if not 0 < misfit < ODD * trust.typical_misfit and box > -math.inf
        ]:
            again, priors[:, BOX:] = np.array(odd), NO_PRIOR[:, BOX:]
            table[again], floor_chance[again], residuals[scans.readings_of(again)] = matcher(
                scans.take(again), priors[again]
            )
        return estimates, self.tracker.update(slots, about, estimates, trust.steady_share, trust.lag_m)

    def tick(self, now_s: float, epoch_s: float = 0.0) -> list[Event]:
        """Housekeeping, about once a second: forget devices that have gone, and judge the APs."""
        self._started_s = min(self._started_s, now_s)
        self.liveness.expire(now_s)
        self.grouper.expire(now_s)
        if self.health.check(now_s) and self.matcher:
            self.matcher.distrust(self.health.faulty)
        gone = self.devices.expire(now_s - self.config.tracking.lost_after_s)
        for device in gone:
            self.tracker.close(device.slot)
        return [Event(device.id, now_s + epoch_s, "lost", None) for device in gone if device.fixes >= CONFIRMED_AFTER]

    def findings(self, now_s: float) -> list[Finding]:
        silent = self.liveness.everyone & ~self.liveness.mask if now_s - self._started_s >= LIVE_S else 0
        found = [Finding(self._ap_ids[ap], "silent") for ap in members(silent)]
        found += [
            Finding(self._ap_ids[ap], "stuck")
            for ap, at_s in self.grouper.stuck.items()
            if now_s - at_s < STUCK_MEMORY_S
        ]
        return (
            found
            + self.health.findings
            + (survey_findings(self.site, self.matcher.map.header.fits) if self.matcher else [])
        )

    def _is_usable(self, ap: int, device: str, values: list[float]) -> bool:
        if unusable := math.isnan(values[AOA_VAR]):
            self.on_bad(ap, BadMessageError("snapshots", f"the iq of {device} is all zero, or holds NaN or infinity"))
        return not unusable

    def _find_directions(self, batches: list[Batch]) -> None:
        alike: dict[tuple[Array, int], list[tuple[Batch, Complex]]] = defaultdict(list)
        for batch in batches:
            if batch.snapshots is not None and (array := self.site.aps[batch.ap].array):
                alike[array, batch.snapshots.shape[2]].append((batch, batch.snapshots))
        for (array, _), pairs in alike.items():
            gains = None
            if self._gains:
                gains = np.array([self._gains[batch.ap] for batch, _ in pairs]).repeat(
                    [len(iq) for _, iq in pairs], axis=0
                )
            angles = iter(finder_for(array)(np.concatenate([iq for _, iq in pairs]), gains).angles.tolist())
            for batch, _ in pairs:
                for values in batch.values:
                    values[AOA:] = next(angles)

    def _fixes(
        self, groups: list[Group[list[float]]], usable: Real, scans: Scans, tracked: Real, epoch_s: float
    ) -> list[Fix]:
        unused = np.isnan(np.fmax(usable[:, RSSI], usable[:, AOA])).tolist()
        names = [None if left else self._ap_ids[ap] for ap, left in zip(scans.ap.tolist(), unused, strict=True)]
        fixes, start, version, method = [], scans.start.tolist(), self.version, self.config.matching.method
        rows = zip(groups, tracked.round(4).tolist(), tracked[:, COV:CRLB_M].tolist(), start, start[1:], strict=False)
        for group, (x, y, _, _, _, crlb_m, raw_x, raw_y, vx, vy, r95_m, level), (xx, xy, yy), first, end in rows:
            if not math.isnan(x):
                where = group.device, group.opened_s + epoch_s, x, y, self._floors[int(level)]
                doubt = None if math.isnan(crlb_m) else crlb_m, ((xx, xy), (xy, yy)), r95_m
                fixes.append(
                    Fix(
                        *where,
                        *doubt,
                        [*filter(None, names[first:end])],
                        version,
                        method,
                        vx,
                        vy,
                        Point(raw_x, raw_y),
                        (),
                    )
                )
        return fixes

    def _finish(self, fixes: list[Fix], devices: list[Device]) -> tuple[list[Fix], list[Event]]:
        for device in devices:
            self.devices.count_fix(device)
        zoned = self.config.zones or any(device.zones for device in devices)
        events = self.zones.update(fixes, devices) if zoned and fixes else []
        if origin := self.config.site_table.origin:
            places = latitude_longitude(origin, np.reshape([(fix.x, fix.y) for fix in fixes], (-1, 2)))
            for fix, place in zip(fixes, places.round(8).tolist(), strict=True):
                fix.latitude, fix.longitude = place
        if self.config.output.min_interval_s or self.config.output.min_distance_m:
            fixes = [fix for fix, device in zip(fixes, devices, strict=True) if self._is_news(fix, device)]
        return fixes, events

    def _is_news(self, fix: Fix, device: Device) -> bool:
        if device.sent:
            (t, x, y, *where), output = device.sent, self.config.output
            still = math.hypot(fix.x - x, fix.y - y) < output.min_distance_m and where == [fix.floor, fix.zones]
            if still or 0 <= fix.t - t < output.min_interval_s:
                return False
        device.sent = fix.t, fix.x, fix.y, fix.floor, fix.zones
        return True
