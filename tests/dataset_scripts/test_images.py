"""Finding and checking a dataset's images."""

import shutil
import zipfile

import pytest
from PIL import Image

from dataset_scripts import load_referents
from dataset_scripts.images import check as image_check
from modeling_reg.model.errors import InputError
from modeling_reg.model.images import open_image

BOX = {"bbox": [10, 20, 50, 40]}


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


def test_falling_back_on_the_file_name_is_said_and_never_ambiguous(table, read, tmp_path, caplog):
    read(table([{"image": "D:/monday/a.jpg"} | BOX]))
    assert "a.jpg for one in D:/monday" in caplog.text
    path = table([{"image": f"D:/{day}/a.jpg"} | BOX for day in ("monday", "tuesday")])
    with pytest.raises(InputError, match="could be it or the file of that name in D:/monday"):
        read(path, images=tmp_path)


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

    decoded, decode = [], image_check.verified_size
    monkeypatch.setattr(image_check, "SETTLED_NS", -(10**9))
    monkeypatch.setattr(image_check, "verified_size", lambda *a: decoded.append(1) or decode(*a))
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
