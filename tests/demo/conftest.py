import os
import shutil
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from gradio_client import Client
from playwright.sync_api import expect, sync_playwright

from modeling_reg.demo.app import build_demo, launch
from modeling_reg.describer import Describer
from modeling_reg.speakers.loading import load_speaker

BROWSERS = ("chromium", "chromium-browser", "google-chrome", "chrome")


@pytest.fixture(scope="module")
def describer(scenes_folder):
    return Describer(load_speaker(scenes_folder, "cpu"))


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    """Launches an app on loopback until the module's tests are over, and gives its address."""
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("GRADIO_TEMP_DIR", str(tmp_path_factory.mktemp("uploads")))
        patch.delenv("GRADIO_SERVER_NAME", raising=False)
        patch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)

        def start(demo):
            stack.callback(demo.close, verbose=False)
            return launch(demo, prevent_thread_lock=True, quiet=True)

        yield start


@pytest.fixture(scope="module")
def url(serve, describer):
    return serve(build_demo(describer.speaker))


@pytest.fixture(scope="module")
def client(url):
    client = Client(
        url, token=False, verbose=False, analytics_enabled=False, httpx_kwargs={"timeout": 60}
    )
    yield client
    client.close()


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
        context.route(lambda asked: urlsplit(asked).netloc != urlsplit(address).netloc, refuse)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.goto(address)
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert faults == []
