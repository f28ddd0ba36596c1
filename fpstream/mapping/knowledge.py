"""What calibration has found of each AP, which a map is then built on."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from fpstream.kinds import AOA, RSSI
from fpstream.kinds.angle.bearing import Bearing
from fpstream.mapping.delays.fit import DelayFit
from fpstream.mapping.echoes.adjustment import PosePrior
from fpstream.mapping.echoes.optics import EchoFit
from fpstream.model.numeric import Complex
from fpstream.model.site import AccessPoint, Site


class Known(Struct, frozen=True):
    by_kind: dict[str, Any] = {}  # a LearnedAngle, a LearnedLevel or an Anchor
    gains: Complex | None = None  # that undo its elements' errors, on top of those that the config has
    prior: PosePrior | None = None  # that its pose was fitted under
    bend_m: float = 0.0  # how far that fit may have left all the traffic off
    echoes: EchoFit | None = None
    delays: DelayFit | None = None
    traffic: int = 0  # readings

    @property
    def bearing(self) -> Bearing | None:
        return self.by_kind[AOA.name].bearing if AOA.name in self.by_kind else None


Knowledge = Mapping[int, Known]  # by AP
NOTHING: Knowledge = {}


def gains_of(knowledge: Knowledge) -> dict[int, Complex]:
    return {ap: known.gains for ap, known in knowledge.items() if known.gains is not None}


def as_mounted(site: Site, knowledge: Knowledge) -> Site:
    """With the APs where they were found to be. One that only the survey places is left to be a fingerprint."""

    def mounted(ap: AccessPoint, known: Known) -> AccessPoint:
        level = known.by_kind.get(RSSI.name)
        found = known.bearing.pose if known.bearing else level and level.path_loss
        if not found or not (ap.position or level):
            return ap
        floor = ap.floor if ap.position or not level else level.path_loss.floor
        return replace(ap, position=(found.x, found.y, found.height_m + site.device_height_m), floor=floor)

    return replace(site, aps=tuple(mounted(ap, knowledge.get(n, Known())) for n, ap in enumerate(site.aps)))


def without_fold(knowledge: Knowledge, fold: int) -> Knowledge:
    """Without the powers of the paths at the places that are held out. The few other numbers hardly fit them."""
    return {
        ap: replace(
            known,
            echoes=known.echoes and known.echoes.without_fold(fold),
            delays=known.delays and known.delays.without_fold(fold),
        )
        for ap, known in knowledge.items()
    }
