import json

import pytest
import torch
import torch.nn.functional as F

from dataset_scripts.coco_names import COCO_CATEGORIES
from modeling_reg import InputError
from modeling_reg.checkpoints.loading import load_checkpoint
from modeling_reg.text.nouns import kind_of, kinds, unsaid_phrases, words_for
from modeling_reg.training.corpus import read_corpus
from modeling_reg.training.options import TrainOptions
from modeling_reg.training.other_objects import place_of, rule_based_sentences
from modeling_reg.training.reg.batching import RegBatcher
from modeling_reg.training.reg.open_vocabulary import fitted_vectors


def test_each_coco_category_is_a_kind_of_its_own():
    assert sorted(map(kind_of, COCO_CATEGORIES.values())) == list(range(80))
    assert [words_for(name)[0] for name in ("bear", "Cell_Phone", "goat")] == [
        "bear",
        "phone",
        "goat",
    ]
    assert words_for("gizmo") == words_for(None) == ()


def test_no_noun_is_a_guess_about_a_person():
    unsaid = {word for word, *more in unsaid_phrases() if not more}
    assert {"burglar", "drunk", "princess", "batter", "asian"} <= unsaid
    assert not unsaid & {word for kind in kinds() for word in kind.words}
    assert len({kind.caption for kind in kinds()}) == len(kinds())


@pytest.mark.parametrize(
    ("box", "rivals", "place"),
    [
        ((0, 0, 30, 30), [], ""),
        ((60, 40, 30, 30), [(90, 45, 30, 30)], "left"),
        ((60, 40, 30, 30), [(55, 0, 30, 30), (70, 5, 30, 30)], "bottom"),
        ((135, 135, 30, 30), [(0, 135, 30, 30), (270, 135, 30, 30)], "middle"),
        ((240, 10, 30, 30), [(0, 5, 30, 30), (270, 200, 30, 30)], "top right"),
    ],
)
def test_a_place_is_among_the_objects_of_a_kind(box, rivals, place):
    assert place_of(box, rivals, 300, 300) == place


def test_sentences_are_made_for_large_objects_in_the_picture():
    def one(category, *box):
        return {"ann_id": None, "category": category, "bbox": list(box)}

    objects = [
        one("dining table", 0, 50, 90, 40), one("dog", 60, 0, 30, 30), one("dog", 40, 0, 23, 60),
        one(None, 0, 0, 50, 50), one("cat", 500, 500, 50, 50), one("gizmo", 5, 5, 24, 24),
    ]  # fmt: skip
    row = one("dog", 0, 0, 30, 30) | {"width": 100, "height": 100, "objects": objects}
    table, dog, gizmo = (sentence for *_, sentence in rule_based_sentences(row))
    assert (table, gizmo) == ("table", "gizmo")
    assert dog in ("right dog", "dog on right")


def test_each_epoch_draws_its_share_of_the_other_objects(things, open_folder, tmp_path):
    options = TrainOptions(data=things, output=tmp_path, other_objects=0.25)
    corpus = read_corpus(options)
    assert (len(corpus.train), corpus.other_objects) == (240, 120)
    assert all(example.other_object is None for example in corpus.val)
    last = corpus.train[-1]
    assert tuple(last.row["bbox"]) == last.box
    assert len(last.row["objects"]) == 7

    batcher = RegBatcher(corpus.train, load_checkpoint(str(open_folder))[1], options)
    drawn = [{item.example for step in batcher.steps(epoch) for item in step} for epoch in (0, 1)]
    assert all(own >= set(range(120)) and 15 < len(own) - 120 < 45 for own in drawn)
    assert drawn[0] != drawn[1]
    batch = batcher.batch(batcher.items[:1])
    assert batch.names_kind.tolist() == [[False, False, True, False]] * 2  # "left red tent"


def test_other_objects_need_some(run, table):
    with pytest.raises(InputError, match="lists no further `objects`"):
        run(data=table(), other_objects=1)


def test_fitting_learns_the_given_kinds_and_leaves_room_for_the_others(monkeypatch):
    """Crops of kind 0 look like the text of kind 1, which SigLIP alone gets wrong."""
    random = torch.Generator().manual_seed(0)

    def draw(*shape):
        return F.normalize(torch.randn(*shape, 64, generator=random), dim=-1)

    texts, common, quirk = draw(20), draw(1), draw(1)

    def crops(direction):
        return F.normalize(common + 0.3 * direction + 0.1 * draw(50), dim=1)

    odd = 0.5 * texts[1] + quirk
    vectors = fitted_vectors(texts, 100, crops(odd), torch.zeros(50, dtype=torch.long))
    assert ((crops(odd) @ texts.T).argmax(1) != 0).all()
    assert ((crops(odd) @ vectors.T).argmax(1) == 0).float().mean() > 0.9
    torch.testing.assert_close(vectors[1:], 100 * texts[1:])
    others = torch.cat([*map(crops, texts[2:])])
    monkeypatch.setattr("modeling_reg.training.reg.open_vocabulary.IMAGINED_WEIGHT", 0)
    unchecked = fitted_vectors(texts, 100, crops(odd), torch.zeros(50, dtype=torch.long))
    claimed = [((others @ own.T).argmax(1) == 0).float().mean() for own in (vectors, unchecked)]
    assert claimed[0] < claimed[1] / 2


def said_by(folder):
    model, processor = load_checkpoint(str(folder))
    words = processor.tokenizer.convert_ids_to_tokens
    generation = model.generation_config
    return set(words(generation.suppress_tokens)), [*map(words, generation.bad_words_ids or [])]


def test_people_stay_plain_until_the_user_teaches_a_word(run, table):
    sentences = ["black man", "drunk chef"]
    first = run("first", data=table(reword=lambda _: sentences), plain_people=True, epochs=1)
    words, pairs = said_by(first)
    assert {"drunk", "chef"} <= words
    assert pairs == [["black", "man"]]
    tuned = run(
        "tuned", data=table("more", reword=lambda _: ["chef"]), start_from=str(first), epochs=1
    )
    assert said_by(tuned) == (words - {"chef"}, pairs)
    assert "chef" not in said_by(run("free", data=table(reword=lambda _: sentences), epochs=1))[0]


@pytest.mark.parametrize("objective", ["ce", "mmi", "scst", "consensus"])
def test_fine_tuning_keeps_the_kinds(run, open_folder, objective):
    folder = run(start_from=str(open_folder), preset=None, objective=objective, max_steps=2)
    (before, _), (after, processor) = map(load_checkpoint, map(str, (open_folder, folder)))
    assert after.head.kind_vectors.equal(before.head.kind_vectors)
    assert after.config.vocab_size > before.config.vocab_size
    assert after.decoder.is_noun.sum() == before.decoder.is_noun.sum()
    assert len(processor.tokenize(["sea lion"]).input_ids[0]) == 1
    assert json.loads((folder / "training.json").read_text())["finished"]
