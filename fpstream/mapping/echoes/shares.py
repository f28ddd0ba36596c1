"""Completes each path's share of the power by SLR, and lays the echoes out for the map."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from msgspec.structs import astuple

from fpstream.mapping.echoes.explanation import LEAST_DIFFUSE, LEAST_POWER
from fpstream.mapping.echoes.optics import Optics
from fpstream.mapping.slr import Sheet
from fpstream.mapping.slr_tuning import SlrTuning
from fpstream.model.numeric import Index, Mask, Real
from fpstream.radiomap.echoes import Antenna, Echoes, Image
from fpstream.radiomap.map import RadioMap

TUNING = SlrTuning(rank=8, eta=30.0, lam=5.0)
KEEP = 0.2


class EchoFit(NamedTuple):
    """One array's paths, and what P places showed of them."""

    optics: Optics
    elements: Real
    floor: int
    xy: Real  # (P, 2)
    weight: Real
    fold: Index  # of the survey's validation
    shares: Real  # (P, paths + 1) the last is the diffuse one

    def take(self, chosen: Mask) -> "EchoFit":
        return self._replace(
            xy=self.xy[chosen], weight=self.weight[chosen], fold=self.fold[chosen], shares=self.shares[chosen]
        )


def echoes_of(radio_map: RadioMap, fits: Mapping[int, EchoFit]) -> Echoes:
    echoes, floors = Echoes.none(len(radio_map.header.ap_ids)), radio_map.header.grid.floors
    elements, images, shares = [echoes.elements], [echoes.images], [echoes.shares]
    for ap, fit in fits.items():
        if not len(fit.xy) or fit.floor not in floors or floors.index(fit.floor) not in radio_map.floor_indices(ap):
            continue
        its_images, floor_index = _images(fit.optics), floors.index(fit.floor)
        antenna = Antenna(
            floor_index,
            sum(map(len, elements)),
            len(fit.elements),
            sum(map(len, images)),
            len(its_images),
            sum(map(len, shares)),
        )
        echoes.antennas[ap] = astuple(antenna)
        elements.append(fit.elements.astype(np.float32))
        images.append(its_images)
        shares.append(_completed(radio_map, ap, floor_index, fit).astype(np.float32).ravel())
    joined_images = np.concatenate(images).view(echoes.images.dtype)
    return Echoes(echoes.antennas, np.concatenate(elements), joined_images, np.concatenate(shares))


def _images(optics: Optics) -> Image:
    origin, axes = optics.images()
    images = Image.zeros(len(origin))
    images["origin"] = origin + optics.pose.numbers[:3]
    images["axes"] = axes
    return images


def _completed(radio_map: RadioMap, ap: int, floor_index: int, fit: EchoFit) -> Real:
    """(cells, paths + 1). SLR works on amplitudes, which are more even than powers."""
    grid, window = radio_map.header.grid, radio_map.window(floor_index, ap)
    cells = (grid.cells(fit.xy) - (window.i, window.j)).clip(0, np.subtract(window.shape, 1))
    amplitudes = np.sqrt(fit.shares)
    mean, spread = amplitudes.mean(axis=0), amplitudes.std(axis=0) + LEAST_POWER
    sheets = [Sheet(window.shape, cells, values, fit.weight) for values in ((amplitudes - mean) / spread).T]
    completed = np.stack(TUNING.complete(sheets), axis=-1).reshape(window.size, -1)
    shares: Real = np.maximum(mean + spread * completed, 0) ** 2 + KEEP * spread**2
    shares[:, :-1] = shares[:, :-1] * fit.optics.is_possible(grid.nodes(window).reshape(-1, 2)) + LEAST_POWER
    shares[:, -1] += LEAST_DIFFUSE
    return shares
