"""Compiles the hot loops, or loads them from the disk cache, before the first reading needs them."""

import contextlib
import subprocess
import sys
from collections.abc import Collection

import numpy as np

from fpstream.direction.finder import finder_for
from fpstream.estimators.ellipse import Calibration, draw_ellipses
from fpstream.estimators.outside import Surroundings, weigh_outside
from fpstream.estimators.posterior import Posterior
from fpstream.estimators.protocol import Estimate, Estimates, Estimator, Residual, no_hints
from fpstream.mapping.assemble import assemble
from fpstream.model.compiling import cache_folder, is_cached
from fpstream.model.observations import Scans, Survey, Timing
from fpstream.model.site import AccessPoint, Array, Site
from fpstream.pipeline.timing.pace import Paces
from fpstream.pipeline.timing.skew import Skews
from fpstream.radiomap.map import RadioMap
from fpstream.service import children
from fpstream.service.logs import log
from fpstream.tracking.track import update_tracks
from fpstream.tracking.tracker import Tracker

WITH_MUSIC = "music"


def warm_up(arrays: Collection[Array]) -> None:
    """What any map needs. On a first start, a second process compiles half of it meanwhile."""
    with contextlib.ExitStack() as stack:
        if not cache_folder(update_tracks):
            log.warning("compiling on each start, since no cache can be written. Set NUMBA_CACHE_DIR")
        elif not is_cached(update_tracks):
            log.info("compiling the hot loops, as only the first start does")
            command = children.command(__name__, *([WITH_MUSIC] if arrays else []))
            helper = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE))
            stack.callback(helper.wait)
        radio_map = _small_map()
        warm_up_estimator(Posterior(radio_map))
    _warm_the_rest(radio_map, arrays)


def warm_up_estimator(estimator: Estimator) -> None:
    """Echoes, sweeps and delays are compiled only for a map that has them. Its rebuild has mostly done so already."""
    estimator.estimate(Scans.of([], np.ones(1, np.complex64)), no_hints(0))


def _small_map() -> RadioMap:
    radio_map, _ = assemble(Site((AccessPoint("ap", (0.0, 0.0, 0.0)),), (0, 0, 1, 1)), Survey.empty())
    return radio_map


def _warm_the_rest(radio_map: RadioMap, arrays: Collection[Array]) -> None:
    header = radio_map.header
    scans, estimates = Scans.of([]), Estimates(Estimate.zeros(0), np.zeros((0, 1)), Residual.zeros(0))
    draw_ellipses(estimates.rows, Calibration.of(header.trust, header.grid))
    tracker = Tracker(header, [], Timing.zeros(0), np.zeros(0))
    tracked = tracker.update(estimates)
    weigh_outside(Surroundings.of(radio_map), scans.start, scans.observations, tracker.hints(), estimates)
    Skews(Paces(1)).observe(scans, estimates.residuals, tracked)
    for array in arrays:
        finder_for(array)(np.empty((0, array.size, 1), np.complex64))


if __name__ == "__main__":
    children.end_with_parent()
    _warm_the_rest(_small_map(), [Array("ula", 2)] if WITH_MUSIC in sys.argv else [])
