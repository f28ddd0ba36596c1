"""Completes each path's share of the power by SLR, and lays the echoes out for the map."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fpstream.mapping.echoes.angles import add_echo_angles
from fpstream.mapping.echoes.explanation import LEAST_POWER
from fpstream.mapping.echoes.optics import EchoFit, Optics
from fpstream.mapping.slr import Sheet
from fpstream.mapping.slr_tuning import SlrTuning
from fpstream.model.numeric import Real, Records
from fpstream.radiomap.echoes import Echoes, EchoesOfAp, Image
from fpstream.radiomap.grid import Grid, Window
from fpstream.radiomap.map import RadioMap

TUNING = SlrTuning(rank=8, eta=30.0, lam=5.0)  # shadows have sharp edges, so it follows the places closely
DRIFT_DIFFUSE = 3e-4  # at each element, on top of what was seen: no calibration lasts better
UNEXPLAINED = 0.2  # of an amplitude's variance over the floor, which no path is ever expected to fall below


def with_echoes(radio_map: RadioMap, fits: Mapping[int, EchoFit]) -> RadioMap:
    """The map's angles are changed in place."""
    grid, parts = radio_map.header.grid, {}
    for ap, fit in fits.items():
        floor_index = grid.floors.index(fit.floor) if fit.floor in grid.floors else -1
        if len(fit.xy) and floor_index in radio_map.floor_indices(ap):
            shares = _completed(grid, radio_map.window(floor_index, ap), fit)
            add_echo_angles(radio_map, ap, fit, shares[..., :-1])
            parts[ap] = EchoesOfAp(floor_index, fit.elements, images_of(fit.optics), shares)
    return replace(radio_map, echoes=Echoes.of(len(radio_map.header.ap_ids), parts))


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
