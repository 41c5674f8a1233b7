"""A decision stays with its picture, box and words, whatever happens to names, ids and files."""

import json
import os
import shutil
import socket
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from PIL import Image, PngImagePlugin

from dataset_scripts import load_referents
from modeling_reg import InputError
from modeling_reg.labelling.review.decisions import Correction, Decision, Decisions
from modeling_reg.labelling.rows import RowsFile
from tests.labelling.review.conftest import PLACES, phrases, write_rows

ALL, REVIEWED = [*PLACES.values()], ["my square", "right triangle"]
DECISIONS = {("cam.png", 10): ("dropped", "left circle"), ("cam.png", 80): ("kept", "my square")}
ODVG = "--format", "odvg", "--output", "t.jsonl", "--overwrite"


@pytest.fixture
def reviewed(table, generate, review):
    generate(*table({"photos/cam.png": "red"}), *ODVG)
    assert review("t.jsonl.rows.jsonl", decisions=DECISIONS).status == 0
    return "t.jsonl.rows.jsonl"


def test_a_further_photograph_a_new_name_and_new_metadata_change_nothing(reviewed, table, generate):
    data = table({"photos/a.png": "blue", "moved/renamed.png": "red"})
    (note := PngImagePlugin.PngInfo()).add_text("Rating", "5")
    Image.open("photos/cam.png").save("moved/renamed.png", pnginfo=note)
    generate(*data, *ODVG)
    assert phrases("t.jsonl") == {"a.png": ALL, "renamed.png": REVIEWED}


def test_another_picture_of_that_name_inherits_nothing(reviewed, table, generate):
    said = generate(*table({"other/cam.png": "blue"}), *ODVG).said
    assert phrases("t.jsonl") == {"cam.png": ALL}
    assert "keeps 2 decisions on other pictures" in said
    generate(*table({"photos/cam.png": "red"}), *ODVG)
    assert phrases("t.jsonl") == {"cam.png": REVIEWED}


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_link_to_the_rows_has_their_review(reviewed, link, export, review, generate):
    link(Path(reviewed).absolute(), name := "photos/link.jsonl")
    assert export(name).phrases == {"cam.png": REVIEWED}
    review(name, decisions={("cam.png", 150): ("dropped", "right triangle")})
    assert export(reviewed).phrases == {"cam.png": ["my square"]}
    generate("--data", "boxes.csv", "--output", name, "--overwrite")
    assert export(name).phrases == export(reviewed).phrases == {"cam.png": ["my square"]}


def test_a_review_follows_its_output_through_changes_of_format(reviewed, generate, review, export):
    generate("--data", "boxes.csv", "--output", "t.jsonl", "--overwrite")
    assert export("t.jsonl").phrases == export(reviewed).phrases == {"cam.png": REVIEWED}
    review("t.jsonl", decisions={("cam.png", 80): ("open", "a square")})
    Path(reviewed).unlink()
    generate("--data", "boxes.csv", *ODVG)
    assert phrases("t.jsonl") == {"cam.png": ALL[1:]}
    assert [*map(str, Path().glob("*.review.json"))] == [f"{reviewed}.review.json"]


@pytest.mark.parametrize("part", [os.rename, shutil.copy, os.link])
def test_rows_that_have_left_their_review_stop_the_export(reviewed, part, generate, export):
    part(reviewed, name := "photos/rows.jsonl")
    generate("--data", "boxes.csv", *ODVG)
    assert f"were reviewed in {Path.cwd() / reviewed}.review.json" in export(name).said
    Path(f"{name}.review.json").write_text("{}")
    assert export(name).phrases == {"cam.png": ALL}
    shutil.copy(f"{reviewed}.review.json", f"{name}.review.json")
    assert export(name).phrases == {"cam.png": REVIEWED}


def test_a_new_hard_link_to_new_rows_has_their_review(reviewed, table, generate, export):
    generate(*table({"photos/cam.png": "red", "photos/a.png": "blue"}), *ODVG)
    os.link(reviewed, "photos/link.jsonl")
    assert export("photos/link.jsonl").phrases == {"cam.png": REVIEWED, "a.png": ALL}


def test_the_same_rows_of_another_job_are_not_reviewed(reviewed, generate, export):
    generate("--data", "boxes.csv", "--output", name := "other/rows.jsonl")
    assert Path(name).read_bytes() == Path(reviewed).read_bytes()
    assert export(name).phrases == {"cam.png": ALL}


def test_reviewed_rows_give_their_boxes_but_not_their_sentences(table, generate, review, refexp):
    generate(*table({"photos/cam.png": "red"}), "--output", "rows.jsonl")
    assert len(load_referents("rows.jsonl")) == 3  # which is cached from here on
    review("rows.jsonl", decisions=DECISIONS)
    Path("link.jsonl").symlink_to("rows.jsonl")
    for name in ("rows.jsonl", "link.jsonl"):
        assert f"{name} --format dataset" in refexp("prepare", name, "--output", "set").said
    refexp("export", "rows.jsonl", "--format", "dataset", "--output", "set")
    assert list(load_referents("set")["sentences"]) == [[text] for text in REVIEWED]
    assert generate("--data", "rows.jsonl", "--output", "again.jsonl").status == 0


def test_stopping_a_later_session_brings_the_export_up_to_date(reviewed, review):
    assert phrases("t.jsonl") == {"cam.png": ALL}
    review(reviewed, *ODVG)
    assert phrases("t.jsonl") == {"cam.png": REVIEWED}


def test_a_corrected_class_and_a_removed_box_reach_every_export(review, refexp):
    rows = write_rows(
        {"expression": "left cat", "category": "zebra", "flags": ["doubted_category"]},
        {"expression": "dog", "category": "dog"},
        {"expression": "dog", "category": "dog"},
    )
    review(rows, decisions={("a.png", 10): {"category": "cat"}, ("a.png", 30): {"removed": True}})
    for output in ("odvg.jsonl", "mdetr.json", "refcoco", "dataset", "chat.jsonl"):
        done = refexp("export", rows, "--format", Path(output).stem, "--output", output)
        assert "also keeps" not in done.said
        exported = load_referents(output)
        assert [(row["bbox"][0], row["category"]) for row in exported] == [(10, "cat"), (50, "dog")]
        assert not any(other["bbox"][0] == 30 for row in exported for other in row["objects"])
    with pytest.raises(InputError, match="before the review"):
        load_referents(rows)


def test_a_decision_is_appended_and_one_that_was_cut_short_loses_no_other():
    rows = RowsFile(Path(write_rows({"expression": "cat"}, {"expression": "dog"})))
    decisions, (cat, dog), file = Decisions(rows), rows, Path("rows.jsonl.review.json")

    def keep(row, text):
        with decisions.locked():
            decisions.decide(row, [Decision(state="kept", text=text)], Correction())

    keep(cat, "a cat")
    before = file.read_bytes()
    keep(cat, "the cat")
    assert file.read_bytes().startswith(before)
    file.write_bytes(file.read_bytes()[:-20])
    keep(dog, "a dog")
    for _ in range(2):
        reopened = Decisions(rows)
        assert [reopened.entries(row)[0].text for row in rows] == ["a cat", "a dog"]
        reopened.save()
    assert json.loads(file.read_bytes())["format_version"] == 2


def test_the_same_rows_keep_their_address_and_others_do_not_get_it(review):
    first = review(write_rows({})).urls
    assert review("rows.jsonl").urls == first
    with socket.create_server(("127.0.0.1", urlsplit(first[0]).port)):
        assert review("rows.jsonl").status == 0
    assert review("rows.jsonl").urls == first
    assert urlsplit(review(write_rows({}, {})).urls[0]).path != urlsplit(first[0]).path


@pytest.fixture
def released(thaw, monkeypatch):
    """Gives a command that describes the reviewed pictures of bac094a again, under other ids."""
    monkeypatch.chdir(thaw("bac094a"))
    lines = Path("boxes.jsonl").read_text().splitlines()
    Path("boxes.jsonl").write_text("\n".join(lines[4:] + lines[:4]))
    return "generate", "--data", "boxes.jsonl", "--model", "checkpoint", "--split", "train"


@pytest.mark.parametrize("before", ["t.jsonl", "t.jsonl.rows.jsonl"])
@pytest.mark.parametrize("rows", ["t.jsonl", "t.jsonl.rows.jsonl"])
def test_a_review_of_format_1_outlasts_its_rows(released, refexp, export, before, rows):
    for suffix in ("", ".review.json"):
        Path(f"rows.jsonl{suffix}").rename(before + suffix)
    assert export(before).phrases == phrases("exported.jsonl")
    assert refexp(*released, *(ODVG[2:] if rows == "t.jsonl" else ODVG)).status == 0
    assert export(rows).phrases == phrases("exported.jsonl")
    assert json.loads(Path(f"{rows}.review.json").read_text())["format_version"] == 2


def test_format_1_is_not_given_up_while_its_rows_or_pictures_are_away(
    released, refexp, review, export
):
    command = *released, "--output", "rows.jsonl", "--overwrite"
    Path("rows.jsonl").rename("away.jsonl")
    assert "Restore rows.jsonl" in refexp(*command).said
    Path("away.jsonl").rename("rows.jsonl")
    Path("photos").rename("moved")
    before = Path("rows.jsonl").read_bytes()
    assert "review rows.jsonl --images FOLDER" in refexp(*command, "--images", "moved").said
    assert Path("rows.jsonl").read_bytes() == before
    review("rows.jsonl", "--images", "moved")
    assert refexp(*command, "--images", "moved").status == 0
    assert export("rows.jsonl").phrases == phrases("exported.jsonl")


def test_a_review_remembers_the_pictures_of_rows_that_do_not(released, review, export):
    review("rows.jsonl")
    shutil.copy("photos/train-0.png", "photos/train-3.png")
    done = export("rows.jsonl")
    assert list(done.phrases) == ["train-0.png"]
    assert "train-3.png is not the picture that was described" in done.said


def test_a_review_that_was_made_through_a_link_is_taken_along(released, review, export):
    Path("link.jsonl").symlink_to("rows.jsonl")
    Path("rows.jsonl.review.json").rename("link.jsonl.review.json")
    review("link.jsonl")
    assert export("rows.jsonl").phrases == phrases("exported.jsonl")
