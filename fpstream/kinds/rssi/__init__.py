"""RSSI, in dBm: log-distance path loss, shifted by each device's own strength."""

from collections.abc import Mapping, Sequence

import numpy as np

from fpstream.kinds.kind import RELEARNING, ApFit, ApSurvey, Kind, Prediction, Trends, Trial, Verdict
from fpstream.kinds.rssi.health import GAIN_DB, judge_gain, level_dbm
from fpstream.kinds.rssi.path_loss import PRIOR, design_of
from fpstream.kinds.rssi.trend import fit_trends
from fpstream.model.building import USUAL_BUILDING
from fpstream.model.geometry import Pose
from fpstream.model.numeric import Real
from fpstream.model.places import Places
from fpstream.model.site import AccessPoint

# A device's offset has one of two Gaussian priors: most devices are much like the survey's, and some are not.
ALIKE_DB = 2.0  # another unit of the same model, or the same one held otherwise
UNLIKE_DB = 10.0  # another model, or one in a pocket
ALIKE_ODDS = 3.0
OUT_OF_REACH_DB = 8.0  # the spread about the weakest level, of an RSSI from where the AP should hear nothing


class Rssi(Kind):
    def fit(self, surveys: Sequence[ApSurvey], places: Places, earlier: Mapping[str, Trends]) -> Trends:
        return fit_trends(surveys, places)

    def predict(self, ap: AccessPoint, pose: Pose, xy: Real, spread: float) -> Prediction:
        offsets = pose.offsets(xy)
        rssi_dbm = design_of(offsets[..., :2], -offsets[..., 2], 0, 0, USUAL_BUILDING) @ np.array(PRIOR)
        return Prediction(rssi_dbm, np.full_like(rssi_dbm, spread))

    def judge(self, trial: Trial) -> Verdict | None:
        return judge_gain(trial)

    def is_relearned(self, before: ApFit, after: ApFit) -> bool:
        return super().is_relearned(before, after) or abs(level_dbm(after) - level_dbm(before)) > GAIN_DB / 2


RSSI = Rssi(
    number=0,
    name="rssi",
    limits=(-150.0, 0.0),
    out_of_range_advice='If it means "not heard", name it with --not-heard',
    correlation=0.06,  # a body or a wall shades several APs at once
    correlation_steps=(0.0, 0.02, 0.06, 0.15, 0.4),
    advice={
        "gain": "reads {amount:+.1f} dB from the map. Check its antenna and what stands in front of it. " + RELEARNING
    },
)
