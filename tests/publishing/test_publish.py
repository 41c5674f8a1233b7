import configparser
import os
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import datasets
import pytest
from gradio_client import Client, handle_file
from huggingface_hub import RepoCard
from typer.testing import CliRunner

from dataset_scripts.builtin.examples import EXAMPLES
from dataset_scripts.prepare.run import prepare
from dataset_scripts.spec import DataSpec
from modeling_reg import load_pipeline
from modeling_reg.cli.app import build_app
from modeling_reg.core.errors import InputError
from modeling_reg.inference.models import load_speaker
from modeling_reg.publishing.publish import publish
from tests.publishing.conftest import downloaded

ROOT = Path(__file__).parents[2]


@pytest.fixture
def prepared(tmp_path):
    prepare(DataSpec("scenes:3"), tmp_path / "prepared")
    return tmp_path / "prepared"


def test_a_published_model_is_whole_and_leaves_the_logs_behind(hub, scenes_folder, tmp_path):
    publish("model", str(scenes_folder), "ada/scenes", private=True, licence="mit")
    repo = hub.repos["models/ada/scenes"]
    copy, original = load_speaker(downloaded(repo, tmp_path)), load_speaker(scenes_folder)
    assert (copy.fingerprint, repo["private"]) == (original.fingerprint, True)
    assert copy.trained_images() == original.trained_images() != set()
    assert (scenes_folder / "logs").exists()
    assert not (tmp_path / "logs").exists()
    card = RepoCard.load(tmp_path / "README.md")
    assert (card.data["license"], card.data["library_name"]) == ("mit", "transformers")
    assert "--model ada/scenes" in card.text


def test_a_published_dataset_loads_with_plain_datasets(hub, prepared, tmp_path):
    (prepared / "notes.txt").write_text("not for others")
    publish("dataset", str(prepared), "ada/scenes", licence="cc0-1.0")
    repo = hub.repos["datasets/ada/scenes"]
    assert "notes.txt" not in repo["files"]
    assert b'load_dataset("ada/scenes"' in repo["files"]["README.md"]
    copy = downloaded(repo, tmp_path / "copy")
    rows = datasets.load_dataset(str(copy), "scenes", split="train", cache_dir=tmp_path / "cache")
    assert (len(rows), rows[0]["image"].width) == (12, rows[0]["width"])


def test_photographs_are_public_only_when_asked(hub, prepared, refexp):
    command = "publish", "dataset", prepared, "--overwrite", "--repo"
    assert "ada/unsaid (private)" in refexp(*command, "ada/unsaid").said
    refexp(*command, "ada/closed", "--private")
    refexp(*command, "ada/open", "--public")
    assert [repo["private"] for repo in hub.repos.values()] == [True, True, False]
    files = hub.repos["datasets/ada/open"]["files"] = {}
    for flags in ([], ["--private"], ["--private", "--public"]):
        done = refexp(*command, "ada/open", *flags)
        assert (done.status, "--public" in done.said, files) == (2, True, {})
    assert refexp(*command, "ada/open", "--public").status == 0
    assert "README.md" in files


def test_an_existing_repository_changes_only_when_asked(hub, prepared):
    files = {".gitattributes": b"", "data/scenes/train-00007-of-00009.parquet": b"stale"}
    hub.repos["datasets/ada/scenes"] = repo = {"private": True, "files": dict(files)}
    with pytest.raises(InputError, match="--overwrite"):
        publish("dataset", str(prepared), "ada/scenes")
    assert repo["files"] == files
    sent = publish("dataset", str(prepared), "ada/scenes", overwrite=True)
    assert set(repo["files"]) == {".gitattributes", *sent}


def test_overwriting_a_repository_leaves_its_owners_files(hub, prepared):
    files = {"LICENSE": b"mine", "data/notes.md": b"mine"}
    hub.repos["datasets/ada/scenes"] = repo = {"private": True, "files": dict(files)}
    sent = publish("dataset", str(prepared), "ada/scenes", overwrite=True)
    assert set(repo["files"]) == {*files, *sent}


def test_a_space_that_costs_money_shows_the_hubs_words_and_another_way(hub):
    with pytest.raises(InputError, match=r"See pricing\.(.|\n)*--dry-run --output.*python app.py"):
        publish("space", None, "free/demo")


def test_a_broken_upload_is_explained_and_can_be_run_again(hub, prepared, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    hub.down = True
    with pytest.raises(InputError, match="run the same command again"):
        publish("dataset", str(prepared), "ada/scenes")
    hub.down = False
    publish("dataset", str(prepared), "ada/scenes")
    assert "README.md" in hub.repos["datasets/ada/scenes"]["files"]


def test_a_missing_or_weak_token_is_explained(hub, prepared, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_reader")
    with pytest.raises(InputError, match=r"may only read(.|\n)*hf auth login"):
        publish("dataset", str(prepared), "ada/scenes")
    monkeypatch.setattr("modeling_reg.publishing.hub.get_token", lambda: None)
    with pytest.raises(InputError, match="needs a Hugging Face account"):
        publish("dataset", str(prepared), "ada/scenes")
    assert hub.repos == {}


def test_a_dry_run_lists_and_saves_the_files_without_a_request(hub, untrained_folder, tmp_path):
    arguments = ["model", str(untrained_folder), "--dry-run", "--output", str(tmp_path / "staged")]
    listing = CliRunner().invoke(build_app("publish"), [*arguments, "--repo", "ada/x"]).stdout
    saved = {file.name: f"{file.stat().st_size:,}" for file in (tmp_path / "staged").iterdir()}
    assert dict(line.split()[::-1] for line in listing.splitlines()) == saved
    assert "model.safetensors" in saved
    assert hub.requests == []


def test_mistakes_are_found_before_anything_is_created(hub, prepared, tmp_path):
    source = str(prepared)
    for arguments, options, cause in [
        (("dataset", source, None), {}, "--repo USER/NAME"),
        (("dataset", source, "scenes"), {}, "give USER/NAME"),
        (("dataset", source, "ada/refcoco+"), {}, "give USER/NAME"),
        (("dataset", str(tmp_path), "ada/x"), {}, "refexp prepare"),
        (("dataset", source, "ada/x"), {"output": prepared}, "new folder"),
        (("model", source, "ada/x"), {}, "config.json"),
        (("space", None, "ada/x"), {"plugins": [tmp_path / "gone.py"]}, "no such file"),
    ]:
        with pytest.raises(InputError, match=cause):
            publish(*arguments, **options)
    shard = next(prepared.rglob("train-*.parquet"))
    shard.rename(shard.with_name("train-00000-of-00002.parquet"))
    with pytest.raises(InputError, match="lacks tables"):
        publish("dataset", source, "ada/x")
    assert hub.repos == {}


@pytest.mark.processes
def test_a_published_space_runs_on_its_own_copy_of_the_package(hub, untrained_folder, tmp_path):
    plugin = tmp_path / "where.py"
    plugin.write_text(
        "import modeling_reg as m, dataset_scripts as d\nprint(m.__file__, d.__file__)"
    )
    publish("space", str(untrained_folder), "ada/demo", plugins=[plugin])
    repo = hub.repos["spaces/ada/demo"]
    folder = downloaded(repo, tmp_path / "a space")
    assert repo["sdk"] == RepoCard.load(folder / "README.md").data["sdk"] == "gradio"
    needed = (folder / "requirements.txt").read_text()
    assert "torch" in needed
    assert not re.search("refexp|pytest", needed)

    settings = {"HF_HUB_OFFLINE": "1", "PYTHONIOENCODING": "utf-8"}
    settings |= {"GRADIO_SERVER_NAME": "127.0.0.1", "GRADIO_TEMP_DIR": str(tmp_path / "uploads")}
    with subprocess.Popen(
        [sys.executable, "-u", "app.py"],
        cwd=folder,
        env=os.environ | settings,
        stdout=subprocess.PIPE,
        encoding="utf-8",
    ) as space:
        try:
            assert space.stdout.readline().count(str(folder)) == 2
            url = next(line.split()[-1] for line in space.stdout if "http://127.0.0.1" in line)
            client = Client(url, token=False, verbose=False, analytics_enabled=False)
            image, box = EXAMPLES["cat"].path, [0, 0, 400, 300]
            (got,) = client.predict(handle_file(image), [box], api_name="/describe")
            client.close()
        finally:
            space.kill()
    (expected,) = load_pipeline(untrained_folder)({"image": image, "box": box})
    assert got["log_prob"] == pytest.approx(expected["log_prob"], abs=1e-3)


def test_the_checkouts_space_folder_is_the_one_that_is_published(tmp_path):
    publish("space", None, None, output=tmp_path, dry_run=True)
    assert (ROOT / "space/app.py").read_bytes() == (tmp_path / "app.py").read_bytes()
    assert RepoCard.load(tmp_path / "README.md").data["sdk_version"] == version("gradio")
    (setup := configparser.ConfigParser()).read(ROOT / "setup.cfg", encoding="utf-8")
    needed = (ROOT / "space/requirements.txt").read_text(encoding="utf-8")
    stale = "Copy install_requires from setup.cfg to space/requirements.txt."
    assert needed.split() == setup["options"]["install_requires"].split(), stale
