"""Objects of the `datasets` library as a source."""

from itertools import count

import datasets
import pytest
import torch
from PIL import Image

from dataset_scripts import load_referents
from modeling_reg import InputError, analyze, load_pipeline

ROWS = [
    {"image": "a.jpg", "bbox": [10, 20, 50, 40], "sentence": "left dog"},
    {"image": "a.jpg", "bbox": [10, 20, 50, 40], "sentence": "dog"},
    {"image": "a.jpg", "bbox": [90, 20, 50, 40], "sentence": "right dog"},
    {"image": "b.jpg", "bbox": [5, 5, 30, 30], "sentence": "cat"},
]


@pytest.fixture(autouse=True)
def file(table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return table(ROWS)


def content(rows):
    return [(row["bbox"], row["sentences"], row["image"].tobytes()) for row in rows]


def opened():
    for row in ROWS:
        yield row | {"image": Image.open(row["image"])}


def plain():
    return datasets.Dataset.from_list(ROWS)


def with_images():
    return plain().cast_column("image", datasets.Image())


FORMS = {
    "paths": plain,
    "an Image column": with_images,
    "opened pictures": lambda: datasets.Dataset.from_list([*opened()]),
    "formatted": lambda: with_images().with_format("torch"),
    "selected": lambda: datasets.Dataset.from_list(ROWS[::-1]).select([3, 2, 1, 0]),
    "a stream": lambda: with_images().to_iterable_dataset(),
    "a mapped stream": lambda: with_images().to_iterable_dataset().map(lambda row: row),
    "a generator of paths": lambda: datasets.IterableDataset.from_generator(lambda: iter(ROWS)),
    "a generator of pictures": lambda: datasets.IterableDataset.from_generator(opened),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_dataset_gives_what_its_table_does(file, form):
    wanted = content(load_referents(file))
    assert len(wanted) == 3
    assert content(load_referents(FORMS[form]())) == wanted
    assert content(load_referents(FORMS[form](), limit=2)) == wanted[:2]


def test_a_dictionary_names_its_splits():
    both = datasets.DatasetDict(train=plain().select([0, 1, 2]), validation=plain().select([3]))
    assert list(load_referents(both)["split"]) == ["train", "train", "val"]
    assert list(load_referents(both, split="val")["sentences"]) == [["cat"]]


def test_a_stream_is_read_only_as_far_as_the_limit():
    def endless():
        for number in count():
            assert number < 20
            yield ROWS[3 * (number % 2)] | {"bbox": [number, 50, 30, 30]}

    assert len(load_referents(datasets.IterableDataset.from_generator(endless), limit=5)) == 5


def test_changed_rows_are_not_served_from_the_cache():
    load_referents(plain())
    changed = plain().map(lambda row: {"sentence": "bird"}, new_fingerprint=plain()._fingerprint)
    assert load_referents(changed)[2]["sentences"] == ["bird"]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (lambda: ROWS, "is a list. Give a path"),
        (lambda: plain().select([]), "no rows"),
        (lambda: plain().with_transform(lambda rows: rows), "Apply it with `map`"),
    ],
)
def test_what_cannot_be_read_is_named(given, cause):
    with pytest.raises(InputError, match=cause):
        load_referents(given())


def test_the_pipeline_and_analyze_take_them(file, untrained_folder):
    pipe = load_pipeline(untrained_folder, max_new_tokens=2)
    rows = with_images().remove_columns("sentence")
    wanted = pipe([{key: row[key] for key in ("image", "bbox")} for row in ROWS])
    for form in (rows, rows.to_iterable_dataset(), torch.utils.data.Subset(rows, range(4))):
        assert pipe(form) == wanted
    own = {"model": untrained_folder, "max_new_tokens": 2, "meteor": False}
    found = analyze(with_images().to_iterable_dataset(), output="out", **own).referents
    assert list(found["log_prob"]) == pytest.approx([r["log_prob"] for r in wanted[1:]], abs=1e-4)
