"""`refexp describe` for one view, and for a dataset's referent."""

import json

import pytest

from dataset_scripts import load_referents
from modeling_reg import load_pipeline

DATA = ("--data", "scenes:40", "--split", "val")


@pytest.fixture
def describe(refexp, frozen):
    return lambda *more: refexp("describe", "--model", frozen / "checkpoint", *more)


def test_a_ref_id_brings_its_box_and_distractors(describe, frozen):
    row = load_referents("scenes:40", split="val")[2]
    (expected,) = load_pipeline(frozen / "checkpoint")(row, decoding="rsa")
    asked = (*DATA, "--ref-id", row["ref_id"], "--decoding", "rsa")
    assert json.loads(describe(*asked, "--json").out) == [expected]
    assert "The listener" in describe(*asked, "--listener", "exact").out
    assert (
        "needs a distractor" in describe(*asked, "--listener", "exact", "--distractor", "none").out
    )


def test_a_layers_view_is_that_layer_alone(describe):
    (alone,) = json.loads(
        describe("examples:rocket", "--box", "9,9,99,99", "--layers", 1, "--json").out
    )
    asked = ("examples:rocket", "--box", "9,9,99,99", "--view", "layer=1,per-token")
    (viewed,) = json.loads(describe(*asked, "--json").out)
    for ours, theirs in zip(viewed["view"]["words"], alone["words"], strict=True):
        assert ours["shares"] == pytest.approx(theirs["shares"], abs=1e-6)
    first = describe(*asked).out.partition("Where the model looked")[2].splitlines()[2]
    assert all(f"{share:.0%}" in first for share in alone["words"][0]["shares_norm"].values())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "Give an image"),
        (("examples:cat", "--ref-id", 1), "or else --data with --ref-id"),
        ((*DATA, "--ref-id", "nope"), "No referent of val has the ref_id nope"),
        (("examples:cat", "--view", "head=1"), "with its layer"),
        (("examples:cat", "--view", "layer=9"), "has no layer=9"),
        (("examples:cat", "--view", "encoder", "--method", "shapley"), "shows no encoder"),
        (("examples:cat", "--distractor", "900,1,5,5"), "leaves the"),
    ],
)
def test_a_mistake_is_named(describe, arguments, cause):
    done = describe(*arguments)
    assert done.status == 2 and cause in " ".join(done.said.split())
