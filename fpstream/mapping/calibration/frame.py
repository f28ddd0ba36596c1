"""Traffic cannot show a shift, a turn or a scale of the whole site, so the least bias would lead a fit off by those."""

from collections import defaultdict
from typing import NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from fpstream.kinds.angle.bearing import LearnedAngle
from fpstream.mapping.echoes.optics import EchoFit, Mirrors
from fpstream.mapping.knowledge import Knowledge, Known
from fpstream.model.geometry import Pose
from fpstream.model.numeric import Real
from fpstream.model.site import Site

LEAST_SIZE_M2 = 1.0  # APs nearer together than this fix no turn and no scale


class Similarity(NamedTuple):
    """Of points as complex numbers: z → factor · z + shift."""

    factor: complex
    shift: complex

    @classmethod
    def between(cls, fitted_xy: Real, taped_xy: Real, weight: Real) -> Self:
        """That which best takes the APs back to where they were taped."""
        fitted, taped, share = fitted_xy @ (1, 1j), taped_xy @ (1, 1j), weight / weight.sum()
        about_middle = fitted - share @ fitted
        size_m2 = share @ np.abs(about_middle) ** 2
        factor = share @ (taped * about_middle.conj()) / size_m2 if size_m2 > LEAST_SIZE_M2 else 1.0
        return cls(complex(factor), complex(share @ (taped - factor * fitted)))

    @property
    def turn_deg(self) -> float:
        return float(np.angle(self.factor, deg=True))

    def of_points(self, xy: Real) -> Real:
        moved = self.factor * (xy @ (1, 1j)) + self.shift
        return np.column_stack([moved.real, moved.imag])

    def of_pose(self, pose: Pose) -> Pose:
        moved = self.factor * complex(pose.x, pose.y) + self.shift
        return pose._replace(x=moved.real, y=moved.imag).turned(self.turn_deg)

    def of_echoes(self, echoes: EchoFit) -> EchoFit:
        optics, mirrors = echoes.optics, echoes.optics.mirrors
        scale = np.where(mirrors.elevation_deg == 0, abs(self.factor), 1)
        mirrors = Mirrors(mirrors.azimuth_deg + self.turn_deg, mirrors.elevation_deg, scale * mirrors.distance_m)
        optics = optics._replace(pose=self.of_pose(optics.pose), mirrors=mirrors)
        return echoes._replace(optics=optics, xy=self.of_points(echoes.xy))

    def of_known(self, known: Known) -> Known:
        angles = {
            name: learned._replace(bearing=learned.bearing._replace(pose=self.of_pose(learned.bearing.pose)))
            for name, learned in known.by_kind.items()
            if isinstance(learned, LearnedAngle)
        }
        return replace(known, by_kind=known.by_kind | angles, echoes=known.echoes and self.of_echoes(known.echoes))


def in_the_taped_frame(site: Site, knowledge: Knowledge) -> dict[int, Known]:
    """No direct path ties one floor to another, so each has its own."""
    by_floor: dict[int, dict[int, Known]] = defaultdict(dict)
    for ap, known in knowledge.items():
        by_floor[known.echoes.floor if known.echoes else site.aps[ap].floor][ap] = known
    return {ap: known for its in by_floor.values() for ap, known in _on_one_floor(its).items()}


def _on_one_floor(knowledge: Knowledge) -> dict[int, Known]:
    """Each AP counts by how firm its prior is."""
    priors = [(known.bearing.pose, known.prior) for known in knowledge.values() if known.bearing and known.prior]
    if not priors:
        return dict(knowledge)
    back = Similarity.between(
        fitted_xy=np.array([(pose.x, pose.y) for pose, _ in priors]),
        taped_xy=np.array([prior.mean[:2] for _, prior in priors]),
        weight=np.array([prior.spread[0] ** -2 for _, prior in priors]),
    )
    return {ap: back.of_known(known) for ap, known in knowledge.items()}
