"""Each trainer reads an export as it was meant."""

import json
import pickle
import shutil
from pathlib import Path

import datasets
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import arrays
from PIL import Image
from pycocotools import mask as masks
from pycocotools.coco import COCO
from transformers import AutoImageProcessor, Qwen2VLImageProcessor

from dataset_scripts import load_referents
from dataset_scripts.masks import polygons_of, run_lengths
from dataset_scripts.sources import select
from dataset_scripts.spec import DataSpec
from modeling_reg.text.phrases import has_side_word
from tests.labelling.review.conftest import write_rows
from tests.labelling.verify.doubles import painted
from tests.speakers.vlm import plain, tiny

CHAT = "--format", "chat", "--output", "chat.jsonl"


def lines(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def said(*texts):
    return write_rows(*({"expression": text} for text in texts))


def drawn(polygons, height, width):
    """As `refer` draws a mask."""
    return masks.decode(masks.frPyObjects(polygons, height, width)).sum(2)


def test_no_phrase_of_an_odvg_line_lies_within_another(export):
    export(said("black helmet", "cat", "Helmet", "dog", "hot dogs"))
    captions = [line["grounding"]["caption"] for line in lines("out.jsonl")]
    assert captions == ["black helmet . cat .", "Helmet . dog .", "hot dogs ."]


@pytest.mark.parametrize(
    ("text", "has_one"),
    [
        *((text, True) for text in ("Left cup", "right-hand cup", "leftmost", "at 3 o'clock")),
        *((text, False) for text in ("bright cup", "leftovers", "upright clock")),
    ],
)
def test_side_words(text, has_one):
    assert has_side_word(text) == has_one


def test_side_words_come_with_the_trainers_setting_or_are_left_out(export):
    rows = said("left cup", "red cup", "cup on the right")
    assert "'left' are in 2, so turn" in export(rows).said
    card = Path("out.jsonl.README.md").read_text()
    assert "2 of the 3 expressions" in card
    assert 'dict(type="RandomFlip", prob=0.0)' in card
    done = export(rows, "--no-side-words")
    assert done.phrases == {"a.png": ["red cup"]}
    assert "2 expressions with a side word" in done.said
    assert "mirroring" not in done.said


def test_a_card_replaces_nobody_elses_file(export):
    Path("out.jsonl.README.md").write_text("mine")
    assert "is not an export's card" in export(said("cup")).said
    assert Path("out.jsonl.README.md").read_text() == "mine"


def test_mdetrs_evaluator_knows_the_datasets_name(refexp):
    refexp("export", said("cup", "dog"), "--format", "mdetr", "--output", "mine.json")
    assert {image["dataset_name"] for image in COCO("mine.json").imgs.values()} == {"refcoco"}
    assert not select(DataSpec("mine.json"), default="all").from_coco


def test_refer_finds_the_pictures_and_a_mask_for_every_object(refexp, generate):
    ring = np.zeros((100, 200), bool)
    ring[30:70, 80:120], ring[40:50, 90:100] = True, False
    triangle = [[10, 30, 50, 30, 10, 70]]
    painted([]).save("a.png")
    rows = [
        {"image": "a.png", "bbox": [x, 30, 40, 40], "box_format": "xywh", "segmentation": outline}
        for x, outline in ((10, triangle), (80, run_lengths(ring)), (150, None))
    ]
    Path("boxes.jsonl").write_text("\n".join(map(json.dumps, rows)))
    done = generate("--data", "boxes.jsonl", "--format", "refcoco", "--output", "set")
    assert done.status == 0, done.said

    coco = COCO("set/refcoco/instances.json")
    refs = pickle.loads(Path("set/refcoco/refs(unc).p").read_bytes())
    first, second, third = (coco.anns[ref["ann_id"]]["segmentation"] for ref in refs)
    assert first == triangle
    assert (drawn(second, 100, 200) == ring).all()
    assert np.argwhere(drawn(third, 100, 200))[[0, -1]].tolist() == [[30, 150], [69, 189]]
    name = coco.imgs[refs[0]["image_id"]]["file_name"]
    assert Path("set/images/mscoco/images/train2014", name).is_file()
    assert "2 have their source's mask" in Path("set/README.md").read_text()


@settings(max_examples=40)
@given(arrays(bool, (7, 9)).filter(np.any))
def test_polygons_cover_the_pixels_of_their_mask(mask):
    assert (drawn(polygons_of(mask), 7, 9) == mask).all()


@pytest.mark.parametrize("source", ["set", "set/refcoco", "set.zip"])
def test_an_export_does_not_pass_for_refcoco(refexp, source):
    refexp("export", said("cup"), "--format", "refcoco", "--output", "set")
    shutil.make_archive("set", "zip", "set")
    selection = select(DataSpec(source), default="all")
    assert (selection.name, selection.from_coco) == ("expressions", False)


def test_an_export_of_the_earlier_layout_is_read_and_replaced(refexp):
    command = "export", said("cup"), "--format", "refcoco", "--output", "set", "--overwrite"
    refexp(*command)
    Path("set/refcoco/model-written.md").unlink()
    for file in Path("set/refcoco").iterdir():
        file.rename(Path("set", file.name))
    Path("set/images/mscoco/images/train2014/a.png").rename("set/images/a.png")
    shutil.rmtree("set/images/mscoco")
    Path("set/refcoco").rmdir()
    assert load_referents("set")["sentences"] == [["cup"]]
    assert refexp(*command).status == 0


@pytest.mark.parametrize("limit", [None, 200_000])
def test_qwen_2_5_counts_in_the_pixels_that_every_trainer_shows_it(refexp, limit):
    Path("qwen").mkdir()
    Path("qwen/config.json").write_text('{"model_type": "qwen2_5_vl"}')
    Qwen2VLImageProcessor(min_pixels=3136, max_pixels=12_845_056).save_pretrained("qwen")
    photograph = Image.new("RGB", (2000, 1500))
    photograph.paste("white", (500, 300, 1300, 900))
    photograph.save("large.png")
    rows = write_rows({"image": "large.png", "bbox": [500, 300, 800, 600]})
    done = refexp(
        "export", rows, *CHAT, "--coordinates", "qwen", *["--max-pixels", limit] * bool(limit)
    )
    assert done.status == 0, done.said

    (line,) = lines("chat.jsonl")
    shown = Image.open(line["images"][0])
    assert 0.9 < shown.width * shown.height / (limit or 451_584) <= 1
    grid = AutoImageProcessor.from_pretrained("qwen")(shown)["image_grid_thw"][0]
    assert (14 * grid[2], 14 * grid[1]) == shown.size
    white = shown.convert("L").point(lambda value: value > 127).getbbox()
    answer = json.loads(line["conversations"][1]["value"])
    assert answer == {"bbox_2d": pytest.approx(white, abs=1)}
    x, y, w, h = load_referents("chat.jsonl")[0]["bbox"]
    assert (x, y, x + w, y + h) == pytest.approx(white, abs=1)


def test_the_cards_entry_for_llama_factory_names_the_files_columns(refexp):
    refexp("export", said("cup"), *CHAT)
    entry = json.loads(Path("chat.jsonl.README.md").read_text().splitlines()[-1])["expressions"]
    (line,) = lines(entry["file_name"])
    assert line[entry["columns"]["images"]] == ["a.png"]
    assert line[entry["columns"]["messages"]] == [
        {"from": "human", "value": "<image>Give the bounding box of: cup"},
        {"from": "gpt", "value": "[50, 300, 125, 450]"},
    ]


def test_trl_trains_on_the_answers_alone(refexp, monkeypatch):
    from trl import SFTConfig, SFTTrainer

    monkeypatch.setenv("CI", "1")  # or it reports its use to the Hub
    refexp("export", said("cup", "dog"), *CHAT)
    rows = datasets.load_dataset("json", data_files="chat.jsonl", split="train", cache_dir="hf")
    folder = tiny.folder("smolvlm")
    processor = plain.stock(folder)[1]
    steps = {"max_steps": 2, "per_device_train_batch_size": 1, "learning_rate": 1e-2}
    config = SFTConfig(
        "run", max_length=None, use_cpu=True, bf16=False, save_strategy="no", **steps
    )
    trainer = SFTTrainer(str(folder), config, train_dataset=rows, processing_class=processor)
    batch = next(iter(trainer.get_train_dataloader()))
    learned = processor.decode(batch["labels"][batch["labels"] >= 0], skip_special_tokens=True)
    answers = [row["completion"][0]["content"].replace(" ", "") for row in rows]
    assert "".join(learned.split()) in answers
    assert batch["pixel_values"].any()
    before = trainer.model.lm_head.weight.clone()
    assert trainer.train().global_step == 2
    assert not trainer.model.lm_head.weight.equal(before)
