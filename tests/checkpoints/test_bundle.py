import pytest
import torch
from skimage import data

from modeling_reg import InputError, load_pipeline
from modeling_reg.checkpoints import bundle
from modeling_reg.checkpoints.loading import load_checkpoint


def test_the_bundled_model_names_objects_and_their_sides():
    pipe, cat = load_pipeline(), data.chelsea()
    pair = torch.from_numpy(cat).repeat(1, 2, 1).numpy()
    height, width = cat.shape[:2]
    boxes = [[0, 0, width, height], [width, 0, width, height]]
    left, right = pipe({"image": pair, "boxes": boxes}, style="refcoco")
    assert {"left", "cat"} <= set(left["expression"].split())
    assert {"right", "cat"} <= set(right["expression"].split())
    for result in pipe({"image": pair, "boxes": boxes}, style="refcoco+"):
        assert not {"left", "right"} & set(result["expression"].split())


def test_the_shipped_part_is_small_and_trained_for_hiding():
    assert sum(file.stat().st_size for file in bundle.SHIPPED.iterdir()) < 15e6
    assert load_pipeline().model.config.partition_dropout > 0


def test_after_the_first_use_nothing_is_fetched(monkeypatch):
    folder = bundle.bundled_folder()
    monkeypatch.setattr(bundle, "load_backbone_weights", None)
    assert bundle.bundled_folder() == folder


def test_shipping_and_assembling_keep_the_weights(tmp_path, monkeypatch):
    source = bundle.bundled_folder()
    bundle.ship(source, tmp_path / "shipped")
    monkeypatch.setenv("REFEXP_CACHE", str(tmp_path / "cache"))
    with monkeypatch.context() as patch, pytest.raises(InputError, match="not those"):
        patch.setattr(bundle, "load_backbone_weights", lambda model: None)
        bundle.bundled_folder(tmp_path / "shipped")
    again = bundle.bundled_folder(tmp_path / "shipped")
    assert again.is_relative_to(tmp_path)
    before, after = (load_checkpoint(str(folder))[0].state_dict() for folder in (source, again))
    torch.testing.assert_close(after, before, atol=0, rtol=0)
