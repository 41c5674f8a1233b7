import json
import subprocess
import sys

import pytest

import modeling_reg
from benchmarks.start_up import MISTAKES
from modeling_reg.cli.app import COMMANDS


def test_help_lists_every_command_without_importing_a_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "modeling_reg", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, encoding="utf-8")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "transformers", "datasets", "pandas", "gradio"}
    assert all(name in done.stdout for name in COMMANDS)


def test_the_training_script_takes_flags_and_a_file(refexp, tmp_path):
    (tmp_path / "a run.yaml").write_text("data: scenes:4\npreset: tiny\nepochs: 9\n")
    done = refexp(
        *("--config", tmp_path / "a run.yaml", "--output", tmp_path / "my model", "--epochs", 1),
        *("--partitions", "target, location", "--set", "hidden_size=32", "--dropout", 0),
        script=["train"],
    )
    config = json.loads((tmp_path / "my model/config.json").read_text())
    assert done.status == 0
    assert (config["partitions"], config["hidden_size"]) == (["target", "location"], 32)
    assert len(json.loads((tmp_path / "my model/training.json").read_text())["history"]) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--epochs", "0"], "--epochs"),
        (["--device", "tpu"], "Use cuda"),
        (["--set", "width=3"], "no option 'width'"),
        (["--set", "hidden_size=wide"], "hidden_size"),
        (["--set", "hidden_size=30"], "multiple of num_attention_heads"),
        (["--set", "dropout=2"], "dropout"),
        (["--grid-size", "0"], "grid_size"),
        (["--partitions", "target,sky"], "register_partition"),
        (["--backbone", "timm/no_such_net"], "timm has no network"),
        (["--backbone", "timm/resnet18.nope"], "tag"),
        (["--backbone", "resnet50"], "timm/resnet50"),
        (["--set", "backbone_options=foo"], "backbone_options"),
        (["--image-size", "4"], "at least 16"),
        (["--objective", "mmi"], "Pass --from"),
        (["--from", "./nowhere"], "no folder"),
        (["--config", "nowhere.yaml"], "Cannot read"),
    ],
)
def test_a_mistake_exits_with_two_and_writes_nothing(refexp, tmp_path, arguments, message):
    usual = ("--data", "scenes:4", "--preset", "tiny", "--output", tmp_path / "out")
    done = refexp("train", *usual, *arguments)
    assert done.status == 2
    assert message in done.said
    assert not (tmp_path / "out").exists()


def test_the_version_is_the_installed_one(refexp):
    done = refexp("--version")
    assert (done.status, done.out.split()) == (0, ["refexp-partitions", modeling_reg.__version__])


def test_mistakes_are_refused_before_torch_is_imported(tmp_path):
    program = """
import sys
from modeling_reg.cli.app import main
for mistake in sys.argv[1:]:
    sys.argv = ["refexp", *mistake.split()]
    try:
        main()
    except SystemExit as stop:
        print(stop.code, "torch" in sys.modules, mistake)
"""
    command = [sys.executable, "-c", program, *MISTAKES]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, encoding="utf-8")
    assert done.stdout.splitlines() == [f"2 False {mistake}" for mistake in MISTAKES], done.stderr
