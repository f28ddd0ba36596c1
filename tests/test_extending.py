"""What makes the core open to extension: the estimator protocol, the list of kinds, and a device's one record."""

import msgspec
import numpy as np
import pytest

from fpstream.estimators.methods import METHODS
from fpstream.estimators.protocol import Estimate, Estimates, Residual
from fpstream.kinds import KINDS, RSSI
from fpstream.pipeline.devices import Device


class Loudest:
    """Puts a device where its loudest AP is heard best."""

    kinds = (RSSI,)

    def __init__(self, radio_map, _matching):
        grid = radio_map.header.grid
        self.peaks = []
        for ap in range(len(radio_map.header.ap_ids)):
            nodes = grid.nodes(radio_map.window(0, ap)).reshape(-1, 2)
            self.peaks.append(nodes[radio_map.paths(0, ap, RSSI)["mean"].argmax()])

    def use_aps(self, live, trusted):
        self.trusted = trusted[:, RSSI.number]

    def estimate(self, scans, hints):
        rows, residuals = Estimate.zeros(len(scans)), Residual.zeros(len(scans.observations))
        residuals["error"], rows["found"], rows["cov"], rows["crlb_m"] = np.nan, True, (25.0, 0.0, 25.0), np.nan
        strength = np.where((scans.kind == RSSI.number) & self.trusted[scans.ap], scans.value, -np.inf)
        for n in range(len(scans)):
            loudest = np.where(scans.owner == n, strength, -np.inf).argmax()
            residuals["is_used"][loudest] = True
            rows["x_m"][n], rows["y_m"][n] = self.peaks[scans.ap[loudest]]
        return Estimates(rows, np.ones((len(scans), 1)), residuals)


def test_an_estimator_needs_only_the_protocol_and_a_name_to_be_configured_and_tracked(surveyed_hall, monkeypatch):
    monkeypatch.setitem(METHODS, "loudest", f"{__name__}:Loudest")
    rig = surveyed_hall.fresh('[matching]\nmethod = "loudest"', devices=1)
    rig.world.xy[:], rig.world.speed_m_s[:] = (0.6, 0.6), 0
    first, *_, last = rig.walk(2).fixes
    assert (last.method, last.aps, last.crlb_m) == ("loudest", ["ap1"], None)
    assert (last.raw.x, last.raw.y) == pytest.approx(Loudest(rig.map, None).peaks[0], abs=1e-3)
    assert last.r95_m == pytest.approx(first.r95_m)  # an answer that never varies has no noise to average away


def test_the_kinds_are_numbered_in_order_and_each_comes_after_the_one_that_it_accompanies():
    assert [kind.number for kind in KINDS] == list(range(len(KINDS)))
    for kind in KINDS:
        assert kind.lead.number <= kind.number
        assert kind is RSSI or kind.stray_density > 0
        assert kind.lead.correlation in kind.lead.correlation_steps


def test_a_devices_record_carries_its_track_and_its_zones_to_another_pipeline(surveyed_hall):
    zone = '[[zone]]\nid = "all"\npolygon = [[-50, -50], [80, -50], [80, 80], [-50, 80]]'
    first, second = surveyed_hall.fresh(zone, devices=3), surveyed_hall.fresh(zone, devices=3)
    assert len(first.walk(2).events) == 3
    for device in first.pipeline.devices:
        second.pipeline.devices.add(msgspec.msgpack.decode(msgspec.msgpack.encode(device), type=Device))
    first.world.step(0.2)
    second.world, messages = first.world, first.world.messages()
    kept, moved = (rig.feed(messages) for rig in (first, second))
    assert (len(moved.fixes), moved.events) == (3, [])
    for ours, theirs in zip(*(sorted(run.fixes, key=lambda fix: fix.device) for run in (kept, moved)), strict=True):
        assert (theirs.x, theirs.y, theirs.vx, theirs.vy) == pytest.approx((ours.x, ours.y, ours.vx, ours.vy), abs=0.05)
        assert (theirs.zones, theirs.vx != 0) == (("all",), True)
