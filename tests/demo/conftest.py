from contextlib import ExitStack
from pathlib import Path

import pytest
from gradio_client import Client

from modeling_reg.demo.app import build_demo, launch
from modeling_reg.inference.describer import Describer
from modeling_reg.inference.models import load_speaker
from tests.demo.visiting import ON_COFFEE


@pytest.fixture(scope="module")
def describer():
    """A small model that speaks of scenes in whole sentences."""
    return Describer(load_speaker(Path(__file__).parents[1] / "release/f35214b/checkpoint", "cpu"))


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    """Launches an app on loopback until the module's tests are over, and gives its address."""
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("GRADIO_TEMP_DIR", str(tmp_path_factory.mktemp("uploads")))
        patch.delenv("GRADIO_SERVER_NAME", raising=False)
        patch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)

        def start(demo, port=None):
            stack.callback(demo.close, verbose=False)
            return launch(demo, port=port, prevent_thread_lock=True, quiet=True)

        yield start


@pytest.fixture(scope="module")
def url(serve, describer):
    return serve(build_demo(describer.speaker))


@pytest.fixture(scope="module")
def coffee(url):
    return url + ON_COFFEE


@pytest.fixture(scope="module")
def client(url):
    client = Client(
        url, token=False, verbose=False, analytics_enabled=False, httpx_kwargs={"timeout": 60}
    )
    yield client
    client.close()
