"""What we rely on from drivers, libraries, launchers and the Hub. No GPU is needed."""

import configparser
import json
import re
import runpy
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from accelerate import PartialState
from accelerate.state import AcceleratorState
from PIL import Image
from transformers import Dinov2Model, SiglipModel
from transformers.dynamic_module_utils import get_imports

from modeling_reg import InputError
from modeling_reg.checkpoints import bundle
from modeling_reg.checkpoints.loading import load_checkpoint
from modeling_reg.core.devices import pick_device
from modeling_reg.core.images import open_image
from modeling_reg.jobs.processes import join_processes
from modeling_reg.speakers.reg.speaker import RegSpeaker
from modeling_reg.training.hardware import start_accelerator
from modeling_reg.training.options import TrainOptions
from modeling_reg.training.reg.presets import new_model

ROOT = Path(__file__).parents[1]


class Reached(BaseException):
    """Ends a call at the point where it would leave this process."""


def reach(*_, **options):
    raise Reached(options)


def test_a_gpu_that_torch_cannot_use_gives_the_cpu_and_the_remedy(monkeypatch, caplog):
    def too_old(*_, **__):
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 11040).")

    monkeypatch.delenv("ACCELERATE_USE_CPU", raising=False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", too_old)
    assert pick_device() == torch.device("cpu")
    assert "Update the NVIDIA driver" in caplog.text
    with pytest.raises(InputError, match=r"Update the NVIDIA driver.*--device cpu"):
        pick_device("cuda")


def test_a_speaker_on_cuda_computes_in_full_float32(untrained_folder, monkeypatch):
    model, processor = load_checkpoint(str(untrained_folder))
    monkeypatch.setattr(type(model), "device", torch.device("cuda"))
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    RegSpeaker(model, processor)
    assert not torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize(("image_size", "grid_size"), [(48, 5), (56, 3), (32, 6)])
def test_pooling_needs_no_sizes_that_mps_lacks(monkeypatch, image_size, grid_size):
    adaptive = F.adaptive_avg_pool2d

    def as_on_mps(maps, size):
        assert maps.shape[-1] % size == 0, "MPS: input sizes must be divisible by output sizes"
        return adaptive(maps, size)

    model, _ = new_model("tiny", ["a"], changes={"image_size": image_size, "grid_size": grid_size})
    pixels, backbone = torch.randn(2, 3, image_size, image_size), model.encoder.backbone
    expected = adaptive(backbone.feature_map(pixels), grid_size).flatten(2).mT
    monkeypatch.setattr(F, "adaptive_avg_pool2d", as_on_mps)
    torch.testing.assert_close(backbone(pixels)[..., : expected.shape[-1]], expected)


@pytest.mark.parametrize(
    ("name", "network"), [("bundled", SiglipModel), ("bundled-small", Dinov2Model)]
)
def test_a_bundled_backbone_is_fetched_by_its_commit(tmp_path, monkeypatch, name, network):
    monkeypatch.setenv("REFEXP_CACHE", str(tmp_path))
    monkeypatch.setattr(network, "from_pretrained", reach)
    with pytest.raises(Reached) as reached:
        bundle.bundled_folder(bundle.BUNDLES / name)
    assert re.fullmatch("[0-9a-f]{40}", reached.value.args[0].get("revision", ""))


def test_saved_code_needs_only_what_transformers_brings(untrained_folder):
    needed = {name for file in untrained_folder.glob("*.py") for name in get_imports(file)}
    assert "torch" in needed
    assert not needed & {"timm", "pillow_heif", "modeling_reg", "dataset_scripts"}


def test_the_requirements_and_the_message_for_heic_agree(monkeypatch):
    (setup := configparser.ConfigParser()).read(ROOT / "setup.cfg", encoding="utf-8")
    required = setup["options"]["install_requires"].split()
    assert "typer>=0.19" in required
    assert "pillow-heif" not in required
    assert setup["options.extras_require"]["heic"].split() == ["pillow-heif"]
    Image.init()  # or the formats would register in the stand-in list, and be lost with it
    monkeypatch.delitem(Image.OPEN, "HEIF", raising=False)
    monkeypatch.setattr(Image, "ID", [name for name in Image.ID if name != "HEIF"])
    with pytest.raises(InputError, match=r"\[heic\]"):
        open_image(b"\0\0\0\x18ftypheic" + bytes(40))


@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        (("Linux", "x86_64", "3.11.7", "", ("glibc", "2.28")), None),
        (("Linux", "aarch64", "3.13.0", "", ("glibc", "2.39")), None),
        (("Darwin", "arm64", "3.12.1", "12.0", ("", "")), None),
        (("Windows", "AMD64", "3.11.0", "", ("", "")), None),
        (("Linux", "x86_64", "3.9.18", "", ("glibc", "2.36")), "PYTHON="),
        (("Linux", "x86_64", "3.11.7", "", ("glibc", "2.17")), "glibc 2.28"),
        (("Linux", "x86_64", "3.11.7", "", ("musl", "1.2")), "glibc 2.28"),
        (("Darwin", "x86_64", "3.12.1", "15.1", ("", "")), "Intel Macs"),
        (("Darwin", "arm64", "3.12.1", "11.7.1", ("", "")), "macOS 11"),
    ],
)
def test_make_names_a_platform_that_has_no_torch(monkeypatch, facts, cause):
    names = ("system", "machine", "python_version", "mac_ver", "libc_ver")
    for name, fact in zip(names, facts, strict=True):
        value = (fact,) if name == "mac_ver" else fact
        monkeypatch.setattr(f"platform.{name}", lambda value=value: value)
    with pytest.raises(SystemExit) as stop:
        runpy.run_path(str(ROOT / "scripts/check_platform.py"), run_name="__main__")
    assert cause in stop.value.code if cause else stop.value.code is None
    assert "scripts/check_platform.py" in (ROOT / "Makefile").read_text()


@pytest.mark.parametrize(
    "start",
    [join_processes, lambda: start_accelerator(TrainOptions(data="scenes", output="none"))],
    ids=["generate and analyze", "train"],
)
def test_processes_wait_hours_for_each_other(monkeypatch, start):
    for state in (PartialState, AcceleratorState):
        monkeypatch.setattr(state, "_shared_state", {})
    world = {"WORLD_SIZE": "2", "RANK": "0", "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "2"}
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "9", "OMP_NUM_THREADS": "1"}
    monkeypatch.setattr("os.environ", world | meeting | {"ACCELERATE_USE_CPU": "1"})
    monkeypatch.setattr(torch.distributed, "init_process_group", reach)
    with pytest.raises(Reached) as reached:
        start()
    assert reached.value.args[0].get("timeout", timedelta()) >= timedelta(hours=12)


def test_the_slurm_recipe_hands_its_cpus_to_srun():
    page = (ROOT / "docs/how-to/hardware.md").read_text(encoding="utf-8")
    assert re.search(r"^srun --cpus-per-task=", page, re.MULTILINE)


def test_a_signal_during_validation_finds_the_epoch_saved(refexp, tmp_path, monkeypatch):
    import signal

    from modeling_reg.training.reg import task as reg

    def train(name):
        options = ("--preset", "tiny", "--epochs", 1, "--batch-size", 4)
        return refexp("train", "--data", "scenes:4", *options, "--output", tmp_path / name)

    decode, saved = reg.decode, []

    def signalled(*arguments):
        saved.append((tmp_path / "stopped/.resume/state.pt").exists())
        signal.raise_signal(signal.SIGTERM)
        return decode(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(reg, "decode", signalled)
        assert train("stopped").status == 128 + signal.SIGTERM
    assert saved == [True]  # and the other three batches were not waited for
    assert "Continuing after step 8" in train("stopped").said
    train("whole")
    records = [(tmp_path / name / "training.json").read_bytes() for name in ("stopped", "whole")]
    assert json.loads(records[0]) == json.loads(records[1])


def test_each_training_of_a_process_gets_its_own_precision(monkeypatch):
    """Accelerate keeps its first settings for the whole process, as in a notebook."""
    monkeypatch.setattr("modeling_reg.training.hardware.has_fast_bf16", lambda device: True)
    for asked, dtype in [("no", torch.float32), ("bf16", torch.bfloat16), ("no", torch.float32)]:
        options = TrainOptions(data="scenes", output="none", device="cpu", mixed_precision=asked)
        with start_accelerator(options).autocast():
            assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == dtype
