import shutil

import numpy as np
import pytest

from modeling_reg.core import cache


def flip(file):
    content = file.read_bytes()
    file.write_bytes(bytes([content[0] ^ 1]) + content[1:])


@pytest.mark.parametrize("content", [b"", b"some bytes"])
@pytest.mark.parametrize("damage", [flip, lambda file: file.write_bytes(b""), lambda f: f.unlink()])
def test_bytes_are_made_once_and_again_if_damaged(tmp_path, content, damage):
    path, made = cache.entry_path(tmp_path, cache.digest("a")), []

    def make():
        made.append(content)
        return content

    assert [cache.cached_bytes(path, make) for _ in range(2)] == [content] * 2
    assert len(made) == 1
    damage(path)
    assert cache.cached_bytes(path, make) == content
    assert len(made) == 2


def test_one_entry_does_not_pass_for_another(tmp_path):
    cache.write_array(tmp_path / "a.npy", np.eye(3)[:, :2])
    shutil.copy(tmp_path / "a.npy", tmp_path / "b.npy")
    assert cache.has_entry(tmp_path / "a.npy") and not cache.has_entry(tmp_path / "b.npy")
    assert np.array_equal(cache.read_array(tmp_path / "a.npy"), np.eye(3)[:, :2])


def fill(folder):
    (folder / "inner").mkdir()
    (folder / "inner/file").write_text("content")


def test_a_folder_outlasts_additions_and_copying_but_not_damage(tmp_path):
    folder = cache.cached_folder(tmp_path / "entry", fill)
    (folder / "added").touch()
    copy = shutil.copytree(folder, tmp_path / "copy")
    assert cache.cached_folder(copy, pytest.fail) == copy
    flip(copy / "inner/file")
    assert (cache.cached_folder(copy, fill) / "inner/file").read_text() == "content"


def test_an_untouched_folder_is_not_read(tmp_path, monkeypatch):
    folder = cache.cached_folder(tmp_path / "entry", fill)
    monkeypatch.setattr(cache, "_file_checksum", pytest.fail)
    cache.cached_folder(folder, pytest.fail)


def test_a_folder_whose_making_fails_does_not_appear(tmp_path):
    with pytest.raises(ZeroDivisionError):
        cache.cached_folder(tmp_path / "entry", lambda folder: (fill(folder), 1 / 0))
    assert not any(path.is_dir() for path in tmp_path.iterdir())


def test_values_of_overlapping_runs_are_all_kept_even_after_ctrl_c(tmp_path):
    with pytest.raises(KeyboardInterrupt), cache.CachedValues(tmp_path) as first:
        assert first.get("aa1") is None
        first.put("aa1", [1])
        with cache.CachedValues(tmp_path) as second:
            second.put("aa2", [2])
        raise KeyboardInterrupt
    assert [*map(cache.CachedValues(tmp_path).get, ("aa1", "aa2"))] == [[1], [2]]
    flip(tmp_path / "aa")
    assert cache.CachedValues(tmp_path).get("aa1") is None
