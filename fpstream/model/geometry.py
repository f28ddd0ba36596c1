"""What an AP would measure of a device in free space."""

from typing import NamedTuple

import numpy as np

from fpstream.model.antenna import line_axis
from fpstream.model.numeric import Real
from fpstream.model.site import AccessPoint, Origin

MIN_RANGE_M = 0.5  # path loss has no meaning in the near field


def wrap_deg(angle_deg: Real) -> Real:
    """Into [-180, 180)."""
    return angle_deg - 360.0 * np.floor((angle_deg + 180.0) / 360.0)


class Pose(NamedTuple):
    """An AP's place and attitude. `height_m` is measured from the devices' plane."""

    x: float
    y: float
    height_m: float
    heading_deg: float
    tilt_deg: float = 0.0
    roll_deg: float = 0.0
    axis: Real | None = None  # of a line array, in the AP's frame

    @classmethod
    def of(cls, ap: AccessPoint, device_height_m: float) -> "Pose":
        """An unknown position or heading reads as zero, with the AP at a usual ceiling height."""
        x, y, z = ap.position or (0.0, 0.0, device_height_m + 1.5)
        return cls(x, y, z - device_height_m, ap.heading_deg or 0.0, ap.tilt_deg, ap.roll_deg, line_axis(ap.array))

    def offsets(self, xy: Real) -> Real:
        """(..., 3) from the AP to the devices, in the site frame."""
        return np.stack([xy[..., 0] - self.x, xy[..., 1] - self.y, np.full(xy.shape[:-1], -self.height_m)], axis=-1)

    def angles_deg(self, xy: Real) -> tuple[Real, Real]:
        """The `aoa` and `elevation` of devices at xy (..., 2). A line array's elevation is not observable."""
        return self.angles_of_deg(self.offsets(xy))

    def angles_of_deg(self, offsets: Real) -> tuple[Real, Real]:
        local = offsets @ _rotation(self.heading_deg, self.tilt_deg, self.roll_deg)
        local /= np.maximum(np.sqrt(np.einsum("...k,...k->...", local, local)), 1e-9)[..., None]
        elevation = np.degrees(np.arcsin(np.clip(local[..., 2], -1, 1)))
        if self.axis is None:
            return np.degrees(np.arctan2(local[..., 1], local[..., 0])), elevation
        return np.degrees(np.arcsin(np.clip(local @ self.axis, -1, 1))), elevation


def _rotation(heading_deg: float, tilt_deg: float, roll_deg: float) -> Real:
    """Columns are the AP's axes in the site frame."""
    turns = np.radians([heading_deg, tilt_deg, roll_deg])
    (ch, ct, cr), (sh, st, sr) = np.cos(turns).tolist(), np.sin(turns).tolist()
    return np.array(
        [
            [ch * ct, ch * st * sr - sh * cr, ch * st * cr + sh * sr],
            [sh * ct, sh * st * sr + ch * cr, sh * st * cr - ch * sr],
            [-st, ct * sr, ct * cr],
        ]
    )


def range_db(squared_range_m2: Real) -> Real:
    """10 log10 of the range in metres: path loss is this times the exponent."""
    return 5 * np.log10(np.maximum(squared_range_m2, MIN_RANGE_M**2))


def latitude_longitude(origin: Origin, xy: Real) -> Real:
    """(N, 2) degrees, on the plane that touches the ellipsoid at the origin."""
    flattening, latitude = 1 / 298.257223563, np.radians(origin.latitude)
    eccentricity2 = flattening * (2 - flattening)
    squash = 1 - eccentricity2 * np.sin(latitude) ** 2
    across_m = 6378137.0 / np.sqrt(squash)
    east_north = (xy @ (1, 1j)) * np.exp(1j * np.radians(origin.rotation_deg))
    north_deg = np.degrees(east_north.imag / (across_m * (1 - eccentricity2) / squash))
    east_deg = np.degrees(east_north.real / (across_m * np.cos(latitude)))
    return np.column_stack([origin.latitude + north_deg, wrap_deg(origin.longitude + east_deg)])
