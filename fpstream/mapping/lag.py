"""How far an AP's own smoothing leaves its angles behind a moving device.

A survey is taken standing still, so its errors cannot show this. Its noise can: an AP that averages over
transmissions gives angles whose noise carries over from one sample to the next, while that of its RSSI does not.
"""

import numpy as np

from fpstream.model.geometry import wrap_deg
from fpstream.model.numeric import Index, Real
from fpstream.model.places import Places
from fpstream.model.records import AOA, AOA_VAR, RSSI, Survey

STEP_M = 0.3  # assumed between two transmissions: a slow walk at one a second, a brisk one at five
MIN_SERIES = 10
MAX_CARRY = 0.85


def lag_m(survey: Survey) -> float:
    """0 for APs that send snapshots, or that do not smooth."""
    scans = survey.scans
    series = Places.of(survey.xy, survey.floor).of_sample[scans.owner] * (scans.ap.max(initial=0) + 1) + scans.ap
    own_angles = np.where(scans.values[:, AOA_VAR] > 0, np.nan, scans.values[:, AOA])
    if not (carry := _carry_over(series, own_angles)):
        return 0.0
    carry = min(max(carry - _carry_over(series, scans.values[:, RSSI]), 0.0), MAX_CARRY)
    return STEP_M * carry / (1 - carry)  # the mean age of an exponential average


def _carry_over(series: Index, values: Real) -> float:
    """The correlation of successive values within each series, from their signs about its median; 0 if in doubt."""
    given = np.flatnonzero(~np.isnan(values))
    order = given[np.argsort(series[given], kind="stable")]
    parts = np.split(values[order], np.flatnonzero(np.diff(series[order])) + 1)
    offsets = [wrap_deg(part - part[len(part) // 2]) for part in parts if len(part) >= MIN_SERIES]
    signs = [np.sign(offset - np.median(offset)) for offset in offsets]
    products = np.concatenate([[], *(sign[1:] * sign[:-1] for sign in signs)])
    agreement = products.sum() / max(len(products), 1)
    return float(np.sin(np.pi / 2 * agreement)) if agreement * np.sqrt(len(products)) > 4 else 0.0
