"""Compiles the hot loops, or loads them from the disk cache, before the first reading needs them."""

import contextlib
import subprocess
from pathlib import Path

import numpy as np

from fpstream.direction import music
from fpstream.direction.finder import finder_for
from fpstream.estimators.posterior import Posterior
from fpstream.mapping.assemble import assemble
from fpstream.model.observations import Scans, Survey, Timing
from fpstream.model.site import AccessPoint, Array, Site
from fpstream.service import children
from fpstream.tracking.tracker import Tracker


def warm_up(arrays: set[Array]) -> None:
    """On a first start, a second process compiles MUSIC meanwhile, which halves the wait."""
    with contextlib.ExitStack() as stack:
        if arrays and not any(Path(music.find_directions.stats.cache_path).glob("music.*.nbi")):  # type: ignore[attr-defined]
            helper = stack.enter_context(subprocess.Popen(children.command(__name__), stdin=subprocess.PIPE))
            stack.callback(helper.wait)
        radio_map, _ = assemble(Site((AccessPoint("ap", (0.0, 0.0, 0.0)),), (0, 0, 1, 1)), Survey.empty())
        tracker = Tracker(radio_map.header, [], Timing.zeros(0))
        tracker.update(Posterior(radio_map).estimate(Scans.of([]), tracker.hints()))
    for array in arrays:
        _find_nothing(array)


def _find_nothing(array: Array) -> None:
    finder_for(array)(np.empty((0, array.size, 1), np.complex64))


if __name__ == "__main__":
    children.end_with_parent()
    _find_nothing(Array("ula", 2))
