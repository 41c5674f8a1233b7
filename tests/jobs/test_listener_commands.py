import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

from dataset_scripts.builtin.scenes import scene
from dataset_scripts.sources import select
from dataset_scripts.spec import DataSpec
from modeling_reg.checkpoints.loading import load_checkpoint
from modeling_reg.checkpoints.provenance import image_key
from modeling_reg.checkpoints.saving import save_checkpoint
from modeling_reg.cli.app import build_app
from modeling_reg.core.errors import InputError
from modeling_reg.inference.models import load_speaker
from modeling_reg.jobs.options import ScoreOptions
from modeling_reg.jobs.score import score_file
from modeling_reg.listeners.speaker import SpeakerListener

SCENES = DataSpec("scenes:300")  # ten test pictures


@pytest.fixture(scope="module")
def referents():
    return list(select(SCENES).splits["test"])


@pytest.fixture(scope="module")
def other_folder(untrained_folder, referents, tmp_path_factory):
    """Another model, which claims to have been trained on the first test picture."""
    model, processor = load_checkpoint(str(untrained_folder))
    with torch.no_grad():
        model.head[-1].weight.neg_()
    folder = tmp_path_factory.mktemp("listener")
    save_checkpoint(folder, model, processor, "", [image_key(referents[0])])
    return folder


def candidates(referent):
    return sum(thing.shape == referent["category"] for thing in scene(referent["image_id"]))


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def predictions(path, referents, text):
    return write(path, [{"ref_id": r["ref_id"], "expression": text(r)} for r in referents])


def generate(model, output, *options):
    arguments = ["--data", SCENES.source, "--limit", 12, "--model", model, "--output", output]
    arguments += ["--max-new-tokens", 3, *options]
    build_app("generate")(list(map(str, arguments)), standalone_mode=False)
    return [json.loads(line) for line in output.read_text(encoding="utf-8").splitlines()]


def listened(path, listener, spec=SCENES, **options):
    return score_file(path, ScoreOptions(spec, meteor=False, listener=str(listener), **options))


def test_the_exact_listener_beside_chance_the_largest_box_and_people(referents, tmp_path):
    def even_ones_in_full(referent):  # the shape alone fits every distractor too
        return referent["category"] if referent["ref_id"] % 2 else referent["sentences"][0]

    path = predictions(tmp_path / "ours.jsonl", referents, even_ones_in_full)
    found = listened(path, "exact")["listener"]
    judged = [referent for referent in referents if candidates(referent) > 1]
    largest = [
        all(o["bbox"][2] < r["bbox"][2] for o in r["objects"] if o["category"] == r["category"])
        for r in judged
    ]
    assert 0 < found["referents"] == len(judged) < len(referents)
    assert [found[key]["value"] for key in ("accuracy", "human", "largest", "chance")] == (
        pytest.approx(
            [
                100 * np.mean([referent["ref_id"] % 2 == 0 for referent in judged]),
                100,
                100 * np.mean(largest),
                100 * np.mean([1 / candidates(referent) for referent in judged]),
            ]
        )
    )
    assert found["accuracy"]["low"] < found["accuracy"]["value"] < found["accuracy"]["high"]
    assert found["judges_itself"] is False


def test_the_difference_to_a_baseline_is_paired_on_what_both_cover(referents, tmp_path):
    def text(referent):
        return referent["sentences"][0] if referent["image_id"] % 2 else "thing"

    ours = predictions(tmp_path / "ours.jsonl", referents, text)
    same = predictions(tmp_path / "same.jsonl", referents[4:], text)
    found = listened(ours, "exact", baseline=same)["listener"]
    assert found["baseline"]["difference"] == {"value": 0, "low": 0, "high": 0}
    assert found["baseline"]["p_value"] == 1
    assert found["baseline"]["referents"] == sum(candidates(r) > 1 for r in referents[4:])

    vague = predictions(tmp_path / "vague.jsonl", referents, lambda _: "thing")
    found = listened(ours, "exact", baseline=vague)["listener"]
    assert found["baseline"]["accuracy"]["value"] == 0
    assert found["baseline"]["difference"] == pytest.approx(found["accuracy"])
    assert found["baseline"]["p_value"] < 0.01

    arguments = [ours, "--data", SCENES.source, "--no-meteor", "--baseline", vague]
    shown = CliRunner().invoke(build_app("score"), [*map(str, arguments), "--listener", "exact"])
    line = next(line for line in shown.stdout.splitlines() if "Accuracy - baseline" in line)
    assert "+{value:.1f} [+{low:.1f}, +{high:.1f}]".format(**found["accuracy"]) in line


def test_generate_adds_the_listeners_verdict_and_score_agrees(
    untrained_folder, other_folder, referents, tmp_path
):
    path = tmp_path / "out.jsonl"
    rows = generate(untrained_folder, path, "--listener", other_folder, "--decoding", "es")
    results = SpeakerListener(load_speaker(other_folder)).hear(
        referents[:12], [[row["expression"]] for row in rows]
    )
    for row, referent, result in zip(rows, referents, results, strict=False):
        probability, correct = result.verdicts[0] or (None, None)
        assert row["listener_candidates"] == candidates(referent)
        assert row["listener_probability"] == pytest.approx(probability, abs=1e-5)
        assert row["listener_correct"] is correct
        assert "own_listener" not in row["flags"]

    result = listened(path, other_folder)
    correct = [row["listener_correct"] for row in rows if row["listener_candidates"] > 1]
    assert result["listener"]["accuracy"]["value"] == pytest.approx(100 * np.mean(correct))
    assert result["listener"]["judges_itself"] is False
    seen = sum(candidates(referent) > 1 for referent in referents[:4])
    assert f"trained on the images of {seen} of the {len(correct)} " in " ".join(result["notes"])


def test_a_speaker_that_judges_itself_is_flagged_under_any_name(
    untrained_folder, referents, tmp_path, caplog
):
    copy, path = shutil.copytree(untrained_folder, tmp_path / "copy"), tmp_path / "out.jsonl"
    rows = generate(untrained_folder, path, "--listener", copy)
    assert all("own_listener" in row["flags"] for row in rows)
    assert "its own listener" in caplog.text
    result = listened(path, copy)
    assert result["listener"]["judges_itself"] is True
    assert "its own listener" in " ".join(result["notes"])

    unsigned = predictions(tmp_path / "unsigned.jsonl", referents[:4], lambda _: "red")
    assert listened(unsigned, copy)["listener"]["judges_itself"] is None
    assert listened(unsigned, copy, baseline=path)["listener"]["judges_itself"] is True


def test_the_refer_format_cannot_hold_a_verdict(untrained_folder, tmp_path):
    with pytest.raises(InputError, match="--format refer"):
        generate(untrained_folder, tmp_path / "o.json", "--listener", "exact", "--format", "refer")


def test_data_without_distractors_or_images(untrained_folder, tmp_path):
    Image.new("RGB", (40, 40)).save(tmp_path / "0.png")
    rows = [
        {"ref_id": n, "image": f"{n}.png", "bbox": [1, 1, 9, 9], "sentences": ["red"]}
        for n in range(2)
    ]
    table = str(write(tmp_path / "boxes.jsonl", rows))
    path = predictions(tmp_path / "ours.jsonl", rows, lambda _: "red")
    with pytest.raises(InputError, match="only the synthetic scenes"):
        listened(path, "exact", DataSpec(table))
    with pytest.raises(InputError, match=r"1\.png"):
        listened(path, untrained_folder, DataSpec(table))
    result = listened(path, untrained_folder, DataSpec(table, skip_bad=True), baseline=path)
    assert (result["listener"]["referents"], result["listener"]["accuracy"]) == (0, None)
    assert "No referent has a distractor" in " ".join(result["notes"])
    json.dumps(result, allow_nan=False)
