"""Whether an AP's ranges have shifted since they were learned."""

import numpy as np

from fpstream.kinds.kind import MIN_SPOTS, Trial, Verdict
from fpstream.model.numeric import Real

LEAST_SHIFT_M, SHIFT_SPREADS = 1.0, 2.0
FIT_SPREADS = 3.0
EARLY, LATE = 0.2, 0.8  # quantiles. An obstacle makes some ranges long, and only a fault makes all of them long
MOSTLY = 0.6
MISFIT_SHARE = 0.3


def judge_ranges(trial: Trial) -> Verdict | None:
    if not (spread_m := trial.fit.range_spread_m):
        return None  # the map's offset is a guess
    residual_m = trial.seen.residual["range"]
    if shift_m := shift_of(residual_m, spread_m, trial.leniency):
        return Verdict("range_offset", round(shift_m, 1))
    is_well_seen = trial.is_accused or len(residual_m) >= 2 * MIN_SPOTS
    if is_well_seen and _share_fitting(residual_m, spread_m) < MISFIT_SHARE / trial.leniency:
        return Verdict("range_misfit")
    return None


def shift_of(residual_m: Real, spread_m: float, leniency: float) -> float:
    """That which most of the ranges share; 0 if there is none to speak of."""
    early_m, shift_m, late_m = np.quantile(residual_m, (EARLY, 0.5, LATE)).tolist()
    is_large = max(early_m, -late_m) > leniency * max(LEAST_SHIFT_M, SHIFT_SPREADS * spread_m)
    return shift_m if is_large and _share_fitting(residual_m - shift_m, spread_m) > MOSTLY else 0.0


def _share_fitting(residual_m: Real, spread_m: float) -> float:
    return float(np.mean(np.abs(residual_m) < max(LEAST_SHIFT_M, FIT_SPREADS * spread_m)))
