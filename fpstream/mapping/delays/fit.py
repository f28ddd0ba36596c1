"""What has been learned of one AP's images, and how the map holds it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fpstream.mapping.delays.learning import presence_at
from fpstream.model.numeric import Index, Real, Records
from fpstream.radiomap.echoes import Echoes, EchoesOfAp
from fpstream.radiomap.map import RadioMap


class DelayFit(NamedTuple):
    images: Records  # of Image, whose axes give the cosines along the array's principal ones
    elements: Real
    floor: int
    xy: Real  # (P, 2)
    fold: Index
    seen: Real  # (P, images) how often each place saw each

    def without_fold(self, fold: int) -> "DelayFit":
        kept = self.fold != fold
        return self._replace(xy=self.xy[kept], fold=self.fold[kept], seen=self.seen[kept])


def with_delay_images(radio_map: RadioMap, fits: Mapping[int, DelayFit]) -> RadioMap:
    grid, parts = radio_map.header.grid, {}
    for ap, fit in fits.items():
        floor_index = grid.floors.index(fit.floor) if fit.floor in grid.floors else -1
        if len(fit.xy) > 1 and floor_index in radio_map.floor_indices(ap):
            presence = presence_at(grid.nodes(radio_map.window(floor_index, ap)).reshape(-1, 2), fit.xy, fit.seen)
            parts[ap] = EchoesOfAp(
                floor_index, fit.elements, fit.images, np.column_stack([presence, np.ones(len(presence))])
            )
    return replace(radio_map, delays=Echoes.of(len(radio_map.header.ap_ids), parts))
