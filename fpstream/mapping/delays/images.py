"""Where a device seems to be after any number of reflections, and the paths that were measured of it."""

from typing import NamedTuple, Self

import numpy as np

from fpstream.kinds import DELAYS
from fpstream.kinds.delays import FIRST_COSINE, LATER, PER_PATH
from fpstream.model.numeric import Index, Mask, Real
from fpstream.model.observations import Scans


class Images(NamedTuple):
    """K rigid motions. A device at the offset p from the AP seems to be at turn p + shift. The first is itself."""

    turn: Real  # (K, 3, 3)
    shift: Real  # (K, 3)

    @classmethod
    def of_mirrors(cls, normals: Real, distance_m: Real) -> Self:
        return cls(np.eye(3) - 2 * normals[:, :, None] * normals[:, None], 2 * distance_m[:, None] * normals)

    @property
    def size(self) -> int:
        return len(self.shift)

    def take(self, chosen: Index | Mask) -> "Images":
        return Images(self.turn[chosen], self.shift[chosen])

    def joined(self, *others: "Images") -> "Images":
        return Images._make(map(np.concatenate, zip(self, *others, strict=True)))

    def in_pairs(self) -> "Images":
        """Each after each."""
        turn = self.turn[:, None] @ self.turn
        shift = np.einsum("iab,jb->ija", self.turn, self.shift) + self.shift[:, None]
        return Images(turn.reshape(-1, 3, 3), shift.reshape(-1, 3))

    def seen(self, offsets: Real) -> Real:
        """(N, K, 3) of devices at offsets (N, 3)."""
        return np.asarray((offsets @ self.turn.reshape(-1, 3).T).reshape(len(offsets), -1, 3) + self.shift)


class Arrivals(NamedTuple):
    """One AP's paths in N readings, with room for J in each."""

    is_found: Mask  # (N, J)
    later_m: Real
    length_m2: Real  # its variance
    cosines: Real  # (N, J, D)
    cosine2: Real  # (N, J) their variance
    period_m: Real  # (N,)

    @classmethod
    def of(cls, scans: Scans, dimensions: int) -> Self:
        """Each of the scans has the delays of that AP, and of no other."""
        scans = scans.keep(scans.kind == DELAYS.number)
        sector = scans.observations["sector"]
        value, variance = np.zeros((len(scans), sector.max() + 1)), np.zeros((len(scans), sector.max() + 1))
        value[scans.owner, sector], variance[scans.owner, sector] = scans.value, scans.observations["variance"]
        values, variances = (table[:, 1:].reshape(len(scans), -1, PER_PATH) for table in (value, variance))
        is_found = variances[..., LATER] > 0
        variances[~is_found] = 1.0
        cosines = values[..., FIRST_COSINE : FIRST_COSINE + dimensions]
        return cls(
            is_found, values[..., LATER], variances[..., LATER], cosines, variances[..., FIRST_COSINE], value[:, 0]
        )
