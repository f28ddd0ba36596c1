"""Ranges, in metres: the distance in three dimensions, the AP's own offset, and a long tail of late ones."""

from collections.abc import Mapping, Sequence

import numpy as np

from fpstream.kinds.kind import RELEARNING, ApFit, ApSurvey, Kind, Prediction, Trends, Trial, Verdict
from fpstream.kinds.range.health import LEAST_SHIFT_M, judge_ranges
from fpstream.kinds.range.trend import STRAY_DENSITY, bare_paths, fit_trends
from fpstream.model.geometry import Pose
from fpstream.model.numeric import Real, Records
from fpstream.model.places import Places
from fpstream.model.site import AccessPoint


class Range(Kind):
    def fit(self, surveys: Sequence[ApSurvey], places: Places, earlier: Mapping[str, Trends]) -> Trends:
        return fit_trends(surveys, places)

    def bare_paths(self, *, is_in_view: bool) -> Records:
        return bare_paths(is_in_view=is_in_view)

    def predict(self, ap: AccessPoint, pose: Pose, xy: Real, spread: float) -> Prediction:
        distance_m = np.linalg.norm(pose.offsets(xy), axis=-1)
        return Prediction(distance_m, np.full_like(distance_m, spread))

    def judge(self, trial: Trial) -> Verdict | None:
        return judge_ranges(trial)

    def is_relearned(self, before: ApFit, after: ApFit) -> bool:
        shift_m = (after.range_offset_m or 0.0) - (before.range_offset_m or 0.0)
        return super().is_relearned(before, after) or abs(shift_m) > LEAST_SHIFT_M / 2


RANGE = Range(
    number=3,
    name="range",
    unit="m",
    limits=(-100.0, 1000.0),
    out_of_range_advice='Ranges are in metres. If it means "not heard", name it with --not-heard',
    leaves_a_line=True,
    most_sd=1000.0,
    stray_density=STRAY_DENSITY,
    correlation_steps=(0.0, 0.15, 0.5),
    advice={
        "range_offset": "gives ranges {amount:+.1f} m from the map. Check its firmware and its cables. " + RELEARNING,
        "range_misfit": "gives ranges that no offset explains. Check whether it has been moved, and if so correct its"
        " position and retire its survey. They are left out meanwhile",
    },
)
