"""Traffic from one desk or one corner fits any calibration, and would teach a wrong one for the rest of the site."""

import numpy as np

from fpstream.estimators.protocol import Estimates
from fpstream.mapping.mounts import ap_spacing_m
from fpstream.model.matrix import symmetric_of, trace
from fpstream.model.site import Site

LONE_SPACING_M = 4.0  # in place of the distance between neighbouring APs, where there are none
LEAST_SPREAD = 0.2  # of that distance, along the traffic's longest axis
LEAST_DOUBTS = 0.8  # of one scan's own doubt: noise alone scatters them by less
SPOT, LEAST_SPOTS, MOST = 0.1, 12, 0.8  # angles need that many spots of that size to hold that share of the scans
CROWDED = 0.03  # of the scans, in one spot
ENOUGH_OTHERS, ENOUGH_SHARE = 100, 0.1  # that must lie elsewhere, to be more than the crowd's outliers
QUARTILES_APART = 1.35  # standard deviations


def is_huddled(site: Site, estimates: Estimates, *, has_angles: bool) -> bool:
    """Of its scans, at their likeliest places. A crowded spot does not hide enough others."""
    is_found, spacing_m = estimates.rows["found"], ap_spacing_m(site) or LONE_SPACING_M
    if len(xy := estimates.xy[is_found]) < LEAST_SPOTS:
        return True
    _, spot, counts = np.unique(np.floor(xy / (SPOT * spacing_m)), axis=0, return_inverse=True, return_counts=True)
    is_crowded = counts > CROWDED * len(xy)
    if counts[~is_crowded].sum() >= max(ENOUGH_OTHERS, ENOUGH_SHARE * len(xy)):
        xy, counts = xy[~is_crowded[spot.ravel()]], counts[~is_crowded]
    spots = 1 + np.searchsorted(np.sort(counts)[::-1].cumsum(), MOST * len(xy))
    longest = np.linalg.eigh(np.cov(xy.T))[1][:, -1]
    spread_m = np.ptp(np.quantile(xy @ longest, (0.25, 0.75))) / QUARTILES_APART
    doubt_m = np.sqrt(np.median(trace(symmetric_of(estimates.rows["spread"][is_found]))) / 2)
    return bool(
        spread_m < max(LEAST_SPREAD * spacing_m, LEAST_DOUBTS * doubt_m) or (has_angles and spots < LEAST_SPOTS)
    )
