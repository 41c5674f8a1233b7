import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import datasets
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from dataset_scripts.prepare import parquet
from dataset_scripts.prepare.run import prepare
from dataset_scripts.readers.cards import MANIFEST
from dataset_scripts.sources import select
from dataset_scripts.spec import DataSpec
from modeling_reg.cli.app import build_app
from modeling_reg.core.errors import InputError
from modeling_reg.core.images import open_image

ROW = {"image": "a.jpg", "bbox": [10, 20, 50, 40], "box_format": "xywh", "sentences": ["dog"]}
PLAIN_READER = """
import json, sys
sys.modules.update(modeling_reg=None, dataset_scripts=None, pillow_heif=None, torch=None)
import datasets
datasets.config.TORCH_AVAILABLE = False
del sys.modules["torch"]
found = []
for streaming in (False, True):
    for folder, name, split in (("moved a", "refcoco+", "testA"), ("moved b", "boxes", "train")):
        rows = datasets.load_dataset(folder, name, split=split, streaming=streaming)
        found += [[row["image"].size, row["sentences"]] for row in rows]
print(json.dumps(found))
"""


def test_a_moved_folder_loads_without_this_package(official, table, photo, tmp_path):
    photo(tmp_path / "phone.heic", kind="HEIF", size=(96, 64))
    prepare(DataSpec(str(official)), tmp_path / "a")
    prepare(DataSpec(str(table([ROW | {"image": "phone.heic"}]))), tmp_path / "b")
    for name in "ab":
        (tmp_path / name).rename(tmp_path / f"moved {name}")
    shutil.rmtree(official), shutil.rmtree(os.environ["REFEXP_CACHE"])
    environment = os.environ | {"HF_HOME": str(tmp_path / "home"), "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-c", PLAIN_READER]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == [[[200, 100], ["left dog"]], [[96, 64], ["dog"]]] * 2


def test_a_prepared_folder_reads_back_as_its_source(official, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "SHARD_BYTES", 1)
    monkeypatch.setattr(parquet, "GROUP_ROWS", 1)
    prepare(DataSpec(str(official), "refcoco"), tmp_path / "out")
    assert len(list((tmp_path / "out").rglob("testA-*-of-00002.parquet"))) == 2
    source = select(DataSpec(str(official), "refcoco"), default="all")
    assert select(DataSpec(str(tmp_path / "out")), default="all").fingerprint == source.fingerprint
    with pytest.raises(InputError, match="holds refcoco but no refcocog"):
        select(DataSpec(str(tmp_path / "out"), "refcocog"))


@pytest.mark.parametrize("split", [None, "held-out set"])
def test_split_names_that_datasets_forbids_come_back(table, tmp_path, split):
    prepare(DataSpec(str(table([ROW | {"split": split}]))), tmp_path / "out")
    selection = select(DataSpec(str(tmp_path / "out")), default="all")
    assert (selection.name, selection.available) == ("boxes", (split or "all",))
    assert selection.assigned_ids == ("ref_id", "image_id", "ann_id")


def test_an_image_is_stored_once_for_all_its_referents(table, photo, tmp_path):
    size = len(photo(tmp_path / "a.jpg", size=(600, 400)))
    rows = [ROW | {"bbox": [x, 20, 5, 40]} for x in range(10)]
    prepare(DataSpec(str(table(rows))), tmp_path / "out")
    assert size / 2 < next((tmp_path / "out").rglob("*.parquet")).stat().st_size < 2 * size


def test_a_rewritten_folder_is_not_served_stale_by_anyone(table, photo, read, tmp_path):
    output = tmp_path / "out"
    for sentence, seed in (("dog", 0), ("cat", 0), ("cat", 1)):
        picture = open_image(photo(tmp_path / "a.jpg", seed=seed)).tobytes()
        prepare(DataSpec(str(table([ROW | {"sentences": [sentence]}]))), output, overwrite=True)
        plain = datasets.load_dataset(str(output), "boxes", cache_dir=str(tmp_path / "cache"))
        for row in (plain["train"][0], read(output)[0]):
            assert row["sentences"] == [sentence]
            assert open_image(row["image"]).tobytes() == picture


def test_an_interrupted_run_leaves_nothing_that_looks_finished(
    official, tmp_path, read, monkeypatch
):
    spec, output = DataSpec(str(official), "refcoco"), tmp_path / "runs/out"

    class InterruptedAtVal(pq.ParquetWriter):
        def __init__(self, file, *arguments, **options):
            super().__init__(file, *arguments, **options)
            if (part := Path(file.name)).name.startswith("val"):
                self.close()
                # What a kill at this moment would leave behind.
                shutil.copytree(part.parents[2], tmp_path / "killed", dirs_exist_ok=True)
                raise KeyboardInterrupt

    prepare(DataSpec(str(official), "refcoco+"), tmp_path / "earlier")
    monkeypatch.setattr(pq, "ParquetWriter", InterruptedAtVal)
    for folder in (output, tmp_path / "earlier"):
        with pytest.raises(KeyboardInterrupt):
            prepare(spec, folder, overwrite=True)
    assert not any(output.parent.iterdir())
    assert len(read(tmp_path / "earlier")) == 4
    with pytest.raises(InputError, match="holds no boxes"):
        read(tmp_path / "killed")


def test_nothing_is_replaced_unasked(table, tmp_path):
    spec, output = DataSpec(str(table([ROW]))), tmp_path / "out"
    prepare(spec, output)
    with pytest.raises(InputError, match="--overwrite"):
        prepare(spec, output)
    with pytest.raises(InputError, match="is an input"):
        prepare(spec, tmp_path, overwrite=True)
    (output / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match=r"other things, such as notes\.txt"):
        prepare(spec, output, overwrite=True)


def test_a_newer_format_and_a_lost_table_are_refused(table, read, tmp_path):
    output = tmp_path / "out"
    prepare(DataSpec(str(table([ROW]))), output)
    next(output.rglob("*.parquet")).unlink()
    with pytest.raises(InputError, match="lacks the tables"):
        read(output)
    (output / MANIFEST).write_text('{"format_version": 3}')
    with pytest.raises(InputError, match=r"format version 3.*Upgrade"):
        read(output)


def test_annotations_alone_can_be_joined_with_images_later(official, read, tmp_path):
    arguments = [str(official), "--name", "refcoco", "--split", "testA", "--limit", "1"]
    arguments += ["--no-images", "--output", str(tmp_path / "far/out")]
    CliRunner().invoke(build_app("prepare"), arguments, catch_exceptions=False)
    joined = read(tmp_path / "far/out", images=official / "images")
    assert joined == read(official, name="refcoco", splits=("testA",), limit=1)


def test_unchecked_boxes_are_not_prepared_by_accident(table, tmp_path):
    with pytest.raises(InputError, match="--no-images"):
        prepare(DataSpec(str(table([ROW | {"image": "elsewhere.jpg"}]))), tmp_path / "out")
