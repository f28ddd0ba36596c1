"""The page: devices, layers, history, drawing, and trouble."""

import asyncio
import itertools
import re
import signal
import tomllib

import numpy as np
import pytest
from aiohttp import web
from matplotlib.image import imsave
from playwright.async_api import expect

from browsing import PIXELS, TWO_FLOORS, drawn, open_tab, phone, shows, walking
from fpsim import Fault, hall, processes
from fpstream import Locator
from support import command, on, prepared

LABELS = """() => [...document.querySelectorAll("#labels span")].map((span) => {
  const { color, backgroundColor } = getComputedStyle(span);
  return { box: span.getBoundingClientRect().toJSON(), colours: [color, backgroundColor], kind: span.className };
})"""
LEFT_OF_CHOSEN = "document.querySelector('#labels .chosen')?.offsetLeft"
SMALL_CONTROLS = """() => [...document.querySelectorAll("button, input, select, summary")]
  .filter((control) => control.checkVisibility())
  .filter((control) => Math.min(control.offsetWidth, control.offsetHeight) < 44)
  .map((control) => control.outerHTML)"""


def contrast(colours):
    """As WCAG defines it. A colour that is not opaque has a fourth number, and fails."""
    shares = np.array([re.findall(r"[\d.]+", colour) for colour in colours], float) / 255
    linear = np.where(shares > 0.04045, ((shares + 0.055) / 1.055) ** 2.4, shares / 12.92)
    darker, lighter = sorted(linear @ (0.2126, 0.7152, 0.0722))
    return (lighter + 0.05) / (darker + 0.05)


def overlap(a, b):
    return a["left"] < b["right"] and b["left"] < a["right"] and a["top"] < b["bottom"] and b["top"] < a["bottom"]


async def test_a_silent_device_shows_its_age_and_then_when_it_was_last_seen_and_a_still_one_stays(browser, tmp_path):
    config = """output = { min_distance_m = 50 }
    tracking = { lost_after_s = 6 }
    device = [{ id = "tag1", name = "<b>Cart</b>", kind = "cart" }]
    zone = [{ id = "dock", polygon = [[-9, -9], [15, -9], [15, 30], [-9, 30]] }]"""
    async with (
        walking(tmp_path, config, places={"tag1": (5, 10), "tag2": (25, 10)}) as site,
        phone(browser, site) as page,
    ):
        await page.fill("#search", "CART")
        await expect(page.locator("#list li")).to_have_text([re.compile(r"<b>Cart</b> \(tag1\)livecart · dock± ")])
        await page.click("#list button")
        await site.until(lambda: site.events)
        site.world.switch("tag1", on=False)
        await expect(page.locator("#chosen-age")).to_have_text(re.compile(r"^\d s ago"))
        await shows(page, "#chosen-age", "last seen")
        await shows(page, "#labels .chosen", "<b>Cart</b>, last seen")
        await page.fill("#search", "tag2")
        await expect(page.locator("#list li")).to_have_text([re.compile("tag2live")])
        await shows(page, "#summary", "2 devices present")


async def test_choosing_a_device_goes_to_its_floor_and_follows_it_and_its_bearings_stay_there(browser, tmp_path):
    places = {"tag1": (5, 5, 0), "tag2": (26, 17, 1)}
    async with walking(tmp_path, "", TWO_FLOORS, places=places, devices=2) as site, phone(browser, site) as page:
        await shows(page, "#scale", "5 m")
        for _ in range(3):
            await page.click("#closer")
        await shows(page, "#scale", "2 m")
        await page.fill("#search", "tag2")
        await shows(page, "#list", "floor 1")
        await page.press("#search", "Enter")
        await expect(page.locator("#floor")).to_have_value("1")
        await shows(page, "#labels .chosen", "tag2")
        site.world.route("tag2", (4, 17, 1))
        await expect(page.locator("#chosen-place")).to_have_text(re.compile(r"^\(\d\."))
        await shows(page, "#labels .chosen", "tag2")
        await page.click("#fit")
        await drawn(page, "purple", lambda count: count > 300)
        await page.select_option("#floor", "0")
        await drawn(page, "purple", lambda count: count == 0)


@pytest.mark.parametrize("scheme", ["light", "dark"])
async def test_30_names_over_a_layer_can_be_read_and_every_control_takes_a_thumb(browser, tmp_path, scheme):
    async with walking(tmp_path, "[history]", devices=30) as site, phone(browser, site, color_scheme=scheme) as page:
        await page.click("#list button")
        for tab in ("devices", "survey", "history", "draw", "layers"):
            await open_tab(page, tab)
            assert await page.evaluate(SMALL_CONTROLS) == []
            assert await page.evaluate("document.documentElement.scrollWidth") == 390
        await page.select_option("#layer", "error")
        await shows(page, "#high", " m")
        labels = await page.evaluate(LABELS)
        assert sum(label["kind"] in ("device", "old") for label in labels) > 10
        assert min(contrast(label["colours"]) for label in labels) > 4.5
        assert not any(overlap(a["box"], b["box"]) for a, b in itertools.combinations(labels, 2))
        paper = await page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (contrast([paper, "0 0 0"]) > 10) == (scheme == "light")


async def test_a_layer_gives_the_maps_own_values_and_a_slow_one_stays_off_another_floor(browser, tmp_path):
    config = "[map]\nlearn_from_traffic = false"
    async with walking(tmp_path, config, TWO_FLOORS, survey=12) as site, phone(browser, site) as page:
        layer, asked, may_answer = (
            Locator.from_state(site.config_file).layer("rssi", "ap1"),
            asyncio.Event(),
            asyncio.Event(),
        )
        error_m = Locator.from_state(site.config_file).layer("error").values

        async def slowly(route):
            asked.set()
            await may_answer.wait()
            await route.continue_()

        await page.route("**/layer/error?floor=0*", slowly)
        await open_tab(page, "layers")
        await page.select_option("#layer", "error")
        await asked.wait()
        await page.select_option("#floor", "1")
        may_answer.set()
        await expect(page.locator("#legend")).to_be_visible()
        ends_m = [float((await page.inner_text(end)).removesuffix(" m")) for end in ("#low", "#high")]
        assert ends_m == pytest.approx([np.nanmin(error_m[1]), np.nanmax(error_m[1])], rel=0.006)

        await page.select_option("#floor", "0")
        await page.select_option("#layer", "rssi")
        await page.tap("#map", position={"x": 100, "y": 230})
        await shows(page, "#reading", " dBm at ")
        dbm, x, y = map(float, re.findall(r"-?[\d.]+", await page.inner_text("#reading")))
        reach_m = np.diff(layer.coords["x"][:2]) / 2 + 0.06
        near = layer.values[0][np.ix_(abs(layer.coords["x"] - x) < reach_m, abs(layer.coords["y"] - y) < reach_m)]
        assert np.abs(near - dbm).min() < 0.06


async def test_learned_reflectors_are_drawn_when_asked_for(browser, tmp_path):
    async with walking(tmp_path, "", hall(), survey=40) as site, phone(browser, site) as page:
        await shows(page, "#summary", "120 samples")
        assert await page.evaluate(PIXELS, "teal") == 0
        await open_tab(page, "layers")
        await page.select_option("#layer", "reflectors")
        await drawn(page, "teal", lambda count: count > 500)


async def test_a_changed_plan_is_shown_after_a_reload_and_a_missing_or_broken_one_is_named(browser, tmp_path):
    imsave(plan := tmp_path / "plan.png", [[(0.0, 1.0, 0.0)] * 3] * 2)
    async with walking(tmp_path, '[[plan]]\nimage = "plan.png"') as site, phone(browser, site) as page:
        await drawn(page, "green", lambda count: count > 10_000)
        imsave(plan, [[(1.0, 0.0, 0.0)] * 3] * 2)
        site.daemon.send(signal.SIGHUP)
        await drawn(page, "red", lambda count: count > 10_000)
        for spoil, cause in ((lambda: plan.write_text("text"), "no image"), (plan.unlink, "No such file")):
            spoil()
            site.daemon.send(signal.SIGHUP)
            await expect(page.locator("#problems")).to_have_text(re.compile(f"plan.png of floor 0 .*{cause}"))
        await drawn(page, "red", lambda count: count == 0)


async def test_a_wrong_token_is_refused_with_the_form_and_the_right_one_may_have_any_letters(browser, tmp_path):
    async with prepared(tmp_path) as site:
        site.daemon.env = {"FPSTREAM_HTTP_TOKEN": (token := "ключ+" * 4)}
        await site.start()
        async with phone(browser, site) as page:
            for wrong in ("t" * 20, "пароль"):
                await page.fill("#token", wrong)
                await page.click("#login button")
                await shows(page, "#refusal", "refused that token")
                await page.reload()
                await expect(page.locator("#login")).to_be_visible()
            await page.fill("#token", token)
            await page.click("#login button")
            await shows(page, "#summary", "0 devices")


@on("mosquitto")
async def test_faulty_aps_are_named_and_a_stopped_broker_or_daemon_gives_one_banner(browser, tmp_path, fpstream_broker):
    async with walking(tmp_path, broker=fpstream_broker) as site, phone(browser, site) as page:
        site.world.faults.append(Fault("stuck", "ap4"))
        await shows(page, "#problems", "ap4 repeats")
        await expect(page.locator("#trouble")).to_be_visible()
        fpstream_broker.stop()
        await shows(page, "#banner", "lost its broker")
        await expect(page.locator("#trouble")).to_be_hidden()
        await asyncio.to_thread(site.daemon.stop)
        await shows(page, "#banner", "Disconnected")
        await shows(page, "#list", " s ago")


async def test_the_slider_shows_where_a_device_was_and_occupancy_where_it_stayed(browser, tmp_path):
    config = '[history]\n[[zone]]\nid = "dock"\npolygon = [[-9, -9], [15, -9], [15, 30], [-9, 30]]'
    async with walking(tmp_path, config, places={"tag1": (5, 10)}, devices=1) as site, phone(browser, site) as page:
        await site.until(lambda: len(site.fixes) > 20)
        site.world.route("tag1", (25, 10))
        await site.until(lambda: len(site.fixes) > 50 and len(site.events) > 1)
        await page.click("#list button")
        await open_tab(page, "history")
        await expect(page.locator("#dwell")).to_have_text(re.compile(r"\d s in dock"))
        await shows(page, "#history-note", "1 device then")
        await page.wait_for_function(f"() => {LEFT_OF_CHOSEN} > 195")
        await page.focus("#slider")
        await page.keyboard.press("Home")
        for _ in range(2):
            await page.keyboard.press("ArrowRight")
        await page.wait_for_function(f"() => {LEFT_OF_CHOSEN} < 195")
        await page.select_option("#past-view", "occupancy")
        await expect(page.locator("#high")).to_have_text(re.compile(r"[1-9]\d* s"))


async def test_a_drawn_zone_is_copied_as_toml_that_the_config_takes(browser, tmp_path):
    async with walking(tmp_path) as site, phone(browser, site, permissions=["clipboard-read"]) as page:
        await open_tab(page, "draw")
        for x, y in ((100, 150), (200, 150), (100, 250), (200, 250)):
            await page.tap("#map", position={"x": x, "y": y})
        await shows(page, "#sketch-note", "edges cross")
        await page.click("#uncorner")
        for shape in ("zone", "outline"):
            await page.select_option("#shape", shape)
            await expect(page.locator("#toml")).to_have_value(re.compile(shape))
            await page.click("#copy")
            with site.config_file.open("a") as file:
                file.write(await page.evaluate("navigator.clipboard.readText()"))
        assert "zones: 1" in await command("check", site.config_file)
        (left, top), (right, _), (_, bottom) = tomllib.loads(site.config_file.read_text())["floor"][0]["outline"]
        assert [right - left, top - bottom] == pytest.approx([100 * 30 / 334] * 2, abs=0.15)


async def test_500_devices_are_drawn_and_another_site_can_neither_read_nor_write(browser, tmp_path):
    async with walking(tmp_path, devices=500, rate_hz=1) as site:
        page = await browser.new_page()
        await page.goto(site.url)
        await shows(page, "#summary", "500 devices")
        await drawn(page, "blue", lambda count: count > 5000)

        async def blank(_request):
            return web.Response(text="<p>another site", content_type="text/html")

        await (runner := web.ServerRunner(web.Server(blank))).setup()
        await web.TCPSite(runner, "127.0.0.1", port := processes.free_port()).start()
        await page.goto(f"http://localhost:{port}/")
        outcomes = await page.evaluate(
            """async (url) => {
              const body = JSON.stringify({ id: "m", device: "tag1", x: 1, y: 1, seconds: 0.1 });
              const tries = [
                fetch(`${url}/api/live`).then((response) => response.text()),
                fetch(`${url}/api/mark`, { method: "POST", body, headers: { "Content-Type": "application/json" } }),
                fetch(`${url}/api/mark`, { method: "POST", body, mode: "no-cors" }),
              ];
              return (await Promise.allSettled(tries)).map((outcome) => outcome.status);
            }""",
            site.url,
        )
        site.publish("survey/mark", {"id": "later", "device": "tag2", "x": 1, "y": 1, "seconds": 0.3}, 1)
        await site.until(lambda: "later" in site.acks)
        await page.close()
        await runner.cleanup()
        assert (outcomes[:2], list(site.acks)) == (["rejected"] * 2, ["later"])
