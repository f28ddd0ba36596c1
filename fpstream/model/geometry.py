"""Where a device lies as an AP sees it."""

from typing import NamedTuple

import numpy as np

from fpstream.model.antenna import line_axis
from fpstream.model.numeric import Real
from fpstream.model.site import AccessPoint

POSE_TERMS = 6
NUDGE = 1e-4  # metres or degrees, by which a pose is changed to find a derivative
HEIGHT_SPREAD_M = 0.2  # devices are not all carried at the height that they are said to be
USUAL_HEIGHT_M = 1.5  # of an AP above the devices, where its position is unknown: a low ceiling
_NO_DISTANCE_M = 1e-9  # a device at the AP itself has no direction, and must not divide by zero


class Angles(NamedTuple):
    aoa_deg: Real
    elevation_deg: Real  # which a line array cannot observe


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
        """An unknown position or heading reads as zero."""
        x, y, z = ap.position or (0.0, 0.0, device_height_m + USUAL_HEIGHT_M)
        return cls(x, y, z - device_height_m, ap.heading_deg or 0.0, ap.tilt_deg, ap.roll_deg, line_axis(ap.array))

    @property
    def is_line(self) -> bool:
        return self.axis is not None

    def turned(self, by_deg: float) -> "Pose":
        return self._replace(heading_deg=self.heading_deg + by_deg)

    def changed(self, by: Real) -> "Pose":
        """By six numbers, in the order of the fields."""
        x, y, height_m, heading_deg, tilt_deg, roll_deg = (self.numbers + by).tolist()
        return Pose(x, y, height_m, heading_deg, tilt_deg, roll_deg, self.axis)

    @property
    def numbers(self) -> Real:
        return np.array([self.x, self.y, self.height_m, self.heading_deg, self.tilt_deg, self.roll_deg])

    @property
    def axes(self) -> Real:
        """(3, 3) whose columns are the AP's axes in the site frame."""
        return _rotation(self.heading_deg, self.tilt_deg, self.roll_deg)

    def offsets(self, xy: Real) -> Real:
        """(..., 3) from the AP to devices at xy (..., 2), in the site frame. They may also be `raised`."""
        offsets: Real = (xy if xy.shape[-1] == 3 else raised(xy, 0.0)) - (self.x, self.y, self.height_m)
        return offsets

    def angles(self, xy: Real) -> Angles:
        """Of devices at xy (..., 2), as docs/protocol.md defines them."""
        return self.angles_of(unit(self.offsets(xy) @ self.axes))

    def angles_of(self, local: Real) -> Angles:
        """Of directions (..., 3) in the AP's frame."""
        elevation = np.arcsin(np.clip(local[..., 2], -1, 1))
        if self.axis is None:
            aoa = np.arctan2(local[..., 1], local[..., 0])
        else:
            aoa = np.arcsin(np.clip(local @ self.axis, -1, 1))
        return Angles(np.degrees(aoa), np.degrees(elevation))


def raised(xy: Real, rise_m: Real | float) -> Real:
    """(..., 3) points that lie so far above the devices' plane."""
    points = np.empty((*xy.shape[:-1], 3))
    points[..., :2], points[..., 2] = xy, rise_m
    return points


def unit(vectors: Real) -> Real:
    """(..., 3) of length 1."""
    length = np.sqrt(np.einsum("...k,...k->...", vectors, vectors))
    directions: Real = vectors / np.maximum(length, _NO_DISTANCE_M)[..., None]
    return directions


def direction_of(azimuth_deg: Real, elevation_deg: Real) -> Real:
    """(..., 3) unit vectors."""
    azimuth, elevation = np.radians(azimuth_deg), np.radians(elevation_deg)
    return np.stack(
        [np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth), np.sin(elevation)], axis=-1
    )


def _rotation(heading_deg: float, tilt_deg: float, roll_deg: float) -> Real:
    """Rz(heading) Ry(tilt) Rx(roll)"""
    turns = np.radians([heading_deg, tilt_deg, roll_deg])
    ch, ct, cr = np.cos(turns).tolist()
    sh, st, sr = np.sin(turns).tolist()
    return np.array(
        [
            [ch * ct, ch * st * sr - sh * cr, ch * st * cr + sh * sr],
            [sh * ct, sh * st * sr + ch * cr, sh * st * cr - ch * sr],
            [-st, ct * sr, ct * cr],
        ]
    )
