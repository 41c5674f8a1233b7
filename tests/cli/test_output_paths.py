"""An --output that has no name of its own works, or is refused with the remedy."""

import json
import os
from pathlib import Path

import pytest

from modeling_reg import InputError
from modeling_reg.core.outputs import beside

SCENES = "--data", "../dataset", "--model", "../checkpoint", "--limit", 1
EXPORT = "export", "../rows.jsonl", "--images", "../photos", "--format"
FOLDERS = {
    "summary.json": ("analyze", *SCENES, "--no-meteor", "--method", "attention"),
    "refexp_dataset.json": ("prepare", "scenes:1"),
    "refcoco/instances.json": (*EXPORT, "refcoco"),
    "data": ("generate", *SCENES, "--format", "dataset"),
    "config.json": ("publish", "model", "../checkpoint", "--dry-run"),
}
OTHER_FOLDERS = [
    ("report", "../analysis"),
    ("convert", "../rows.jsonl"),
    ("train", "--data", "scenes:1", "--preset", "tiny"),
]
FILES = [
    ("generate", *SCENES),
    ("generate", *SCENES, "--format", "odvg"),
    (*EXPORT, "odvg"),
    ("review", *EXPORT[1:], "odvg"),
    ("preview", "--data", "../dataset"),
]


@pytest.fixture(autouse=True)
def here(thaw, monkeypatch):
    (folder := thaw("bac094a") / "here").mkdir()
    monkeypatch.chdir(folder)


@pytest.mark.parametrize("written", FOLDERS)
def test_an_empty_working_folder_is_filled_where_it_is(refexp, written):
    before = Path().stat().st_ino  # which the user's shell holds on to
    done = refexp(*FOLDERS[written], "--output", ".")
    assert done.status == 0, done.said
    assert Path(written).exists()
    assert Path("../here").stat().st_ino == before


def test_the_working_folder_is_replaced_only_when_asked_and_never_from_within(refexp):
    refexp("prepare", "scenes:1", "--output", "./")
    assert "--overwrite" in refexp("prepare", "scenes:1", "--output", ".").said
    assert refexp("prepare", "scenes:1", "--split=val", "--output", ".", "--overwrite").status == 0
    manifest = json.loads(Path("refexp_dataset.json").read_bytes())
    assert [*manifest["datasets"]["scenes"]["splits"]] == ["val"]
    assert not list(Path("..").glob(".*here"))
    os.chdir("data")
    assert "Leave it first" in refexp("prepare", "scenes:1", "--output", "..", "--overwrite").said


def test_what_cannot_be_written_is_refused(refexp):
    Path("mine.txt").touch()
    before = sorted(Path("..").rglob("*"))
    for command in (*FOLDERS.values(), *OTHER_FOLDERS, *FILES):
        for output in ("", "..", "missing/../"):
            done = refexp(*command, "--output", output)
            assert (done.status, "Error: " in done.said) == (2, True), (command, output)
    assert sorted(Path("..").rglob("*")) == before
    assert "Add the file's name" in refexp(*FILES[0], "--output", ".").said
    assert "mine.txt is a file" in refexp(*FILES[0], "--output", "mine.txt/out.jsonl").said
    assert refexp(*FOLDERS["data"], "--output", "..", "--overwrite").status == 2
    with pytest.raises(InputError, match="top of a disk"):
        beside(Path(Path.cwd().anchor), ".rows.jsonl")
