"""The fair peer wherever APs have poses: robust triangulation, with one surveyed offset for each AP."""

import numpy as np

from fpstream.model.geometry import Pose
from fpstream.model.maths import wrap_deg
from fpstream.model.site import Site

SCALES_DEG = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0)  # of the Cauchy loss
COARSE_CELLS = 10_000
STENCIL = np.argwhere(np.ones((9, 9))) / 4 - 1


def triangulate(
    site: Site, survey_xy: np.ndarray, survey_deg: np.ndarray, test_deg: np.ndarray, scale_deg: float
) -> np.ndarray:
    """The points (N, 2) of least Cauchy loss over the angles (N, APs), on a grid and then twice more finely."""
    poses = [Pose.of(ap, site.device_height_m) for ap in site.aps]

    def expected_deg(xy: np.ndarray) -> np.ndarray:
        return np.stack([pose.angles(xy).aoa_deg for pose in poses], axis=-1)

    offset_deg = np.nanmedian(wrap_deg(survey_deg - expected_deg(survey_xy)), axis=0)

    def best(points: np.ndarray, at_points_deg: np.ndarray, angles_deg: np.ndarray) -> np.ndarray:
        error = wrap_deg(angles_deg - offset_deg - at_points_deg) / scale_deg
        return points[np.nansum(np.log1p(error**2), axis=-1).argmin()]

    low, high = np.reshape(site.bounds, (2, 2)) if site.bounds else (survey_xy.min(axis=0), survey_xy.max(axis=0))
    step_m = np.sqrt((high - low).prod() / COARSE_CELLS)
    grid = np.stack(np.meshgrid(*map(np.arange, low, high, [step_m] * 2)), axis=-1).reshape(-1, 2)
    on_grid_deg, found = expected_deg(grid), []
    for angles_deg in test_deg:
        xy = best(grid, on_grid_deg, angles_deg)
        for reach_m in (step_m, step_m / 4):
            points = np.clip(xy + reach_m * STENCIL, low, high)
            xy = best(points, expected_deg(points), angles_deg)
        found.append(xy)
    return np.array(found)
