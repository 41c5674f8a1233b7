import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data

from dataset_scripts import load_referents
from dataset_scripts.builtin.examples import referents_in
from modeling_reg import InputError, load_listener, load_pipeline
from modeling_reg.checkpoints import bundle
from modeling_reg.checkpoints.loading import load_checkpoint
from modeling_reg.text.nouns import unsaid_phrases
from modeling_reg.training.reg.open_vocabulary import kind_words

SMALL = bundle.BUNDLES / "bundled-small"
CAT = data.chelsea()
PAIR = torch.from_numpy(CAT).repeat(1, 2, 1).numpy()
BOXES = [[left, 0, CAT.shape[1], CAT.shape[0]] for left in (0, CAT.shape[1])]


@pytest.fixture(scope="module")
def default():
    return load_pipeline()


@pytest.fixture(scope="module")
def small():
    return load_pipeline("bundled-small")


@pytest.mark.hub
@pytest.mark.parametrize("name", ["default", "small"])
def test_a_bundled_speaker_names_objects_and_their_sides(request, name):
    pipe = request.getfixturevalue(name)
    left, right = pipe({"image": PAIR, "boxes": BOXES}, style="refcoco")
    assert {"left", "cat"} <= set(left["expression"].split())
    assert {"right", "cat"} <= set(right["expression"].split())
    for result in pipe({"image": PAIR, "boxes": BOXES}, style="refcoco+"):
        assert not {"left", "right"} & set(result["expression"].split())
    assert pipe.model.config.partition_dropout > 0


@pytest.mark.hub
@pytest.mark.parametrize("method", ["attention", "shapley"])
def test_a_kind_that_coco_lacks_is_named_from_the_target(default, method):
    rocket = referents_in("rocket")[2]
    (word,) = [w for w in default(rocket, method=method)[0]["words"] if w["word"] == "rocket"]
    assert word["shares"]["target"] > 0.5
    (hidden,) = default(rocket, hide="target")
    assert "rocket" not in hidden["expression"]
    assert "unsure_of_kind" in hidden["flags"]


@pytest.mark.hub
def test_noise_is_given_no_kind(default):
    noise = np.random.default_rng(7).integers(0, 256, (240, 320, 3), dtype=np.uint8)
    (result,) = default({"image": noise, "box": [40, 30, 150, 120]}, method="attention")
    assert "unsure_of_kind" in result["flags"]
    assert not {w for words in kind_words()[:-1] for w in words} & {*result["expression"].split()}


@pytest.mark.hub
def test_the_default_has_the_listed_nouns_and_bars_the_listed_guesses(default):
    model, vocabulary = default.model, default.processor.tokenizer.get_vocab()
    assert model.head.word_of.tolist() == [vocabulary[w] for words in kind_words() for w in words]
    generation = model.generation_config
    barred = [[token] for token in generation.suppress_tokens] + generation.bad_words_ids
    known = [phrase for phrase in unsaid_phrases() if vocabulary.keys() >= set(phrase)]
    assert ("batter",) in known
    assert all([vocabulary[word] for word in phrase] in barred for phrase in known)


@pytest.mark.hub
def test_bundled_small_is_the_model_of_release_f35214b(small):
    shipped = hashlib.sha256((SMALL / bundle.TRAINED).read_bytes()).hexdigest()
    assert shipped.startswith("4f619f5fe0dc130a")
    assert small.describer.speaker.model_fingerprint == "63738c30859d9359"


@pytest.mark.hub
def test_the_bundled_listener_hears_places_and_kinds():
    listener = load_listener()
    left, right = (listener.hear(PAIR, BOXES, f"{side} cat") for side in ("left", "right"))
    assert min(left["probabilities"][0], right["probabilities"][1]) > 0.9
    assert left["fits"] == [True, True]
    assert listener.hear(PAIR, BOXES, "left bus")["fits"] == [False, False]
    rows = referents_in("camera")
    heard = listener.hear(rows[0]["image"], [row["bbox"] for row in rows], "tripod")
    assert heard["probabilities"][1] > 0.5


def test_what_is_shipped_leaves_room_in_a_wheel_of_30_mb():
    files = list(bundle.BUNDLES.glob("bundled*/*"))
    assert len({file.parent for file in files}) == 3
    assert sum(file.stat().st_size for file in files) < 25e6
    for config in bundle.BUNDLES.glob("bundled*/config.json"):
        assert json.loads(config.read_bytes())["backbone"].count("/") == 1  # on the Hub


@pytest.mark.hub
def test_after_the_first_use_nothing_is_fetched(monkeypatch):
    folder = bundle.bundled_folder(SMALL)
    monkeypatch.setattr(bundle, "load_backbone_weights", None)
    assert bundle.bundled_folder(SMALL) == folder


def test_shipping_and_assembling_keep_the_weights(open_folder, tmp_path, monkeypatch):
    bundle.ship(open_folder, tmp_path / "shipped")
    monkeypatch.setenv("REFEXP_CACHE", str(tmp_path / "cache"))
    with monkeypatch.context() as patch, pytest.raises(InputError, match="not those"):
        patch.setattr(bundle, "load_backbone_weights", lambda model: None)
        bundle.bundled_folder(tmp_path / "shipped")
    again = Path(bundle.locate(tmp_path / "shipped"))
    assert again.is_relative_to(tmp_path)
    before, after = (load_checkpoint(str(f))[0].state_dict() for f in (open_folder, again))
    for name, value in before.items():
        is_halved = value.is_floating_point() and not name.startswith(bundle.BACKBONE)
        assert after[name].equal(value.half().float() if is_halved else value), name


@pytest.mark.hub
def test_two_cats_are_found_and_told_apart(refexp, tmp_path):
    Image.fromarray(PAIR).save(tmp_path / "cats.png")
    options = "--detect", "--verify", "--candidates", 5, "--format", "odvg"
    refexp("generate", "--data", tmp_path, *options, "--output", tmp_path / "train.jsonl")
    left, right = sorted(load_referents(tmp_path / "train.jsonl"), key=lambda row: row["bbox"])
    assert {"left", "cat"} <= set(left["sentences"][0].split())
    assert {"right", "cat"} <= set(right["sentences"][0].split())
