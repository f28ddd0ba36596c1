"""Completes each path's share of the power by SLR, and lays the echoes out for the map."""

from collections.abc import Mapping

import numpy as np
from msgspec.structs import astuple

from fpstream.mapping.echoes.angles import add_echo_angles
from fpstream.mapping.echoes.explanation import LEAST_POWER
from fpstream.mapping.echoes.optics import EchoFit, Optics
from fpstream.mapping.slr import Sheet
from fpstream.mapping.slr_tuning import SlrTuning
from fpstream.model.numeric import Real, Records
from fpstream.radiomap.echoes import Antenna, Echoes, Image
from fpstream.radiomap.grid import Grid, Window
from fpstream.radiomap.map import RadioMap

TUNING = SlrTuning(rank=8, eta=30.0, lam=5.0)  # shadows have sharp edges, so it follows the places closely
DRIFT_DIFFUSE = 3e-4  # at each element, on top of what was seen: no calibration lasts better
UNEXPLAINED = 0.2  # of an amplitude's variance over the floor, which no path is ever expected to fall below


def with_echoes(radio_map: RadioMap, fits: Mapping[int, EchoFit]) -> RadioMap:
    """The map's angles are changed in place."""
    none, grid = Echoes.none(len(radio_map.header.ap_ids)), radio_map.header.grid
    antennas, elements, images, shares = none.antennas, [none.elements], [none.images], [none.shares]
    for ap, fit in fits.items():
        floor_index = grid.floors.index(fit.floor) if fit.floor in grid.floors else -1
        if not len(fit.xy) or floor_index not in radio_map.floor_indices(ap):
            continue
        its_images, its_shares = images_of(fit.optics), _completed(grid, radio_map.window(floor_index, ap), fit)
        add_echo_angles(radio_map, ap, fit, its_shares[..., :-1])
        antenna = Antenna(
            floor_index=floor_index,
            first_element=sum(map(len, elements)),
            elements=len(fit.elements),
            first_image=sum(map(len, images)),
            images=len(its_images),
            first_share=sum(map(len, shares)),
        )
        antennas[ap] = astuple(antenna)
        elements.append(fit.elements.astype(np.float32))
        images.append(its_images)
        shares.append(its_shares.astype(np.float32).ravel())
    echoes = Echoes(
        antennas, np.concatenate(elements), np.concatenate(images).view(none.images.dtype), np.concatenate(shares)
    )
    return RadioMap(radio_map.header, radio_map.cells, echoes)


def images_of(optics: Optics) -> Records:
    origin, axes = optics.images()
    images = Image.zeros(len(origin))
    images["origin"] = origin + optics.pose.numbers[:3]
    images["axes"] = axes
    return images


def _completed(grid: Grid, window: Window, fit: EchoFit) -> Real:
    """(ni, nj, paths + 1). SLR works on amplitudes, which are more even than powers."""
    cells = (grid.cells(fit.xy) - (window.i, window.j)).clip(0, np.subtract(window.shape, 1))
    amplitudes = np.sqrt(fit.shares)
    mean, spread = amplitudes.mean(axis=0), amplitudes.std(axis=0) + LEAST_POWER
    sheets = [Sheet(window.shape, cells, values, fit.weight) for values in ((amplitudes - mean) / spread).T]
    completed = mean + spread * np.stack(TUNING.complete(sheets), axis=-1)
    shares: Real = np.maximum(completed, 0) ** 2 + UNEXPLAINED * spread**2
    is_possible = fit.optics.is_possible(grid.nodes(window).reshape(-1, 2)).reshape(*window.shape, -1)
    shares[..., :-1] = shares[..., :-1] * is_possible + LEAST_POWER
    shares[..., -1] += DRIFT_DIFFUSE
    return shares
