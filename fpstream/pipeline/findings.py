"""What can be wrong with an AP, in words."""

import math
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from fpstream.kinds import KINDS
from fpstream.kinds.angle.pose_search import MIN_PLACES_FOR_A_POSE
from fpstream.kinds.kind import MISPLACED_M, ApFit
from fpstream.model.site import AccessPoint, Site

ADVICE = {
    "silent": "has published nothing lately. Check its power, its network, its topic and that it sends heartbeats",
    "unknown": "publishes readings, but is not in the config. Add its [[ap]] table and reload, or correct its topic",
    "stuck": "repeats one identical reading. Restart it",
    "late": "delivers its readings {amount:.2f} s late. Check its network, and have it send each at once",
} | {problem: advice for kind in KINDS for problem, advice in kind.advice.items()}
SURVEY_ADVICE = {
    "moved": "is {amount:.1f} m from its position",
    "swapped": "hangs where {other} should, and {other} where it should",
} | {problem: advice for kind in KINDS for problem, advice in kind.survey_advice.items()}
MISPLACED_BY_TRAFFIC_M = 2.5  # which also bends the site by the other APs' errors
MIN_TRAFFIC = 50  # readings; from fewer, a pose changes too much from one map to the next
OF_THE_POSE = "turned", "moved", "swapped"
CORRECT = "The map allows for that. To correct the config, take the pose that `fpstream doctor` prints"
RETIRE = (
    "The map goes by its survey. If it has been mounted anew since then, run `fpstream survey retire-ap {ap}`."
    " Else correct the config, with the pose that `fpstream doctor` prints"
)


class Finding(Struct, frozen=True):
    ap: str
    problem: str
    amount: float | None = None  # in the unit of the kind that found it; angles counter-clockwise
    source: Literal["live", "survey", "traffic"] = "live"
    other: str | None = None  # the AP that it is swapped with

    def __str__(self) -> str:
        """For the operator of a daemon."""
        if self.source == "live" or self.problem not in OF_THE_POSE:
            return self.in_short
        return f"{self.in_short} {RETIRE.format(ap=self.ap) if self.source == 'survey' else CORRECT}."

    @property
    def in_short(self) -> str:
        known = ADVICE if self.source == "live" else SURVEY_ADVICE
        advice = known.get(self.problem, "has the problem {problem!r}")  # as a newer daemon may report
        return f"{self.ap} {advice.format(amount=self.amount or 0.0, problem=self.problem, other=self.other)}."


def survey_findings(site: Site, fits: Sequence[ApFit]) -> list[Finding]:
    """Where what the map has learned contradicts the config."""
    pairs = [(ap, fit.beside(ap)) for ap, fit in zip(site.aps, fits, strict=True) if _is_well_seen(fit)]
    moved, findings = [(ap, fit) for ap, fit in pairs if _is_misplaced(fit)], []
    for ap, fit in pairs:
        source: Literal["survey", "traffic"] = "survey" if fit.places else "traffic"
        verdicts = [verdict for kind in KINDS if (verdict := kind.judge_survey(fit))]
        if not _is_misplaced(fit) or fit.is_miswired or fit.mirrored:
            findings += [Finding(ap.id, verdict.problem, verdict.amount, source) for verdict in verdicts]
        elif others := [other.id for other, its in moved if _hangs_at(fit, other) and _hangs_at(its, ap)]:
            findings.append(Finding(ap.id, "swapped", None, source, others[0]))
        else:
            findings.append(Finding(ap.id, "moved", fit.off_m, source))
    return findings


def _is_well_seen(fit: ApFit) -> bool:
    return fit.places >= MIN_PLACES_FOR_A_POSE or fit.traffic >= MIN_TRAFFIC


def _is_misplaced(fit: ApFit) -> bool:
    return (fit.off_m or 0) > (MISPLACED_M if fit.places else MISPLACED_BY_TRAFFIC_M)


def _hangs_at(fit: ApFit, ap: AccessPoint) -> bool:
    return bool(fit.mount and ap.position and math.dist(fit.mount.position[:2], ap.position[:2]) <= MISPLACED_M)
