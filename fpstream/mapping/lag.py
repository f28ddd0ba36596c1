"""How far an AP's own smoothing leaves its angles behind a moving device.

A survey is taken standing still, so its errors cannot show this. Its noise can: an AP that averages over
transmissions gives angles whose noise carries over from one sample to the next, while that of its RSSI does not.
"""

import numpy as np

from fpstream.kinds import AOA, RSSI
from fpstream.model.maths import wrap_deg
from fpstream.model.numeric import Index, Real
from fpstream.model.observations import Survey
from fpstream.model.places import MIN_REPEATS, Places

STEP_M = 0.3  # assumed between two transmissions: a slow walk at one a second, a brisk one at five
MAX_CARRY = 0.85  # beyond this, a series is more likely drifting than smoothed
SIGNIFICANT = 4.0  # standard errors: a lag widens every ellipse, so chance must never give one


def lag_m(survey: Survey) -> float:
    """0 for APs that send snapshots, or that do not smooth."""
    scans = survey.scans
    place = Places.of(survey.xy, survey.floor).of_sample[scans.owner]
    series = place * (scans.ap.max(initial=0) + 1) + scans.ap
    is_own_angle = scans.is_of(AOA.number) & (scans.observations["signal_size"] == 0)
    if not (of_angles := _carry_over(series[is_own_angle], scans.value[is_own_angle])):
        return 0.0
    is_rssi = scans.is_of(RSSI.number)
    carry = float(np.clip(of_angles - _carry_over(series[is_rssi], scans.value[is_rssi]), 0, MAX_CARRY))
    return STEP_M * carry / (1 - carry)  # the mean age of an exponential average


def _carry_over(series: Index, values: Real) -> float:
    """The correlation of successive values within each series; 0 if in doubt.

    It is sin(π/2 · a), where a is the mean product of their signs about the median, which outliers do not move.
    """
    order = np.argsort(series, kind="stable")
    parts = np.split(values[order], np.flatnonzero(np.diff(series[order])) + 1)
    offsets = [wrap_deg(part - part[len(part) // 2]) for part in parts if len(part) >= MIN_REPEATS]
    signs = [np.sign(offset - np.median(offset)) for offset in offsets]
    products = np.concatenate([[], *(sign[1:] * sign[:-1] for sign in signs)])
    agreement = products.sum() / max(len(products), 1)
    return float(np.sin(np.pi / 2 * agreement)) if agreement * np.sqrt(len(products)) > SIGNIFICANT else 0.0
