"""What the APs' positions alone say of a site."""

import numpy as np
import scipy

from fpstream.model.places import FOLDS
from fpstream.model.site import Site

ROW_SPACINGS = 0.2  # APs that scatter less than this about a line are in a row


def ap_spacing_m(site: Site) -> float | None:
    """The usual distance from an AP to its nearest neighbour on the same floor."""
    gaps_m = []
    for floor in {ap.floor for ap in site.aps}:
        mounts = list({ap.position[:2] for ap in site.aps if ap.position and ap.floor == floor})
        if len(mounts) > 1:
            gaps_m += scipy.spatial.KDTree(mounts).query(mounts, [2])[0].ravel().tolist()
    return float(np.median(gaps_m)) if gaps_m else None


def is_known_by_its_aps(site: Site, places: int) -> bool:
    """Whether nothing else shows where the site is: it has no bounds, and hardly a survey."""
    return not site.bounds and places < FOLDS and any(ap.position for ap in site.aps)


def is_open_ended(site: Site, places: int) -> bool:
    """Whether even the APs enclose nothing, since there is one alone or they stand in a row."""
    if not is_known_by_its_aps(site, places):
        return False
    mounts = np.array([ap.position[:2] for ap in site.aps if ap.position])
    across_m2 = np.linalg.eigvalsh(np.cov(mounts.T, bias=True))[0]
    return bool(across_m2 < (ROW_SPACINGS * (ap_spacing_m(site) or 1.0)) ** 2)
