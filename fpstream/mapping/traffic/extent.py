"""How far past its APs a site with no bounds reaches: an exponential tail on each side of the box around them.

These four numbers are all that traffic says of where devices are. More would let a map confirm its own errors.
"""

from typing import NamedTuple, Self

import numpy as np

from fpstream.model.numeric import Real
from fpstream.model.site import Site
from fpstream.radiomap.map import RadioMap

FIRST_TAIL_M = 0.5  # APs hang on the walls, or near them
LEAST_TAIL_M = 0.3
ROUNDS = 8
LEAST_CHANCE = 0.002  # beside 1 among the APs: nowhere is ruled out


class Extent(NamedTuple):
    box: Real  # (2, 2) the low corner, and the high one
    tails_m: Real  # (2, 2) likewise

    @classmethod
    def around(cls, site: Site) -> Self:
        mounts = np.array([ap.position[:2] for ap in site.aps if ap.position])
        return cls(np.array([mounts.min(axis=0), mounts.max(axis=0)]), np.full((2, 2), FIRST_TAIL_M))

    def fitted(self, xy: Real, weight: Real) -> "Extent":
        """Along an axis, the density is exp(−d / λ) / Z with Z = width + λ + λ′. So the likeliest λ² is Z E[d]."""
        outside_m, tails_m = np.average(self._outside_m(xy), axis=0, weights=weight), self.tails_m
        for _ in range(ROUNDS):
            tails_m = np.sqrt(outside_m * (self.box[1] - self.box[0] + tails_m.sum(axis=0))).clip(LEAST_TAIL_M)
        return self._replace(tails_m=tails_m)

    def applied(self, radio_map: RadioMap) -> RadioMap:
        grid, cells = radio_map.header.grid, radio_map.cells
        log_chance = -(self._outside_m(grid.nodes(grid.whole)) / self.tails_m).sum(axis=(-2, -1))
        log_prior = cells.log_prior + np.log(np.maximum(np.exp(log_chance) + LEAST_CHANCE, cells.support))
        return radio_map.with_cells(log_prior=log_prior.astype(np.float32))

    def _outside_m(self, xy: Real) -> Real:
        """(..., 2, 2)"""
        return np.asarray(np.stack([self.box[0] - xy, xy - self.box[1]], axis=-2).clip(0))
