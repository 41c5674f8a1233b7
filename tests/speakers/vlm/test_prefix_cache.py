"""What the boxes of a picture share changes no result."""

import numpy as np
import pytest

from modeling_reg import load_pipeline
from modeling_reg.speakers.vlm import passes as prefix_cache
from tests.speakers.vlm import plain, tiny

IMAGE, BOXES = plain.photograph(60, 40), [[10, 12, 20, 18], [35, 5, 20, 30]]
ITEMS = [{"image": IMAGE, "box": box, "expression": "left ring"} for box in BOXES]


def numbers(results):
    return np.array([[*w["shares"].values(), w["log_prob"]] for r in results for w in r["words"]])


@pytest.mark.parametrize("family", ["smolvlm", "qwen2_5_vl", "qwen3_vl", "gemma3", "paligemma"])
def test_a_prompts_beginning_runs_once_and_gives_what_the_whole_does(family, monkeypatch):
    monkeypatch.setattr(prefix_cache, "SHORTEST", 2)
    pipe = load_pipeline(tiny.folder(family), prompt="{image}Name what is at {location}.")
    shared = pipe.describer.speaker.prefill.prefix_cache
    found = numbers(pipe(ITEMS, method="attention"))
    assert len(shared.kept) == (family != "paligemma")  # whose prompt reads both ways
    hidden = numbers(pipe(ITEMS, method="shapley"))
    shared.is_used = False
    np.testing.assert_allclose(found, numbers(pipe(ITEMS, method="attention")), atol=1e-4)
    np.testing.assert_allclose(hidden, numbers(pipe(ITEMS, method="shapley")), atol=1e-3)


def test_another_photograph_has_another_beginning(monkeypatch):
    monkeypatch.setattr(prefix_cache, "SHORTEST", 2)
    own = {"model": tiny.folder("smolvlm"), "prompt": "{image}Name what is at {location}."}
    other = [ITEMS[0] | {"image": IMAGE.rotate(180)}]
    assert load_pipeline(**own)(ITEMS + other, batch_size=1)[2:] == load_pipeline(**own)(other)
