"""Where the survey has not been, the reflectors say which angle an AP is likely to give in place of the direct one."""

import numpy as np

from fpstream.kinds import AOA, ELEVATION
from fpstream.kinds.angle.trend import STRAY_SHARE
from fpstream.kinds.paths import planes
from fpstream.mapping.echoes.optics import EchoFit
from fpstream.model.numeric import Real
from fpstream.radiomap.map import RadioMap

SURVEYED = 0.5  # the support above which the survey's own angles stand
SHARPNESS = 1.5  # a path is the strongest more often than its share of the power says
UNEXPLAINED = 0.08  # of the angles, which come by no known path
ECHO_VARIANCE = 2.0  # times the direct path's


def add_echo_angles(radio_map: RadioMap, ap: int, fit: EchoFit, shares: Real) -> None:
    """`shares` (ni, nj, paths) are those of the AP's window."""
    grid, floor_index = radio_map.header.grid, radio_map.header.grid.floors.index(fit.floor)
    window = radio_map.window(floor_index, ap)
    is_open = radio_map.cells.support[floor_index][window.slices] < SURVEYED
    if not is_open.any():
        return
    chances = shares**SHARPNESS
    chances *= (1 - STRAY_SHARE - UNEXPLAINED) / chances.sum(axis=-1, keepdims=True)
    directions = fit.optics.directions(grid.nodes(window).reshape(-1, 2)).reshape(*shares.shape, 3)
    angles = fit.optics.pose.angles_of(directions)
    for kind, angle_deg in ((AOA, angles.aoa_deg), (ELEVATION, angles.elevation_deg)):
        paths = radio_map.paths(floor_index, ap, kind)
        if not paths.size:
            continue
        paths["weight"][is_open, 0] = chances[is_open, 0]
        variance = ECHO_VARIANCE * paths["variance"][..., 0]
        echoes = [planes(its, variance, grid.cell_m, kind.period) for its in np.moveaxis(angle_deg[..., 1:], -1, 0)]
        if echoes:
            every = np.stack(echoes, axis=-1)
            every["weight"] = chances[..., 1:]
            likeliest = np.argsort(-chances[..., 1:], axis=-1)[..., : paths.shape[-1] - 1]
            paths["weight"][is_open, 1:] = 0
            paths[is_open, 1 : 1 + likeliest.shape[-1]] = np.take_along_axis(every, likeliest, axis=-1)[is_open]
