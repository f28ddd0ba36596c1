"""Varied walks through healthy halls."""

import numpy as np

from fpsim import hall
from rig import Rig

WALKS = 20


def alarms_in(seed):
    """Every finding of a minute each of twenty walks. In half of them, one device paces a line across the hall."""
    rng, alarms = np.random.default_rng(seed), []
    site = Rig.surveyed(hall(seed), [120, 60, 40][seed % 3])
    for walk in range(WALKS):
        is_pacing, hz = walk < WALKS / 2, [5, 2, 1][walk % 3]
        devices = 1 if is_pacing else [1, 2, 5, 10, 1][walk % 5]
        rig = site.fresh("", devices, site.scene.with_aps(stamps=()) if walk % 2 else None)
        world = rig.world
        world.xy, world.offset_db[:] = rng.uniform(0.5, (29.5, 19.5), (devices, 2)), rng.normal(0, 3, devices)
        world.speed_m_s[:] = rng.uniform(0.7, 2.0, devices)
        if is_pacing:
            west = rng.uniform(0.5, (6, 19.5))
            world.pace(0, west, (30 - west[0], rng.uniform(0.5, 19.5)))
        for _ in range(12):
            rig.live(5, hz, batch=10)
            alarms += [(walk, *finding) for finding in rig.findings()]
    return alarms
