"""Answers in sentences, and findings that must hold in both orders of a prompt's pictures."""

import pytest

from modeling_reg.analysis.findings import location_pairs
from modeling_reg.analysis.robustness import other_order_label
from modeling_reg.analysis.summary import summarise
from modeling_reg.text.roles import load_parser
from modeling_reg.text.spelling import word_spans
from tests.analysis.handmade import Said, described, matching, save_run


@pytest.fixture(scope="module")
def parser():
    return load_parser()


@pytest.mark.parametrize(
    ("answer", "heads", "subordinates"),
    [
        ("Teddy bear.", "Teddy bear", ""),
        ("left zebra", "zebra", ""),
        ("The object in the second image is a red couch.", "couch", ""),
        (
            "The object in the red box appears to be a man with a hat. The wall is blue.",
            "man",
            "hat",
        ),
        ("It's a dog on a sofa", "dog", "sofa"),
        ("In this image, there are two cars parked on the street. The car on", "cars", "street"),
        ("Scene:\n\nIn the image we can see a woman at a table.", "woman", "table"),
        ("The image shows a close-up view of a fruit.", "fruit", ""),
        ('**Answer:** "green train"', "train", ""),
        ("The cat is holding a ball.", "cat", "ball"),
        ("The object is black.", "", ""),
        ("The object in the image is", "", ""),
        ("Object.", "", ""),
        ("[0.54, 0.06, 0.85, 0", "", ""),
        ("", "", ""),
    ],
)
def test_roles_are_those_of_the_phrase_that_refers(parser, answer, heads, subordinates):
    spans = word_spans(answer)
    ((*tags, end),) = parser.tag_answers([answer], [[*spans, (len(answer), len(answer))]])
    for role, expected in (("head", heads), ("subordinate", subordinates)):
        words = [answer[a:b] for (a, b), tag in zip(spans, tags, strict=True) if tag.role == role]
        assert words == expected.split()
    assert end.pos == "END"


def run_of(folder, target, dataset="mine"):
    run = save_run(
        folder, [described(n, [Said("dog", [target, 0, 1 - target])]) for n in range(20)], dataset
    )
    run.info.has_orders = True
    return run


@pytest.mark.parametrize(
    ("targets", "expected"),
    [
        ((0.7, 0.8), ["holds", "holds"]),
        ((0.3, 0.2), ["reversed", "reversed"]),
        ((0.7, 0.2), ["depends on order", "depends on order"]),
        ((0.7, 0.5), ["depends on order", "not shown"]),
        ((0.7,), ["one order only"]),
    ],
)
def test_nothing_is_a_finding_unless_both_orders_show_it(tmp_path, targets, expected):
    labels = ("run", other_order_label("run"))
    groups = {
        label: [run_of(tmp_path / label, t)] for label, t in zip(labels, targets, strict=False)
    }
    found = matching(summarise(groups)["findings"], finding="target_bias", side="decoder")
    assert [finding["verdict"] for finding in found] == expected


def test_a_prompted_model_is_compared_across_datasets_under_one_prompt_on_peoples_words(tmp_path):
    groups = {}
    for expressions in ("generated", "references"):
        for dataset in ("refcoco", "refcoco+"):
            for prompt in ("a", "b") if dataset == "refcoco" else ("b", "a"):
                label = f"{expressions} {dataset} {prompt}"
                groups[label] = [run := run_of(tmp_path / label, 0.5, dataset=dataset)]
                run.info.settings.expressions = expressions
                run.info.model.prompt_name = run.info.model.speaker_fingerprint = prompt
    expected = [(f"references refcoco {own}", f"references refcoco+ {own}") for own in "ab"]
    assert location_pairs(groups) == expected
