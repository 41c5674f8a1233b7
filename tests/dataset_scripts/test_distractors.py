"""Training, decoding and the analysis of regions take the same objects for distractors."""

from dataset_scripts import load_referents
from dataset_scripts.distractors import distractors_of
from modeling_reg.analysis.context_objects import context_regions
from modeling_reg.core.layout import Grid
from modeling_reg.training.corpus import read_corpus
from modeling_reg.training.options import TrainOptions


def test_boxes_without_a_category_are_a_category_of_their_own(table):
    things = [
        {"bbox": [10 + 30 * n, 5, 20, 20], "category": category}
        for n, category in enumerate(["dog", None, "dog", "cat", None])
    ]
    rows = [
        {"image": image, "split": split, "sentence": "it", **own, "objects": things}
        for image, split in (("a.jpg", "train"), ("b.jpg", "val"))
        for own in things
    ]
    path, expected = table(rows), [[2], [4], [0], [], [1]]
    corpus = read_corpus(TrainOptions(data=str(path), output="unused"))
    assert [example.rivals for example in corpus.train] == expected
    for row, own in zip(load_referents(path, split="train"), expected, strict=True):
        boxes = [things[n]["bbox"] for n in own]
        assert [list(rival["bbox"]) for rival in distractors_of(row, 200, 100)] == boxes
        scene = row["bbox"], row["category"], row["objects"], (200, 100)
        _, *regions = context_regions(*scene, Grid(1, 1, (0, 0, 200, 100)))[0]
        pairs = zip(regions, row["objects"], strict=True)
        assert [other["bbox"] for region, other in pairs if region.kind == "distractor"] == boxes
