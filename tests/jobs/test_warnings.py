"""Cases in which a command would give a plausible number that is wrong."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from dataset_scripts import load_referents
from modeling_reg.checkpoints.provenance import write_training_images
from modeling_reg.training.options import TrainOptions
from modeling_reg.training.run import train

GERMAN = ["der Mann mit dem roten Hemd", "die grüne Tasse links", "das weiße Sofa ganz hinten"]
SAID = {
    "val": ["big red dog here", "small green cup there", "old white sofa behind"],
    "test": ["tall man waving hands", "new blue bike parked", "fat cat sleeping outside"],
}


@pytest.fixture(autouse=True)
def within_a_copy(frozen, monkeypatch):
    monkeypatch.chdir(frozen)


def write(name, rows):
    Path(name).write_text("\n".join(map(json.dumps, rows)))
    return name


def picture(name, colour="red"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (64, 64), colour).save(name)
    return name


def numbered(*splits, **columns):
    """Referents and predictions alike, numbered within each split."""
    return [
        {"ref_id": n, "split": split, "sent": text} | columns
        for split in splits
        for n, text in enumerate(SAID[split])
    ]


def boxed(*splits):
    return [r | {"image": r["sent"], "bbox": [len(r["sent"]), 1, 5, 5]} for r in numbered(*splits)]


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("data.jsonl", boxed("val", "test")),
        ("data.jsonl", boxed("test")),
        ("test.jsonl", [row | {"split": None} for row in boxed("test")]),
    ],
)
def test_predictions_for_another_split_are_refused(refexp, name, rows):
    data = ("--data", write(name, rows), "--no-meteor", "--json")
    done = refexp("score", write("said.jsonl", numbered("val")), *data)
    assert done.status == 2
    assert "name the splits val (3)" in done.said
    done = refexp("score", write("said.jsonl", numbered("val", "test")), *data)
    assert json.loads(done.out)["cider"] == pytest.approx(1000)


def test_a_row_of_another_split_does_not_fill_a_gap(refexp):
    data = ("--data", write("data.jsonl", boxed("val", "test")), "--no-meteor", "--json")
    scores = json.loads(refexp("score", write("s.jsonl", numbered("val", "test")[:5]), *data).out)
    assert (scores["referents"], scores["cider"]) == (2, pytest.approx(1000))


def test_rows_without_a_split_need_the_option_where_ids_repeat(refexp):
    data = ("--data", write("data.jsonl", boxed("val", "test")), "--no-meteor")
    done = refexp("score", write("said.jsonl", numbered("val", split=None)), *data)
    assert done.status == 2 and "the same ref_ids in test and in val" in done.said
    assert "1000.0" in refexp("score", "said.jsonl", *data, "--split", "val").out


def test_a_split_that_another_copy_calls_test_is_still_scored(refexp):
    data = write("refcoco.jsonl", [row | {"split": "testA"} for row in boxed("test")])
    done = refexp("score", write("s.jsonl", numbered("test")), "--data", data, "--no-meteor")
    assert "1000.0" in done.out


@pytest.mark.parametrize("column", ["response", "model_output", "generated_expression"])
def test_references_beside_an_unknown_column_of_predictions_are_not_scored(refexp, column):
    data = ("--data", write("data.jsonl", boxed("test")), "--no-meteor")
    done = refexp("score", write("said.jsonl", numbered("test", **{column: "foo"})), *data)
    assert done.status == 2 and f"`sent`, `{column.replace('_', '')}`" in done.said


def test_a_tables_own_box_format_is_honoured():
    row = {"image": picture("a.png"), "bbox": [10, 10, 40, 40], "box_format": "xyxy"}
    assert load_referents(write("boxes.jsonl", [row]))[0]["bbox"] == [10, 10, 30, 30]


def test_the_report_names_decoders_and_word_classes_that_had_no_effect(refexp):
    Path("classes.yaml").write_text("side: [左边, left]", encoding="utf-8")
    refexp(*german(), "--decoding", "es", "--word-classes", "classes.yaml", "--no-meteor")
    warnings = " ".join(json.loads(Path("de/summary.json").read_bytes())["warnings"])
    assert "3 referents have no distractor" in warnings
    assert "'side', 左边 can match nothing" in warnings


def german():
    rows = [{"image": picture("a.png"), "bbox": [n, 1, 30, 30]} for n in range(3)]
    rows = [row | {"sentence": text} for row, text in zip(rows, GERMAN, strict=True)]
    return ("analyze", "--data", write("de.jsonl", rows), "--model", "checkpoint", "--output", "de")


def test_german_is_not_tagged_as_english(refexp):
    done = refexp(*german(), "--expressions", "references")
    words = pd.read_parquet("de/words.parquet")
    assert (set(words["role"]), set(words["pos"])) == ({"other"}, {"X", "END"})
    assert "unavailable for sentences in the language 'de'" in done.said
    assert "--spacy-model" in Path("de/report.html").read_text(encoding="utf-8")


def test_an_english_speaker_on_german_data_is_tagged_but_gets_no_meteor(refexp):
    done = refexp(*german())
    assert "head" in set(pd.read_parquet("de/words.parquet")["role"])
    assert "METEOR is unavailable" in done.said
    assert "Word roles" not in Path("de/report.html").read_text(encoding="utf-8")


def test_a_report_says_that_the_releases_word_roles_are_outdated(refexp):
    assert "An earlier release tagged" in refexp("report", "analysis", "--output", "new").said


def test_the_gallery_gives_shapley_values_their_signs(refexp):
    refexp("report", "analysis", "--output", "new")
    words = pd.read_parquet("analysis/words.parquet").filter(like="signed_")
    lowest = f"{words.min().min():.2f}".replace("-", "−")
    assert lowest.startswith("−")
    assert f"</span>{lowest}</div>" in Path("new/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("listener", ["checkpoint", "exact"])
def test_the_listener_says_that_it_lacks_words(refexp, listener):
    rows = [json.loads(line) for line in Path("generated.jsonl").read_text().splitlines()]
    options = ("--data", "dataset", "--no-meteor", "--listener", listener)
    assert "unknown" not in refexp("score", "generated.jsonl", *options).said
    write("odd.jsonl", [row | {"expression": "crimson disc"} for row in rows])
    assert "unknown words in the expressions of" in refexp("score", "odd.jsonl", *options).said
    done = refexp("score", "generated.jsonl", "--baseline", "odd.jsonl", *options)
    assert "unknown words in the baseline's expressions" in done.said


def test_generate_flags_the_rows_that_the_listener_cannot_read(refexp):
    tokens = Path(shutil.copytree("checkpoint", "listener"), "tokenizer.json")
    tokens.write_text(tokens.read_text().replace('"left"', '"links"'))
    models = ("--model", "checkpoint", "--listener", "listener")
    refexp("generate", "--data", "dataset", *models, "--output", "heard.jsonl")
    rows = pd.read_json("heard.jsonl", lines=True)
    expected = rows["expression"].str.contains("left") & (rows["listener_candidates"] > 1)
    assert expected.any()
    assert ["listener_unknown_words" in flags for flags in rows["flags"]] == expected.tolist()


@pytest.mark.parametrize("prepared", [False, True])
@pytest.mark.parametrize(
    ("table", "written", "folder", "is_coco"),
    [
        ("boxes", "clip1/000000000001.jpg", "clip1", False),
        ("boxes", "000000000001.jpg", "clip1", False),
        ("boxes", "cocoa/000000000001.jpg", "cocoa", False),
        ("coco_format", "clip1/000000000001.jpg", "clip1", False),
        ("boxes", "000000000001.jpg", "train2017", True),
        ("boxes", "000000000001.jpg", "coco/images", True),
        ("refcoco", "000000000001.jpg", "pictures", True),
        ("boxes", "COCO_train2014_000000000001.jpg", "pictures", True),
    ],
)
def test_only_cocos_images_are_known_by_number(refexp, table, written, folder, is_coco, prepared):
    write_training_images(Path("checkpoint"), ["coco:1"])
    picture(f"{folder}/000000000001.jpg")
    data = [
        write(f"{table}.jsonl", [{"image": written, "bbox": [1, 1, 30, 30]}]),
        "--images",
        folder,
    ]
    if prepared:
        refexp("prepare", *data, "--output", "prepared")
        data = ["prepared"]
    refexp("generate", "--data", *data, "--model", "checkpoint", "--output", "said.jsonl")
    assert ("in_training" in json.loads(Path("said.jsonl").read_text())["flags"]) == is_coco


@pytest.mark.parametrize("free_nouns", [False, True])
def test_a_target_bias_that_is_built_in_is_called_so(refexp, things, siglip_shape, free_nouns):
    model, shape = "open", siglip_shape | {"hidden_size": 32, "free_nouns": free_nouns}
    train(TrainOptions(data=things, preset="open", model=shape, output=model, max_steps=1))
    done = refexp(
        "analyze", "--data", "scenes:1", "--model", model, "--no-meteor", "--output", "out"
    )
    assert done.status == 0
    for text in (done.said, Path("out/report.html").read_text(encoding="utf-8")):
        assert ("must favour the target" in " ".join(text.split())) != free_nouns


def test_a_missing_frame_is_not_replaced_by_cocos_image(refexp):
    picture("pictures/COCO_train2014_000000000001.jpg")
    data = write("boxes.jsonl", [{"image": "clip1/000000000001.jpg", "bbox": [1, 1, 30, 30]}])
    assert refexp("prepare", data, "--images", "pictures", "--output", "prepared").status == 2
