"""Rows are exported and reviewed with the pictures that were described, and no others."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image, PngImagePlugin

from dataset_scripts import load_referents
from tests.labelling.review.conftest import PLACES

ALL = [*PLACES.values()]


@pytest.fixture
def rows(table, generate):
    generate(*table({"photos/a.png": "red", "photos/b.png": "blue"}), "--output", "rows.jsonl")
    return "rows.jsonl"


def test_a_picture_is_known_by_its_content(rows, export, review):
    Path("photos").rename("moved")
    Path("moved/a.png").rename("moved/c.png")
    Path("photos").mkdir()
    shutil.copy("moved/b.png", "photos/a.png")
    done = export(rows)
    assert (done.status, "a.png is not the picture that was described" in done.said) == (2, True)
    assert "is not the picture" in review(rows).said
    assert export(rows, "--images", "moved").phrases == {"c.png": ALL, "b.png": ALL}


def test_a_picture_is_found_under_another_name_with_other_metadata(rows, export):
    Path("photos").rename("moved")
    (note := PngImagePlugin.PngInfo()).add_text("Rating", "5")
    Image.open("moved/a.png").save("moved/c.png", pnginfo=note)
    Path("moved/a.png").write_text("damaged")
    assert export(rows, "--images", "moved").phrases == {"c.png": ALL, "b.png": ALL}


def test_images_goes_before_the_old_place_of_rows_without_a_digest(rows, export):
    lines = [json.loads(line) for line in Path(rows).read_text().splitlines()]
    lines = [{key: line[key] for key in line if "digest" not in key} for line in lines]
    Path(rows).write_text("\n".join(map(json.dumps, lines)))
    shutil.copytree("photos", "backup")
    assert export(rows, "--images", "backup").status == 0
    assert '"backup/a.png"' in Path("out.jsonl").read_text()


def test_a_deleted_photograph_costs_only_its_own_rows(rows, export, review):
    Path("photos/a.png").unlink()
    done = export(rows)
    assert done.phrases == {"b.png": ALL}
    assert "3 expressions whose picture is missing" in done.said
    assert "a.png was not found" in done.said
    assert [bool(picture["fault"]) for picture in review(rows).pictures] == [True, False]


def test_a_datasets_pictures_are_found_without_the_cache(table, refexp, generate, export, review):
    Path("work").mkdir()
    refexp("prepare", table({"photos/a.png": "red"})[1], "--output", "work/set")
    generate("--data", "work/set", "--output", "work/rows.jsonl")
    Path("work").rename("moved")
    for folder in ("cache", "photos"):
        shutil.rmtree(folder)
    assert export("moved/rows.jsonl").phrases == {"a.png": ALL}
    assert Image.open("out.jsonl.images/a.png").getpixel((0, 0)) == (255, 0, 0)
    shutil.rmtree("cache")
    assert review("moved/rows.jsonl").pictures[0]["size"] == [200, 100]


@pytest.mark.parametrize("release", ["f35214b", "bac094a"])
def test_the_dataset_of_earlier_rows_can_be_named(thaw, release, export):
    rows, dataset = (folder := thaw(release)) / "generated.jsonl", folder / "dataset"
    assert "--images with the folder, zip or dataset" in export(rows).said
    assert export(rows, "--images", dataset).status == 0

    def boxes(*source):
        return {(row["image"].tobytes(), *row["bbox"]) for row in load_referents(*source)}

    assert boxes("out.jsonl") == boxes(dataset, None, "test")
