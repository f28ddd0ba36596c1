"""What the page shows: the site, the latest fixes, and the map's layers."""

import contextlib
import math
import time
from typing import TYPE_CHECKING, Any

import numpy as np

from fpstream.estimators.error_bound import expected_error_m
from fpstream.model.antenna import line_axis
from fpstream.model.errors import BadMessageError
from fpstream.model.records import AOA, Batch, Event, Fix
from fpstream.radiomap.map import LOG_HEARD, MEAN, WEIGHT, RadioMap
from fpstream.wire.payloads import Parser

if TYPE_CHECKING:
    from fpstream.service.daemon import Daemon

MAX_SHOWN = 2000  # devices; the page says how many more there are
MAX_LAYER_SIDE = 300  # cells
MAX_VIEWERS = 16
BEARING_S = 3.0

_parse_truth = Parser(dict[str, tuple[float, float]])


class Feed:
    """Holds each device's latest fix in memory, until the device is lost."""

    def __init__(self, daemon: "Daemon") -> None:
        self._daemon = daemon
        self._fixes: dict[str, Fix] = {}
        self._truth: dict[str, tuple[float, float]] = {}
        self._true_at_fix: dict[str, tuple[float, float]] = {}
        self._chosen: dict[str, float] = {}  # the device that each viewer has picked, and when they last asked
        self._angles: dict[str, dict[int, tuple[float, float]]] = {}  # of those: AP -> aoa, and when
        self._heard: dict[str, None] = {}  # devices that can be surveyed with, though they have no fix yet
        self._swept_s = 0.0
        daemon.positioning.on_results.append(self._note_fixes)
        daemon.positioning.on_batches.append(self._note_readings)
        if daemon.config.http.show_truth:
            daemon.route(f"{daemon.config.mqtt.prefix}/sim/truth", self._note_truth, qos=0)

    def site(self) -> dict[str, Any]:
        config, matcher = self._daemon.config, self._daemon.pipeline.matcher
        bounds, floors = config.site_table.bounds, {ap.floor for ap in config.aps}
        floors |= {zone.floor for zone in config.zones} | {plan.floor for plan in config.plans}
        if matcher:
            lattice = matcher.map.header.lattice
            bounds, floors = bounds or lattice.bounds, floors | set(lattice.floors)
        bounds = bounds or next((plan.bounds for plan in config.plans if plan.bounds), (0, 0, 20, 20))
        aps = [
            {
                "id": ap.id,
                "at": ap.position,
                "heading": ap.heading_deg,
                "floor": ap.floor,
                "line": line_axis(ap.array) is not None,
            }
            for ap in config.aps
        ]
        plans = [{"floor": plan.floor, "bounds": plan.bounds or bounds} for plan in config.plans]
        site = {"bounds": bounds, "floors": sorted(floors), "device_height_m": config.site_table.device_height_m}
        return site | {"aps": aps, "zones": config.zones, "plans": plans}

    def live(self, chosen: str) -> dict[str, Any]:
        daemon, now_s, unix_s = self._daemon, time.monotonic(), time.time()
        recent = [(device, at_s) for device, at_s in self._chosen.items() if now_s - at_s < BEARING_S]
        self._chosen = dict(recent[-MAX_VIEWERS:]) | {chosen: now_s}
        self._angles = {device: self._angles.get(device, {}) for device in self._chosen}
        shown = list(self._fixes.values())[:MAX_SHOWN]
        return {
            "connected": daemon.connected,
            "config": str(id(daemon.config)),  # changes on a reload
            "status": (status := daemon.status()),
            "problems": [str(finding) for finding in status.ap_problems],
            "rebuilding": bool(daemon.keeper and daemon.keeper.rebuilding),
            "devices": len(self._fixes),
            "fixes": [
                (f.device, f.x, f.y, f.floor, *f.cov[0], f.cov[1][1], f.r95_m, round(unix_s - f.t, 1), f.zones)
                for f in shown
            ],
            "unplaced": [device for device in self._heard if device not in self._fixes],
            "truth": self._true_at_fix,
            "bearings": [(ap, aoa) for ap, (aoa, at_s) in self._angles[chosen].items() if now_s - at_s < BEARING_S],
            "marks": {device: len(collection.scans) for device, collection in daemon.marks.open.items()},
        }

    def _note_fixes(self, fixes: list[Fix], _events: list[Event], now_s: float) -> None:
        self._fixes.update((fix.device, fix) for fix in fixes)
        if self._truth:
            self._true_at_fix |= {fix.device: self._truth[fix.device] for fix in fixes if fix.device in self._truth}
        if now_s - self._swept_s > 2:
            since, self._swept_s = time.time() - self._daemon.config.tracking.lost_after_s, now_s
            newest = list(self._fixes.items())[-self._daemon.config.limits.devices :]
            self._fixes = {device: fix for device, fix in newest if fix.t > since}
            self._true_at_fix = {device: xy for device, xy in self._true_at_fix.items() if device in self._fixes}

    def _note_readings(self, batches: list[Batch]) -> None:
        if batches[-1].received_s - max(self._chosen.values(), default=-math.inf) > BEARING_S:  # nobody is looking
            self._heard.clear()
            return
        for batch in batches:
            if not self._daemon.pipeline.matcher and len(self._heard) < MAX_SHOWN:
                self._heard |= dict.fromkeys(batch.devices)
            for device, angles in self._angles.items():
                if device in batch.devices and not math.isnan(aoa := batch.values[batch.devices.index(device)][AOA]):
                    angles[batch.ap] = aoa, batch.received_s

    def _note_truth(self, _topic: str, payload: bytes) -> None:
        with contextlib.suppress(BadMessageError):
            self._truth = _parse_truth(payload)


def layer(radio_map: RadioMap, name: str, floor: int, ap: int) -> dict[str, Any] | None:
    """One of "coverage", "error", "rssi" and "angle", as columns of values with null where there is none."""
    lattice = radio_map.header.lattice
    if floor not in lattice.floors:
        return None
    level, values = lattice.floors.index(floor), np.full(lattice.shape[1:], np.nan)
    if name == "coverage":
        values[:] = 100 * radio_map.cells.support[level]
    elif name == "error":
        values[:] = expected_error_m(radio_map)[level]
    elif (cells := radio_map.layer(level, ap, int(name == "angle"))) is None:
        return None
    elif name == "rssi":
        values[radio_map.window(level, ap).slices[1:]] = np.where(
            cells[..., LOG_HEARD] > np.log(0.1), cells[..., MEAN], np.nan
        )
    else:
        likeliest = cells[..., WEIGHT].argmax(axis=-1)[..., None]
        values[radio_map.window(level, ap).slices[1:]] = np.take_along_axis(cells[..., MEAN], likeliest, -1)[..., 0]
    values[~np.isfinite(radio_map.cells.log_prior[level])] = np.nan
    stride = math.ceil(max(values.shape) / MAX_LAYER_SIDE)
    return {"bounds": lattice.bounds, "values": values[::stride, ::stride].round(2).tolist()}
