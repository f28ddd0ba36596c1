"""What the page polls for: the latest fixes, the status, and the readings of the device that a viewer has chosen."""

import contextlib
import time
from itertools import islice
from typing import Any

from msgspec import Struct

from fpstream.kinds import AOA, RANGE
from fpstream.model.errors import BadMessageError
from fpstream.pipeline.results import Results
from fpstream.service.daemon import Daemon
from fpstream.service.web.last_known import LastKnown, Whereabouts
from fpstream.wire.payloads import Parser, is_id

MAX_SHOWN = 2000  # devices; beyond that, the search picks which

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
        if daemon.config.http.show_truth:
            daemon.on_overview.append(self._note_fixes)
            daemon.route(f"{daemon.config.mqtt.prefix}/sim/truth", self._note_truth, qos=0)

    def live(self, chosen: str, search: str) -> dict[str, Any]:
        daemon, sightings = self._daemon, self._daemon.sightings
        sightings.watch(chosen if is_id(chosen) else "")
        status, seen = daemon.status(), sightings.of(chosen)
        shortfall = daemon.team.shortfall(status) if daemon.team else None
        if daemon.team:
            status.ap_problems = daemon.team.findings(status)
        return {
            "t": time.time(),
            "connected": daemon.connected,
            "configured_at": daemon.configured_at,
            "status": status,
            "shortfall": shortfall,
            "problems": [str(finding) for finding in status.ap_problems],
            "present": len(self._known.present),
            "known": len(self._known),
            "fixes": list(map(_shown, self._some(chosen, search.lower()))),
            "unplaced": [device for device in sightings.heard if device not in self._known.present],
            "truth": self._true_at_fix,
            "bearings": [(its.ap, its.value) for its in seen if its.kind == AOA.number],
            "ranges": [(its.ap, its.value) for its in seen if its.kind == RANGE.number],
        }

    def _some(self, chosen: str, search: str) -> list[Whereabouts]:
        t = time.time()
        others = (its for its in self._known.all(t) if its.fix.device != chosen)
        if search and len(self._known) > MAX_SHOWN:
            others = (its for its in others if _matches(its, search))
        own = self._known.of(chosen, t)
        return [*([own] if own else []), *islice(others, MAX_SHOWN)]

    def _note_fixes(self, results: Results, _now_s: float) -> None:
        for device in results.gone:
            self._true_at_fix.pop(device.id, None)
        fixed = (fix.device for fix in results.unthinned)
        self._true_at_fix |= {device: self._truth[device] for device in fixed if device in self._truth}

    def _note_truth(self, _topic: str, payload: bytes) -> None:
        with contextlib.suppress(BadMessageError):
            self._truth = _parse_truth(payload)
