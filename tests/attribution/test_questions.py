"""Foils, the check on integrated gradients, and faithfulness."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from modeling_reg import InputError, load_pipeline
from modeling_reg.attribution import gradient
from modeling_reg.attribution.faithfulness import faithfulness
from modeling_reg.attribution.methods import METHODS
from modeling_reg.core.layout import Grid, PartitionLayout
from modeling_reg.speakers.base import Encoding
from modeling_reg.speakers.reg.speaker import RegSpeaker
from modeling_reg.text.tokenized import TokenizedText
from tests.demo.visiting import numbers_in

LAYOUT = PartitionLayout.contiguous(
    {"target": 10, "location": 2, "context": 10}, {"target": [Grid(2, 5)], "context": [Grid(2, 5)]}
)
SEEN, WORD = Encoding(LAYOUT, np.ones(22, dtype=bool)), TokenizedText.of("dog", [7], [(0, 3)])


@pytest.fixture(scope="module")
def pipe(untrained_folder):
    return load_pipeline(untrained_folder)


@pytest.fixture
def item(referents):
    return {"image": referents[0]["image"], "box": [20, 20, 40, 40], "expression": "left red ring"}


@pytest.mark.parametrize("method", [name for name, own in METHODS.items() if not own.signed])
def test_a_method_that_reads_the_same_weights_refuses_a_foil(pipe, item, method):
    with pytest.raises(InputError, match=f"{method} reads the same .* shapley or gradient"):
        pipe(item | {"foil": "right red ring"}, method=method)


@pytest.mark.parametrize(
    ("expression", "foil"), [("left ring", "Left  ring"), ("left zebra ring", "left giraffe bar")]
)
def test_a_foil_that_the_model_cannot_tell_apart_is_refused(pipe, item, expression, foil):
    with pytest.raises(InputError, match="does not differ"):
        pipe(item | {"expression": expression, "foil": foil}, method="shapley")


def test_a_foil_may_go_on_where_the_expression_ends_and_is_checked_for_its_words(pipe, item):
    (result,) = pipe(item | {"foil": "left red ring zebra"}, method="shapley")
    assert [word["foil"] for word in result["words"]] == [None, None, None, "zebra"]
    assert "unknown_words" in result["flags"]


@pytest.mark.parametrize(
    ("expression", "word", "whole", "position"),
    [
        ("red ring on left", "right", "red ring on right", 3),
        ("left red ring", "blue", "left blue ring", 1),
        ("left red ring", "square", "left red square", 2),
        ("left red ring", "right", "right red ring", 0),
        ("ring on left", "ring", "ring", 1),  # why not stop there?
    ],
)
def test_a_foil_of_one_word_replaces_the_word_of_its_kind(
    pipe, item, expression, word, whole, position
):
    item |= {"expression": expression, "regions": {"corner": [0, 0, 15, 15]}}
    short, written_out = pipe([item | {"foil": word}, item | {"foil": whole}], method="shapley")
    assert short["foil"]["position"] == position
    assert numbers_in(short["words"]) == pytest.approx(numbers_in(written_out["words"]), abs=1e-4)


def test_each_expression_of_a_box_has_the_foil_in_its_own_place(refexp, untrained_folder):
    def described(*expressions):
        command = ["describe", "examples:cat", "--model", untrained_folder, "--box=9,9,99,99"]
        command += ["--foil=blue", "--region=it=200,100,80,80", "--method=shapley", "--json"]
        return json.loads(refexp(*command, *(f"--expression={e}" for e in expressions)).out)

    texts = "left red ring", "left ring in green"
    together, apart = described(*texts), [described(text)[0] for text in texts]
    assert [result["foil"]["position"] for result in together] == [1, 3]
    assert numbers_in(together) == pytest.approx(numbers_in(apart), abs=1e-4)


@pytest.mark.parametrize("expression", ["red ring next to a blue square", "left ring"])
def test_a_foil_of_one_word_with_two_places_or_none_is_refused(pipe, item, expression):
    with pytest.raises(InputError, match="not clear which word"):
        pipe(item | {"expression": expression, "foil": "green"})


def test_a_generated_expression_without_a_place_for_the_foil_is_flagged(frozen, item):
    pipe, asked = load_pipeline(frozen / "checkpoint"), item | {"expression": None}
    plain, unclear = (pipe(asked | more)[0] for more in ({}, {"foil": "yes"}))
    assert unclear["flags"] == [*plain["flags"], "unclear_foil"]
    assert "foil" not in unclear and unclear["words"] == plain["words"]


def test_a_generated_expression_that_equals_its_foil_is_flagged(pipe, item):
    asked = item | {"expression": None}
    (plain,) = pipe(asked, method="shapley", max_new_tokens=3)
    (same,) = pipe(asked | {"foil": plain["expression"] + " "}, method="shapley", max_new_tokens=3)
    assert ("same_as_foil" in same["flags"], "foil" in same) == (True, False)
    assert same["words"] == plain["words"]


def integrated(function):
    speaker = SimpleNamespace(
        info=SimpleNamespace(max_batch_size=None), from_baseline=lambda *_: function
    )
    return gradient.attribute(SimpleNamespace(speaker=speaker, encodings=[SEEN], sentences=[WORD]))[
        0
    ]


def test_a_steep_step_is_found_and_credited_to_its_own_token():
    found = integrated(
        lambda a: (3 * torch.sigmoid(300 * (a[:, 4] - 0.07)) - a[:, 11] ** 2)[:, None]
    )
    assert found.signed[0] == pytest.approx([3, -1, 0], abs=0.04)
    assert np.flatnonzero(found.signed_maps).tolist() == [4, 11]
    assert found.sums_up.all()


def test_gradients_that_miss_their_sum_say_so(pipe, item, monkeypatch):
    (sound,) = pipe(item, method="gradient")
    for word in sound["words"]:
        assert sum(word["signed"].values()) == pytest.approx(word["from_baseline"], rel=0.05)
    assert "gradient_incomplete" not in sound["flags"]

    def jump(amounts):  # in the first word alone, and one that no gradient shows
        return amounts[:, :4] + torch.tensor([1.0, 0, 0, 0]) * (amounts[:, :1] > 0.3)

    monkeypatch.setattr(RegSpeaker, "from_baseline", lambda *_: jump)
    (result,) = pipe(item, method="gradient")
    assert [word["sums_up"] for word in result["words"]] == [False, True, True, True]
    assert "gradient_incomplete" in result["flags"]


def test_gradients_work_where_the_caller_has_turned_them_off(pipe, item):
    with torch.inference_mode():
        inside = pipe(item, method="gradient")
    assert inside == pipe(item, method="gradient")
    assert all(parameter.grad is None for parameter in pipe.model.parameters())


def mean_faithfulness(worth, weights):
    """For a word whose log-probability is the sum of its visible tokens' worth."""
    speaker = SimpleNamespace(
        log_probs_hiding=lambda _, __, hidden: torch.tensor(~np.stack(hidden) @ worth)[:, None]
    )
    return np.mean([faithfulness(speaker, SEEN, WORD, weights[None], f"{n}") for n in range(300)])


def test_a_map_is_faithful_by_what_its_top_cells_hold_beyond_others_of_their_partition():
    one_cell, falling = 4.0 * (np.arange(22) == 0), -np.arange(22.0)
    # Of ten target cells two are hidden and then six, so chance hits the one in 20% and 60%.
    assert mean_faithfulness(one_cell, falling) == pytest.approx(4 * (1 - 0.4), abs=0.25)
    assert mean_faithfulness(np.roll(one_cell, 9), falling) == pytest.approx(-4 * 0.4, abs=0.25)
    # Finding the right partition, or the location's tokens, earns nothing.
    assert mean_faithfulness(1.0 * (np.arange(22) < 12), falling) == 0
    assert mean_faithfulness(1.0 * LAYOUT.positions(["location"]), -abs(np.arange(22) - 10.5)) == 0


def test_faithfulness_is_given_for_each_word_and_refused_without_maps(pipe, item):
    (result,) = pipe(item, faithfulness=True)
    assert all(abs(word["faithfulness"]) > 0 for word in result["words"])
    with pytest.raises(InputError, match="tests heat maps"):
        pipe(item, faithfulness=True, method="shapley")
