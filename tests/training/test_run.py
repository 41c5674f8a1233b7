import json
import math
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dataset_scripts.builtin.scenes import scene_referents
from modeling_reg import InputError
from modeling_reg.checkpoints.loading import load_checkpoint
from modeling_reg.checkpoints.provenance import image_key
from modeling_reg.inference.describer import Describer
from modeling_reg.inference.models import load_speaker
from modeling_reg.inference.settings import Settings
from modeling_reg.metrics.cider import cider
from modeling_reg.model.backbone import Backbone
from modeling_reg.training.corpus import read_corpus
from modeling_reg.training.loop import has_stalled
from modeling_reg.training.options import TrainOptions
from modeling_reg.training.reg.task import extend

FROZEN = {"freeze_backbone": True}


def record(folder):
    return json.loads((folder / "training.json").read_text())


def test_the_folder_holds_the_best_epoch_with_its_card_and_logs(scenes_folder):
    history, best = record(scenes_folder)["history"], record(scenes_folder)["best"]
    assert history[-1]["train_loss"] < history[0]["train_loss"] / 2
    assert best["val_cider"] == max(row["val_cider"] for row in history)
    assert f"epoch {best['epoch']}" in (scenes_folder / "README.md").read_text(encoding="utf-8")
    events = EventAccumulator(str(scenes_folder / "logs")).Reload()
    assert [event.step for event in events.Scalars("val/cider")] == [r["step"] for r in history]


def test_an_earlier_epoch_is_kept_when_later_ones_are_worse(run, monkeypatch):
    scores = iter([50, 50, 40, 30, 60])
    monkeypatch.setattr("modeling_reg.training.task.cider", lambda *_: next(scores))
    first, longer = run("first", epochs=1), run("longer", epochs=9, patience=2)
    assert len(record(longer)["history"]) == 3
    kept, expected = (load_file(folder / "model.safetensors") for folder in (longer, first))
    torch.testing.assert_close(kept, expected, atol=0, rtol=0)


def test_validation_figures_are_those_of_the_saved_weights(run):
    folder = run(average_decay=0.9, epochs=4)
    describer, val = Describer(load_speaker(folder)), list(scene_referents("val", 6))
    references = [row["sentences"] for row in val]
    said = [item.expression for item in describer.describe(val, Settings(()))]
    scored = describer.explain(val, references, Settings(()))
    log_probs = [word.log_prob for group in scored for item in group for word in item.words]
    assert record(folder)["best"]["val_cider"] == pytest.approx(cider(said, references))
    assert record(folder)["best"]["val_loss"] == pytest.approx(-np.mean(log_probs), abs=1e-4)
    assert describer.speaker.trained_images() == {
        image_key(row) for row in scene_referents("train", 6)
    }


def test_early_stopping_follows_the_authors_rule():
    def history(*ciders):
        return [{"val_cider": value, "val_loss": 1} for value in ciders]

    assert has_stalled(history(1, 9, 8, 7, 8, 9, 6), 5)
    assert not has_stalled(history(5, 8, 7, 8, 9, 6), 5)
    assert not has_stalled(history(9, 8, 7, 6, 5), 5)
    assert not has_stalled(history(9, 1), 0)


def test_the_two_learning_rates_are_separate(run):
    still = load_file(run("a", epochs=1, backbone_learning_rate=0) / "model.safetensors")
    start = load_file(run("b", epochs=1, model=FROZEN, cache_features=False) / "model.safetensors")
    moved = load_file(run("c", epochs=1) / "model.safetensors")
    name = "encoder.backbone.body.0.weight"
    assert torch.equal(still[name], start[name])
    assert not torch.equal(moved[name], start[name])


def test_cached_features_train_like_fresh_ones_and_are_computed_once(run, tmp_path, monkeypatch):
    cached = {"model": FROZEN, "cache_dir": tmp_path / "cache"}
    fresh = record(run("fresh", model=FROZEN, cache_features=False))["best"]
    assert record(run("first", **cached))["best"]["val_loss"] == pytest.approx(
        fresh["val_loss"], abs=1e-2
    )
    run("other backbone", seed=1, **cached)
    assert len(list((tmp_path / "cache").iterdir())) == 4  # a folder for each view
    monkeypatch.setattr(Backbone, "forward", None)
    run("second", **cached)


def test_a_cache_that_would_not_fit_is_refused(run, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=10)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(InputError, match="--cache-dir"):
        run(model=FROZEN, cache_dir=tmp_path / "cache")


def test_a_diverging_run_stops_with_the_cause(run):
    with pytest.raises(InputError, match=r"at step \d+.*--learning-rate"):
        run(learning_rate=1e30)
    with pytest.raises(InputError, match="validation loss is nan"):
        run("last step", learning_rate=1e30, max_steps=1)


def test_a_table_without_splits_is_divided_by_image(table, tmp_path, caplog):
    kept = iter([False, *[True] * 99])
    source = table(pictures=10, reword=lambda sentences: sentences * next(kept))
    corpus = read_corpus(TrainOptions(data=source, output=tmp_path))
    train, val = ({example.image for example in part} for part in (corpus.train, corpus.val))
    assert (len(train), len(val), len(train & val)) == (9, 1, 0)
    assert len(corpus.train) + len(corpus.val) == 39
    assert "left out 1 referents" in caplog.text


def test_all_objects_lets_a_tables_rows_without_sentences_be_learned(refexp, tmp_path):
    rows = []
    for number in range(3):
        Image.new("RGB", (80, 40), (80 * number, 0, 0)).save(tmp_path / f"{number}.png")
        for x, sentences in ((0, ["the cup"]), (40, [])):
            box = {"bbox_xywh": [x, 5, 30, 30], "category": "cup", "sentences": sentences}
            rows.append({"image": f"{number}.png"} | box)
    (tmp_path / "cups.jsonl").write_text("\n".join(map(json.dumps, rows)))
    command = "train", "--data", tmp_path / "cups.jsonl", "--output", tmp_path / "run"
    command += "--preset", "tiny", "--epochs", 1, "--other-objects", 1
    assert "lists no further `objects`" in refexp(*command).said
    assert refexp(*command, "--all-objects").status == 0
    card = (tmp_path / "run/README.md").read_text(encoding="utf-8")
    assert "2 further objects" in card
    assert "all_objects: true" in card


def test_val_limit_cuts_each_sources_validation_and_nothing_else(table, tmp_path):
    given = {"data": ["scenes:6", table(pictures=20)], "output": tmp_path}
    whole, cut = (read_corpus(TrainOptions(**given, val_limit=limit)) for limit in (None, 3))
    styles = Counter(style for example in cut.val for style in example.sentences)
    assert list(styles.values()) == [3, 3]
    assert len(whole.val) > 6
    assert [e.sentences for e in cut.train] == [e.sentences for e in whole.train]


@pytest.mark.parametrize("split", ["test", "all"])
def test_test_splits_are_never_trained_on(run, split):
    with pytest.raises(InputError, match="not trained on"):
        run(split=[split])


def test_pictures_that_share_a_coco_like_name_stay_apart(tmp_path):
    lines = []
    for index in range(3):
        for split, name in (("train", "000000000001.jpg"), ("val", "000000000002.jpg")):
            file = tmp_path / f"clip{index}" / name
            file.parent.mkdir(exist_ok=True)
            Image.new("RGB", (40, 40), (40 * len(lines), 0, 0)).save(file)
            line = {
                "image": str(file),
                "bbox_xywh": [5, 5, 20, 20],
                "sentence": "a",
                "split": split,
            }
            lines.append(json.dumps(line))
    (tmp_path / "clips.jsonl").write_text("\n".join(lines))
    corpus = read_corpus(TrainOptions(data=str(tmp_path / "clips.jsonl"), output=tmp_path))
    assert [len(example.sentences["clips"]) for example in corpus.train] == [1, 1, 1]


def test_the_starting_checkpoints_images_are_not_validated_on(table, tmp_path):
    for data in ("scenes:40", table(pictures=10)):  # with a val split, and without
        options = TrainOptions(data=data, output=tmp_path)
        inherited = {read_corpus(options).val[0].image}
        validated = {example.image for example in read_corpus(options, inherited).val}
        assert validated
        assert validated.isdisjoint(inherited)


def test_validation_images_are_not_trained_on(tmp_path):
    def corpus(**sources):
        for name, splits in sources.items():
            rows = (
                {"image": f"{number}.png", "x": 5, "y": 5, "w": 20, "h": 20}
                | {"sentence": f"{name} {number}", "split": split}
                for split, numbers in splits.items()
                for number in numbers
            )
            (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
        data = [str(tmp_path / f"{name}.jsonl") for name in sources]
        return read_corpus(TrainOptions(data=data, output=tmp_path))

    for number, row in enumerate(list(scene_referents("train", 4))[::4]):
        (tmp_path / f"{number}.png").write_bytes(row["image"]["bytes"])
    both = corpus(a={"train": [0, 1, 2], "val": [2]}, b={"train": [2, 3], "val": [1]})
    assert (list(both.sentences()), both.counts) == (["a 0", "b 3"], {"a": 1, "b": 1})
    assert len(both.val) == 2
    with pytest.raises(InputError, match="Every training image of a is also a validation image"):
        corpus(a={"train": [0], "val": [0]})


def test_held_out_pictures_are_known_by_their_pixels(tmp_path):
    def corpus(**splits):
        rows = (
            {"image": name, "x": 5, "y": 5, "w": 20, "h": 20, "sentence": name, "split": split}
            for split, names in splits.items()
            for name in names.split()
        )
        (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return read_corpus(TrainOptions(data=str(tmp_path / "a.jsonl"), output=tmp_path))

    for number, name in enumerate("abcd"):
        Image.new("RGB", (40, 40), (60 * number, 0, 0)).save(tmp_path / f"{name}.jpg")
    Image.new("RGB", (40, 40), "black").save(tmp_path / "tagged.jpg", comment="other metadata")
    Image.open(tmp_path / "b.jpg").save(tmp_path / "b.png")
    train = "a.jpg b.jpg c.jpg"
    assert [*corpus(train=train, val="tagged.jpg").sentences()] == ["b.jpg", "c.jpg"]
    assert [*corpus(train=train, val="d.jpg", testA="b.png", testB="c.jpg").sentences()] == [
        "a.jpg"
    ]
    clean = corpus(train=train, val="d.jpg")
    for absent in ("gone.jpg", "elsewhere/a.jpg"):
        assert corpus(train=train, val="d.jpg", test=absent).fingerprints == clean.fingerprints


def test_each_source_gets_its_own_style(run, table):
    sources = [table("plain", 12), table("terse", 12, lambda _: ["thing"])]
    describer = Describer(load_speaker(run(data=sources, epochs=3)))
    referent = next(scene_referents("val", 1))
    (plain,), (terse,) = (
        describer.describe([referent], Settings(style=s)) for s in ("plain", "terse")
    )
    assert terse.expression == "thing"
    assert "next to a" in plain.expression


def test_fine_tuning_learns_new_words_and_remembers_its_images(run, table, scenes_folder):
    source = table("kinder", 10, lambda sentences: ["lovely blob"])
    options = {"data": source, "start_from": str(scenes_folder), "preset": None}
    with pytest.raises(InputError, match="trained on every image of kinder"):
        run(**options)
    Path(source).with_name("0.png").write_bytes(next(scene_referents("test", 1))["image"]["bytes"])
    tuned = load_speaker(run(**options, epochs=8, learning_rate=0.01))
    assert tuned.info.styles == ("kinder", "scenes")
    (said,) = Describer(tuned).describe([next(scene_referents("val", 1))], Settings())
    assert said.expression == "lovely blob"
    assert tuned.trained_images() >= load_speaker(scenes_folder).trained_images()


@torch.no_grad()
def test_extending_keeps_the_old_words_logits_in_the_old_styles(untrained_folder):
    row = next(scene_referents("val", 1))

    def logits(model, processor, style):
        inputs = processor(row["image"], row["bbox"], "red ring", style, return_tensors="pt")
        return model.eval()(**inputs).logits

    base = load_checkpoint(str(untrained_folder))
    once = extend(*base, ["zebra"], ["wild"], {})
    before = logits(*base, "scenes")
    assert logits(*once, "scenes").shape[-1] == before.shape[-1] + 1
    torch.testing.assert_close(logits(*once, "scenes")[..., :-1], before)
    once[0].decoder.style_embeddings.weight.normal_()
    twice = extend(*once, [], ["tame"], {})
    for style in ("scenes", "wild"):
        torch.testing.assert_close(logits(*twice, style), logits(*once, style))


@pytest.mark.parametrize(
    "options", [{"protocol": "original"}, {"colour_jitter": True, "workers": 2}]
)
def test_other_ways_of_training_lower_the_loss(run, options):
    folder = run(model={"max_position_embeddings": 16}, **options)
    first, last = (row["train_loss"] for row in record(folder)["history"])
    assert math.isfinite(first) and last < first
    assert load_checkpoint(str(folder))[0].config.training_protocol == options.get(
        "protocol", "default"
    )
