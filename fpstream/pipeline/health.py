"""Names the APs that have gone wrong, from what they measure of located devices and from the survey."""

import math
from collections import OrderedDict
from typing import Literal

import numpy as np
from msgspec import Struct

from fpstream.model.geometry import Pose, wrap_deg
from fpstream.model.numeric import Mask, Real
from fpstream.model.records import AOA, OFFSET_DB, Estimates, Scans
from fpstream.model.site import Site
from fpstream.radiomap.bearing import UNSURVEYED_DEG
from fpstream.radiomap.map import ApFit, Header

# A device repeats its own map error while it stays near one place, so evidence counts once for each spot of floor.
SPOTS_ACROSS, SPOT_M = 12, (1.0, 3.0)
MEMORY_S = 45.0
MAX_SPOTS, MIN_SPOTS = 150, 10
FIXES_A_SECOND = 60  # more are not looked at
WITNESSES = 4  # APs in a fix, so that the others can place the device without the one on trial
APS_A_CHECK = 12  # bounds the time that one check takes
GAIN_DB, TURN_DEG = 3.8, 4.0  # the least change that is named; it is cleared at half of that
SURVEY_TURN_DEG = 8.0

Kind = Literal["silent", "stuck", "turned", "mirrored", "moved", "gain"]


class Finding(Struct, frozen=True):
    ap: str
    problem: Kind
    amount: float | None = None  # degrees counter-clockwise, or dB
    source: Literal["live", "survey"] = "live"

    def __str__(self) -> str:
        amount, live = self.amount or 0.0, self.source == "live"
        advice = {
            "silent": "has published nothing lately. Check its power, its network and its topic",
            "stuck": "repeats one identical snapshot. Restart it",
            "turned": f"is turned {amount:+.1f}° from "
            + ("where the map has it. Turn it back, or survey again" if live else "its heading_deg. Correct that key"),
            "mirrored": "gives mirrored angles. Check the order of its elements, and whether I and Q are swapped",
            "moved": "gives angles that no turn explains. Check whether it has been moved",
            "gain": f"reads {amount:+.1f} dB from the map. Check its antenna and what stands in front of it",
        }
        return f"{self.ap} {advice[self.problem]}."


def survey_findings(site: Site, fits: tuple[ApFit, ...]) -> list[Finding]:
    """Where the survey contradicts the config. The map has already allowed for these."""
    found = []
    for ap, fit in zip(site.aps, fits, strict=True):
        turn = abs(fit.heading_error_deg or 0)
        if fit.mirrored or turn > 170:  # swapping I and Q turns a planar array half round
            found.append(Finding(ap.id, "mirrored", source="survey"))
        elif turn > SURVEY_TURN_DEG:
            found.append(Finding(ap.id, "turned", fit.heading_error_deg, "survey"))
    return found


class Health:
    def __init__(self, site: Site) -> None:
        self._site, self._fits, self._spot_m = site, (ApFit(),) * len(site.aps), SPOT_M[0]
        # Per AP and spot: time, x, y, RSSI residual, angle residual and angle.
        self._spots: list[OrderedDict[tuple[int, int], tuple[float, ...]]] = [OrderedDict() for _ in site.aps]
        self._next_s, self._turn = -np.inf, 0
        self._found: dict[tuple[int, int], Finding] = {}  # by AP, and 0 for RSSI or 1 for angles
        self._rng = np.random.default_rng(0)

    @property
    def findings(self) -> list[Finding]:
        return list(self._found.values())

    @property
    def faulty(self) -> Mask:
        mask = np.zeros((len(self._spots), 2), bool)
        for where in self._found:
            mask[where] = True
        return mask

    def use(self, header: Header) -> None:
        """Residuals against one map say nothing about the next. Findings stand until new evidence clears them."""
        self._fits, self._spot_m = header.fits, float(np.clip(header.lattice.diagonal_m / SPOTS_ACROSS, *SPOT_M))
        for spots in self._spots:
            spots.clear()

    def observe(self, scans: Scans, estimates: Estimates, now_s: float) -> None:
        """Note the residuals of some of the scans."""
        if now_s < self._next_s:
            return
        rows = range(len(scans)) if len(scans) <= 10 else self._rng.choice(len(scans), 10, replace=False).tolist()
        self._next_s = max(self._next_s, now_s - 0.1) + len(rows) / FIXES_A_SECOND
        for row in rows:
            x, y = estimates.xy[row].tolist()
            its = slice(scans.start[row], scans.start[row + 1])
            if its.stop - its.start < WITNESSES or math.isnan(x):
                continue
            spot, offset_db = (round(x / self._spot_m), round(y / self._spot_m)), float(estimates.table[row, OFFSET_DB])
            readings = scans.ap[its].tolist(), estimates.residuals[its].tolist(), scans.values[its, AOA].tolist()
            for ap, (rssi_db, angle_deg, _), aoa in zip(*readings, strict=True):
                spots = self._spots[ap]
                spots[spot] = now_s, x, y, rssi_db - offset_db, angle_deg, aoa
                spots.move_to_end(spot)
                if len(spots) > MAX_SPOTS:
                    spots.popitem(last=False)

    def check(self, now_s: float) -> bool:
        """Judge the next few APs. Returns whether the set of faulty ones changed."""
        before = set(self._found)
        for _ in range(min(APS_A_CHECK, len(self._spots))):
            ap = self._turn = (self._turn + 1) % len(self._spots)
            if len(self._spots[ap]) < MIN_SPOTS:
                continue
            seen = np.array(list(self._spots[ap].values()))
            seen = seen[
                -max(int((seen[:, 0] > now_s - MEMORY_S).sum()), 2 * MIN_SPOTS) :
            ]  # quiet sites look further back
            for kind, judge in enumerate((self._judge_rssi, self._judge_angles)):
                usable = seen[~np.isnan(seen[:, 3 + kind])]
                if len(usable) >= MIN_SPOTS:
                    finding = judge(ap, usable, 0.5 if (ap, kind) in self._found else 1.0)
                    if not finding:
                        self._found.pop((ap, kind), None)
                    # If half the APs disagree with the fixes, it is the fixes that are wrong.
                    elif (ap, kind) in self._found or 2 * (self.faulty[:, kind].sum() + 1) < len(self._spots):
                        self._found[ap, kind] = finding
        return before != set(self._found)

    def _judge_rssi(self, ap: int, seen: Real, leniency: float) -> Finding | None:
        fit, median = self._fits[ap], np.median(seen[:, 3])
        if not fit.places or not fit.rssi_spread_db:
            return None  # without a survey, the map's level is a guess
        shift = float(seen[:, 3].clip(median - 2 * fit.rssi_spread_db, median + 2 * fit.rssi_spread_db).mean())
        doubt = fit.rssi_spread_db * math.sqrt(1 / len(seen) + 1 / fit.places)  # the map's level is an average too
        changed = abs(shift) > leniency * max(GAIN_DB, (2.5 if shift < 0 else 3.8) * doubt)
        if changed and shift < 0 and leniency == 1:
            # Shadows weaken some readings a lot. A loss of gain also weakens the strongest, and those on a direct path.
            direct = (
                np.abs(seen[:, 4]) < 2.5 * fit.angle_spread_deg if fit.angle_spread_deg else np.ones(len(seen), bool)
            )
            changed = bool(direct.sum() >= MIN_SPOTS and np.quantile(seen[direct, 3], 0.75) < -1)
        return Finding(self._site.aps[ap].id, "gain", round(shift, 1)) if changed else None

    def _judge_angles(self, ap: int, seen: Real, leniency: float) -> Finding | None:
        point, fit, residual = self._site.aps[ap], self._fits[ap], seen[:, 4]
        width = max(2.5 * (fit.angle_spread_deg or UNSURVEYED_DEG), 3.0)
        pose, response = Pose.of(point, self._site.device_height_m), np.full(len(seen), -1.0)
        if point.heading_deg is not None:
            turned = pose._replace(heading_deg=pose.heading_deg + 1)
            response = wrap_deg(turned.angles_deg(seen[:, 1:3])[0] - pose.angles_deg(seen[:, 1:3])[0])
        turns = residual * (-1 if fit.mirrored else 1) / np.where(np.abs(response) < 0.2, -0.2, response)
        mean = np.degrees(np.angle(np.exp(1j * np.radians(turns)).sum()))
        turn, doubt = _centre(wrap_deg(turns - mean))
        turn = float(wrap_deg(np.array(turn + mean)))
        as_is = float((np.abs(residual) < width).mean())
        as_turned = float((np.abs(wrap_deg(turns - turn)) < width).mean())
        as_mirrored = float((np.abs(wrap_deg(2 * seen[:, 5] - residual)) < width + 6).mean())
        if as_mirrored > max(as_is + 0.4, as_turned, 0.6) or (abs(turn) > 170 and as_turned > 0.5):
            return Finding(point.id, "mirrored")
        least = leniency * max(TURN_DEG, 2.5 * (fit.angle_spread_deg or UNSURVEYED_DEG), 4.5 * doubt)
        if abs(turn) > least and as_turned > 0.5:
            return Finding(point.id, "turned", round(turn, 1))
        spots_to_spare = (len(seen) >= 2 * MIN_SPOTS) | (leniency < 1)
        return Finding(point.id, "moved") if fit.places and spots_to_spare and as_is < 0.22 / leniency else None


def _centre(values: Real) -> tuple[float, float]:
    """The median, and its standard error."""
    median = float(np.median(values))
    return median, 1.86 * float(np.median(np.abs(values - median))) / len(values) ** 0.5
