"""The HTTP API, history, proximity and the outputs for other systems, from a running daemon."""

import asyncio
import json
import re
import resource
import signal
import time
from datetime import datetime

import jsonschema
import openapi_spec_validator
import pytest

from fpsim import processes
from fpstream.service.web.openapi import description
from rig import ROOT, needs
from support import ALL_HEAR, PATIENCE_S, command, http, new_fixes, on, prepared, walk_until

DOCK = '[[zone]]\nid = "dock"\npolygon = [[-9, -9], [15, -9], [15, 30], [-9, 30]]\n'
DEVICES = """
[[device]]
id = "tag1"
name = "Bertha"
kind = "forklift"
[[device]]
id = "tag3"
lost_after_s = 2
[[device]]
id = "*"
kind = "person"
"""
HISTORY = "[history]\nmin_interval_s = 0\nmin_distance_m = 0\n"


def stand(site, **places):
    for device, place in places.items():
        site.world.route(device, place)


async def answer(site, path, template=None):
    """Checked against the OpenAPI file."""
    status, text = await http(f"{site.url}/api/v1{path}")
    described = json.loads((ROOT / "docs/openapi.json").read_text())
    responses = described["paths"][template or path.partition("?")[0]]["get"]["responses"]
    schema = responses.get(str(status), responses["default"])["content"]["application/json"]["schema"]
    jsonschema.validate(json.loads(text), schema | {"components": described["components"]})
    return json.loads(text) if status == 200 else (status, json.loads(text)["error"])


async def answered(site, path, condition):
    async with asyncio.timeout(PATIENCE_S):
        while not condition(found := await answer(site, path)):
            await site.walk(0.2)
    return found


def test_the_openapi_file_is_valid_and_current():
    described = json.loads((ROOT / "docs/openapi.json").read_text())
    openapi_spec_validator.validate(described)
    assert described == json.loads(json.dumps(description()))


async def test_the_api_says_where_everything_is_and_was(tmp_path):
    async with prepared(tmp_path, f"{DOCK}{DEVICES}[history]\n[output]\nmin_distance_m = 50", ALL_HEAR) as site:
        await site.start()
        stand(site, tag1=(5, 10), tag2=(25, 10), tag3=(25, 5))
        await answered(site, "/history/dwell", lambda rows: len(rows) == 4 and all(row["total_s"] > 4 for row in rows))
        site.world.switch("tag3", on=False)
        (lost,) = await answered(site, "/devices?state=lost", bool)
        assert (lost["fix"]["device"], lost["age_s"] >= 2) == ("tag3", True)
        (docked,) = await answer(site, "/devices?zone=dock&kind=forklift&floor=0")
        assert (docked["state"], docked["fix"]["name"], docked["age_s"] < lost["age_s"]) == ("present", "Bertha", True)
        assert (await answer(site, "/devices/tag2", "/devices/{device}"))["fix"]["x"] == pytest.approx(25, abs=5)

        then = await answer(site, f"/history/where?at={lost['fix']['t']}")
        assert [fix["x"] for fix in then] == pytest.approx([5, 25, 25], abs=5)
        first, *_ = await answer(site, "/history/track?device=tag1")
        assert first["t"] == pytest.approx((await answer(site, "/history"))["first"], abs=1)
        assert (await answered(site, "/history/occupancy?cell_m=20", lambda found: found["cells"]))["cell_m"] == 20

        assert (await answer(site, "/devices/nobody", "/devices/{device}"))[0] == 404
        for path, cause in (
            ("/devices?knid=x", "'knid' is not known"),
            ("/history/where", "at is missing"),
            ("/history/track?device=tag1&from=noon", "'noon' is not a time"),
            ("/history/occupancy?cell_m=0", "cell_m must be at least 0.1"),
        ):
            status, error = await answer(site, path)
            assert (status, cause in error) == (400, True)


async def test_history_is_off_by_default(tmp_path):
    async with prepared(tmp_path) as site:
        await site.start()
        await new_fixes(site)
        assert (await answer(site, "/history"))[0] == 404
        await asyncio.to_thread(site.daemon.stop)
        assert "history is off" in await command("history", "where", "tag1", "--config", site.config_file, code=1)
        assert not (tmp_path / "state/history").exists()


async def test_history_outlasts_a_kill_and_a_full_disk_and_fixes_go_on_meanwhile(tmp_path):
    async with prepared(tmp_path, HISTORY, ALL_HEAR) as site:
        await site.start()
        stored = await answered(site, "/history/track?device=tag1", bool)
        site.daemon.stop(signal.SIGKILL)
        where = await command(
            "history", "where", "tag1", "--at", stored[-1]["t"], "--json", "--config", site.config_file
        )
        assert json.loads(where) == stored[-1]

        await site.until(lambda: not site.subscribed)
        await site.start()
        await answered(site, "/history", lambda extent: extent["last"] > stored[-1]["t"] + 1)
        resource.prlimit(site.daemon.process.pid, resource.RLIMIT_FSIZE, (0, -1))
        await walk_until(site, lambda: site.status["store_error"])
        meanwhile = await new_fixes(site, 30)
        resource.prlimit(site.daemon.process.pid, resource.RLIMIT_FSIZE, (-1, -1))
        (kept,) = await answered(site, f"/history/track?device={meanwhile[0]['device']}", bool)
        assert kept["x"] == pytest.approx(meanwhile[0]["x"], abs=1e-3)


@on("mosquitto")
async def test_an_encounter_starts_and_ends_once_across_a_kill(tmp_path, fpstream_broker):
    rule = '[[proximity]]\nid = "close"\nkinds = ["forklift", "person"]\nwithin_m = 6'
    async with prepared(tmp_path, DEVICES + rule, ALL_HEAR, fpstream_broker, 2) as site:
        await site.start()
        stand(site, tag1=(14, 10), tag2=(15, 10))
        await walk_until(site, lambda: site.events)
        site.daemon.stop(signal.SIGKILL)
        await site.until(lambda: site.status["state"] == "offline")
        await site.start()
        site.fixes.clear()
        await walk_until(site, lambda: len(site.fixes) > 10)
        stand(site, tag1=(3, 10), tag2=(27, 10))
        await walk_until(site, lambda: len(site.events) > 1)
        assert [(event["event"], event["other"]) for event in site.events] == [
            ("proximity_start", "tag2"),
            ("proximity_end", "tag2"),
        ]


async def test_omlox_gets_locations_and_home_assistant_the_names_of_a_reload(tmp_path):
    origin = "[site]\norigin = { latitude = 48, longitude = 11, rotation_deg = 90 }\n"
    config = f'{origin}[omlox]\nsource = "hall"\n[home_assistant]\ndevices = ["tag1"]\n{DEVICES}'
    async with prepared(tmp_path, config, ALL_HEAR, devices=1) as site:
        heard = {}
        site.filters += ["/omlox/#", "homeassistant/sensor/#"]
        for topic, name in (("/omlox/json/location_updates/pub/tag1", "location"), ("homeassistant/#", "entity")):
            site.client.message_callback_add(
                topic, lambda _, __, its, name=name: heard.update({name: json.loads(its.payload)})
            )
        await site.start()
        site.world.route("tag1", (15, 16), (15, 4), speed_m_s=2, repeat=True)
        await walk_until(
            site, lambda: abs(heard.get("location", {}).get("course", 0) - 90) < 20 and site.world.xy[0, 1] < 12
        )
        location = heard["location"]
        assert location["position"]["coordinates"][0] == pytest.approx(15, abs=5)
        assert (location["source"], location["provider_id"], location["properties"]["name"]) == (
            "hall",
            "tag1",
            "Bertha",
        )
        assert datetime.fromisoformat(location["timestamp_generated"]).timestamp() == pytest.approx(time.time(), abs=30)
        site.config_file.write_text(site.config_file.read_text().replace("Bertha", "Berta"))
        site.daemon.send(signal.SIGHUP)
        await site.until(lambda: heard.get("entity", {}).get("device", {}).get("name") == "Berta")
        assert [line["event"] for line in site.daemon.logs()].count("ready") == 1


@pytest.mark.long
async def test_the_prometheus_recipe_scrapes_with_a_token_and_its_alerts_name_real_metrics(tmp_path):
    async with prepared(tmp_path, DOCK, ALL_HEAR) as site:
        recipe, rules = ((ROOT / f"deploy/prometheus{name}.yml").read_text() for name in ("", "-alerts"))
        recipe = recipe.replace("127.0.0.1:8080", site.url.removeprefix("http://")).replace("15s", "1s")
        (tmp_path / "prometheus.yml").write_text(recipe.replace("# auth", "auth").replace("#   cred", "  cred"))
        (tmp_path / "prometheus-alerts.yml").write_text(rules)
        (tmp_path / "fpstream-token").write_text(token := "t" * 20)
        site.daemon.env, port = {"FPSTREAM_HTTP_TOKEN": token}, processes.free_port()
        options = f"--config.file={tmp_path}/prometheus.yml", f"--storage.tsdb.path={tmp_path}/tsdb"
        command = [needs("prometheus"), *options, f"--web.listen-address=127.0.0.1:{port}"]
        prometheus = processes.Child(command, tmp_path / "prometheus.log", port)
        await site.start()
        stand(site, tag1=(5, 10), tag2=(5, 5), tag3=(25, 5))
        prometheus.start()
        try:
            async with asyncio.timeout(PATIENCE_S):
                query = {"query": 'fpstream_zone_devices{zone="dock"} == 2'}
                while "dock" not in (await http(f"http://127.0.0.1:{port}/api/v1/query", params=query))[1]:
                    await site.walk(0.5)
            assert "FpstreamDown" in (await http(f"http://127.0.0.1:{port}/api/v1/rules"))[1]
        finally:
            prometheus.stop()
        _, metrics = await http(f"{site.url}/metrics", headers={"Authorization": f"Bearer {token}"})
        assert [name for name in re.findall(r"fpstream_\w+", rules) if f"# HELP {name} " not in metrics] == []
