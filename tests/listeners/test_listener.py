import numpy as np
import pandas as pd
import pytest
import torch

from dataset_scripts.builtin.scenes import scene, scene_referents
from modeling_reg.analysis.bootstrap import Bootstrap
from modeling_reg.analysis.quality import accuracies, listener_columns
from modeling_reg.core.errors import InputError
from modeling_reg.listeners.base import ListenerResult, Verdict
from modeling_reg.listeners.exact import ExactListener
from modeling_reg.listeners.speaker import SpeakerListener


def listener_of(describer, dataset="two"):
    return SpeakerListener(describer.speaker, dataset)


def test_the_listener_applies_bayes_rule_to_each_candidates_likelihood(
    describer, referents, next_word
):
    texts = ["left red circle", "Ring", "top unheard-of bar"]
    results = listener_of(describer).hear(referents[:3], [texts] * 3)
    wins = []
    for referent, result in zip(referents, results, strict=False):
        for number, (text, verdict) in enumerate(zip(texts, result.verdicts, strict=True)):
            ids = describer.speaker.processor.labels([text])[0].tolist()
            likelihoods = [
                next_word(describer, referent["image"], box, ids[:-1], "two")[
                    range(len(ids)), ids
                ].prod()
                for box in (referent["bbox"], *referent["distractors"])
            ]
            posterior = [float(likelihood / sum(likelihoods)) for likelihood in likelihoods]
            assert result.probabilities[number] == pytest.approx(posterior, abs=1e-4)
            assert result.choice(number) == posterior.index(max(posterior))
            assert verdict.probability == pytest.approx(likelihoods[0] / sum(likelihoods), abs=1e-4)
            assert verdict.correct == (np.argmax(likelihoods) == 0)
            wins.append(verdict.correct)
    assert set(wins) == {True, False}


def test_a_frame_changes_no_verdict(describer, referents):
    texts = ["left ring", "Sure! The object in the image is the left ring.", "ring on left"]
    (result,) = listener_of(describer).hear(referents[:1], [texts])
    bare, framed, other = (verdict.probability for verdict in result.verdicts)
    assert framed == pytest.approx(bare, abs=1e-6) and other != pytest.approx(bare, abs=1e-6)
    assert not result.unknown[1]


def test_a_tie_is_no_win(describer, referents):
    for layer in describer.speaker.model.decoder.layers:
        torch.nn.init.zeros_(layer.cross_attn.out_proj.weight)  # blind
    results = listener_of(describer).hear(referents[:3], [["left ring"]] * 3)
    verdicts = [result.verdicts[0] for result in results]
    assert [v.probability for v in verdicts] == pytest.approx([1 / 4, 1 / 3, 1 / 2], abs=1e-5)
    assert not any(verdict.correct for verdict in verdicts)


def test_silence_long_texts_and_lone_objects(describer, referents):
    results = listener_of(describer).hear(referents[1:4], [[], ["", "?", "red " * 400], ["red"]])
    assert results[0].verdicts == []
    assert results[1].verdicts[:2] == [Verdict(0.5, False)] * 2
    assert 0 <= results[1].verdicts[2].probability <= 1
    assert results[2].verdicts == [None]


def test_the_listener_encodes_each_box_once_across_batches(describer, referents):
    listener, views = listener_of(describer), []
    describer.speaker.model.encoder.backbone.register_forward_hook(
        lambda *call: views.append(len(call[2]))
    )
    for referent in referents:
        listener.hear([referent], [["red", "left ring"]])
    assert sum(views) == 2 * len(referents)


def test_the_listener_takes_the_datasets_style_else_its_first(describer):
    assert [listener_of(describer, name).style for name in ("two", "boxes")] == ["two", "one"]


def test_a_damaged_listener_is_refused(describer, referents):
    torch.nn.init.constant_(describer.speaker.model.head[-1].bias, torch.nan)
    with pytest.raises(InputError, match="not finite"):
        listener_of(describer).hear(referents[:1], [["red"]])


def test_the_exact_listener_guesses_among_the_candidates_that_fit(referents):
    referent = referents[0]  # top left, with the other three as distractors
    thing = scene(referent["image_id"])[0]
    texts = [thing.sentences[0], "The LEFT, top one.", "left", "thing", "right", ""]
    (result,) = ExactListener().hear([referent], [texts])
    assert result.verdicts == [
        (1, True), (1, True), (1 / 2, False), (1 / 4, False), (0, False), (1 / 4, False),
    ]  # fmt: skip


def test_the_exact_listener_chooses_within_the_category():
    for referent in scene_referents("val", 300):
        things = scene(referent["image_id"])
        alike = sum(thing.shape == referent["category"] for thing in things)
        (result,) = ExactListener().hear([referent], [["thing"]])
        assert result.verdicts == [None if alike == 1 else (1 / alike, False)]


@pytest.mark.parametrize("change", [{"bbox": [1, 1, 9, 9]}, {"image_id": "a"}, {"ann_id": 5}])
def test_the_exact_listener_refuses_other_pictures(referents, change):
    with pytest.raises(InputError, match="only the synthetic scenes"):
        ExactListener().hear([referents[0] | change], [["red"]])


def test_accuracy_and_its_baselines_count_only_referents_with_distractors():
    small, large, right, wrong = (0, 0, 2, 2), (0, 0, 3, 3), Verdict(0.9, True), Verdict(0.2, False)
    results = [
        ListenerResult([large, small], [right, right, wrong]),
        ListenerResult([large, small, (5, 5, 3, 3), small], [wrong, right]),  # as large: no win
        ListenerResult([small, large], [wrong]),  # no human sentence
        ListenerResult([large], [None, None]),
    ]
    table = pd.DataFrame({"image_id": range(4), **listener_columns(results)})
    found = accuracies(table, Bootstrap(range(4)))
    assert {name: own.draws[0] for name, own in found.items()} == pytest.approx(
        {"accuracy": 100 / 3, "human": 75, "largest": 100 / 3, "chance": 125 / 3}
    )
    assert (found["accuracy"].samples, found["human"].samples) == (3, 2)
