"""What can be wrong with an AP, in words."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from fpstream.kinds import KINDS
from fpstream.kinds.kind import ApFit

ADVICE = {
    "silent": "has published nothing lately. Check its power, its network, its topic and that it sends heartbeats",
    "stuck": "repeats one identical reading. Restart it",
    "late": "delivers its readings {amount:.2f} s late. Check its network, and have it send each at once",
} | {problem: advice for kind in KINDS for problem, advice in kind.advice.items()}
SURVEY_ADVICE = {problem: advice for kind in KINDS for problem, advice in kind.survey_advice.items()}


class Finding(Struct, frozen=True):
    ap: str
    problem: str
    amount: float | None = None  # in the unit of the kind that found it; angles counter-clockwise
    source: Literal["live", "survey"] = "live"

    def __str__(self) -> str:
        known = ADVICE if self.source == "live" else SURVEY_ADVICE
        advice = known.get(self.problem, "has the problem {problem!r}")  # as a newer daemon may report
        return f"{self.ap} {advice.format(amount=self.amount or 0.0, problem=self.problem)}."


def survey_findings(ap_ids: Sequence[str], fits: Sequence[ApFit]) -> list[Finding]:
    """Where the survey contradicts the config. The map has already allowed for these."""
    return [
        Finding(ap, verdict.problem, verdict.amount, "survey")
        for ap, fit in zip(ap_ids, fits, strict=True)
        for kind in KINDS
        if (verdict := kind.judge_survey(fit))
    ]
