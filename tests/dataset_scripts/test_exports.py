"""Whatever is exported reads back to the same boxes and sentences."""

import json
import tempfile
from collections import Counter
from pathlib import Path

import datasets
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image
from pycocotools.coco import COCO

from dataset_scripts import load_referents
from modeling_reg.labelling.options import SUFFIXES, ExportOptions
from modeling_reg.labelling.review.decisions import Decisions
from modeling_reg.labelling.review.export import Exporter
from modeling_reg.labelling.rows import RowsFile, plain_words

PICTURES = {
    "a.jpg": (400, 300),
    "other/a.jpg": (120, 90),
    "é 1.png": (64, 64),
    "phone.jpg": (80, 160),
}
AWKWARD = ["left", "null", "15", "a | b", "dog. cat", "[1, 2]", '["dog"]', "<box>1 2 3 4</box>"]

hundredths = st.integers(0, 3000).map(lambda n: n / 100)
sides = st.integers(200, 3400).map(lambda n: n / 100)
typed = st.text(st.sampled_from("ab é犬,.;\"'\\\n{["), min_size=1, max_size=12).map(str.strip)
boxes = st.tuples(
    st.sampled_from(list(PICTURES)),
    st.tuples(hundredths, hundredths, sides, sides),
    st.lists(st.sampled_from(AWKWARD) | typed.filter(plain_words), max_size=3),
    st.sampled_from([None, "dog", "teddy bear"]),
)


def is_exported_whole(found):
    said = [(name, plain_words(text)) for name, _, texts, _ in found for text in texts]
    return said and len(set(said)) == len(said)


described = st.lists(boxes, min_size=1, max_size=6, unique_by=lambda box: box[:2]).filter(
    is_exported_whole
)
ID_FORMS = [int, lambda number: str(2**70 + number), "id-{}".format]
ids = st.sampled_from(ID_FORMS)


@pytest.fixture(scope="module")
def pictures(tmp_path_factory, photo):
    folder = tmp_path_factory.mktemp("pictures")
    for seed, (name, size) in enumerate(PICTURES.items()):
        photo(folder / name, size, seed, "PNG" if name.endswith("png") else "JPEG")
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    photo(folder / "phone.jpg", PICTURES["phone.jpg"][::-1], exif=exif)
    return folder


def write_rows(path, pictures, found, as_id):
    rows = [
        {"dataset": "d", "split": "all", "ref_id": as_id(n), "ann_id": as_id(n)}
        | {"image_id": as_id(list(PICTURES).index(name)), "image": str(pictures / name)}
        | {"bbox": box, "category": category, "model_fingerprint": "f", "confidence": 0.5}
        | {"expression": next(iter(said), None), "expressions": said, "sureness": [1] * len(said)}
        for n, (name, box, said, category) in enumerate(sorted(found, key=lambda box: box[0]))
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return rows


def referents(rows):
    """A picture is known by its size."""
    return Counter(
        (row["image"].size, *(round(value, 4) for value in row["bbox"]), *row["sentences"])
        for row in rows
    )


@pytest.mark.parametrize("form", [*SUFFIXES, "rows"])
@settings(max_examples=8, suppress_health_check=list(HealthCheck))
@given(found=described, as_id=ids)
@example([("a.jpg", (1, 2, 30, 40), ['["dog"]'], None)], int)
@example([("a.jpg", (n, 60.1, 20, 20), [f"no {n}%"], None) for n in (1, 70)], int)
@example(
    [
        (name, (0, 0, 9, n + 9), [AWKWARD * 9, ["it"]][n], "dog")
        for name in PICTURES
        for n in (0, 1)
    ],
    str,
)
def test_an_export_reads_back(pictures, tmp_path, form, found, as_id):
    folder = Path(tempfile.mkdtemp(dir=tmp_path))
    rows = write_rows(output := folder / "rows.jsonl", pictures, found, as_id)
    if form != "rows":
        source, output = output, folder / f"out{SUFFIXES[form]}"
        Exporter(ExportOptions(form, output), False).write(Decisions(RowsFile(source)))
        found = [box for box in found if box[2]]
    back = load_referents(output)
    assert referents(back) == Counter((PICTURES[name], *box, *said) for name, box, said, _ in found)
    if form not in ("odvg", "chat") and (form != "refcoco" or as_id is int):
        kept = [row for row in rows if row["expression"] or form == "rows"]
        for column in ("ann_id", "image_id"):
            assert sorted(map(str, back[column])) == sorted(str(row[column]) for row in kept)
    sentences = [sentence for _, _, said, _ in found for sentence in said]
    if form == "mdetr":
        coco = COCO(output)
        assert Counter(image["caption"] for image in coco.imgs.values()) == Counter(sentences)
        assert all(len(coco.getAnnIds(imgIds=[number])) == 1 for number in coco.imgs)
    elif form == "odvg":
        for line in map(json.loads, output.read_text().splitlines()):
            caption = line["grounding"]["caption"].lower()
            for region in line["grounding"]["regions"]:  # as Open-GroundingDino finds it
                assert caption.find(region["phrase"].lower()) == region["tokens_positive"][0][0]
    elif form == "refcoco":
        assert len(COCO(output / "refcoco/instances.json").anns) >= len(found)
    elif form == "dataset":
        plain = datasets.load_dataset(str(output), split="train", cache_dir=str(folder / "cache"))
        assert referents(plain) == referents(back)


def test_generated_rows_without_an_expression_have_no_sentence(table, read):
    row = {"image": "a.jpg", "model_fingerprint": "f"}
    said = [{"expression": None}, {"expression": "dog", "expressions": None}]
    path = table([row | one | {"bbox": [n, 2, 30, 40]} for n, one in enumerate(said)])
    assert [row["sentences"] for row in read(path)] == [[], ["dog"]]
