import json

import pytest

from modeling_reg.core.errors import InputError


@pytest.fixture
def pets(tmp_path, photo):
    """Two datasets under `datasets`. Writes further files, and gives the first of them."""
    for name, splits in {"dogs": ("train", "night"), "cats": ("train",)}.items():
        for split in splits:
            photo(tmp_path / f"datasets/{name}/images/{split}/{split}.jpg")
            labels = tmp_path / f"datasets/{name}/labels/{split}/{split}.txt"
            labels.parent.mkdir(parents=True)
            labels.write_text("0 0.5 0.5 0.2 0.2\n" * (name == "dogs") or "0 0.3 0.3 0.1 0.1\n")

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        return tmp_path / next(iter(files))

    return write


SPLITS = "train: images/train\nval: images/night\n"
CATS = f"{SPLITS}names: [cat]"


@pytest.mark.parametrize(
    "files",
    [
        {"datasets/dogs/z.yaml": f"{SPLITS}names: [dog]", "datasets/dogs/a.yaml": CATS},
        {"z.yaml": f"path: datasets/dogs\n{SPLITS}names: {{0: dog}}", "a.yaml": CATS},
        {"cfg/dogs.yaml": f"path: ../datasets/dogs\n{SPLITS}test:\nnames: [dog]"},
        {"cfg/dogs.yaml": f"path: dogs\n{SPLITS}names: [dog]"},
        {"datasets/dogs/d.yaml": f"path: /content/elsewhere\n{SPLITS}names: [dog]"},
        {"datasets/dogs/d.yaml": "train: ../images/train\nval: [../images/night]\nnames: [dog]"},
        {
            "datasets/dogs/d.yaml": "train: first.txt\nval: images/night\nnc: 1",
            "datasets/dogs/first.txt": "./images/train/train.jpg\n",
            "datasets/dogs/classes.txt": "dog\n",
            "datasets/dogs/a.yaml": CATS,
        },
    ],
)
def test_the_named_yaml_gives_place_splits_and_classes(pets, read, files):
    rows = [(row["split"], row["category"], row["bbox"]) for row in read(pets(files))]
    assert rows == [(split, "dog", [80, 40, 40, 20]) for split in ("train", "val")]


def test_a_class_that_yaml_would_take_for_a_truth_value_stays_a_name(pets, read):
    assert read(pets({"datasets/dogs/d.yaml": f"{SPLITS}names: [no]"}))[0]["category"] == "no"


def test_a_folder_whose_yamls_disagree_is_refused(pets, read):
    file = pets({"datasets/dogs/z.yaml": f"{SPLITS}names: [dog]", "datasets/dogs/a.yaml": CATS})
    with pytest.raises(InputError, match=r"a\.yaml and .*z\.yaml name different classes"):
        read(file.parent)


def test_a_folder_passes_over_the_yaml_of_another_dataset(pets, read):
    cats = f"path: ../cats\n{CATS}"
    file = pets({"datasets/dogs/z.yaml": "names: [dog]", "datasets/dogs/a.yaml": cats})
    assert {row["category"] for row in read(file.parent, skip_bad=True)} == {"dog"}


def test_a_yaml_that_leads_nowhere_is_refused(pets, read):
    with pytest.raises(InputError, match="leads to no label files"):
        read(pets({"cfg/birds.yaml": f"path: birds\n{SPLITS}names: [bird]"}))


def test_the_splits_of_a_yaml_are_not_replaced_by_those_of_the_folders(pets, read):
    with pytest.raises(InputError, match="leads to no label files"):
        read(pets({"datasets/dogs/d.yaml": "val: held_out\nnames: [dog]"}))


def test_the_reference_cases(shared, read):
    cases = map(json.loads, (shared / "inputs/boxes/expected.jsonl").read_bytes().splitlines())
    cases = [case for case in cases if case["data"].endswith(".yaml")]
    assert len(cases) == 2
    for case in cases:
        rows = read(shared / "inputs/boxes" / case["data"], images=shared / "inputs/images")
        assert [row["category"] for row in rows] == case["categories"]
        assert [row["bbox"] for row in rows] == [pytest.approx(b, abs=1.5) for b in case["boxes"]]


@pytest.mark.parametrize("start", ["", "./", "dogs/", "/content/dogs/", "C:\\dogs\\"])
def test_a_list_of_images_may_start_anywhere_and_loses_none_silently(pets, read, caplog, start):
    lines = f"{start}images/night/night.jpg\nimages/night/gone.jpg\n"
    yaml = "val: [listed.txt, images/nihgt]\nnames: {1: dog}"
    rows = read(pets({"datasets/dogs/d.yaml": yaml, "datasets/dogs/listed.txt": lines}))
    assert [row["category"] for row in rows] == ["0"]
    for warning in ("such as images/night/gone.jpg", "images/nihgt for val", "0 has no name"):
        assert warning in caplog.text
