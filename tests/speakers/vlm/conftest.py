import functools

import pytest

from modeling_reg.inference.models import load_speaker
from tests.speakers.vlm import tiny


@pytest.fixture(scope="session")
def load():
    """A family's small speaker, loaded once for each prompt."""

    @functools.cache
    def load(family, prompt=None, **options):
        return load_speaker(tiny.folder(family), "cpu", prompt=prompt, processor_options=options)

    return load
