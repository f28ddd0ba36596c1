"""What the page shows: the site and the latest fixes."""

import contextlib
import math
import time
from typing import Any

from fpstream.kinds import AOA, RANGE
from fpstream.kinds.kind import ApFit
from fpstream.model.antenna import line_axis
from fpstream.model.building import Building
from fpstream.model.errors import BadMessageError
from fpstream.model.fixes import Fix
from fpstream.model.observations import Batch
from fpstream.pipeline.step import Results
from fpstream.service.daemon import Daemon
from fpstream.wire import adapters
from fpstream.wire.payloads import Parser

MAX_SHOWN = 2000  # devices; the page says how many more there are
MAX_VIEWERS = 16
BEARING_S = 3.0

_parse_truth = Parser(dict[str, tuple[float, float]])


class Feed:
    """Holds each device's latest fix in memory, until the device is lost."""

    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._fixes: dict[str, Fix] = {}
        self._truth: dict[str, tuple[float, float]] = {}
        self._true_at_fix: dict[str, tuple[float, float]] = {}
        self._chosen: dict[str, float] = {}  # the device that each viewer has picked, and when they last asked
        self._seen: dict[str, dict[tuple[int, int], tuple[float, float]]] = {}  # of those: AP, kind -> value, and when
        self._heard: dict[str, None] = {}  # devices that can be surveyed with, though they have no fix yet
        daemon.positioning.on_results.append(self._note_fixes)
        daemon.positioning.on_batches.append(self._note_readings)
        if daemon.config.http.show_truth:
            daemon.route(f"{daemon.config.mqtt.prefix}/sim/truth", self._note_truth, qos=0)

    def site(self) -> dict[str, Any]:
        config, radio_map = self._daemon.config, self._daemon.pipeline.map
        bounds, floors = config.site.bounds, set(config.site.floor_numbers)
        floors |= {zone.floor for zone in config.zones} | {plan.floor for plan in config.plans}
        if radio_map:
            grid = radio_map.header.grid
            bounds, floors = bounds or grid.bounds, floors | set(grid.floors)
        bounds = bounds or next((plan.bounds for plan in config.plans if plan.bounds), (0, 0, 20, 20))
        fits = radio_map.header.fits if radio_map else (ApFit(),) * len(config.aps)
        mounted = [
            fit.applied_to(ap) if ap.position or not fit.places else ap
            for ap, fit in zip(config.aps, fits, strict=True)
        ]
        aps = [
            {
                "id": ap.id,
                "at": ap.position,
                "heading": ap.heading_deg,
                "floor": ap.floor,
                "line": line_axis(ap.array) is not None,
                "reflectors": fit.reflectors,
                "range_offset_m": fit.range_offset_m or 0.0,
            }
            for ap, fit in zip(mounted, fits, strict=True)
        ]
        plans = [{"floor": plan.floor, "bounds": plan.bounds or bounds} for plan in config.plans]
        site: dict[str, Any] = {
            "bounds": bounds,
            "floors": sorted(floors),
            "device_height_m": config.site_table.device_height_m,
        }
        building = Building.of(config.site)
        site["levels"] = {floor: (float(building.elevation_m(floor)), int(building.storey(floor))) for floor in floors}
        site["settling_s"] = adapters.smoothing_s(config)
        return site | {"aps": aps, "zones": config.zones, "outlines": config.floors, "plans": plans}

    def live(self, chosen: str) -> dict[str, Any]:
        daemon, now_s, unix_s = self._daemon, time.monotonic(), time.time()
        recent = [(device, at_s) for device, at_s in self._chosen.items() if now_s - at_s < BEARING_S]
        self._chosen = dict(recent[-MAX_VIEWERS:]) | {chosen: now_s}
        self._seen = {device: self._seen.get(device, {}) for device in self._chosen}
        seen = {key: value for key, (value, at_s) in self._seen[chosen].items() if now_s - at_s < BEARING_S}
        shown = list(self._fixes.values())[:MAX_SHOWN]
        return {
            "connected": daemon.connected,
            "config": str(id(daemon.config)),  # changes on a reload
            "status": (status := daemon.status()),
            "problems": [str(finding) for finding in status.ap_problems],
            "rebuilding": bool(daemon.keeper and daemon.keeper.rebuilding),
            "devices": len(self._fixes),
            "fixes": [
                (
                    f.device,
                    f.x,
                    f.y,
                    f.floor,
                    *f.cov[0],
                    f.cov[1][1],
                    f.r95_m,
                    round(unix_s - f.t, 1),
                    f.zones,
                    f.z,
                    f.z_sd,
                )
                for f in shown
            ],
            "unplaced": [device for device in self._heard if device not in self._fixes],
            "truth": self._true_at_fix,
            "bearings": [(ap, value) for (ap, kind), value in seen.items() if kind == AOA.number],
            "ranges": [(ap, value) for (ap, kind), value in seen.items() if kind == RANGE.number],
            "marks": {device: len(collection.scans) for device, collection in daemon.marks.open.items()},
        }

    def _note_fixes(self, results: Results, _now_s: float) -> None:
        fixes = results.fixes
        for device in results.gone:
            self._fixes.pop(device.id, None)
            self._true_at_fix.pop(device.id, None)
        self._fixes.update((fix.device, fix) for fix in fixes)
        if self._truth:
            self._true_at_fix |= {fix.device: self._truth[fix.device] for fix in fixes if fix.device in self._truth}

    def _note_readings(self, batches: list[Batch]) -> None:
        if batches[-1].received_s - max(self._chosen.values(), default=-math.inf) > BEARING_S:  # nobody is looking
            self._heard.clear()
            return
        for batch in batches:
            if not self._daemon.pipeline.map and len(self._heard) < MAX_SHOWN:
                self._heard |= dict.fromkeys(reading.device for reading in batch.readings)
            for reading in batch.readings:
                for observation in reading.observations if reading.device in self._seen else ():
                    self._seen[reading.device][batch.ap, observation.kind] = observation.value, batch.received_s

    def _note_truth(self, _topic: str, payload: bytes) -> None:
        with contextlib.suppress(BadMessageError):
            self._truth = _parse_truth(payload)
