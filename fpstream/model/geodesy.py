"""From the site frame to latitude and longitude on the WGS 84 ellipsoid, and back."""

import numpy as np

from fpstream.model.maths import wrap_deg
from fpstream.model.numeric import Real
from fpstream.model.site import Origin

NEWTON_STEPS = 4  # each gains a factor of about the earth's radius over the distance
EQUATOR_M = 6378137.0
FLATTENING = 1 / 298.257223563
POLE_M = EQUATOR_M * (1 - FLATTENING)
ECCENTRICITY2 = FLATTENING * (2 - FLATTENING)


def latitude_longitude(origin: Origin, xy: Real) -> Real:
    """(N, 2) degrees, of points xy (N, 2) on the plane that touches the ellipsoid at the origin."""
    local = (xy @ (1, 1j)) * np.exp(1j * np.radians(origin.rotation_deg))
    east_m, north_m = local.real, local.imag

    # Earth-centred coordinates, with the first axis through the origin's meridian.
    sine, cosine = np.sin(np.radians(origin.latitude)), np.cos(np.radians(origin.latitude))
    normal_m = EQUATOR_M / np.sqrt(1 - ECCENTRICITY2 * sine**2)
    outward_m = normal_m * cosine - north_m * sine
    polar_m = normal_m * (1 - ECCENTRICITY2) * sine + north_m * cosine
    from_axis_m = np.hypot(outward_m, east_m)

    # Bowring's formula, which is exact to well under a millimetre this close to the surface.
    reduced = np.arctan2(polar_m * EQUATOR_M, from_axis_m * POLE_M)
    latitude = np.arctan2(
        polar_m + ECCENTRICITY2 / (1 - ECCENTRICITY2) * POLE_M * np.sin(reduced) ** 3,
        from_axis_m - ECCENTRICITY2 * EQUATOR_M * np.cos(reduced) ** 3,
    )
    longitude_deg = wrap_deg(origin.longitude + np.degrees(np.arctan2(east_m, outward_m)))
    return np.column_stack([np.degrees(latitude), longitude_deg])


def site_xy(origin: Origin, degrees: Real) -> Real:
    """The reverse, by Newton's method with the slopes at the origin."""
    at_zero, *moved = latitude_longitude(origin, np.array([[0.0, 0.0], [1.0, 0.0], [0.0, 1.0]]))
    metres_a_degree, xy = np.linalg.inv(wrap_deg(np.array(moved) - at_zero)), np.zeros_like(degrees)
    for _ in range(NEWTON_STEPS):
        xy = xy + wrap_deg(degrees - latitude_longitude(origin, xy)) @ metres_a_degree
    return xy
