import json
import math
import os
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from typer.testing import CliRunner

from dataset_scripts.sources import select
from dataset_scripts.spec import DataSpec
from modeling_reg.cli.app import build_app
from modeling_reg.core.errors import InputError
from modeling_reg.inference.describer import Describer
from modeling_reg.inference.models import load_speaker
from modeling_reg.inference.settings import Settings
from modeling_reg.jobs.options import ScoreOptions
from modeling_reg.jobs.score import score_file
from modeling_reg.speakers.base import EncodingOptions
from modeling_reg.speakers.loading import FAMILIES
from tests.speakers.watched import watched

SCENES = ["--data", "scenes:90", "--limit", "11", "--batch-size", "2"]
SAMPLED = [*SCENES, "--decoding", "sample"]  # any change of batches or seeds would show


def generate(model, output, *options):
    arguments = ["--model", model, "--output", output, "--max-new-tokens", 4, *options]
    build_app("generate")(list(map(str, arguments)), standalone_mode=False)
    return Path(output)


def rows_of(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


@pytest.fixture(scope="module")
def undisturbed(untrained_folder, tmp_path_factory):
    return generate(untrained_folder, tmp_path_factory.mktemp("plain") / "out.jsonl", *SAMPLED)


@pytest.fixture
def batches(inject):
    """The ref_ids and the conditions of each batch that is seen."""
    seen = []
    inject(watched(lambda rows, conditions: seen.append(([r["ref_id"] for r in rows], conditions))))
    return seen


def test_rows_hold_what_the_model_says_of_each_referent(untrained_folder, tmp_path):
    rows = rows_of(generate(untrained_folder, tmp_path / "new folder/out.jsonl", *SCENES))
    referents = list(select(DataSpec("scenes:90", limit=11)).splits["test"])
    settings = Settings(methods=(), style="scenes", max_new_tokens=4)
    expected = Describer(load_speaker(untrained_folder)).describe(referents, settings)
    assert len(rows) == 11
    for row, referent, description in zip(rows, referents, expected, strict=True):
        assert (row["dataset"], row["split"]) == ("scenes", "test")
        assert all(row[key] == referent[key] for key in ("ref_id", "image_id", "ann_id", "bbox"))
        assert row["expression"] == description.expression
        assert row["log_prob"] == pytest.approx(description.log_prob, abs=1e-4)
        assert row["confidence"] ** len(description.words) == pytest.approx(
            math.exp(row["log_prob"])
        )
        assert set(row["flags"]) - {"same_as_neighbour"} == set(description.flags)
    assert [path.name for path in (tmp_path / "new folder").iterdir()] == ["out.jsonl"]


def test_both_formats_are_scored_alike(untrained_folder, undisturbed, tmp_path):
    refer = generate(untrained_folder, tmp_path / "out.json", *SAMPLED, "--format", "refer")
    assert json.loads(refer.read_text(encoding="utf-8")) == {
        "predictions": [
            {"ref_id": r["ref_id"], "sent": r["expression"]} for r in rows_of(undisturbed)
        ]
    }
    a, b = (
        score_file(path, ScoreOptions(DataSpec("scenes:90"), meteor=False))
        for path in (refer, undisturbed)
    )
    assert a == b
    assert a["referents"] == 11


def test_boxes_without_sentences_and_neighbours_far_apart(untrained_folder, tmp_path, inject):
    wanted = [("a", "dog"), ("a", "cat"), ("b", "dog"), ("b", "bird"), ("a", "Dog.")]
    table = ["image,x,y,w,h,split"]
    for x, (image, _) in enumerate(wanted):
        Image.new("RGB", (64, 48), "red" if image == "a" else "blue").save(
            tmp_path / f"{image}.png"
        )
        table.append(f"{image}.png,{x},0,20,20,{'testB' if x == 4 else 'testA'}")
    (tmp_path / "boxes.csv").write_text("\n".join(table), encoding="utf-8")
    texts = iter(text for _, text in wanted)
    inject(watched(on_generate=lambda speaker, *_: [[speaker.tokenize(next(texts))]]))
    options = "--data", tmp_path / "boxes.csv", "--batch-size", 1
    rows = rows_of(generate(untrained_folder, tmp_path / "out.jsonl", *options))
    assert [(Path(row["image"]).stem, row["expression"]) for row in rows] == wanted
    assert [i for i, row in enumerate(rows) if "same_as_neighbour" in row["flags"]] == [0, 4]


def test_options_reach_the_model_and_plugins_are_run(untrained_folder, tmp_path, inject):
    calls = []
    inject(
        watched(
            lambda *call: calls.append(call), lambda _, *call, **more: calls.append((call[1], more))
        )
    )
    plugin = tmp_path / "plugin.py"
    plugin.write_text("open(__file__ + '.ran', 'w').close()", encoding="utf-8")
    options = "--decoding", "beam", "--num-beams", 2, "--seed", 7, "--plugin", plugin
    generate(untrained_folder, tmp_path / "out.jsonl", *SCENES, *options)
    assert (calls[0][1], calls[1]) == (
        EncodingOptions("scenes", seed=7),
        (4, {"num_beams": 2}),
    )
    assert [len(rows) for rows, _ in calls[::2]] == [2, 2, 2, 2, 2, 1]
    assert (tmp_path / "plugin.py.ran").exists()


def test_mistakes_are_refused_before_any_work(untrained_folder, tmp_path, batches):
    earlier = tmp_path / "out.jsonl"
    earlier.write_text("precious", encoding="utf-8")
    for output, options, message in [
        (earlier, SCENES, "--overwrite"),
        (earlier, ["--data", earlier, "--overwrite"], "is an input"),
        (tmp_path / "out.csv", SCENES, "holds JSON"),
        (tmp_path / "new.jsonl", [*SCENES, "--style", "sonnet"], "sonnet"),
    ]:
        with pytest.raises(InputError, match=message):
            generate(untrained_folder, output, *options)
    assert batches == []
    assert earlier.read_text(encoding="utf-8") == "precious"
    assert len(rows_of(generate(untrained_folder, earlier, *SCENES, "--overwrite"))) == 11


def test_the_confidence_table_keeps_the_surest_rows(undisturbed):
    import typer

    app = typer.Typer()
    app.command()(runpy.run_path(Path(__file__).parents[2] / "benchmarks/confidence.py")["main"])
    lines = CliRunner().invoke(app, [str(undisturbed), "--data", "scenes:90"]).stdout.splitlines()
    whole = score_file(undisturbed, ScoreOptions(DataSpec("scenes:90"), meteor=False))
    assert lines[2] == f"| All | 100% | 11 | {whole['cider']:.1f} | {whole['bleu1']:.1f} |"
    sixth = sorted(row["confidence"] for row in rows_of(undisturbed))[-6]
    assert lines[4].startswith(f"| Top 50% by `confidence` (from {sixth:.2f}) | 55% | 6 |")


def noted_job(model, output, log, fatal_batch):
    """Runs in a process of its own. Logs who describes what, and can die by SIGKILL."""
    count = 0

    def noted(referents, _):
        nonlocal count
        count += 1
        if count == fatal_batch:
            os.kill(os.getpid(), signal.SIGKILL)
        with Path(log).open("a", encoding="utf-8") as file:
            file.writelines(f"{os.getpid()} {referent['ref_id']}\n" for referent in referents)

    FAMILIES["watched"] = watched(noted)
    generate(model, output, *SAMPLED)


def launch(processes, model, output, fatal_batch=0):
    log = output.with_name("log")
    command = [
        sys.executable,
        "-m",
        "tests.jobs.test_generate",
        processes,
        fatal_batch,
        model,
        output,
        log,
    ]
    status = subprocess.run(
        list(map(str, command)), timeout=600, check=False, cwd=Path(__file__).parents[2]
    ).returncode
    return status, [tuple(map(int, line.split())) for line in log.read_text().splitlines()]


@pytest.mark.processes
@pytest.mark.skipif(sys.platform != "linux", reason="Accelerate's test launcher forks")
def test_two_processes_write_the_same_file_as_one(untrained_folder, undisturbed, tmp_path):
    status, log = launch(2, untrained_folder, tmp_path / "out.jsonl")
    assert status == 0
    assert len({process for process, _ in log}) == 2
    expected = rows_of(undisturbed)
    assert sorted(ref_id for _, ref_id in log) == sorted(row["ref_id"] for row in expected)
    assert_same_rows(rows_of(tmp_path / "out.jsonl"), expected)


@pytest.mark.processes
@pytest.mark.skipif(sys.platform == "win32", reason="there is no SIGKILL")
def test_a_killed_job_continues_where_it_was(untrained_folder, undisturbed, tmp_path, batches):
    output, expected = tmp_path / "out.jsonl", rows_of(undisturbed)
    status, log = launch(1, untrained_folder, output, fatal_batch=4)
    assert (status, len(log), output.exists()) == (-signal.SIGKILL, 6, False)
    with pytest.raises(InputError, match="seed was 0, and is now 1"):
        generate(untrained_folder, output, *SAMPLED, "--seed", 1)
    assert_same_rows(rows_of(generate(untrained_folder, output, *SAMPLED)), expected)
    assert [ref_id for ids, _ in batches for ref_id in ids] == [r["ref_id"] for r in expected[6:]]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log", "out.jsonl"]


def assert_same_rows(rows, expected):
    """The last digits can depend on the number of threads."""
    for row, wanted in zip(rows, expected, strict=True):
        numbers = {key: pytest.approx(wanted[key], abs=1e-4) for key in ("log_prob", "confidence")}
        assert row == {**wanted, **numbers}


if __name__ == "__main__":
    from accelerate import debug_launcher

    processes, job = int(sys.argv[1]), (*sys.argv[3:], int(sys.argv[2]))
    if processes == 1:
        noted_job(*job)
    else:
        debug_launcher(noted_job, args=job, num_processes=processes)
