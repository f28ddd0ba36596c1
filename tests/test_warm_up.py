from fpsim import World
from fpstream.direction.music import find_directions
from fpstream.estimators import posterior
from fpstream.estimators.ellipse import draw_ellipses
from fpstream.radiomap.file import decode_map, encode_map
from fpstream.service.warmup import warm_up
from fpstream.tracking.track import update_tracks, write_hints
from rig import Rig


def test_warming_up_compiles_the_very_types_that_live_traffic_has(surveyed_hall):
    """A second signature would be compiled on the event loop, while readings wait."""
    warm_up({ap.array for ap in surveyed_hall.config.aps})
    rig = Rig(surveyed_hall.scene, surveyed_hall.config, decode_map(encode_map(surveyed_hall.map)), devices=1)
    assert rig.walk(0.2).fixes
    rig.world = World(surveyed_hall.scene, 5)
    assert rig.walk(0.2, batch=5).fixes
    entries = find_directions, posterior._estimate, draw_ellipses, update_tracks, write_hints
    assert [len(entry.signatures) for entry in entries] == [1] * len(entries)
