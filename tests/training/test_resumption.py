import errno
import json
import os
import random
import signal
import subprocess
import sys
import time

import pytest
import torch
from safetensors.torch import load_file

from modeling_reg import InputError
from modeling_reg.training.optimiser import Optimiser

NOISY = {"model": {"dropout": 0.2}, "average_decay": 0.9, "colour_jitter": True}
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and fork")


def state(folder):
    return torch.load(folder / ".resume/state.pt", weights_only=True)


def assert_same(first, second, atol=0.0):
    """The last weights as well as the best, which might both be from before the disturbance."""
    torch.testing.assert_close(state(first)["weights"], state(second)["weights"], atol=atol, rtol=0)
    best = [load_file(folder / "model.safetensors") for folder in (first, second)]
    torch.testing.assert_close(*best, atol=atol, rtol=0)


@pytest.mark.parametrize("optimiser", ["adamw", "muon"])
def test_added_epochs_end_like_a_run_that_had_them(run, optimiser):
    options = NOISY | {"optimiser": optimiser}
    run("resumed", epochs=3, max_steps=7, **options)
    run("resumed", epochs=2, resume=True, **options)
    assert_same(run("resumed", epochs=3, resume=True, **options), run("whole", epochs=3, **options))


@pytest.mark.parametrize(("first", "then"), [("adamw", "muon"), ("muon", "adamw")])
def test_a_run_goes_on_with_its_own_optimiser_alone(run, first, then):
    run(max_steps=1, optimiser=first)
    with pytest.raises(InputError, match=rf"another optimiser \({first}, now {then}\)"):
        run(resume=True, optimiser=then)


def test_muon_moves_the_transformers_matrices_about_equally_in_every_direction(run):
    """AdamW's first step is the gradient's sign, whose singular values are far apart."""
    name, spreads = "decoder.layers.0.feed_forward.fc1.weight", {}
    for optimiser in ("adamw", "muon"):
        options = {"optimiser": optimiser, "max_steps": 1, "batch_size": 40, "weight_decay": 0}
        slow, fast = (
            state(run(f"{optimiser}{rate}", learning_rate=rate, **options))["weights"][name]
            for rate in (1e-3, 2e-3)
        )
        values = torch.linalg.svdvals(fast - slow)
        spreads[optimiser] = values[0] / values[15]
    assert spreads["muon"] < 2 < 4 < spreads["adamw"]


@posix
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_in_the_middle_of_an_epoch(run, tmp_path, monkeypatch, number):
    step = Optimiser.step

    def signalled(self, loaded, index, epochs_done):
        if index == 3:
            signal.raise_signal(number)
        return step(self, loaded, index, epochs_done)

    with monkeypatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr(Optimiser, "step", signalled)
        run("stopped", **NOISY)
    assert stop.value.code == 128 + number
    assert state(tmp_path / "stopped")["progress"]["step_in_epoch"] == 3
    assert_same(run("stopped", **NOISY), run("whole", **NOISY))


def test_a_full_disk_spares_the_last_good_state(run, tmp_path, monkeypatch):
    run("full", epochs=1)

    def fail(_, file):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(torch, "save", fail)
        run("full", resume=True)
    assert state(tmp_path / "full")["progress"]["epoch"] == 1
    assert_same(run("full", resume=True), run("whole"))


# Imports once, then forks a fresh run for every line of input and answers with its process id.
SPAWNER = """
import json, os, sys
import torch.utils.tensorboard
from modeling_reg.training.options import TrainOptions
from modeling_reg.training.run import train
for line in sys.stdin:
    if (child := os.fork()) == 0:
        train(TrainOptions(**json.loads(line)))
        os._exit(0)
    print(child, flush=True)
    print(os.waitpid(child, 0)[1], flush=True)
"""


@pytest.mark.processes
@posix
def test_runs_killed_at_random_moments_end_with_the_same_weights(tmp_path):
    options = {"data": "scenes:6", "preset": "tiny", "epochs": 8, "batch_size": 10, "resume": True}
    options |= NOISY | {"save_every": 0, "patience": 0}
    killed, whole, draw = tmp_path / "killed", tmp_path / "whole", random.Random(0)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    environment = os.environ | {"OMP_NUM_THREADS": "1"}

    def saved():
        file = killed / ".resume/state.pt"
        return file.exists() and file.stat().st_mtime_ns

    with subprocess.Popen([sys.executable, "-c", SPAWNER], env=environment, **pipes) as spawner:

        def start(folder):
            print(json.dumps(options | {"output": str(folder)}), file=spawner.stdin)
            return int(spawner.stdout.readline())

        for _ in range(4):
            before, deadline = saved(), time.monotonic() + 120
            child = start(killed)
            while saved() == before and time.monotonic() < deadline:
                time.sleep(0.005)
            time.sleep(draw.uniform(0, 0.15))
            os.kill(child, signal.SIGKILL)
            assert int(spawner.stdout.readline()) == signal.SIGKILL
        assert 0 < state(killed)["progress"]["epoch"] + state(killed)["progress"]["step"] < 48
        for folder in (killed, whole):
            start(folder)
            assert int(spawner.stdout.readline()) == 0
    assert_same(killed, whole)


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"data": "scenes:7"}, "data"),
        ({"model": {"hidden_size": 32}}, "model"),
        ({"seed": 1}, "seed"),
    ],
)
def test_resuming_with_something_else_is_refused_by_name(run, change, name):
    run(epochs=1)
    with pytest.raises(InputError, match=f"another {name} "):
        run(resume=True, **change)


def rewrite(file, change):
    change(content := json.loads(file.read_bytes()))
    file.write_text(json.dumps(content))


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_a_run_of_format_1_goes_on_where_that_format_made_no_difference(run):
    record = run(epochs=1) / "training.json"
    rewrite(record, lambda content: content.update(format_version=1, finished=False))
    assert_same(run(), run("whole"))
    assert json.loads(record.read_bytes())["format_version"] == 2


def respell_the_comma(tokenizer):
    words = tokenizer["model"]["vocab"]
    words[","] = words.pop(", ")


@pytest.mark.parametrize(
    ("name", "change", "remedy"),
    [
        ("tokenizer.json", respell_the_comma, "--from"),
        ("training_images.json", lambda keys: keys.append("coco:1"), "--from"),
        ("training.json", lambda record: record.update(history=[]), "saved no epoch"),
    ],
)
def test_another_run_of_format_1_is_refused_and_left_whole(run, table, name, change, remedy):
    data = table(reword=lambda _: ["red, big one"])
    folder = run(data=data, epochs=1)
    rewrite(folder / "training.json", lambda r: r.update(format_version=1, finished=False))
    rewrite(folder / name, change)
    before = contents(folder)
    with pytest.raises(InputError, match=f"An earlier release began.*{remedy}"):
        run(data=data)
    assert contents(folder) == before
    run("tuned", start_from=str(folder), data="scenes:2", epochs=1)


def test_results_are_not_replaced_unasked(run, tmp_path):
    weights = (run(epochs=1) / "model.safetensors").read_bytes()
    with pytest.raises(InputError, match="--overwrite"):
        run(seed=1)
    assert (tmp_path / "run/model.safetensors").read_bytes() == weights
    assert (run(seed=1, overwrite=True) / "model.safetensors").read_bytes() != weights
    with pytest.raises(InputError, match="holds other things"):
        run(".", overwrite=True)


TWO_PROCESSES = """
import json, os, pathlib, sys
from accelerate import debug_launcher
from modeling_reg.training.reg.batching import RegBatcher
from modeling_reg.training.options import TrainOptions
from modeling_reg.training.run import train

def job():
    batch, seen = RegBatcher.batch, []
    def noting(self, items, epoch=0):
        seen.extend(item.number for item in items if self.training and epoch == 0)
        return batch(self, items, epoch)
    RegBatcher.batch = noting
    train(TrainOptions(**json.loads(sys.argv[1])))
    pathlib.Path(f"seen-{os.getpid()}.json").write_text(json.dumps(seen))

debug_launcher(job, num_processes=2)
"""


@pytest.mark.processes
@posix
def test_two_processes_and_accumulation_train_like_one_process(run, tmp_path):
    # 21 referents in steps of 5 leave one for the last step, and so none for the second process.
    options = {
        "data": "scenes:6",
        "limit": 21,
        "learning_rate": 1e-4,
        "backbone_learning_rate": 1e-4,
    }
    given = options | {"preset": "tiny", "epochs": 2, "batch_size": 10, "output": "two"}
    command = [sys.executable, "-c", TWO_PROCESSES, json.dumps(given)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    first, second = (set(json.loads(file.read_text())) for file in tmp_path.glob("seen-*.json"))
    assert first | second == set(range(21))
    assert len(first & second) == 1  # repeated with a weight of zero

    one = run("one", **options)
    for other in (tmp_path / "two", run("parts", gradient_accumulation=3, **options)):
        for ours, theirs in zip(
            *(state(f)["progress"]["history"] for f in (one, other)), strict=True
        ):
            for key in ("train_loss", "val_loss", "val_cider"):
                assert ours[key] == pytest.approx(theirs[key], abs=1e-4)
        # Ten steps move a weight by up to 1e-3. A key's bias has no gradient but rounding noise.
        weights = [
            {
                name: value
                for name, value in state(f)["weights"].items()
                if "k_proj.bias" not in name
            }
            for f in (one, other)
        ]
        torch.testing.assert_close(*weights, atol=5e-5, rtol=0)


def test_overwrite_continues_the_same_run_and_spares_one_that_it_cannot_replace(
    run, tmp_path, monkeypatch, table
):
    step, taken = Optimiser.step, []

    def interrupted_once(self, loaded, index, epochs_done):
        taken.append(index)
        if len(taken) == 3:
            raise KeyboardInterrupt
        return step(self, loaded, index, epochs_done)

    monkeypatch.setattr(Optimiser, "step", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        run(overwrite=True, save_every=0)
    run(overwrite=True)
    assert taken[:5] == [1, 2, 3, 3, 4]
    with pytest.raises(InputError, match="Shorten it"):
        run(overwrite=True, data=table(reword=lambda _: ["a " * 200]))
    assert state(tmp_path / "run")["progress"]["epoch"] == 2
