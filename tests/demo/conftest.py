from contextlib import ExitStack

import pytest
from gradio_client import Client

from modeling_reg.demo.app import build_demo, launch
from modeling_reg.describer import Describer
from modeling_reg.speakers.loading import load_speaker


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
