"""Compiles the hot loops, or loads them from the disk cache, before the first reading needs them."""

import contextlib
import subprocess
from pathlib import Path

import numpy as np

from fpstream.direction import music
from fpstream.direction.finder import finder_for
from fpstream.estimators.matcher import NO_PRIOR, Matcher
from fpstream.mapping.assemble import assemble
from fpstream.model.records import Scans, Survey
from fpstream.model.site import AccessPoint, Array, Site
from fpstream.service import children
from fpstream.tracking.tracker import Tracker


def warm_up(arrays: set[Array]) -> None:
    """On a first start, a second process compiles MUSIC meanwhile, which halves the wait."""
    with contextlib.ExitStack() as stack:
        if arrays and not any(Path(music.find_paths.stats.cache_path).glob("music.*.nbi")):  # type: ignore[attr-defined]
            helper = stack.enter_context(subprocess.Popen(children.command(__name__), stdin=subprocess.PIPE))
            stack.callback(helper.wait)
        radio_map = assemble(Site((AccessPoint("ap", (0.0, 0.0, 0.0)),), (0, 0, 1, 1)), Survey.empty())[0]
        estimates, tracker, slots = Matcher(radio_map)(Scans.of([])), Tracker(), np.empty(0, np.int64)
        tracker.advise(slots, np.empty((0, 3)), np.empty(4), NO_PRIOR.copy())
        tracker.update(slots, np.empty((0, 3)), estimates, 0.0, 0.0)
    for array in arrays:
        _find_nothing(array)


def _find_nothing(array: Array) -> None:
    finder_for(array)(np.empty((0, array.size, 1), np.complex64))


if __name__ == "__main__":
    children.end_with_parent()
    _find_nothing(Array("ula", 2))
