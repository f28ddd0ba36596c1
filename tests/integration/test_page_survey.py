"""Surveying on the page: what is shown is what is stored."""

import math
import re
import signal
from itertools import combinations

import pytest
from playwright.async_api import expect

from browsing import TWO_FLOORS, open_tab, phone, shows, walking
from fpstream.storage import samples
from fpstream.storage.database import Database
from support import http

RUNNING = re.compile(r"[1-9]\d* samples? so far")
MIDDLE = {"tag1": (15, 10)}


def stored(folder):
    with Database(folder / "state") as database:
        return samples.places(database.sql)


async def ready(page, seconds, device="tag1"):
    await open_tab(page, "survey")
    await page.click("#survey summary")
    await page.fill("#carried", device)
    await page.fill("#seconds", str(seconds))


async def pin_of(page):
    await shows(page, "#plan", " at (")
    return tuple(map(float, re.search(r"\((.*), (.*)\)", await page.inner_text("#plan")).groups()))


async def record(page):
    """Whatever the page thinks of the place."""
    await pin_of(page)
    await page.click("#record")
    await expect(page.locator("#yes:visible, #cancel:visible")).to_be_visible()
    if await page.is_visible("#yes"):
        await page.click("#yes")


async def test_a_recording_outlasts_a_tap_a_reload_and_a_cut_and_can_be_undone(browser, tmp_path):
    async with walking(tmp_path, places=MIDDLE) as site, phone(browser, site) as page:
        await ready(page, 6)
        await page.fill("#session", "<b>mine</b>")
        await page.tap("#map")
        x, y = await pin_of(page)
        await record(page)
        await expect(page.locator("#outcome")).to_have_text(re.compile(r"Stand still for [1-6] s. [1-9]"))
        await page.tap("#map", position={"x": 60, "y": 150})
        await page.reload()
        await expect(page.locator("#cancel")).to_be_visible()
        assert await pin_of(page) == (x, y)
        await page.context.set_offline(True)
        await site.until(lambda: site.acks)
        await shows(page, "#outcome", "No connection")
        await page.context.set_offline(False)
        (place,) = stored(tmp_path)
        await shows(page, "#outcome", f"Stored {place.samples} samples")
        assert (place[:2], place.sessions) == (pytest.approx((x, y), abs=0.051), "<b>mine</b>")
        await page.click("#undo")
        await shows(page, "#outcome", f"Removed {place.samples} samples")
        assert stored(tmp_path) == []


async def test_escape_a_cancel_that_comes_too_late_and_a_restart_leave_nothing_stored(browser, tmp_path):
    async with walking(tmp_path, places=MIDDLE) as site, phone(browser, site) as page:
        await ready(page, 200)
        await page.tap("#map")
        await record(page)
        await shows(page, "#outcome", "samples so far")
        await page.keyboard.press("Escape")
        await shows(page, "#outcome", "Cancelled")

        await record(page)
        await expect(page.locator("#outcome")).to_have_text(RUNNING)
        site.daemon.stop(signal.SIGKILL)
        await site.until(lambda: not site.subscribed)
        await site.start()
        await shows(page, "#outcome", "Not stored")

        await page.fill("#seconds", "4")
        await record(page)
        await expect(page.locator("#outcome")).to_have_text(RUNNING)
        await page.route("**/api/**", lambda route: route.abort())
        await page.click("#cancel")
        await site.until(lambda: any(ack["ok"] for ack in site.acks.values()))
        await page.unroute("**/api/**")
        await shows(page, "#outcome", "Cancelled")
        assert stored(tmp_path) == []


async def test_a_request_that_is_held_up_records_nothing_once_the_surveyor_may_have_left(browser, tmp_path):
    async with walking(tmp_path, places=MIDDLE) as site, phone(browser, site) as page:
        held = []
        await page.route("**/api/mark?not_after*", lambda route: held.append(route.request))
        await ready(page, 3)
        await page.tap("#map")
        await record(page)
        await shows(page, "#outcome", "Not stored")
        _, answer = await http(held[0].url, "POST", json=held[0].post_data_json)
        assert ("too late" in answer, stored(tmp_path)) == (True, [])


async def test_the_floor_the_device_and_the_session_are_kept_and_a_far_place_is_questioned(browser, tmp_path):
    places = {"tag1": (15, 10, 1), "tag2": (15, 10, 0)}
    async with (
        walking(tmp_path, "", TWO_FLOORS, places=places, survey=12, devices=2) as site,
        phone(browser, site) as page,
    ):
        await shows(page, "#list", "floor 1")
        await open_tab(page, "survey")
        await page.tap("#map")
        await shows(page, "#plan", "Which device?")
        await ready(page, 3)
        await page.fill("#session", "upstairs")
        await page.click("#record")
        await shows(page, "#question", "tag1 seems to be on floor 1, not 0")
        await page.click("#no")
        await page.select_option("#floor", "1")
        await shows(page, "#plan", "Tap where you stand")
        await page.tap("#map", position={"x": 40, "y": 120})
        await page.reload()
        await expect(page.locator("#plan")).to_have_text(re.compile(r"tag1 at .* on floor 1\sSession upstairs"))
        await page.click("#record")
        await shows(page, "#question", "m from the pin")
        await page.click("#yes")
        await shows(page, "#outcome", "Stored")
        wrong, *others = stored(tmp_path)
        assert (wrong.floor, wrong.sessions) == (1, "upstairs")

        await page.tap("#map", position={"x": 40, "y": 120})
        await shows(page, "#places-count", "1 place at the pin")
        await page.click("#places-count")
        await page.click("#places button")
        await page.click("#yes")
        await shows(page, "#outcome", "Removed")
        assert stored(tmp_path) == others


async def test_the_star_leads_to_places_apart_and_two_surveyors_get_different_ones(browser, tmp_path):
    config = "[map]\nrebuild_every_s = 1000"
    async with walking(tmp_path, config, survey=12) as site, phone(browser, site) as one, phone(browser, site) as other:
        places = []
        for page in (one, other):
            await ready(page, 3)
            await page.click("#suggest")
            places.append(await pin_of(page))
        await record(one)
        await shows(one, "#outcome", "Stored")
        await other.click("#skip")
        for page in (one, other):
            await shows(page, "#plan", "Tap where you stand")
            await page.click("#suggest")
            places.append(await pin_of(page))
        assert min(math.dist(a, b) for a, b in combinations(places, 2)) > 2


async def test_bad_values_are_named_in_plain_words(browser, tmp_path):
    async with walking(tmp_path) as site, phone(browser, site) as page:
        await ready(page, 0, "nobody")
        await page.tap("#map")
        await page.click("#record")
        await shows(page, "#outcome", "Not stored: seconds must be above 0.")
        await page.fill("#seconds", "1")
        await page.fill("#carried", "tag 1")
        await page.click("#record")
        await shows(page, "#outcome", "Not stored: device must be 1 to 64 letters, digits")
