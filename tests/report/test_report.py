import io
import shutil

import numpy as np
import PIL.Image
import pytest
from playwright.sync_api import sync_playwright

import jrf
from jrf.experiments import landscape

NAME = "<img src=x onerror=alert(1)> & größe"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if not program:
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


def opened(browser, result, folder):
    result.save(folder)
    page, requests = browser.new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((folder / "report.html").as_uri())
    assert all(url.startswith("data:") for url in requests[1:])
    assert page.evaluate("[...document.images].every(each => each.naturalWidth > 0)")
    return page


def colourfulness(element):
    pixels = np.asarray(PIL.Image.open(io.BytesIO(element.screenshot())).convert("RGB"), float)
    return np.ptp(pixels[30:-30, 30:-30], axis=2).mean()


def test_the_overlay_is_grey_only_once_the_images_are_aligned(browser, scene, tmp_path):
    moved = jrf.Image(scene[0][6:, 9:], name=NAME)
    page = opened(browser, jrf.register([scene[0], moved]), tmp_path)
    assert page.inner_text("h1") == "2 of 2 images are ok"
    assert page.locator(".verdicts td").nth(4).inner_text() == NAME
    before, after = page.locator(".view").all()
    assert colourfulness(before) > 5 * colourfulness(after)
    page.check("#checkerboard")
    assert colourfulness(before) == 0
    page.check("#flicker")
    assert page.evaluate("document.getAnimations().length") == 2


def test_a_volume_is_shown_in_three_planes(browser, tmp_path):
    page = opened(browser, jrf.register(landscape((40, 50, 60))[:2]), tmp_path)
    assert page.locator(".view").count() == 6


def test_a_notebook_shows_the_verdicts_and_a_picture(trial):
    html = jrf.register([trial.images[0], jrf.Image(trial.images[1], name=NAME)])._repr_html_()
    assert (html.count("<img"), html.count(">ok<"), NAME in html) == (1, 2, False)
