"""An array among flat reflectors. Each echo arrives as if the device stood at its mirror image."""

from typing import NamedTuple

import numpy as np

from fpstream.model.geometry import Pose, direction_of, unit
from fpstream.model.numeric import Index, Mask, Real

_LEFT = np.array([0.0, 1.0, 0.0])


class Mirrors(NamedTuple):
    """K planes, each by its nearest point to the AP. A wall has an elevation of 0, and the floor one of −90°."""

    azimuth_deg: Real
    elevation_deg: Real
    distance_m: Real

    @classmethod
    def none(cls) -> "Mirrors":
        return cls(np.empty(0), np.empty(0), np.empty(0))

    @classmethod
    def floor(cls, below_m: float) -> "Mirrors":
        return cls(np.zeros(1), np.full(1, -90.0), np.full(1, below_m))

    @property
    def is_floor(self) -> Mask:
        return np.asarray(self.elevation_deg < 0)

    @property
    def size(self) -> int:
        return len(self.distance_m)

    @property
    def normals(self) -> Real:
        return direction_of(self.azimuth_deg, self.elevation_deg)

    def take(self, chosen: list[int]) -> "Mirrors":
        return Mirrors(*np.array(self)[:, chosen])

    def joined(self, others: "Mirrors") -> "Mirrors":
        return Mirrors(*np.hstack([self, others]))


class Images(NamedTuple):
    """The AP as each of K paths shows it. A device at p, from the real AP, lies along (p − origin) @ axes."""

    origin: Real  # (K, 3) from the real AP
    axes: Real  # (K, 3, 3)


class Optics(NamedTuple):
    """Path 0 is the direct one, and path k is that of mirror k − 1."""

    pose: Pose
    is_mirrored: bool = False  # the AP's own angles run clockwise
    mirrors: Mirrors = Mirrors.none()

    def images(self) -> Images:
        normals = np.vstack([np.zeros(3), self.mirrors.normals])
        axes = self.pose.axes
        if self.is_mirrored:
            axes = axes @ _reflections(_LEFT if self.pose.axis is None else self.pose.axis)
        return Images(2 * np.append(0, self.mirrors.distance_m)[:, None] * normals, _reflections(normals) @ axes)

    def directions(self, xy: Real) -> Real:
        """(N, paths, 3) in the AP's frame, towards devices at xy (N, 2)."""
        images = self.images()
        return unit((self.pose.offsets(xy) - images.origin[:, None]) @ images.axes).swapaxes(0, 1)

    def is_possible(self, xy: Real) -> Mask:
        """(N, paths) false where the device is behind the mirror."""
        is_before = self.pose.offsets(xy) @ self.mirrors.normals.T < self.mirrors.distance_m
        return np.column_stack([np.ones(len(xy), bool), is_before])


class EchoFit(NamedTuple):
    """One array's paths, and what P places showed of them."""

    optics: Optics
    elements: Real
    floor: int
    xy: Real  # (P, 2)
    weight: Real
    fold: Index  # of the survey's validation
    shares: Real  # (P, paths + 1) of the power; the last is the diffuse one

    def without_fold(self, fold: int) -> "EchoFit":
        kept = self.fold != fold
        return self._replace(xy=self.xy[kept], weight=self.weight[kept], fold=self.fold[kept], shares=self.shares[kept])


def _reflections(normals: Real) -> Real:
    """I − 2 n nᵀ"""
    reflections: Real = np.eye(3) - 2 * normals[..., :, None] * normals[..., None, :]
    return reflections
