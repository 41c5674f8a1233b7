"""Fixtures for the tests that use a real browser."""

import os
import re
import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

BROWSERS = ("chromium", "chromium-browser", "google-chrome", "chrome")


@pytest.fixture(scope="module")
def browser():
    found = os.environ.get("REFEXP_BROWSER") or next(
        filter(None, map(shutil.which, BROWSERS)), None
    )
    if not found:
        stop = pytest.fail if os.environ.get("REFEXP_NO_SKIPS") else pytest.skip
        stop("No Chromium on PATH; install it, or name it in REFEXP_BROWSER.")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found)


@pytest.fixture
def visit(browser):
    """Opens a page. The test fails if it asks any other host for anything, or a script breaks."""
    faults = []

    def refuse(route):
        faults.append(route.request.url)
        route.abort()

    def open_page(address, **device):
        context = browser.new_context(**device)
        own = re.escape(urlsplit(address).netloc)
        context.route(re.compile(rf"^(?!\w+://{own}/)"), refuse)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.goto(address)
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert faults == []
