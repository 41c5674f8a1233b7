"""Nothing that is shared says where a photograph was taken, or where a file lay."""

import io
import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import ExifTags, Image

from dataset_scripts.sources import select
from dataset_scripts.spec import DataSpec
from modeling_reg.checkpoints.adapters import AdapterTraining
from modeling_reg.checkpoints.cards import TrainingSummary, adapter_card
from modeling_reg.checkpoints.provenance import image_key
from modeling_reg.core.images import open_image
from modeling_reg.inference.models import load_speaker
from modeling_reg.publishing.publish import publish
from tests.publishing.conftest import downloaded


@pytest.fixture
def prepared(refexp, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif[ExifTags.IFD.GPSInfo] = {1: "N", 2: (52.0, 1.0, 48.0)}
    Image.linear_gradient("L").resize((60, 40)).save(tmp_path / "home.jpg", exif=exif)
    rows = [
        {"image": "home.jpg", "x": 1, "y": y, "w": 9, "h": 9, "mid": "/m/01g317"}
        | {"sentence": "the sign /home/ada/x", "note": "see /home/ada/x.txt too"}
        | {"ref_id": f"/home/ada/{y}/a", "negative": f"C:\\Users\\ada\\{y}\\home.dng"}
        for y in (1, 20)
    ]
    text = "\n".join(map(json.dumps, rows))
    (tmp_path / "boxes.jsonl").write_text(text)
    assert refexp("prepare", tmp_path / "boxes.jsonl", "--output", tmp_path / "set").status == 0
    return tmp_path / "set"


def assert_is_the_photograph_without_its_place(folder, photograph):
    (table,) = folder.rglob("*.parquet")
    for cell in pq.read_table(table)["image"].to_pylist():
        assert dict(Image.open(io.BytesIO(cell["bytes"])).getexif()) == {274: 6}
        assert open_image(cell).tobytes() == open_image(photograph).tobytes()
    (rows,) = select(DataSpec(str(folder))).splits.values()
    assert image_key(rows[0]) == image_key({"image": photograph})  # as `in_training` compares


def test_a_prepared_folder_has_no_coordinates(prepared, tmp_path):
    assert_is_the_photograph_without_its_place(prepared, tmp_path / "home.jpg")


def test_an_earlier_releases_folder_is_cleaned_on_the_way_and_left_alone(hub, prepared, tmp_path):
    (file,) = prepared.rglob("*.parquet")
    table, whole = pq.read_table(file), (tmp_path / "home.jpg").read_bytes()
    rows = [row | {"image": {"bytes": whole, "path": "home.jpg"}} for row in table.to_pylist()]
    pq.write_table(pa.Table.from_pylist(rows, table.schema), file)
    before = file.read_bytes()
    publish("dataset", str(prepared), "ada/home")
    copy = downloaded(hub.repos["datasets/ada/home"], tmp_path / "copy")
    assert_is_the_photograph_without_its_place(copy, tmp_path / "home.jpg")
    assert file.read_bytes() == before


def test_paths_in_a_table_lose_their_folders_and_stay_distinct(prepared, tmp_path):
    publish("dataset", str(prepared), None, output=tmp_path / "copy", dry_run=True)
    table = pq.read_table(next((tmp_path / "copy").rglob("*.parquet")))
    ids, cells = table["ref_id"].to_pylist(), [*map(json.loads, table["columns"].to_pylist())]
    assert [name[12:] for name in {*ids}] == ["/a"] * 2
    assert [name[12:] for name in {row["negative"] for row in cells}] == ["/home.dng"] * 2
    assert [row["mid"] for row in cells] == ["/m/01g317"] * 2
    assert re.fullmatch(r"see [0-9a-f]{12}/x\.txt too", cells[0]["note"])
    assert table["sentences"].to_pylist() == [["the sign /home/ada/x"]] * 2


def test_a_model_on_a_local_backbone_is_shared_without_its_path(
    hub, refexp, siglip_shape, tmp_path
):
    backbone, run = siglip_shape["backbone"], tmp_path / "run"
    shape = [f"--set={name}={value}" for name, value in siglip_shape.items()]
    options = "--data", "scenes:2", "--preset", "tiny", "--max-steps", 1, "--output", run, *shape
    done = refexp("train", *options, "--push-to-hub", "--hub-model-id", "ada/pushed")
    assert done.status == 0, done.said
    assert backbone not in (run / "README.md").read_text(encoding="utf-8")
    publish("model", str(run), "ada/model")
    publish("space", str(run), "ada/space")
    for repo in hub.repos.values():
        assert not [name for name, file in repo["files"].items() if backbone.encode() in file]
    copy = load_speaker(downloaded(hub.repos["models/ada/pushed"], tmp_path / "copy"))
    assert copy.trained_images() == load_speaker(run).trained_images() != set()


def test_an_earlier_card_loses_its_paths_and_nothing_else(thaw, tmp_path):
    folder = thaw("bac094a") / "checkpoint"
    kept = "See https://example.org/home/a.html, [this](/docs/hub), and/or `/m/01g317`.\n"
    paths = "On `/home/ada/My Models/base`, C:\\Users\\ada\\x.csv\nbackbone: /Users/ada b/tower\n"
    (folder / "README.md").write_text(kept + paths)
    publish("model", str(folder), None, output=tmp_path / "copy", dry_run=True)
    assert (tmp_path / "copy/README.md").read_text() == f"{kept}On `base`, x.csv\nbackbone: tower\n"


def test_an_adapters_card_names_a_local_base_without_its_folder(tmp_path):
    card = adapter_card(str(tmp_path / "base"), AdapterTraining(), TrainingSummary(""))
    assert "adapter for `base`" in card
    assert str(tmp_path) not in card
