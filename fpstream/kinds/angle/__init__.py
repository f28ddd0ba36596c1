"""Angles of arrival, in degrees: the geometry of the direct path, and the steady echoes that stand in for it."""

from collections.abc import Mapping, Sequence

import numpy as np

from fpstream.kinds.angle import health
from fpstream.kinds.angle.bearing import Bearing
from fpstream.kinds.angle.trend import STRAY_DENSITY, AngleTrend, fit_aoa, fit_elevation
from fpstream.kinds.kind import RELEARNING, ApFit, ApSurvey, Kind, Prediction, Trends, Trial, Verdict
from fpstream.model import limits
from fpstream.model.geometry import Pose
from fpstream.model.numeric import Real
from fpstream.model.places import Places
from fpstream.model.site import AccessPoint

MIN_SINE = 0.05  # a planar array's elevation error stops growing 3° from its own plane


class Aoa(Kind):
    def fit(self, surveys: Sequence[ApSurvey], places: Places, earlier: Mapping[str, Trends]) -> Trends:
        return [fit_aoa(survey, places) for survey in surveys]

    def predict(self, ap: AccessPoint, pose: Pose, xy: Real, spread: float) -> Prediction | None:
        if not ap.array and ap.heading_deg is None:
            return None
        bearing = Bearing(pose)
        aoa_deg = bearing.angle_deg(xy)
        return Prediction(aoa_deg, spread * bearing.stretch(aoa_deg))

    def judge(self, trial: Trial) -> Verdict | None:
        return health.judge_angles(trial)

    def judge_survey(self, fit: ApFit) -> Verdict | None:
        return health.judge_mount(fit)

    def is_relearned(self, before: ApFit, after: ApFit) -> bool:
        return super().is_relearned(before, after) or health.is_remounted(before, after)


class Elevation(Kind):
    def fit(self, surveys: Sequence[ApSurvey], places: Places, earlier: Mapping[str, Trends]) -> Trends:
        return [
            fit_elevation(survey, places, aoa) if isinstance(aoa, AngleTrend) else None
            for survey, aoa in zip(surveys, earlier["aoa"], strict=True)
        ]

    def predict(self, ap: AccessPoint, pose: Pose, xy: Real, spread: float) -> Prediction | None:
        """A ceiling array measures the cosine, so it resolves elevation less and less toward the horizon."""
        if (not ap.array and ap.heading_deg is None) or pose.is_line:
            return None
        elevation_deg = pose.angles(xy).elevation_deg
        return Prediction(elevation_deg, spread / np.maximum(np.abs(np.sin(np.radians(elevation_deg))), MIN_SINE))


_MIRRORED = "gives mirrored angles. Check the order of its elements, and whether I and Q are swapped"

AOA = Aoa(
    number=1,
    name="aoa",
    unit="°",
    limits=(-limits.MAX_ANGLE_DEG, limits.MAX_ANGLE_DEG),
    out_of_range_advice="Angles are in degrees",
    mapped_by="heading_deg",
    most_sd=limits.MAX_ANGLE_DEG,
    comes_from_snapshots=True,
    period=360.0,
    stray_density=STRAY_DENSITY,
    correlation_steps=(0.0, 0.15, 0.5),
    advice={
        "turned": "is turned {amount:+.1f}° from where the map has it. " + RELEARNING,
        "mirrored": _MIRRORED,
        "moved": "gives angles that no turn explains. Check whether it has been moved, swapped, replaced or rewired. "
        + RELEARNING,
    },
    survey_advice={
        "turned": "is turned {amount:+.1f}° from its heading_deg",
        "mirrored": _MIRRORED,
        "miswired": "gives angles that fit no pose. Check the order of its antenna cables, its `array`, and its view",
    },
)
ELEVATION = Elevation(
    number=2,
    name="elevation",
    unit="°",
    limits=(-90.0, 90.0),
    out_of_range_advice=AOA.out_of_range_advice,
    accompanies=AOA,
    most_sd=AOA.most_sd,
    comes_from_snapshots=True,
    period=AOA.period,
    stray_density=STRAY_DENSITY,
)
