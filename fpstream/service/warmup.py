"""Compiles the hot loops, or loads them from the disk cache, before the first reading needs them."""

import contextlib
import subprocess
import sys

import numpy as np

from fpstream.direction.finder import finder_for
from fpstream.estimators.echoes.refinement import refine
from fpstream.estimators.echoes.scan import EchoModel
from fpstream.estimators.outside import Surroundings, weigh_outside
from fpstream.estimators.peaks import Peak
from fpstream.estimators.posterior import Posterior
from fpstream.estimators.protocol import Estimate, Estimates, Residual, no_hints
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

WITH_ECHOES = "echoes"


def warm_up(arrays: set[Array]) -> None:
    """On a first start, a second process compiles the tracker and the echoes meanwhile, which halves the wait."""
    with contextlib.ExitStack() as stack:
        if not cache_folder(update_tracks):
            log.warning("compiling on each start, since no cache can be written. Set NUMBA_CACHE_DIR")
        elif not is_cached(update_tracks):
            log.info("compiling the hot loops, as only the first start does")
            command = children.command(__name__, *([WITH_ECHOES] if arrays else []))
            helper = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE))
            stack.callback(helper.wait)
        radio_map = _small_map()
        Posterior(radio_map).estimate(Scans.of([]), no_hints(0))
        for array in arrays:
            finder_for(array)(np.empty((0, array.size, 1), np.complex64))
    _warm_the_rest(radio_map, has_echoes=bool(arrays))


def _small_map() -> RadioMap:
    radio_map, _ = assemble(Site((AccessPoint("ap", (0.0, 0.0, 0.0)),), (0, 0, 1, 1)), Survey.empty())
    return radio_map


def _warm_the_rest(radio_map: RadioMap, *, has_echoes: bool) -> None:
    tracker = Tracker(radio_map.header, [], Timing.zeros(0), np.zeros(0))
    scans, estimates = Scans.of([]), Estimates(Estimate.zeros(0), np.zeros((0, 1)), Residual.zeros(0))
    tracked = tracker.update(estimates)
    weigh_outside(Surroundings.of(radio_map), scans.start, scans.observations, tracker.hints(), estimates)
    Skews(Paces(1)).observe(scans, estimates.residuals, tracked)
    if has_echoes:
        echoes, peaks = EchoModel.of(radio_map), Peak.zeros((0, 0))
        refine(echoes, scans.start, scans.observations, scans.signals, tracker.hints(), peaks, estimates)


if __name__ == "__main__":
    children.end_with_parent()
    _warm_the_rest(_small_map(), has_echoes=WITH_ECHOES in sys.argv)
