"""Whether an AP's gain has changed since the survey."""

import math

import numpy as np

from fpstream.kinds.kind import MIN_SPOTS, ApFit, Trial, Verdict

TRAFFIC_A_PLACE = 30  # readings that say as much of a level as one surveyed place
GAIN_DB = 3.8  # the least change that is named: above a healthy AP's wander in simulation, and well under 6 dB
CLIP_SPREADS = 2.0  # residuals count up to this far from their median, so that a few deep shadows do not decide
LOSS_DOUBTS = 2.5  # standard errors that a loss must pass; fewer than for a rise, as it has a second test to pass
RISE_DOUBTS = 3.8
DIRECT_SPREADS = 2.5  # an angle this close to the map's came by the direct path
STRONG_QUANTILE, STRONG_LOSS_DB = 0.75, 1.0  # unshadowed readings must be this much weaker too


def judge_gain(trial: Trial) -> Verdict | None:
    fit, residual_db = trial.fit, trial.seen.residual["rssi"]
    if not (places := fit.places + fit.traffic // TRAFFIC_A_PLACE) or not fit.rssi_spread_db:
        return None  # the map's level is a guess
    median_db, reach_db = np.median(residual_db), CLIP_SPREADS * fit.rssi_spread_db
    shift_db = float(residual_db.clip(median_db - reach_db, median_db + reach_db).mean())
    doubt_db = fit.rssi_spread_db * math.sqrt(1 / len(residual_db) + 1 / places)  # the map's is an average too
    doubts = LOSS_DOUBTS if shift_db < 0 else RISE_DOUBTS
    if abs(shift_db) <= trial.leniency * max(GAIN_DB, doubts * doubt_db):
        return None
    if shift_db < 0 and not trial.is_accused and _may_be_shadows(trial):
        return None
    return Verdict("gain", round(shift_db, 1))


def level_dbm(fit: ApFit) -> float:
    """At 10 m, which is surer than at 1 m."""
    return (fit.rssi_1m_dbm or 0.0) - 10 * (fit.exponent or 0.0)


def _may_be_shadows(trial: Trial) -> bool:
    """Shadows weaken some readings a lot. A loss of gain also weakens the strongest, and those on a direct path."""
    residual_db = trial.seen.residual["rssi"]
    if spread_deg := trial.fit.angle_spread_deg:
        residual_db = residual_db[np.abs(trial.seen.residual["aoa"]) < DIRECT_SPREADS * spread_deg]
    return len(residual_db) < MIN_SPOTS or bool(np.quantile(residual_db, STRONG_QUANTILE) >= -STRONG_LOSS_DB)
