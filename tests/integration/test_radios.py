"""Ranges, sweeps and heights through MQTT."""

import statistics

import pytest
from msgspec.structs import replace

from fpsim import World
from fpstream import Locator
from support import ALL_HEAR, PATIENT, configured, in_scene, new_fixes

SWEEPING = ALL_HEAR.with_aps(sends=("beams", "range"), array=None, sectors=16)
MIXED = replace(ALL_HEAR, aps=(*SWEEPING.aps[:4], *ALL_HEAR.with_aps(sends=("aoa",), tells_sd=True).aps[4:]))


@in_scene(MIXED)
@configured(PATIENT)
async def test_mixed_radios_give_fixes_singly_and_in_batches_and_their_map_opens_in_python(fpstream_site, tmp_path):
    site = fpstream_site
    await site.survey(60, repeats=1)
    site.world = World(MIXED, 30)
    for batch in (1, 10):
        fixes = await new_fixes(site, 60, batch=batch)
        assert statistics.median(fix["error_m"] for fix in fixes) < 0.4

    locator = Locator.from_state(next(tmp_path.rglob("config.toml")))
    assert len(locator.samples()) == 60
    assert locator.layer("beams", "ap1").dims == ("floor", "x", "y", "feature")
    assert fixes[0]["z"] == pytest.approx(1.2, abs=1)

    (ack,) = await site.send([{"id": "short", "x": 1, "y": 1, "readings": {"ap1": {"beams": [1, 5, 2, 7]}}}])
    assert "ap1 has 4 sectors, and its survey 16" in ack["error"]
