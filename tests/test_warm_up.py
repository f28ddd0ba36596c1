import subprocess
import sys

import pytest

from fpsim import World
from fpstream.direction.music import find_directions
from fpstream.estimators import posterior
from fpstream.estimators.echoes.refinement import refine
from fpstream.estimators.ellipse import draw_ellipses
from fpstream.radiomap.file import decode_map, encode_map
from fpstream.service.warmup import warm_up, warm_up_estimator
from fpstream.tracking.hints import write_hints
from fpstream.tracking.track import update_tracks
from rig import Rig


def test_warming_up_compiles_the_very_types_that_live_traffic_has(surveyed_hall):
    """A second signature would be compiled on the event loop, while readings wait."""
    warm_up({ap.array for ap in surveyed_hall.config.aps})
    rig = Rig(surveyed_hall.scene, surveyed_hall.config, decode_map(encode_map(surveyed_hall.map)), devices=1)
    warm_up_estimator(rig.pipeline.prepare(rig.map).estimator)
    entries = find_directions, posterior._estimate, refine, draw_ellipses, update_tracks, write_hints
    warmed = [len(entry.signatures) for entry in entries]
    assert rig.walk(0.2).fixes
    rig.world = World(surveyed_hall.scene, 5)
    assert rig.walk(0.2, batch=5).fixes
    assert [len(entry.signatures) for entry in entries] == warmed
    assert [len(entry.signatures) for entry in entries if entry is not posterior._estimate] == [1] * 5


@pytest.mark.long
def test_it_runs_where_no_cache_can_be_written():
    """Root may write anywhere, so numba is told of no place to look."""
    script = (
        "import numba.core.caching as caching; caching.CacheImpl._locator_classes = [];"
        " from fpstream.service.warmup import warm_up; warm_up(set())"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "Set NUMBA_CACHE_DIR" in done.stdout + done.stderr
