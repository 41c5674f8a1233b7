"""The scripts that users run: the choice of PyTorch's build, and the check of a device."""

import subprocess
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks import device
from modeling_reg.attribution.methods import METHODS
from modeling_reg.decoding.settings import DECODINGS
from modeling_reg.speakers.abilities import Prompted
from scripts import install_torch


@pytest.mark.parametrize(
    ("system", "programs", "is_cpu"),
    [
        ("Linux", [], True),
        ("Linux", ["nvidia-smi"], False),
        ("Linux", ["sbatch"], False),
        ("Darwin", [], False),
    ],
)
def test_only_linux_without_a_gpu_takes_the_cpu_build(monkeypatch, system, programs, is_cpu):
    monkeypatch.delenv("TORCH_INDEX", raising=False)
    monkeypatch.setattr(install_torch, "Path", lambda _: SimpleNamespace(exists=lambda: False))
    monkeypatch.setattr("platform.system", lambda: system)
    monkeypatch.setattr("shutil.which", programs.__contains__)
    assert install_torch.chosen_index() == install_torch.CPU_INDEX * is_cpu
    monkeypatch.setenv("TORCH_INDEX", "")
    assert not install_torch.chosen_index()


@pytest.mark.parametrize("page", [None, "Please log in", '<a href="torch-9.0-py3.whl">'])
def test_pip_is_sent_only_to_an_index_that_has_torch(monkeypatch, tmp_path, capsys, page):
    if page:
        (tmp_path / "torch").mkdir()
        (tmp_path / "torch/index.html").write_text(page)
    calls, done = [], SimpleNamespace(returncode=0)
    monkeypatch.setattr(install_torch, "find_spec", lambda _: None)
    monkeypatch.setattr(subprocess, "run", lambda command, **_: calls.append(command) or done)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("TORCH_INDEX", index := f"http://127.0.0.1:{server.server_port}")
        install_torch.main()
        server.shutdown()
    if page and "whl" in page:
        (command,) = calls
        assert command[:6] == [sys.executable, "-m", "pip", "install", "--index-url", index]
        assert [one.partition(">=")[0] for one in command[6:]] == ["torch", "torchvision"]
    else:
        assert (calls, "comes from PyPI" in capsys.readouterr().err) == ([], True)


@pytest.mark.slow
def test_the_device_check_covers_everything_without_a_network(monkeypatch, capsys):
    monkeypatch.setattr("socket.getaddrinfo", lambda *_, **__: pytest.fail("It went online."))
    monkeypatch.setattr(device.arithmetic, "NARROWEST_LINEAR", 16)  # which `main` would keep
    with pytest.raises(device.typer.Exit) as stop:
        device.main("cpu", small=True)
    printed = capsys.readouterr().out
    assert stop.value.exit_code == 0, printed
    names = [*(f"method {n}" for n in METHODS), *(f"decoding {n}" for n in DECODINGS), "training"]
    for model in ("paper", "open", "vision-language"):
        assert all(f"| {model} | {name} | yes |" in printed for name in names), printed


@pytest.mark.parametrize(
    "work",
    [lambda: np.array([0.5, 0.51]), lambda: np.array([0.5, np.nan]), Path("?").stat],
)
def test_the_device_check_fails_on_a_difference_a_nan_or_an_error(work):
    assert not device.compared(device.EXACT, lambda: np.array([0.5, 0.5]), work)[0]


def test_the_device_check_holds_rounded_shares_closer_than_log_probabilities(monkeypatch):
    def loaded(model, place, precision=None):
        share = 0.6 if precision else 0.5
        words = [{"shares": {"target": share, "context": 1 - share}, "log_prob": -1.0}]
        pipe = partial(lambda *_, **__: [{"words": words}])
        pipe.describer = SimpleNamespace(
            speaker=SimpleNamespace(supports=lambda ability: ability is Prompted)
        )
        return pipe

    monkeypatch.setattr(device, "load_pipeline", loaded)
    rows = [row for row in device.checks(Path(), "cpu", 1) if row[0].startswith("bfloat16")]
    assert [device.compared(*sides)[0] for _, *sides in rows] == [False, True]
