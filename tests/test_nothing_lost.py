"""No command deletes what it did not write, or writes over what it reads."""

import json
import os
import shutil
from pathlib import Path

import pytest
from PIL import Image

from modeling_reg import InputError, load_pipeline
from tests.blank import save_blank

SCENES = ("--data", "dataset", "--model", "checkpoint", "--limit", 1)
TRAIN = ("train", "--data", "scenes:4", "--preset", "tiny", "--max-steps", 1)


@pytest.fixture(autouse=True)
def files(frozen, monkeypatch):
    """The release's files, and beside them a user's photograph and tables."""
    monkeypatch.chdir(frozen)
    Path("theirs.pth").write_text("weights")
    Path("tables").mkdir()
    Image.new("RGB", (64, 64), "red").save("tables/photo.jpg")
    for split in ("train", "test"):
        row = {"image": "photo.jpg", "bbox": [1, 2, 30, 40], "sentence": split}
        Path(f"tables/{split}.jsonl").write_text(json.dumps(row))


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused(refexp, *arguments, naming):
    before, done = contents(), refexp(*arguments, "--overwrite")
    assert contents() == before
    assert done.status == 2
    assert naming in done.said


def put(name, text="mine"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


@pytest.mark.parametrize(
    ("arguments", "mine"),
    [
        (("analyze", *SCENES, "--output", "analysis"), "analysis/notes.txt"),
        (("analyze", *SCENES, "--output", "analysis"), "analysis/figures/figure2_edited.png"),
        (("analyze", *SCENES, "--output", "analysis"), "analysis/interventions/0/mine.parquet"),
        (("prepare", "scenes:2", "--output", "dataset"), "dataset/data/scenes/notes.txt"),
        (("prepare", "scenes:2", "--output", "dataset"), "dataset/.cache/mine"),
        (
            ("prepare", "scenes:2", "--output", "dataset"),
            "dataset/data/scenes/extra-00000-of-00001.parquet",
        ),
    ],
)
def test_a_file_of_the_users_within_our_folder_stays(refexp, arguments, mine):
    put(mine)
    assert_refused(refexp, *arguments, naming=mine.split("/")[1])


@pytest.mark.parametrize(
    ("arguments", "lookalike"),
    [
        (("report", "analysis"), "report.html"),
        (("report", "analysis"), "summary.json"),
        (("analyze", *SCENES), "referents.parquet"),
        (("convert", "theirs.pth"), "config.json"),
        (TRAIN, "training.json"),
    ],
)
def test_a_folder_with_a_file_named_like_ours_is_not_ours(refexp, arguments, lookalike):
    put(f"paper/{lookalike}", "{}")
    assert_refused(refexp, *arguments, "--output", "paper", naming=lookalike)


def test_a_report_replaces_its_own_files_and_no_others(refexp):
    command = ("report", "analysis", "--output", "paper")
    assert refexp(*command).status == 0
    put("paper/.DS_Store")
    assert refexp(*command, "--overwrite").status == 0
    put("paper/thesis/chapter.tex")
    assert_refused(refexp, *command, naming="thesis")


def test_a_file_that_arrives_during_the_work_stays(refexp, monkeypatch):
    refexp("report", "analysis", "--output", "paper")

    def draw(figure, path):
        put("paper/late.txt"), save_blank(figure, path)

    monkeypatch.setattr("modeling_reg.report.write.save_figure", draw)
    assert refexp("report", "analysis", "--output", "paper", "--overwrite").status == 2
    assert Path("paper/late.txt").read_text() == "mine"


def test_convert_does_not_replace_a_training_run(refexp):
    assert_refused(refexp, "convert", "theirs.pth", "--output", "checkpoint", naming="other things")


def test_training_again_leaves_the_users_logs(refexp):
    put("checkpoint/logs/slurm.out"), put("checkpoint/logs/events.out.tfevents.1.old")
    assert refexp(*TRAIN, "--output", "checkpoint", "--overwrite").status == 0
    assert Path("checkpoint/logs/slurm.out").read_text() == "mine"
    assert not Path("checkpoint/logs/events.out.tfevents.1.old").exists()


def test_saving_a_pipeline_leaves_the_users_readme():
    put("project/README.md")
    load_pipeline("checkpoint").save_pretrained("project")
    assert Path("project/README.md").read_text() == "mine"


@pytest.mark.parametrize("name", ["config.json", "layers.py"])
def test_saving_a_pipeline_replaces_only_a_checkpoint(name):
    pipe = load_pipeline("checkpoint")
    put(f"project/{name}")
    with pytest.raises(InputError, match=name):
        pipe.save_pretrained("project")
    assert [file.read_text() for file in Path("project").iterdir()] == ["mine"]
    pipe.processor.save_pretrained("ours")
    pipe.save_pretrained("ours"), pipe.save_pretrained("ours")
    assert load_pipeline("ours").describer.speaker.fingerprint == pipe.describer.speaker.fingerprint


@pytest.mark.parametrize("victim", ["listed.txt", "classes.txt"])
def test_the_lists_of_a_yolo_dataset_are_inputs(refexp, victim):
    put("tables/photo.txt", "0 .5 .5 .2 .2"), put("tables/data.yaml", "val: listed.txt")
    put("tables/listed.txt", "photo.jpg"), put("tables/classes.txt", "dog")
    command = ("generate", "--data", "tables/data.yaml", "--model", "checkpoint", "--output")
    assert_refused(refexp, *command, f"tables/{victim}", naming="is an input")


def spelled(path, way):
    if way == "link":
        Path("link").symlink_to(Path(path).parent.absolute())
        return f"link/{Path(path).name}"
    if way == "hard link":
        os.link(path, other := f"other{Path(path).suffix}")
        return other
    return {"plain": path, "absolute": Path(path).absolute(), "detour": f"missing/../{path}"}[way]


@pytest.mark.parametrize("way", ["plain", "absolute", "detour", "link", "hard link"])
@pytest.mark.parametrize(
    ("arguments", "victim"),
    [
        (("describe", "tables/photo.jpg", "--box", "1,2,30,40", "--figure"), "tables/photo.jpg"),
        (("generate", "--data", "tables", "--output"), "tables/test.jsonl"),
        (("generate", "--data", "dataset", "--output"), "dataset/refexp_dataset.json"),
        (("generate", "--data", "tables", "--output"), "checkpoint/config.json"),
    ],
)
def test_an_input_is_not_written_over(refexp, arguments, victim, way):
    output = spelled(victim, way)
    assert_refused(refexp, *arguments, output, "--model", "checkpoint", naming="is an input")


def test_rows_are_not_written_over_any_photograph(refexp):
    assert_refused(refexp, "generate", *SCENES, "--output", "tables/photo.jpg", naming="JSON")


@pytest.mark.parametrize("source", ["dataset", "dataset/data/scenes/val-00000-of-00001.parquet"])
@pytest.mark.parametrize("way", ["plain", "detour", "link"])
def test_prepare_does_not_replace_its_source(refexp, source, way):
    before = Path("dataset/README.md").read_bytes()
    output = spelled("dataset", way)
    done = refexp("prepare", source, "--limit", 1, "--output", output, "--overwrite")
    assert Path("dataset/README.md").read_bytes() == before
    assert "is an input" in done.said


def test_prepare_does_not_replace_a_source_that_links_into_its_output(refexp):
    Path("view").mkdir()
    Path("view/val.parquet").symlink_to(next(Path("dataset").rglob("val-*")).absolute())
    assert_refused(refexp, "prepare", "view", "--output", "dataset", naming="is an input")


def test_a_detour_does_not_hide_an_existing_output(refexp):
    shutil.copy("generated.jsonl", "before.jsonl")
    done = refexp("generate", *SCENES, "--output", "missing/../generated.jsonl")
    assert "--overwrite" in done.said
    assert Path("generated.jsonl").read_bytes() == Path("before.jsonl").read_bytes()
