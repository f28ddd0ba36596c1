"""A daemon with no survey."""

import asyncio
import signal
import statistics

from fpsim import World, hall
from support import PATIENT, command, configured, in_scene, new_fixes, walk_until

TURNED = hall(4, blockers=0, heading_error_deg=10.0, sensitivity_dbm=-150.0)


async def error_m(site):
    return statistics.median(fix["error_m"] for fix in await new_fixes(site, 40, batch=40))


@in_scene(TURNED)
@configured(PATIENT)
async def test_what_traffic_taught_outlasts_a_kill_and_can_be_rolled_back_and_erased(fpstream_site, tmp_path):
    site, config = fpstream_site, ("--config", fpstream_site.config_file)
    sample = site.config_file.parent / "state/traffic.npz"
    site.world = World(TURNED, 40)
    await walk_until(site, lambda: site.status["map_traffic"], batch=40)
    await walk_until(site, lambda: site.status["map_traffic"] > 100, batch=40)
    assert await error_m(site) < 0.3
    assert "[[ap]]" in await command("doctor", *config, code=1)

    await command("map", "rollback", 1, *config)
    await site.until(lambda: site.status["map_traffic"] <= 100)
    held = site.status["map"], site.status["map_traffic"]
    await asyncio.to_thread(site.daemon.stop, signal.SIGKILL)
    await site.start()
    await new_fixes(site, 600, batch=40)
    assert (site.status["map"], site.status["map_traffic"]) == held

    await site.send(site.world.survey(site.world.random_points(1)))
    await site.until(lambda: site.status["map_samples"] and site.status["map_traffic"] > 100, 90)
    await command("backup", tmp_path / "copy", *config)
    assert (tmp_path / "copy" / sample.name).exists()

    site.write_config(PATIENT + "[map]\nlearn_from_traffic = false")
    site.daemon.send(signal.SIGHUP)
    await site.until(lambda: site.status["map_traffic"] == 0, 90)
    assert not sample.exists()


async def test_an_ap_that_the_config_lacks_is_named(fpstream_site):
    fpstream_site.publish("obs/ap7/tag1", {"rssi": -60})
    await fpstream_site.until(lambda: fpstream_site.status["ap_problems"])
    assert "ap7 publishes readings" in await command("doctor", "--config", fpstream_site.config_file, code=1)
