import gc
import logging
import os
import shutil
import sys
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
from filelock import FileLock
from hypothesis import settings

from tests.blank import save_blank

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

ROOT = Path(__file__).parents[1]
pytest_plugins = ["tests.browsing"]


@pytest.hookimpl(tryfirst=True)  # before `-m` selects by the marks
def pytest_collection_modifyitems(items):
    """The longest tests go first, so that parallel workers end together. While one is busy with
    the presets, another trains `scenes_folder` for all.
    """
    for item in items:
        if "browser" in item.fixturenames:
            item.add_marker("browser")
    items.sort(key=lambda item: item.path.parent.name not in ("training", "demo"))
    items.sort(key=lambda item: item.path.name not in ("test_presets.py", "test_joint.py"))


def pytest_collection_finish():
    """Or every full collection of garbage would walk through all that the libraries imported."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache of data, features and models."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REFEXP_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """No test cuts the power."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", os.fstat)
        yield


@pytest.fixture(scope="session", autouse=True)
def blank_figures():
    """A report's figures are built, and drawn only where a test puts `save_figure` back."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("modeling_reg.report.write.save_figure", save_blank)
        yield


@pytest.fixture(scope="session", autouse=True)
def shared_parser():
    """Each analysis would load spaCy's model again."""
    import spacy

    load = cache(spacy.load)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spacy, "load", lambda name, exclude=(): load(name, exclude=(*exclude,)))
        yield


@pytest.fixture(scope="session")
def shared():
    """Other people's data, read in place. CI may not skip the tests that need it."""
    folder = Path(os.environ.get("REFEXP_SHARED", ROOT.parent / "shared"))
    if not (folder / "golden").is_dir():
        stop = pytest.fail if os.environ.get("REFEXP_NO_SKIPS") else pytest.skip
        stop(f"No reference data at {folder}; set REFEXP_SHARED.")
    return folder.resolve()


@pytest.fixture(scope="session")
def untrained_folder(tmp_path_factory):
    """A saved `tiny` model with random weights and the scenes' vocabulary."""
    import torch

    from dataset_scripts.builtin.scenes import WORD_SOURCES
    from modeling_reg.checkpoints.saving import save_checkpoint
    from modeling_reg.training.reg.presets import new_model

    torch.manual_seed(0)
    model, processor = new_model("tiny", [*WORD_SOURCES, "next to a"], styles=["scenes"])
    folder = tmp_path_factory.mktemp("untrained")
    save_checkpoint(folder, model, processor, card="Untrained.")
    return folder


@pytest.fixture(scope="session")
def scenes_folder(tmp_path_factory):
    """`tiny`, trained on scenes for long enough to speak in whole sentences."""
    from modeling_reg.training.options import TrainOptions
    from modeling_reg.training.run import train

    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "scenes"
    options = {"data": "scenes:300", "preset": "tiny", "epochs": 3, "batch_size": 32}
    with FileLock(folder.with_suffix(".trained")):
        if not (folder / "training.json").exists():
            train(TrainOptions(output=folder, **options))
    return folder


@pytest.fixture
def thaw(tmp_path):
    """Gives a copy of what a release wrote in /frozen: see release/program.py."""

    def thaw(release):
        folder = shutil.copytree(ROOT / "tests/release" / release, tmp_path / release)
        for config in folder.glob("adapter/adapter_config.json"):  # as after moving its base
            config.write_text(config.read_text().replace("/frozen", folder.as_posix()))
        return folder

    return thaw


@pytest.fixture
def frozen(thaw):
    return thaw("f35214b")


@pytest.fixture
def refexp(monkeypatch, capsys, caplog):
    """Runs a command in this process. Gives its `status`, its `out`, and what else it `said`."""
    from modeling_reg.cli.app import main

    monkeypatch.setattr("modeling_reg.cli.app.set_up_console", lambda: None)
    for package in ("modeling_reg", "dataset_scripts"):
        caplog.set_level(logging.INFO, package)

    def refexp(*arguments, script=()):
        monkeypatch.setattr(sys, "argv", ["refexp", *map(str, arguments)])
        caplog.clear(), capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main(*script)
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stop.value.code, out=out, said=caplog.text + err)

    return refexp


@pytest.fixture
def inject(monkeypatch):
    """Puts a family of speakers before the others."""
    from modeling_reg.speakers.loading import FAMILIES

    return lambda load: monkeypatch.setitem(FAMILIES, "injected", load)


@pytest.fixture(scope="session")
def siglip_shape(tmp_path_factory):
    """Fields that put the preset `open` on a very small random SigLIP."""
    from tests.siglip import SHAPE, save_siglip

    return SHAPE | {"backbone": str(save_siglip(tmp_path_factory.mktemp("siglip")))}


@pytest.fixture(scope="session")
def things(tmp_path_factory):
    from tests.siglip import write_things

    return write_things(tmp_path_factory.mktemp("things"), 30)


@pytest.fixture(scope="session")
def open_folder(tmp_path_factory, siglip_shape, things):
    """An open vocabulary after two short epochs."""
    from modeling_reg.training.options import TrainOptions
    from modeling_reg.training.run import train

    folder, model = tmp_path_factory.mktemp("open"), siglip_shape | {"hidden_size": 32}
    options = {"epochs": 2, "batch_size": 16, "other_objects": 0.5, "plain_people": True}
    train(TrainOptions(data=things, preset="open", model=model, output=folder, **options))
    return folder
