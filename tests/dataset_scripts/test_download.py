"""`refexp prepare refcoco` against a server on loopback."""

import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from dataset_scripts.prepare import download, subset
from dataset_scripts.prepare.run import Mirrors, prepare
from dataset_scripts.sources import select
from dataset_scripts.spec import DataSpec
from modeling_reg.cli.app import build_app
from modeling_reg.core.errors import InputError

ZIP = "/refcoco.zip"


def image(number):
    return f"/COCO_train2014_{number:012d}.jpg"


@pytest.fixture
def run(server, official, tmp_path, monkeypatch):
    """Serve the official files, and prepare refcoco from an empty folder."""
    for name in ("refcoco", "refcoco+"):
        archive = Path(shutil.make_archive(tmp_path / name, "zip", official, name))
        server.files[f"/{archive.name}"] = archive.read_bytes()
    for file in official.rglob("*.jpg"):
        server.files[f"/{file.name}"] = file.read_bytes()
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")

    def prepare_refcoco(mirrors=(server.url,), **options):
        prepare(DataSpec("refcoco", **options), Path("out"), mirrors=Mirrors(mirrors, mirrors))
        return select(DataSpec("out"), default="all")

    return prepare_refcoco


def asked(server, path):
    return [byte_range for requested, byte_range in server.requests if requested == path]


def test_every_fault_is_outlasted(run, server, official):
    server.faults[ZIP] = ["503", "html", "html as the file", "half, as if whole"]
    server.faults[image(1)] = ["503", "html", "html as the file", "half, as if whole"]
    server.faults[image(2)] = ["half", "no ranges"]
    expected = select(DataSpec(str(official), "refcoco"), default="all")
    assert run().fingerprint == expected.fingerprint
    assert not any(server.faults.values())


def test_half_a_file_is_completed_rather_than_fetched_again(run, server):
    server.faults[ZIP] = ["half"]
    run()
    assert asked(server, ZIP) == [None, f"bytes={len(server.files[ZIP]) // 2}-"]


def test_a_failed_run_keeps_its_downloads_for_the_next(run, server):
    server.faults[image(3)] = ["503"] * 5
    with pytest.raises(InputError, match=r"(?s)1 of 4 images.*000003\.jpg: HTTP 503"):
        run()
    assert not Path("out").exists()
    server.requests.clear()
    assert len(run().splits) == 4
    assert server.requests == [(image(3), None)]


def test_only_needed_images_are_fetched(run, server, official, tmp_path):
    (tmp_path / "held").mkdir()
    shutil.copy(official / f"images/train2014{image(3)}", tmp_path / "held/000000000003.jpg")
    selection = run(splits=("testA", "testB"), limit=1, images=tmp_path / "held")
    assert [len(part) for part in selection.splits.values()] == [1, 1]
    assert [path for path, _ in server.requests] == [ZIP, image(4)]


def test_the_next_mirror_steps_in_and_a_404_is_not_retried(run, server):
    run(mirrors=(f"{server.url}/gone", server.url))
    assert len(asked(server, f"/gone{ZIP}")) == len(asked(server, f"/gone{image(1)}")) == 1


def test_an_image_of_the_wrong_size_is_refused_or_skipped(run, server, photo):
    server.files[image(2)] = photo(size=(100, 50))
    with pytest.raises(InputError, match="100x50, not 200x100"):
        run()
    assert list(run(skip_bad=True).splits) == ["train", "testA", "testB"]


def test_a_zip_that_never_comes_names_the_ways_out(run, server):
    server.faults[ZIP] = ["html"] * 9
    with pytest.raises(InputError, match=r"(?s)a web page came.*--annotations-mirror.*jxu124"):
        run()


def test_waits_double_unless_the_server_asks_for_longer(server, monkeypatch):
    waits = []
    monkeypatch.setattr(download, "FIRST_WAIT", 0.5)
    monkeypatch.setattr(download.tenacity, "sleep_using_event", lambda stop: waits.append)
    server.faults[image(1)], server.headers[image(1)] = ["503"] * 9, {"Retry-After": "1"}
    with pytest.raises(InputError, match="HTTP 503"):
        download.fetch_images({1: (200, 100)}, [server.url], skip_bad=False)
    assert waits == [1, 1, 2, 4]


def test_a_dead_server_is_not_asked_for_every_image(server):
    sizes = dict.fromkeys(range(2000), (200, 100))
    with pytest.raises(InputError, match="could not be downloaded"):
        download.fetch_images(sizes, [server.url], skip_bad=True)
    assert len(server.requests) < 1000


def test_the_command_takes_mirrors_from_options_and_the_environment(run, server, monkeypatch):
    monkeypatch.setenv("REFEXP_IMAGES_MIRROR", server.url)
    arguments = ["refcoco+", "--output", "out", "--annotations-mirror", server.url]
    CliRunner().invoke(build_app("prepare"), arguments, catch_exceptions=False)
    assert select(DataSpec("out")).name == "refcoco+"


def test_a_table_of_one_s_own_can_have_its_coco_images_fetched(run, server, table):
    path = table([{"image": "000000000002.jpg", "bbox": [10, 20, 50, 40], "box_format": "xywh"}])
    prepare(
        DataSpec(str(path)), Path("out"), download_images=True, mirrors=Mirrors((), (server.url,))
    )
    assert select(DataSpec("out")).splits["all"][0]["width"] == 200


def test_each_name_is_downloaded_and_cut_to_its_own_images(
    run, server, official, read, monkeypatch
):
    shutil.copytree(official / "refcoco", official / "refcocog")
    archive = shutil.make_archive(official / "refcocog", "zip", official, "refcocog")
    server.files["/refcocog.zip"] = Path(archive).read_bytes()
    lists = {"refcoco": {1, 2}, "refcoco+": {1, 2}, "refcocog": {4}}
    monkeypatch.setattr(subset, "mini_ids", lists.get)
    arguments = ["refcoco", *(f"--name={name}" for name in lists), "--image-ids", "refcoco-mini"]
    arguments += ["--annotations-mirror", server.url, "--images-mirror", server.url]
    CliRunner().invoke(build_app("prepare"), [*arguments, "--output=out"], catch_exceptions=False)
    rows = {name: [row["image_id"] for row in read("out", name=name)] for name in lists}
    assert rows == {"refcoco": [1, 1, 2, 2], "refcoco+": [1, 2], "refcocog": [4, 4]}
    expected = [*(f"/{name}.zip" for name in lists), *map(image, (1, 2, 4))]
    assert sorted(path for path, _ in server.requests) == sorted(expected)


def test_an_unknown_name_costs_no_download(run, server):
    with pytest.raises(InputError, match="--name refclef cannot be downloaded"):
        run(name="refclef")
    assert not server.requests
