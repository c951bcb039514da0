"""The page in a real Chromium."""

import io
import json
import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.clips import read_all, write
from tests.trainer.serve.servers import serving
from trainer.data import shapes
from trainer.serve.measure import browser_path, chromium

pytestmark = pytest.mark.skipif(
    not os.environ.get("REELMATCH_REQUIRE_BROWSER") and not browser_path(), reason="needs Chromium"
)
expect.set_options(timeout=60_000)
HOSTILE = '<img src=x onerror="document.title=1">'


@pytest.fixture(scope="module")
def browser():
    with chromium("--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream") as launched:
        yield launched


@contextmanager
def playing(browser, address, **options):
    """Yields the page, with a `wait_to_send` that returns the next message for which its argument holds."""
    page, sent, faults = browser.new_page(**options), [], []
    page.on("websocket", lambda socket: socket.on("framesent", lambda text: sent.append(json.loads(text))))
    page.on("pageerror", lambda error: faults.append(error))
    page.on(
        "request", lambda request: request.url.startswith((address, "blob:", "data:")) or faults.append(request.url)
    )

    def wait_to_send(holds, after=None):
        sent.clear()
        after and after()
        for _ in range(1200):
            if found := [message for message in sent if holds(message)]:
                return found[0]
            page.wait_for_timeout(50)
        raise AssertionError(sent[-3:])

    page.wait_to_send = wait_to_send
    page.goto(address)
    yield page
    page.close()
    assert faults == []


def test_the_arrow_keys_steer_the_bundled_world_on_a_phones_width(browser):
    with (
        serving("bundled:islands", "before=bundled:islands_adapted") as (address, _),
        playing(browser, address, viewport={"width": 360, "height": 740}) as page,
    ):
        page.wait_for_selector("#screen[data-frames]")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.locator("#screen").bounding_box()["width"] > 300
        page.wait_to_send(lambda one: one.get("controls") == [1, 0, 0, 0], lambda: page.keyboard.press("ArrowLeft"))
        page.wait_to_send(lambda one: one.get("controls") == [0, 0, 0, 0])
        page.wait_to_send(lambda one: one.get("controls") == [0, 0, 1, 0], page.get_by_role("button", name="up").click)
        expect(page.locator("#delay")).not_to_have_text("\u2013")
        colours = np.asarray(Image.open(io.BytesIO(page.locator("#screen").screenshot())).convert("RGB")).astype(int)
        middle = colours[tuple(slice(3 * side // 8, 5 * side // 8) for side in colours.shape[:2])]
        assert (middle[..., 0] - middle[..., 1] > 100).mean() > 0.05  # the red craft

        page.get_by_role("switch").focus()
        page.keyboard.press("Space")
        expect(page.locator("#screen")).to_have_attribute("width", "128")
        page.get_by_role("button", name="Pause").press("Enter")
        expect(page.get_by_role("status").first).to_have_text("Paused.")
        with page.expect_download() as download:
            page.get_by_role("button", name="Download").press("Enter")
        assert read_all(download.value.path()).shape[1:] == (64, 128, 3)


def test_prompts_sliders_a_picture_a_film_and_the_webcam(browser, steered_run):
    settings = Path(shutil.copytree(steered_run / "export/best", "sent"), "reelmatch.json")
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"captions": ["a shape", HOSTILE]}))
    frames = shapes.render(0, 8, 32, 48)[0]
    Image.fromarray(frames[0]).save("start.png")
    write(Path("film.webm"), list(frames), codec="libvpx", pixels="yuv420p")
    with serving("sent") as (address, _), playing(browser, address) as page:
        sends = page.wait_to_send
        sends(lambda one: one.get("prompt") == HOSTILE, page.get_by_role("button", name=HOSTILE).click)
        assert (page.title(), page.locator("img").count()) == ("reelmatch", 0)
        page.fill("#prompt", "a dog")
        sends(lambda one: one.get("prompt") == "a dog", lambda: page.press("#prompt", "Enter"))
        sends(lambda one: one.get("controls") == [3, 0], lambda: page.get_by_role("slider").first.press("End"))
        sends(lambda one: one.get("picture"), lambda: page.set_input_files("#picture", "start.png"))
        page.fill("#seed", "7")
        sends(lambda one: one.get("seed") == 7, lambda: page.press("#seed", "Enter"))
        sends(lambda one: len(one.get("frames") or ()) == 2, lambda: page.set_input_files("#film", "film.webm"))
        sends(lambda one: one["type"] == "step" and not one["frames"], page.get_by_text("Stop restyling").click)
        sends(lambda one: one.get("frames"), page.get_by_text("Use the webcam").click)
        sends(lambda one: one.get("frames"))
        expect(page.locator("#status")).to_have_text("Playing.")


def test_it_says_when_the_server_is_full_or_gone_and_comes_back_by_itself(browser, finished_run):
    with serving(finished_run, "sessions=1") as (address, _):
        page = browser.new_page()
        with playing(browser, address) as first:
            first.wait_for_selector("#screen[data-frames]")
            page.goto(address)
            expect(page.locator("#status")).to_contain_text("full")
        expect(page.locator("#status")).to_have_text("Playing.")
    expect(page.locator("#status")).to_contain_text("cannot be reached")
    with serving(finished_run, f"port={address.rstrip('/').rpartition(':')[2]}"):
        expect(page.locator("#status")).to_have_text("Playing.")
        page.close()
