"""The live map in real Chromium."""

import asyncio

import pytest
from aiohttp import web
from matplotlib.image import imsave
from playwright.async_api import async_playwright, expect

from fpsim import Fault, processes
from rig import needs
from support import PATIENCE_S, prepared

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
COUNT = """([r, g, b]) => {
  const canvas = document.getElementById("map");
  const data = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
  let count = 0;
  for (let n = 0; n < data.length; n += 4) count += data[n] === r && data[n + 1] === g && data[n + 2] === b;
  return count;
}"""
COUNT_TEAL = """() => {
  const canvas = document.getElementById("map");
  const data = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
  const isTeal = (n) => data[n + 3] > 100 && data[n + 1] > Math.max(data[n] + 50, data[n + 2]);
  return data.filter((_, n) => n % 4 === 0 && isTeal(n)).length;
}"""
DEVICE_BLUE, PLAN_GREEN = [37, 99, 235], [0, 255, 0]


@pytest.fixture
async def browser():
    chromium = needs("chromium")
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=chromium, args=QUIET)
    expect.set_options(timeout=None)


async def drawn(page, colour, least):
    async with asyncio.timeout(PATIENCE_S):
        while await page.evaluate(COUNT, colour) < least:
            await asyncio.sleep(0.1)


async def test_a_surveyor_with_a_phone_sees_devices_records_a_place_and_is_told_of_trouble(browser, tmp_path):
    expect.set_options(timeout=1000 * PATIENCE_S)
    imsave(tmp_path / "plan.png", [[(0.0, 1.0, 0.0)] * 3] * 2)
    async with prepared(tmp_path, '[[plan]]\nimage = "plan.png"') as site:
        site.daemon.env, site.world.faults = {"FPSTREAM_HTTP_TOKEN": "t" * 20}, [Fault("stuck", "ap4")]
        await site.start()
        walking, errors, urls = asyncio.create_task(site.walk(600)), [], []
        page = await browser.new_page(viewport={"width": 390, "height": 800}, has_touch=True)
        page.on("pageerror", errors.append)
        page.on("request", lambda request: urls.append(request.url))
        await page.goto(site.url)
        await page.fill("#token", "t" * 20)
        await page.click("#login button")
        await expect(page.locator("#summary")).to_contain_text("3 devices")
        await drawn(page, PLAN_GREEN, 10_000)
        await drawn(page, DEVICE_BLUE, 30)
        assert await page.evaluate("document.documentElement.scrollWidth") == 390

        await page.fill("#device", "tag1")
        await page.click("#survey summary")
        await page.tap("#map")
        assert [float(await page.input_value(name)) for name in ("#x", "#y")] == pytest.approx([15, 10], abs=0.2)
        await page.fill("#seconds", "1")
        await page.fill("#session", "<b>mine</b>")
        await page.click("#record")
        await expect(page.locator("#outcome")).to_contain_text("Stored")
        await expect(page.locator("#summary")).to_contain_text("map 1")
        await site.until(lambda: site.status["map"] == 1)
        await page.click("#suggest")
        assert [float(await page.input_value(name)) for name in ("#x", "#y")] in [
            place[:2] for place in site.status["next_places"]
        ]
        first = [await page.input_value(name) for name in ("#x", "#y")]
        await page.click("#skip")
        await page.click("#suggest")
        assert [await page.input_value(name) for name in ("#x", "#y")] != first
        for layer, unit in (("coverage", "%"), ("error", " m"), ("rssi", " dBm"), ("angle", "°")):
            await page.select_option("#layer", layer)
            await expect(page.locator("#high")).to_contain_text(unit)
        await expect(page.locator("#problems")).to_contain_text("ap4 repeats")

        walking.cancel()
        await asyncio.to_thread(site.daemon.stop)
        await expect(page.locator("#banner")).to_contain_text("Disconnected")
        assert not errors
        assert all(url.startswith(site.url) for url in urls)


async def test_500_devices_are_drawn_and_another_site_can_neither_read_nor_write(browser, tmp_path):
    expect.set_options(timeout=1000 * PATIENCE_S)
    async with prepared(tmp_path, devices=500) as site:
        await site.start()
        walking = asyncio.create_task(site.walk(600, 1, batch=100))
        page = await browser.new_page()
        await page.goto(site.url)
        await expect(page.locator("#summary")).to_contain_text("500 devices")
        await drawn(page, DEVICE_BLUE, 5000)
        walking.cancel()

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


async def test_learned_reflectors_are_drawn_when_asked_for(browser, tmp_path):
    async with prepared(tmp_path) as site:
        await site.start()
        await site.survey(40)
        page = await browser.new_page()
        await page.goto(site.url)
        await expect(page.locator("#summary")).to_contain_text("120 samples", timeout=1000 * PATIENCE_S)
        assert await page.evaluate(COUNT_TEAL) == 0
        await page.select_option("#layer", "reflectors")
        async with asyncio.timeout(PATIENCE_S):
            while await page.evaluate(COUNT_TEAL) < 1000:
                await asyncio.sleep(0.1)
