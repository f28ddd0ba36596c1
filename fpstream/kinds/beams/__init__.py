"""Sweeps of sector powers, in dB. Their shape is a fingerprint, mostly of the bearing; their level says nothing."""

from collections.abc import Mapping, Sequence

import numpy as np

from fpstream.kinds.beams.trend import fit_trend
from fpstream.kinds.kind import MIN_SPOTS, ApSurvey, Kind, Prediction, Trends, Trial, Verdict
from fpstream.model.geometry import Pose
from fpstream.model.numeric import Real
from fpstream.model.places import Places
from fpstream.model.site import AccessPoint

UNLIKE = 1.2  # standard deviations, over a sweep's features. A sound AP has about 0.7
MOSTLY = 0.75  # of the spots: a body or a pallet spoils some


class Beams(Kind):
    def fit(self, surveys: Sequence[ApSurvey], places: Places, earlier: Mapping[str, Trends]) -> Trends:
        return [fit_trend(survey, places) for survey in surveys]

    def predict(self, ap: AccessPoint, pose: Pose, xy: Real, spread: float) -> Prediction:
        """A sweep counts as a bearing."""
        offsets = pose.offsets(xy)
        bearing_deg = np.degrees(np.arctan2(offsets[..., 1], offsets[..., 0]))
        return Prediction(bearing_deg, np.full_like(bearing_deg, spread), period=360.0)

    def judge(self, trial: Trial) -> Verdict | None:
        misses = trial.seen.residual["beams"]
        is_well_seen = trial.is_accused or len(misses) >= 2 * MIN_SPOTS
        return Verdict("sweeps") if is_well_seen and np.mean(misses > UNLIKE) > trial.leniency * MOSTLY else None


BEAMS = Beams(
    number=4,
    name="beams",
    column="beam",
    limits=(-1000.0, 1000.0),
    out_of_range_advice="A sector's power is in dB",
    mapped_by=None,
    is_sweep=True,
    leaves_a_line=True,
    stray_density=0.01,
    correlation=0.02,  # between features
    correlation_steps=(0.005, 0.02, 0.06, 0.15),
    advice={
        "sweeps": "gives sweeps unlike its survey's. Check whether it has been turned or moved, or has new sectors."
        " They are left out until it is put right, or has been retired and surveyed again"
    },
)
