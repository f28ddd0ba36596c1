"""What the tests of the page share. They run it in real Chromium, as on a phone."""

import asyncio
import contextlib

import pytest
from msgspec.structs import replace
from playwright.async_api import async_playwright, expect

from rig import needs
from support import ALL_HEAR, PATIENCE_S, prepared

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
PIXELS = """(test) => {
  const canvas = document.getElementById("map");
  const data = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
  const counts = { blue: (r, g, b) => r === 37 && g === 99 && b === 235,
    green: (r, g, b) => g === 255 && r + b === 0,
    red: (r, g, b) => r === 255 && g + b === 0,
    purple: (r, g, b) => r > g + 25 && b > r + 15,
    teal: (r, g, b, a) => a > 100 && g > Math.max(r + 50, b) }[test];
  let count = 0;
  for (let n = 0; n < data.length; n += 4) count += counts(...data.subarray(n, n + 4));
  return count;
}"""
_UPSTAIRS = tuple(replace(ap, id=f"up-{ap.id}", floor=1) for ap in ALL_HEAR.aps[:4])
TWO_FLOORS = replace(ALL_HEAR, aps=ALL_HEAR.aps + _UPSTAIRS, floor_loss_db=30.0, blockers=())


@pytest.fixture
async def browser():
    chromium = needs("chromium")
    expect.set_options(timeout=1000 * PATIENCE_S)
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=chromium, args=QUIET)
    expect.set_options(timeout=None)


@contextlib.asynccontextmanager
async def phone(browser, site, **options):
    """It must raise no error, and ask nothing of any other address."""
    page = await browser.new_page(viewport={"width": 390, "height": 800}, has_touch=True, **options)
    errors, urls = [], []
    page.set_default_timeout(1000 * PATIENCE_S)
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: urls.append(request.url))
    await page.goto(site.url)
    yield page
    await page.close()
    assert (errors, [url for url in urls if not url.startswith(site.url)]) == ([], [])


@contextlib.asynccontextmanager
async def walking(folder, config="", scene=ALL_HEAR, *, places=None, survey=0, rate_hz=5, **options):
    """A running site. The devices in `places` stand there."""
    async with prepared(folder, config, scene, **options) as site:
        await site.start()
        if survey:
            await site.survey(survey, timeout_s=PATIENCE_S)
        for device, place in (places or {}).items():
            site.world.route(device, place)
        walk = asyncio.create_task(site.walk(1000, rate_hz, batch=100))
        try:
            yield site
        finally:
            walk.cancel()


async def shows(page, selector, text):
    await expect(page.locator(selector)).to_contain_text(text)


async def open_tab(page, name):
    await page.click(f"[data-tab={name}]")
    await expect(page.locator(f"section#{name}")).to_be_visible()


async def drawn(page, colour, condition):
    async with asyncio.timeout(PATIENCE_S):
        while not condition(await page.evaluate(PIXELS, colour)):
            await asyncio.sleep(0.1)
