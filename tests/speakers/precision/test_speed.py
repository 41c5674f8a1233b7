"""What is said of a precision's speed. The timings are given, since no test may depend on one."""

import pytest
import torch

from modeling_reg.jobs import chunks
from modeling_reg.speakers.precision import speed

CPU = torch.device("cpu")


@pytest.fixture
def gains(monkeypatch):
    given = {}
    monkeypatch.setattr(speed, "gain", lambda precision, _: given[precision])
    speed.warn_if_slower.cache_clear()
    yield given
    speed.warn_if_slower.cache_clear()


def test_the_gain_is_float32s_best_time_over_the_precisions(monkeypatch):
    seconds = [
        9,
        9,
        0.06,
        0.04,
        0.08,
        0.02,
        0.5,
        0.5,
    ]  # in turns; the first is not counted
    clock = iter([moment for own in seconds for moment in (0, own)])
    monkeypatch.setattr(speed, "time", type("Clock", (), {"perf_counter": lambda: next(clock)}))
    monkeypatch.setattr(speed, "WIDTH", 64)
    assert speed.gain.__wrapped__("int8", CPU) == pytest.approx(3)


def test_a_slower_precision_is_named_once(gains, caplog):
    gains |= {"bfloat16": 0.2, "int8": 0.95}
    for precision in ("float32", "int8", "bfloat16", "bfloat16"):
        speed.warn_if_slower(precision, CPU)
    (message,) = caplog.messages
    assert "bfloat16 is slower than float32 on this cpu: a layer takes 5.0 times" in message


def test_only_a_long_job_that_would_gain_gets_advice(gains):
    gains |= {"bfloat16": 0.2, "int8": 4}
    text = speed.advice(3600, CPU)
    assert "About 60 minutes to go. --precision int8" in text
    assert "save up to 45." in text
    assert "bfloat16" not in text
    assert speed.advice(500, CPU) is None
    gains["int8"] = 1.1
    assert speed.advice(3600, CPU) is None


@pytest.mark.parametrize(("precision", "times"), [("float32", 1), ("int8", 0)])
def test_a_job_advises_once_and_only_in_float32(
    gains, monkeypatch, refexp, untrained_folder, tmp_path, precision, times
):
    gains |= {"bfloat16": 1, "int8": 2}
    monkeypatch.setattr(speed, "LONG_JOB", 0)
    monkeypatch.setattr(chunks, "FORESIGHT_AFTER", 0)
    data = "--data", "scenes:4", "--limit", 3, "--batch-size", 1, "--max-new-tokens", 2
    model = "--model", untrained_folder, "--precision", precision, "--device", "cpu"
    done = refexp("generate", *data, *model, "--output", tmp_path / "out.jsonl")
    assert (done.status, done.said.count("--precision int8 runs a layer 2.0")) == (0, times)
