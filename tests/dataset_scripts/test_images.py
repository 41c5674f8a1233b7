"""Finding and checking a dataset's images."""

import re
import shutil
import zipfile
from pathlib import Path

import pytest
from PIL import Image

from dataset_scripts import load_referents
from dataset_scripts.store import images as image_check
from modeling_reg.core.errors import InputError
from modeling_reg.core.images import open_image

BOX = {"bbox": [10, 20, 50, 40], "box_format": "xywh"}


@pytest.mark.parametrize("held", ["train2014/COCO_train2014_{:012d}.jpg", "train2017/{:012d}.jpg"])
@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize(
    "named",
    [
        {"image": "/data/coco/train2014/COCO_train2014_000000000072.jpg"},
        {"file_name": "COCO_train2014_000000000072_3.jpg"},
        {"img_id": "COCO_train2014_000000000072_0"},
        {"image": "000000000072.jpg"},
        {"image_id": 72},
    ],
)
def test_coco_images_are_found_under_either_name(table, tmp_path, photo, held, zipped, named):
    images = tmp_path / "my coco"
    photo(images / held.format(72), size=(210, 110))
    if zipped:
        images = shutil.make_archive(tmp_path / "pictures", "zip", images)
    (row,) = load_referents(table([named | BOX]), images=images)
    assert (row["image_id"], row["width"], row["image"].size) == (72, 210, (210, 110))


@pytest.mark.parametrize("name", ["D:\\monday\\a.jpg", "/old/monday/a.jpg", "photos/a.jpg"])
def test_the_end_of_a_path_counts_only_within_images(table, read, tmp_path, photo, name):
    path = table([{"image": name} | BOX])  # beside another a.jpg
    with pytest.raises(InputError, match="Pass --images"):
        read(path)
    (tmp_path / "moved").mkdir()
    with pytest.raises(InputError, match="No image"):
        read(path, images=tmp_path / "moved")
    photo(tmp_path / "moved/a.jpg")
    assert read(path, images=tmp_path / "moved")[0]["image"]["path"] == f"{tmp_path}/moved/a.jpg"


@pytest.mark.parametrize("zipped", [False, True])
def test_a_namesake_in_another_folder_is_not_the_picture(table, read, tmp_path, photo, zipped):
    photo(tmp_path / "days/tuesday/cam.jpg")
    images = tmp_path / "days/tuesday"
    images = Path(shutil.make_archive(images, "zip", images)) if zipped else images
    assert len(read(table([{"image": "old/tuesday/cam.jpg"} | BOX]), images=images)) == 1
    with pytest.raises(InputError, match=r"monday/cam\.jpg\. Pass --images"):
        read(table([{"image": "old/monday/cam.jpg"} | BOX]), images=images)


@pytest.mark.parametrize("inner", ["", "/images"])
def test_one_folder_does_not_stand_in_for_several(table, read, tmp_path, photo, inner):
    days = {"monday": "c.jpg", "tuesday": "d.jpg"}
    path = table([{"image": f"/old/{d}{inner}/{n}", "split": d} | BOX for d, n in days.items()])
    for name in ("monday/c.jpg", "tuesday/c.jpg", "tuesday/d.jpg"):
        photo(tmp_path / "new" / name.replace("/", f"{inner}/"))
    with pytest.raises(InputError, match="also has pictures in /old/tuesday"):
        read(path, images=tmp_path / f"new/tuesday{inner}", splits=("monday",))
    assert len(read(path, images=tmp_path / f"new/tuesday{inner}", splits=("tuesday",))) == 1
    found = [row["image"]["path"] for row in read(path, images=tmp_path / "new")]
    assert found == [f"{tmp_path}/new/{day}{inner}/{name}" for day, name in days.items()]


def test_a_folder_that_is_here_was_not_renamed(table, read, tmp_path, photo):
    photo(tmp_path / "tuesday/c.jpg")
    path = table([{"image": f"{tmp_path}/monday/c.jpg"} | BOX])
    assert len(read(path, images=tmp_path / "tuesday")) == 1
    (tmp_path / "monday").mkdir()
    with pytest.raises(InputError, match="monday is here and lacks it"):
        read(path, images=tmp_path / "tuesday")


def test_two_paths_never_share_a_file_even_if_one_is_not_read(table, read, tmp_path):
    path = table(
        [{"image": f"D:/{split}/a.jpg", "split": split} | BOX for split in ("train", "val")]
    )
    with pytest.raises(InputError, match="in D:/val or in D:/train"):
        read(path, images=tmp_path, splits=("val",))


@pytest.mark.parametrize(
    ("size", "count"), [({}, "2 pictures"), ({"width": 200, "height": 100}, "1 picture")]
)
def test_pictures_whose_rotation_the_tool_may_have_ignored_are_counted(
    table, read, photo, tmp_path, caplog, size, count
):
    for orientation, stored in ((3, (200, 100)), (6, (100, 200))):
        exif = Image.Exif()
        exif[0x0112] = orientation
        photo(tmp_path / f"{orientation}.jpg", size=stored, exif=exif.tobytes())
    names = ("3.jpg", "3.jpg", "6.jpg", "a.jpg")
    path = table([{"image": name, "ref_id": n} | BOX | size for n, name in enumerate(names)])
    for _ in range(2):  # also from the cache
        caplog.clear()
        read(path)
        assert re.search(
            f"{count} of boxes ha(s|ve) an EXIF rotation, such as .*3.jpg", caplog.text
        )


def test_a_rotated_photograph_has_its_upright_size(table, read, photo, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    photo(tmp_path / "phone.jpg", size=(100, 200), exif=exif.tobytes())
    row = {"image": "phone.jpg", "bbox": [150, 10, 40, 40]}
    (found,) = read(table([row]))
    assert (found["width"], found["height"]) == open_image(found["image"]).size == (200, 100)
    with pytest.raises(InputError, match=r"is 200x100, but its annotation says 100x200\. .*EXIF"):
        read(table([row | {"width": 100, "height": 200}]))


def test_an_image_of_another_size_than_its_annotation_is_an_error(table, read):
    with pytest.raises(InputError, match="is 200x100, but its annotation says 400x200"):
        read(table([{"image": "a.jpg", "width": 400, "height": 200} | BOX]))


def test_bad_images_are_all_named_up_front_or_skipped(table, read, photo, caplog):
    table(photo()[:3000], "cut.jpg"), table("<html>503</html>", "page.jpg")
    path = table([{"image": name} | BOX for name in ("cut.jpg", "a.jpg", "page.jpg", "gone.jpg")])
    with pytest.raises(
        InputError, match=r"(?s)cut\.jpg is trunc.*page\.jpg holds.*gone\.jpg was not"
    ):
        read(path)
    assert [row["ref_id"] for row in read(path, skip_bad=True)] == [1]
    assert "skipped 3 bad rows" in caplog.text
    assert len(read(path, need_images=False)) == 4


def test_annotations_without_their_images(table, read, caplog, tmp_path):
    path = table([{"image": "elsewhere.jpg"} | BOX])
    assert load_referents(path)[0]["image"] is None
    assert "Only the annotations are read" in caplog.text
    with pytest.raises(InputError, match=r"one is elsewhere\.jpg\. Pass --images"):
        read(path, skip_bad=True)
    with pytest.raises(InputError, match="no such folder or zip"):
        read(path, images=tmp_path / "typo")


@pytest.mark.parametrize("zipped", [False, True])
def test_an_image_is_decoded_once_until_it_changes(
    table, read, photo, tmp_path, monkeypatch, zipped
):
    def store(data):
        (tmp_path / "a.jpg").write_bytes(data)
        with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
            archive.writestr("a.jpg", data)

    decoded, decode = [], image_check.verified_header
    monkeypatch.setattr(image_check, "SETTLED_NS", -(10**9))
    monkeypatch.setattr(image_check, "verified_header", lambda *a: decoded.append(1) or decode(*a))
    path, images = table([{"image": "a.jpg"} | BOX]), tmp_path / "all.zip" if zipped else None
    store(photo())
    read(path, need_images=False)
    assert not decoded
    assert read(path, images=images) == read(path, images=images)
    assert len(decoded) == 1
    store(photo(size=(300, 100)))
    assert read(path, images=images)[0]["width"] == 300
    store(photo()[:3000])
    with pytest.raises(InputError, match="truncated"):
        read(path, images=images)
