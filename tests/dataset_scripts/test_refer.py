import pickle
import shutil

import pytest

from dataset_scripts import load_referents
from modeling_reg.core.errors import InputError


def without_images(rows):
    return [{key: row[key] for key in row if key != "image"} for row in rows]


def test_a_referent_has_its_box_sentences_and_other_objects_without_crowds(official):
    referents = load_referents(official, name="refcoco", split="testA")
    assert referents[1]["image"].size == (200, 100)
    assert without_images(referents)[1] == {
        "ref_id": 105,
        "image_id": 3,
        "ann_id": 31,
        "width": 200,
        "height": 100,
        "bbox": [120.5, 5, 70, 90],
        "sentences": ["right dog"],
        "category": "dog",
        "objects": [{"ann_id": 30, "bbox": [10, 20, 50, 40], "category": "dog"}],
    }


def test_the_name_chooses_a_dataset_and_is_never_guessed(official, read):
    assert len(read(official, name="RefCOCOplus")) == 4
    with pytest.raises(InputError, match=r"holds refcoco, refcoco\+\. Choose one with --name"):
        read(official)
    with pytest.raises(InputError, match=r"holds refcoco but no refcoco\+"):
        read(official / "refcoco", name="refcoco+")


def test_the_zip_the_folder_and_the_pickle_agree(official, read, tmp_path):
    expected = without_images(read(official, name="refcoco"))
    archive = shutil.make_archive(tmp_path / "download (1)", "zip", official, "refcoco")
    for source in (official / "refcoco", official / "refcoco" / "refs(unc).p", archive):
        assert without_images(read(source, images=official / "images")) == expected
    with open(archive, "r+b") as file:  # noqa: PTH123
        file.truncate(300)
    with pytest.raises(InputError, match="not a whole zip"):
        read(archive)


def test_split_by_chooses_the_pickle(official, read, caplog):
    folder = official / "refcoco"
    first = pickle.loads((folder / "refs(unc).p").read_bytes())[0]
    (folder / "refs(google).p").write_bytes(pickle.dumps([first | {"split": "test"}]))
    assert len(read(folder)) == 8
    assert [row["split"] for row in read(folder, split_by="google")] == ["test"]
    assert "split by google" in caplog.text
    with pytest.raises(InputError, match="has only google, unc"):
        read(folder, split_by="umd")


@pytest.mark.parametrize("sentence", [rb"S'caf\xc3\xa9'", rb"S'caf\xe9'", b"Vcaf\xe9"])
def test_python_2_text_is_decoded(official, read, sentence):
    """Protocol 0 as Python 2 wrote it: S is its `str`, and V its `unicode`."""
    ids = b"S'ref_id'\nI7\nsS'ann_id'\nL10L\nsS'image_id'\nI1\nsS'split'\nS'val'\ns"
    content = b"(lp0\n(d" + ids + b"S'sentences'\n(l(dS'sent'\n" + sentence + b"\nsasa."
    (official / "refcoco" / "refs(unc).p").write_bytes(content)
    assert [row["sentences"] for row in read(official / "refcoco")] == [["café"]]


@pytest.mark.parametrize("protocol", [0, 2, 5])
@pytest.mark.parametrize("file_name", ["refs(unc).p", "other.pkl"])
def test_a_pickle_that_names_a_function_is_refused_unexecuted(official, read, protocol, file_name):
    class MakesFolder:
        def __reduce__(self):
            return shutil.os.mkdir, (str(official / "ran"),)

    path = official / "refcoco" / file_name
    path.write_bytes(pickle.dumps([MakesFolder()], protocol))
    with pytest.raises(InputError, match="mkdir, which could run code"):
        read(path)
    assert not (official / "ran").exists()


def test_damaged_or_mismatched_files_are_named(official, read):
    path = official / "refcoco" / "refs(unc).p"
    refs = pickle.loads(path.read_bytes())
    path.write_bytes(pickle.dumps([refs[0] | {"ann_id": 999}, *refs[1:]]))
    with pytest.raises(InputError, match=r"ref_id 100: instances\.json has no annotation 999"):
        read(path)
    assert len(read(path, splits=("testA",))) == 2  # the fault is in train
    path.write_bytes(pickle.dumps(refs)[:90])
    with pytest.raises(InputError, match="truncated or no pickle"):
        read(path)
