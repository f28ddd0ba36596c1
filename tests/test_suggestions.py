"""Where a surveyor is sent, and taking back what was recorded."""

import math

import numpy as np
import pytest
from msgspec.structs import replace

from fpsim import World, hall
from fpstream.mapping.build import build_map
from fpstream.model.errors import FpstreamError
from fpstream.model.site import AccessPoint
from fpstream.storage import samples
from fpstream.storage.database import Database
from fpstream.wire.raw import RawReading
from fpstream.wire.survey import Mark
from rig import config_of, fpstream, stored


@pytest.mark.parametrize(("is_posed", "least_m"), [(True, 4.0), (False, 1.7)])
def test_with_no_bounds_the_suggested_places_lie_apart_and_among_the_aps(is_posed, least_m):
    scene = hall().with_aps(array=None)
    site, world, places, messages = replace(config_of(scene).site, bounds=None), World(scene), [(15.0, 10.0)], []
    site = site if is_posed else replace(site, aps=tuple(AccessPoint(ap) for ap in site.ap_ids))
    for _ in range(5):
        messages += world.survey(np.array(places[-1:]))
        x, y, _ = build_map(site, stored(site, messages)).header.quality.next_places[0]
        assert min(math.dist((x, y), place) for place in places) > least_m
        assert (0 <= x <= 30, 0 <= y <= 20) == (True, True)
        places.append((x, y))


def test_the_last_mark_or_any_one_place_is_removed_and_nothing_else(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config.toml").write_text('[[ap]]\nid = "a"')
    marks = [Mark(name, "tag", x, -2.0, floor) for name, x, floor in (("m10", 1.04, 0), ("m2", 1.04, 1), ("m1", 5, 0))]
    with Database(tmp_path / "state") as database, database.transaction() as sql:
        for mark in marks:
            samples.add_mark(sql, mark, [{"a": RawReading(rssi=-60.0)}] * 3)
    fpstream("survey", "undo")
    fpstream("survey", "remove-place", 1, -2)
    with pytest.raises(FpstreamError, match="The nearest is 1 -2 on floor 1"):
        fpstream("survey", "remove-place", 1, -2)
    fpstream("survey", "places")
    undone, removed, _, left = capsys.readouterr().out.splitlines()
    assert (undone, removed) == ("Removed 3 samples of tag at (5, -2) on floor 0.", "Removed 3 samples.")
    assert left.split() == ["1.0", "-2.0", "1", "3", "default"]
    fpstream("survey", "undo")
    with Database(tmp_path / "state") as database:
        assert samples.counts(database.sql) == (0, 6, 3)
