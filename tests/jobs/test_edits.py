"""Conditions that edit the photograph, seen through a speaker that keeps what it is shown."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from dataset_scripts.sources import select
from dataset_scripts.spec import DataSpec
from modeling_reg import InputError, Speaker, analyze
from modeling_reg.inference.models import load_speaker
from modeling_reg.inference.settings import Settings
from modeling_reg.jobs.conditions import parse_conditions
from modeling_reg.jobs.edits import Editor
from modeling_reg.partitions.painting import blurred, occluded
from modeling_reg.speakers.absence import encode
from modeling_reg.speakers.stimuli import open_stimuli

BOX, RED = [4, 6, 10, 8], (255, 0, 0)
KINDS = [
    "cat",
    "cat",
    "dog",
]  # of each photograph's target. Its ground has the blue 50 + its number
PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 128, (40, 60, 3), dtype=np.uint8))


@pytest.fixture(scope="module")
def boxes(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("edits"), []
    for number, kind in enumerate(KINDS):
        scale = 1 + (kind == "dog")
        image = Image.new("RGB", (40 * scale, 30 * scale), (0, 0, 50 + number))
        image.paste(RED, (4, 6, 14, 14))
        image.save(folder / f"{number}.png")
        for category, box in ((kind, BOX), (["bowl", "vase", "cup"][number], [28, 20, 8, 8])):
            row = {"image": f"{number}.png", "image_id": number, "bbox": box}
            row["category"] = "Cats" if (number, category) == (1, "cat") else category
            rows.append(row | {"sentences": [f"the {category}"]})
    (folder / "boxes.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return folder / "boxes.jsonl"


@pytest.fixture(scope="module")
def edited(boxes):
    (rows,) = select(DataSpec(str(boxes), box_format="xywh", all_objects=True)).splits.values()
    return lambda row=0, **edits: Editor(rows, 0).edited(open_stimuli([rows[row]])[0], edits)


def red_box(stimulus):
    rows, columns = np.nonzero((np.asarray(stimulus.picture.image) == RED).all(-1))
    return columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1


def others(stimulus):
    return {other["category"]: list(other["bbox"]) for other in stimulus.referent["objects"]}


@given(st.floats(0.01, 1), st.text(max_size=3))
def test_occlusion_covers_its_share_of_the_mask_from_one_side(level, key):
    mask = np.zeros((40, 60), dtype=bool)
    mask[5:35, 10:50] = True

    def covered(level):
        return (np.asarray(occluded(PHOTO, mask, level, key)) == 128).all(-1)

    assert abs(covered(level).sum() / mask.sum() - level) <= 1 / 60 + 1e-9  # half a line
    assert not (covered(level) & ~mask).any()
    assert (covered(level) >= covered(level / 2)).all()
    assert ndimage.label(covered(level))[1] <= 1


def test_blur_is_a_gaussian_of_the_masks_own_pixels():
    mask = np.hypot(*(np.indices((40, 60)) - 20)) < 18
    pixels = np.where(mask[..., None], PHOTO, 255).astype(np.uint8)
    result = np.asarray(blurred(Image.fromarray(pixels), mask, 0.8, ""))

    def smooth(values):
        return ndimage.gaussian_filter(values * 1.0, 0.08 * mask.sum() ** 0.5, mode="nearest")

    inside = np.s_[3:38, 3:38]
    expected = smooth((pixels[..., 0] * mask)[inside]) / smooth(mask[inside])
    assert np.abs(result[inside][..., 0] - expected)[mask[inside]].mean() < 2
    assert (result[~mask] == 255).all()


@pytest.mark.parametrize("kind", ["noise", "blur", "occlude"])
def test_the_papers_family_gets_the_degraded_photograph_as_any_other_does(untrained_folder, kind):
    options = Settings(**{kind: (("target", 0.6),)}).encoding_options
    watcher, speaker = Watcher(), load_speaker(untrained_folder)
    stimuli = open_stimuli([{"image": PHOTO, "bbox": [5, 5, 30, 30]}])
    encode(watcher, stimuli, options)
    shown = open_stimuli([{"image": watcher.shown[0][0], "bbox": [5, 5, 30, 30]}])
    degraded, same, plain = (
        encode(speaker, items, asked)[0].embeds
        for items, asked in ((stimuli, options), (shown, PLAIN), (stimuli, PLAIN))
    )
    assert torch.equal(degraded, same)
    assert not torch.equal(degraded, plain)


PLAIN = Settings().encoding_options


class Watcher(Speaker):
    eos_token_id = 1

    def __init__(self):
        self.shown = []

    def prepare(self, images, question, box):
        self.shown.append((images[0], box))

    def logits(self, inputs, ids):
        return torch.tensor([[1.0, 0]] + [[0, 1]] * len(ids))

    def text_to_ids(self, text):
        return [0] * len(text.split())

    def ids_to_text(self, ids):
        return " ".join("cat" for _ in ids)


@pytest.mark.parametrize(
    ("move", "corner"),
    [
        ("left", (0, 6)),
        ("right", (30, 6)),
        ("bottom", (4, 22)),
        ("centre", (15, 11)),
        ("mirror", (26, 6)),
    ],
)
def test_a_moved_object_takes_its_box_along_and_leaves_no_copy(edited, move, corner):
    stimulus = edited(move=move)
    assert stimulus.box == red_box(stimulus) == (*corner, 10, 8)
    assert others(stimulus) == {"bowl": [28, 20, 8, 8]}


def test_a_foreign_scene_lacks_the_kind_and_a_similar_one_has_it(edited):
    foreign, similar = edited(scene="foreign"), edited(scene="similar")
    assert [s.picture.image.getpixel((39, 0))[2] for s in (foreign, similar)] == [52, 51]
    assert [s.referent["scene_image_id"] for s in (foreign, similar)] == [2, 1]
    assert foreign.box == similar.box == red_box(similar) == (*BOX,)
    assert others(foreign) == {"dog": [2, 3, 5, 4], "cup": [14, 10, 4, 4]}  # at half the size
    assert others(similar) == {"vase": [28, 20, 8, 8]}  # its own cat is covered
    assert edited(row=4, scene="similar") is None


def test_a_function_may_give_a_picture_or_fields_and_cannot_change_the_original(edited):
    def flip(item):
        item["objects"].clear()
        return {"image": item["image"].transpose(0), "bbox": [26, 6, 10, 8], "objects": []}

    assert red_box(flipped := edited(edit=flip)) == flipped.box
    assert (others(flipped), others(edited(edit=lambda item: item))) == (
        {},
        {"bowl": [28, 20, 8, 8]},
    )
    assert edited(edit=lambda item: item | {"category": "giraffe"}).referent["sentences"] == []
    grey = edited(
        edit=lambda item, level: item["image"].point(lambda _: level).convert("L"), level=7
    )
    assert grey.picture.image.getpixel((0, 0)) == (7, 7, 7)
    assert "is_rearranged" not in grey.referent
    for edit, message in (
        (lambda item: item["image"].resize((90, 90)), "with image, bbox, objects"),
        (lambda item: {"image": item["image"], "bbox": [1, 1, 5, 5]}, "with image, bbox, objects"),
        (lambda item: {"ref_id": 99}, "must give a PIL image"),
        (lambda item: {"sentences": "dog"}, "sentences is not as the item has it"),
        (lambda item: {"objects": [BOX]}, "objects is not as the item has it"),
        (lambda item: {"partitions": "grid:2x2"}, "could not be paired"),
        (lambda item: {"question": "what"}, "could not be paired"),
        (lambda item, level: None, "has no level"),
        (lambda item: {"box": BOX}, "must give a PIL image"),
        (lambda item: {"bbox": [0, 0, 99, 99]}, "leaves the 40x30 image"),
    ):
        with pytest.raises(InputError, match=message):
            edited(edit=edit)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("scene=other", "Choose from: own, foreign, similar"),
        ("edit=missing.py:dim", "there is no such file"),
        ("level=1", "is for its edit"),
        ("blur=target", "give a view and a level"),
    ],
)
def test_a_bad_condition_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        parse_conditions([], {}, [text])


def test_an_analysis_crosses_scenes_with_levels_and_scores_only_what_holds(
    boxes, tmp_path, scenes_folder
):
    (tmp_path / "my.py").write_text(
        "def dim(item, level): return item['image'].point(lambda _: level)"
    )
    conditions = ["scene=own,foreign occlude=target=0,1", f"edit={tmp_path}/my.py:dim level=9"]
    options = {"box_format": "xywh", "all_objects": True, "meteor": False, "no_images": True}
    watcher, output = Watcher(), tmp_path / "run"
    options["listener"] = scenes_folder  # which knows its training images
    analyze(
        boxes, model=watcher, output=output, condition=conditions, per_image=1, limit=2, **options
    )
    summary = (output / "summary.json").read_text()
    assert str(tmp_path) not in summary
    assert [condition["sweep"] for condition in json.loads(summary)["run"]["interventions"]] == [
        *([f"scene {scene}", "target occlude", n] for scene in ("own", "foreign") for n in (0, 1)),
        ["", "dim level", 9],
    ]
    tables = [pd.read_parquet(output / f"interventions/{n}/referents.parquet") for n in range(5)]
    assert [table.filter(like="stat_").size > 0 for table in tables] == [
        True,
        True,
        False,
        False,
        True,
    ]
    assert tables[3]["listener_in_training"].tolist() == [False, False]
    assert tables[0]["image_id"].tolist() == [0, 1]
    assert tables[3]["scene_image_id"].tolist() == [2, 2]  # from beyond the limit
    assert [*tables[3]["other_categories"][0]] == ["dog", "cup"]
    colours = {(image.getpixel((12, 12)), image.getpixel((39, 0))) for image, _ in watcher.shown}
    assert colours >= {(RED, (0, 0, 52)), ((128,) * 3, (0, 0, 52)), ((9,) * 3,) * 2}
    with pytest.raises(InputError, match="'edit <lambda>' fits no item"):
        analyze(
            boxes,
            model=watcher,
            output=tmp_path / "b",
            condition={"edit": lambda _: None},
            **options,
        )
