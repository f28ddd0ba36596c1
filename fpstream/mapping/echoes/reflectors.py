"""The stretches of an AP's mirrors that echoes really came from, for people to look at."""

import numpy as np

from fpstream.kinds.kind import Reflector
from fpstream.mapping.echoes.optics import EchoFit

STRONG_SHARE = 0.04  # of a place's power
MIN_PLACES, MIN_SHARE_OF_PLACES = 8, 0.15  # a mirror with fewer may only stand in for a path of several bounces
ENDS = 0.03, 0.97


def reflectors_of(fit: EchoFit) -> tuple[Reflector, ...]:
    pose, mirrors, found = fit.optics.pose, fit.optics.mirrors, []
    offsets, is_possible = pose.offsets(fit.xy)[:, :2], fit.optics.is_possible(fit.xy)
    for k in np.flatnonzero(mirrors.elevation_deg == 0).tolist():
        is_seen = (fit.shares[:, 1 + k] > STRONG_SHARE) & is_possible[:, 1 + k]
        if is_seen.sum() < max(MIN_PLACES, MIN_SHARE_OF_PLACES * len(is_seen)):
            continue
        normal, distance_m = mirrors.normals[k, :2], mirrors.distance_m[k]
        along = np.array([-normal[1], normal[0]])
        # A ray bounces where the line from the AP to the device's image crosses the mirror.
        bounces_m = offsets[is_seen] @ along * distance_m / (2 * distance_m - offsets[is_seen] @ normal)
        ends = (pose.x, pose.y) + distance_m * normal + np.outer(np.quantile(bounces_m, ENDS), along)
        (x0, y0), (x1, y1) = ends.round(2).tolist()
        found.append(Reflector((x0, y0), (x1, y1)))
    return tuple(found)
