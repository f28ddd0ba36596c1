"""What the page polls for: the latest fixes, the status, and the readings of the device that a viewer has chosen."""

import contextlib
import math
import time
from itertools import islice
from typing import Any

from msgspec import Struct

from fpstream.kinds import AOA, RANGE
from fpstream.model.errors import BadMessageError
from fpstream.model.observations import Batch
from fpstream.pipeline.step import Results
from fpstream.service.daemon import Daemon
from fpstream.service.web.last_known import LastKnown, Whereabouts
from fpstream.wire.payloads import Parser

MAX_SHOWN = 2000  # devices; beyond that, the search picks which
MAX_VIEWERS = 16
BEARING_S = 3.0

_parse_truth = Parser(dict[str, tuple[float, float]])


class _Shown(Struct, gc=False, omit_defaults=True):
    """The fields of a stored fix, so that the page draws the present and the past alike."""

    device: str
    x: float
    y: float
    floor: int
    z: float
    z_sd: float
    r95_m: float
    cov: tuple[tuple[float, float], tuple[float, float]]
    zones: tuple[str, ...]
    age_s: float
    is_lost: bool = False
    name: str | None = None
    kind: str | None = None


def _shown(its: Whereabouts) -> _Shown:
    fix = its.fix
    (xx, xy), (_, yy) = fix.cov
    xx, xy, yy = round(xx, 6), round(xy, 6), round(yy, 6)
    return _Shown(
        device=fix.device,
        x=fix.x,
        y=fix.y,
        floor=fix.floor,
        z=fix.z,
        z_sd=fix.z_sd,
        r95_m=fix.r95_m,
        cov=((xx, xy), (xy, yy)),
        zones=fix.zones,
        age_s=its.age_s,
        is_lost=its.state == "lost",
        name=fix.name,
        kind=fix.kind,
    )


def _matches(its: Whereabouts, search: str) -> bool:
    fix = its.fix
    return search in " ".join([fix.device, fix.name or "", fix.kind or "", *fix.zones]).lower()


class Feed:
    def __init__(self, daemon: Daemon, known: LastKnown) -> None:
        self._daemon, self._known = daemon, known
        self._truth: dict[str, tuple[float, float]] = {}
        self._true_at_fix: dict[str, tuple[float, float]] = {}
        self._chosen: dict[str, float] = {}  # the device that each viewer has picked, and when they last asked
        self._seen: dict[str, dict[tuple[int, int], tuple[float, float]]] = {}  # of those: AP, kind -> value, and when
        self._heard: dict[str, None] = {}  # devices that can be surveyed with, though they have no fix yet
        daemon.positioning.on_batches.append(self._note_readings)
        if daemon.config.http.show_truth:
            daemon.positioning.on_results.append(self._note_fixes)
            daemon.route(f"{daemon.config.mqtt.prefix}/sim/truth", self._note_truth, qos=0)

    def live(self, chosen: str, search: str) -> dict[str, Any]:
        daemon, seen = self._daemon, self._readings_of(chosen)
        status = daemon.status()
        return {
            "t": time.time(),
            "connected": daemon.connected,
            "configured_at": daemon.configured_at,
            "status": status,
            "problems": [str(finding) for finding in status.ap_problems],
            "present": len(self._known.present),
            "known": len(self._known),
            "fixes": list(map(_shown, self._some(chosen, search.lower()))),
            "unplaced": [device for device in self._heard if device not in self._known.present],
            "truth": self._true_at_fix,
            "bearings": [(ap, value) for (ap, kind), value in seen.items() if kind == AOA.number],
            "ranges": [(ap, value) for (ap, kind), value in seen.items() if kind == RANGE.number],
        }

    def _some(self, chosen: str, search: str) -> list[Whereabouts]:
        t = time.time()
        others = (its for its in self._known.all(t) if its.fix.device != chosen)
        if search and len(self._known) > MAX_SHOWN:
            others = (its for its in others if _matches(its, search))
        own = self._known.of(chosen, t)
        return [*([own] if own else []), *islice(others, MAX_SHOWN)]

    def _readings_of(self, chosen: str) -> dict[tuple[int, int], float]:
        """By AP and kind. Asking is what has them collected."""
        now_s = time.monotonic()
        recent = [(device, at_s) for device, at_s in self._chosen.items() if now_s - at_s < BEARING_S]
        self._chosen = dict(recent[-MAX_VIEWERS:]) | {chosen: now_s}
        self._seen = {device: self._seen.get(device, {}) for device in self._chosen}
        return {key: value for key, (value, at_s) in self._seen[chosen].items() if now_s - at_s < BEARING_S}

    def _note_fixes(self, results: Results, _now_s: float) -> None:
        for device in results.gone:
            self._true_at_fix.pop(device.id, None)
        fixed = (fix.device for fix in results.unthinned)
        self._true_at_fix |= {device: self._truth[device] for device in fixed if device in self._truth}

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
