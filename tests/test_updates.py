"""A rebuild after a few new places, and reading a survey a part at a time."""

import msgspec
import numpy as np
import pytest

from fpsim import World, hall
from fpstream.mapping import build
from fpstream.radiomap.file import decode_map
from fpstream.service.survey import memo
from fpstream.service.survey.rebuild import Job, rebuild
from fpstream.storage import maps, removal, samples, survey
from fpstream.storage.database import Database
from fpstream.wire.survey import Sample
from rig import Rig, config_of

SCENE = hall(3, phase_error_deg=180.0)
CONFIG = config_of(SCENE)


class Store:
    def __init__(self, folder, memo_file=None):
        self.folder, self.world = folder, World(SCENE)
        self.job = Job(CONFIG.site, str(folder), 9, has_traffic_news=False, memo_file=memo_file)

    def add(self, places, session="a", claimed=None):
        messages = self.world.survey(np.array(places, float), 2, 0, session)
        with Database(self.folder) as database, database.transaction() as sql:
            samples.add(sql, [msgspec.convert(message | (claimed or {}), Sample) for message in messages])

    def rebuilt(self, **changes):
        return decode_map(maps.read(self.folder, rebuild(msgspec.structs.replace(self.job, **changes))))


@pytest.fixture
def memo_file(tmp_path):
    with memo.new_file(tmp_path) as file:
        yield file


def test_a_new_place_is_taken_in_without_calibrating_unless_something_speaks_for_that(tmp_path, memo_file, monkeypatch):
    store, learn, calibrated = Store(tmp_path, memo_file), build.learn, []
    monkeypatch.setattr(build, "learn", lambda *given: calibrated.append(len(given[1])) or learn(*given))
    store.add(store.world.grid_points(80))
    whole = store.rebuilt()
    store.add([(7.3, 4.1)])
    quick = store.rebuilt()
    assert (len(calibrated), quick.header.samples) == (1, whole.header.samples + 2)
    cell = (0, *quick.header.grid.cells(np.array([7.3, 4.1])))
    assert quick.cells.support[cell] >= whole.cells.support[cell]
    before, after = (Rig(SCENE, CONFIG, its).single_fixes() for its in (whole, quick))
    assert after.errors.mean() < 1.3 * before.errors.mean() < 0.15
    assert after.coverage > 0.9

    store.add([(20, 15)], "wrong", {"x": 3.0, "y": 3.0})
    assert store.rebuilt().header.quality.mean_m != whole.header.quality.mean_m
    assert len(calibrated) == 2
    with Database(tmp_path) as database, database.transaction() as sql:
        removal.remove_place(sql, 3.0, 3.0, 0)
    store.add([(11, 12)])
    assert store.rebuilt().header.samples == calibrated[2] == whole.header.samples + 4
    store.add([(13, 6)])
    store.rebuilt(has_traffic_news=True)
    store.add(store.world.random_points(10))
    store.rebuilt()
    assert len(calibrated) == 5


def test_a_survey_is_the_same_in_any_parts_and_on_top_of_what_is_known(tmp_path, monkeypatch):
    store = Store(tmp_path)
    store.add([(2, 3), (9, 9)])
    with Database(tmp_path) as database:
        known = survey.load_survey(database, ["ap2"])
        store.add([(20, 5), (25, 15)], "b")
        whole = survey.load_survey(database, ["ap2"])
        monkeypatch.setattr(survey, "PART_BYTES", 1)
        parted = survey.load_survey(database, ["ap2"], known=known)
    assert (parted.ap_ids, parted.counts, parted.survey.ids) == (whole.ap_ids, whole.counts, whole.survey.ids)
    assert parted.survey.scans.observations.tobytes() == whole.survey.scans.observations.tobytes()
    assert parted.survey.scans.start.tolist() == whole.survey.scans.start.tolist()
    assert [list(its) for its in parted.survey.snapshots] == [list(its) for its in whole.survey.snapshots]
