"""Training on referents that come without their pictures."""

import json
from collections import Counter

import numpy as np
import pytest
import torch
from accelerate import Accelerator

from dataset_scripts.builtin.scenes import scene_referents
from modeling_reg import InputError, load_pipeline
from modeling_reg.checkpoints.provenance import read_training_images
from modeling_reg.core.boxes import location_values
from modeling_reg.core.cache import read_array
from modeling_reg.training.corpus import read_corpus
from modeling_reg.training.options import TrainOptions
from modeling_reg.training.reg.batching import STAND_IN_CELLS
from modeling_reg.training.reg.task import RegTask

FIRST, LATER = slice(0, 40), slice(40, None)  # of a scene's four rows each
SCENES = list(scene_referents("train", 60))


def lines(rows=slice(None), name="{}.png", **changes):
    """Boxes are cut a little, so that no two pictures have the same."""
    return [
        {
            "image": name.format(number // 4),
            "bbox": [*np.subtract(row["bbox"], [0, 0, number // 4 % 8 / 10, number // 32 / 10])],
            **{column: row[column] for column in ("width", "height", "category", "sentences")},
            **{key: change(row) if callable(change) else change for key, change in changes.items()},
        }
        for number, row in list(enumerate(SCENES))[rows]
    ]


@pytest.fixture
def write(tmp_path):
    def write(name, rows, pictured=False):
        (folder := tmp_path / name).mkdir()
        for row in rows if pictured else ():
            number = int(row["image"].removesuffix(".png").rpartition("_")[2])
            (folder / row["image"]).write_bytes(SCENES[4 * number]["image"]["bytes"])
        (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return str(folder / "rows.jsonl")

    return write


def corpus_of(data, unpictured):
    return read_corpus(TrainOptions(data=data, unpictured=unpictured, output="unused"))


def test_a_table_of_everything_adds_only_what_is_neither_pictured_nor_held_out(write):
    """--data has one row of the test picture and of the val picture, and the table has four."""
    train, val, test = lines(slice(8), split="train"), *lines(slice(8, 16, 4))
    data = write("seen", [*train, val | {"split": "val"}, test | {"split": "test"}], True)
    corpus = corpus_of(data, write("all", lines(slice(24), "other{}.png")))
    assert [e.box for e in corpus.train[8:]] == [tuple(r["bbox"]) for r in lines(slice(16, 24))]
    assert (len(corpus.pictured), corpus.unpictured) == (8, 8)


def test_pictures_that_training_holds_out_itself_are_not_learned_by_their_words(write):
    corpus = corpus_of(write("seen", lines(FIRST), True), write("all", lines()))
    assert (len(corpus.val), corpus.unpictured) == (4, len(SCENES) - 40)
    assert {e.box for e in corpus.val}.isdisjoint(e.box for e in corpus.train)


def test_cocos_ids_keep_held_out_pictures_apart_in_both_directions(write, run):
    def coco(start, end, split, **changes):
        return lines(
            slice(4 * start, 4 * end), "COCO_train2014_{:012d}.png", split=split, **changes
        )

    data = write("seen", coco(0, 3, "train") + coco(3, 4, "val"), True)
    moons = coco(2, 3, "test", category="moon") + coco(3, 6, "train", category="moon")
    extra = write("more", moons)
    images = read_training_images(run(data=data, unpictured=extra, max_steps=1))
    assert images == {"coco:0", "coco:1", "coco:4", "coco:5"}


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (lines(LATER, width=None, height=None), {}, "Add the columns `width` and `height`"),
        (lines(FIRST), {}, "adds no training referent"),
        (lines(LATER, split="val"), {}, "adds no training referent"),
        (lines(LATER), {"unpictured_share": 0}, "No epoch would learn"),
        (lines(LATER), {"unpictured": ["scenes"] * 2}, "at most one for each"),
        (lines(LATER), {"unpictured": [], "unpictured_epochs": 1}, "is for --unpictured"),
    ],
)
def test_what_cannot_be_learned_is_refused(write, run, rows, options, message):
    given = {"data": write("seen", lines(FIRST), True), "unpictured": write("more", rows)}
    with pytest.raises(InputError, match=message):
        run(**given | options)


@pytest.fixture
def prepared(write, tmp_path):
    data = write("seen", lines(slice(160)), True)
    extra = write(
        "more", lines(slice(160, None)) + lines(slice(-1, None), "x.png", category="moon")
    )
    options = {"unpictured_epochs": 1, "partition_dropout": 0, "model": {"freeze_backbone": True}}
    task = RegTask(
        TrainOptions(
            data=data, unpictured=extra, preset="tiny", output=tmp_path / "run", **options
        ),
        None,
    )
    return task.prepare(read_corpus(task.options), Accelerator(cpu=True))


def test_stand_ins_have_the_shape_and_mostly_the_colour_that_the_sentences_say(prepared):
    batcher, has_colour = prepared.training, []
    for index, stand_ins in batcher.stand_ins.items():
        for stand_in in map(batcher.examples.__getitem__, stand_ins):
            example = batcher.examples[index]
            assert stand_in.is_pictured
            assert stand_in.category == example.category
            has_colour.append(stand_in.texts()[0].split()[1] == example.texts()[0].split()[1])
    assert len(batcher.stand_ins) == 80  # no moon was seen
    assert np.mean(has_colour) > 0.5  # by chance a fifth

    *_, item, moon = batcher.items
    inputs, layout = batcher.batch([item, moon]).inputs, batcher.layout
    assert layout.sums(inputs["visible"].numpy()).tolist() == [[STAND_IN_CELLS, 5, 0], [0, 5, 0]]
    box = batcher.examples[item.example].box
    np.testing.assert_allclose(inputs["location"][0], location_values(box, 96, 96), rtol=1e-6)
    cells = layout["target"].of(inputs["visible"][0]).numpy()
    lent = [read_array(batcher.feature_files[0][n]) for n in batcher.stand_ins[item.example]]
    assert any((view[cells] == inputs["features"][0, 0].numpy()[cells]).all() for view in lent)

    epochs = [[item.example for step in batcher.steps(n) for item in step] for n in range(5)]
    unpictured = [n for n, example in enumerate(batcher.examples) if not example.is_pictured]
    assert sorted(epochs[0]) == unpictured
    counts = Counter(index for epoch in epochs[1:] for index in epoch)
    assert counts == {n: 1 if n in unpictured else 4 for n in range(len(batcher.examples))}


def test_leaving_hidden_tokens_out_changes_no_loss_or_gradient(prepared):
    model, batcher = prepared.loss.eval().model, prepared.training
    batch = batcher.batch([*batcher.items[:2], *batcher.items[-2:]])
    text = {"labels": batch.labels, "referent_index": batch.referent_index}
    losses = [
        prepared.loss(batch, batcher.counts([*batcher.items[:2], *batcher.items[-2:]])),
        model(**batch.inputs, **text).loss,
    ]
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(
        *(torch.autograd.grad(loss, model.encoder.projection.weight) for loss in losses)
    )


def test_a_word_that_no_pictured_referent_has_is_learned_from_the_others(write, run):
    """The pictured ones are called by shape alone, and only the others by place."""
    data = write("seen", lines(FIRST, sentences=lambda row: [row["category"]]), True)
    sides = lines(LATER, sentences=lambda row: ["east" if row["bbox"][0] > 44 else "west"])
    folder = run(data=data, unpictured=write("more", sides), unpictured_epochs=2, batch_size=16)
    rows = list(scene_referents("val", 5))
    said = [result["expression"] for result in load_pipeline(folder)(rows, method="attention")]
    assert said == ["east" if row["bbox"][0] > 44 else "west" for row in rows]


def test_a_run_with_them_continues_to_the_same_weights(write, run):
    sources = {
        "data": write("seen", lines(FIRST), True),
        "unpictured": write("more", lines(slice(80))),
    }
    whole = run("whole", **sources, unpictured_epochs=1)
    run("parts", **sources, unpictured_epochs=1, max_steps=3)
    parts = run("parts", **sources, unpictured_epochs=1, resume=True)
    states = (torch.load(f / ".resume/state.pt", weights_only=True) for f in (whole, parts))
    torch.testing.assert_close(*(state["weights"] for state in states), rtol=0, atol=0)
