import csv
import json
import logging
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from pytest import approx

from dataset_scripts.builtin.scenes import WORD_SOURCES
from dataset_scripts.sources import select
from dataset_scripts.spec import DataSpec
from modeling_reg.attribution.methods import MEASURES, METHODS
from modeling_reg.checkpoints.provenance import image_key, write_training_images
from modeling_reg.checkpoints.saving import save_checkpoint
from modeling_reg.cli.app import build_app
from modeling_reg.core.errors import InputError
from modeling_reg.inference.describer import Describer
from modeling_reg.inference.models import load_speaker
from modeling_reg.inference.settings import Settings
from modeling_reg.metrics.scoring import score
from modeling_reg.model import extra_partitions
from modeling_reg.report import style, write
from modeling_reg.speakers.options import load_plugins
from modeling_reg.training.reg.presets import new_model
from tests.analysis.handmade import matching, one
from tests.speakers.watched import watched

SCENES = DataSpec("scenes:200", splits=("val", "test"), limit=7)
DATA = ("--data", "scenes:200", "--split", "val", "--split", "test", "--limit", 7)
SETTINGS = Settings(methods=tuple(METHODS), style="scenes", max_new_tokens=4)


def refexp(command, *arguments, output, draw=False):
    """The command's summary. Saving figures takes most of its time, so it must be asked for."""
    with pytest.MonkeyPatch.context() as patch:
        if draw:
            patch.setattr(write, "save_figure", style.save_figure)
        words = [str(word) for word in (*arguments, "--output", output)]
        build_app(command)(words, standalone_mode=False)
    return json.loads((output / "summary.json").read_text(encoding="utf-8"))


def analyze(model, output, *options, data=DATA, draw=False):
    quick = ("--no-meteor", "--max-new-tokens", 4, "--batch-size", 4)
    return refexp("analyze", *data, "--model", model, *quick, *options, output=output, draw=draw)


@pytest.fixture(scope="module")
def referents():
    return {split: list(rows) for split, rows in select(SCENES).splits.items()}


@pytest.fixture(scope="module")
def full(untrained_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("full") / "my run"
    options = ("--method", "all", "--hide", "context", "--noise", "target=0,0.5")
    return folder, analyze(untrained_folder, folder, *options)


def test_every_method_has_the_means_of_the_describers_readouts(full, untrained_folder, referents):
    folder, summary = full
    describer = Describer(load_speaker(untrained_folder))
    descriptions = describer.describe([*referents["val"], *referents["test"]], SETTINGS)
    saved = pd.read_parquet(folder / "referents.parquet")
    assert saved["expression"].tolist() == [d.expression for d in descriptions]
    for method in METHODS:
        alone = [replace(d, attributions={method: d.attributions[method]}) for d in descriptions]
        words = [word for d in alone for word in d.to_dict()["words"]]
        saved = pd.read_parquet(folder / "words.parquet").query("method == @method")
        for column in ("baseline", "delta", "hardly_affected"):
            expected = np.array([word[column] for word in words], dtype=float)
            assert saved[column].to_numpy(float) == approx(expected, abs=2e-2, nan_ok=True)
        delta = one(summary, "shares", method=method, group="decoder", measure="delta")
        assert delta["value"] == approx(np.mean([word["delta"] for word in words]), abs=1e-3)
        assert delta["samples"] == len(words)
        assert (folder / "tables" / f"table2_shares_{method}.tex").exists()
    both = [replace(d, attributions={m: d.attributions[m] for m in MEASURES}) for d in descriptions]
    words = [word for d in both for word in d.to_dict()["words"] if not word["hardly_affected"]]
    rate = one(summary, "dependence", method="shapley", group="decoder", measure="disagree")
    assert rate["value"] == approx(np.mean([word["disagree"] for word in words]))
    assert {record["method"] for record in summary["tables"]["agreement"]} == set(METHODS)
    assert [path.name for path in folder.parent.iterdir()] == [folder.name]


def test_scores_are_the_scorers_and_signed_as_partial(full, referents):
    folder, summary = full
    saved = pd.read_parquet(folder / "referents.parquet").query("split == 'test'")
    sentences = [referent["sentences"] for referent in referents["test"]]
    expected = score(list(saved["expression"]), sentences, dataset="", split="", meteor=False)
    for name in ("bleu1", "cider", "rouge_l"):
        found = one(summary, "quality", split="test", measure=name)["value"]
        assert found == approx(expected.to_dict()[name])
    whole = len(select(replace(SCENES, limit=None)).splits["test"])
    assert f"referents:7/{whole}" in summary["run"]["splits"]["test"]["signature"]


def test_interventions_hide_a_partition_and_add_noise(full):
    def context(intervention, kind):
        fields = {"method": "attention", "group": "decoder", "measure": "share_context"}
        return one(full[1], "interventions", intervention=intervention, kind=kind, **fields)

    hidden = context("hide context", "value")
    assert hidden["value"] == hidden["chance"] == 0 < context("none", "value")["value"]
    assert context("target noise 0", "change")["value"] == 0
    assert context("target noise 0.5", "change")["value"] != 0


def test_the_terminal_says_what_each_condition_did(full):
    from modeling_reg import load_analysis
    from modeling_reg.analysis.folder import open_run
    from modeling_reg.report.outcome import outcome_lines

    analysis = load_analysis(full[0])
    before, after = analysis.under("none"), analysis.under("hide context")
    same, change = after.expression == before.expression, after.log_prob - before.log_prob
    lines = outcome_lines({"my run": [open_run(full[0])]}, full[1])
    hidden, unchanged, _ = (line for line in lines if line.startswith("Under "))
    assert hidden.startswith(f"Under “hide context”, {same.mean():.0%} of the expressions stay")
    assert f"{after.naming.mean():.0%} have the right name" in hidden
    assert hidden.endswith(f"changes by {change.mean():+z.2f} nats.")
    assert "100% of the expressions stay the same" in unchanged and "(+0 points)" in unchanged


def test_report_redraws_the_same_tables(full, tmp_path):
    folder, summary = full
    again = refexp("report", f"scenes={folder}", output=tmp_path / "again")
    assert (again["tables"], again["findings"]) == (summary["tables"], summary["findings"])
    for kind in ("tables", "figures"):
        before, after = (
            {path.name: path.read_bytes() for path in (place / kind).iterdir()}
            for place in (folder, tmp_path / "again")
        )
        assert before == after


def test_choices_made_in_report_equal_those_made_in_analyze(untrained_folder, tmp_path):
    classes = tmp_path / "classes.yaml"
    classes.write_text(f"mine: {json.dumps(list(WORD_SOURCES))}", encoding="utf-8")
    choices = ("--layers", 1, "--no-end-token", "--word-classes", classes)
    common = ("--method", "attention,rollout", "--expressions", "references", "--hide", "target")
    direct = analyze(untrained_folder, tmp_path / "direct", *common, *choices)
    plain = analyze(untrained_folder, tmp_path / "scenes", *common)
    later = refexp("report", tmp_path / "scenes", *choices, output=tmp_path / "later")
    for name, records in direct["tables"].items():
        assert later["tables"][name] == [approx(record, abs=1e-5) for record in records]
    assert matching(later["tables"]["word_classes"], group="mine")
    assert later["tables"]["shares"] != plain["tables"]["shares"]


@pytest.fixture
def own_table(tmp_path):
    """Two photographs. The last box has no sentences."""
    rows = [["image", "x", "y", "width", "height", "sentence"]]
    for name, colour in (("a.png", "red"), ("b.png", "blue")):
        Image.new("RGB", (60, 40), colour).save(tmp_path / name)
    rows += [["a.png", 5, 5, 20, 30, "red circle next to a cross"], ["b.png", 30, 5, 20, 9, ""]]
    with (tmp_path / "boxes.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return "--data", tmp_path / "boxes.csv", "--box-format", "xywh"


def test_human_expressions_are_parsed_and_not_scored(untrained_folder, own_table, tmp_path):
    output = tmp_path / "out"
    options = ("--expressions", "references", "--no-images")
    summary = analyze(untrained_folder, output, *options, data=own_table)
    assert summary["run"]["settings"]["methods"] == ["shapley", "attention"]
    assert pd.read_parquet(output / "referents.parquet")["distractors"].isna().all()  # unlisted
    words = pd.read_parquet(output / "words.parquet").query("method == 'attention'")
    assert words["word"].tolist() == ["red", "circle", "next", "to", "a", "cross", ""]
    nouns = words[words["role"] != "other"]
    assert nouns[["word", "role"]].to_numpy().tolist() == [
        ["circle", "head"],
        ["cross", "subordinate"],
    ]
    assert summary["tables"]["quality"] == []
    assert not (output / "gallery").exists()
    assert "image/jpeg" not in (output / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "partitions", [["target"], ["target", "context"], ["target", "location", "context", "weather"]]
)
def test_any_set_of_partitions_is_analysed(partitions, own_table, tmp_path, monkeypatch):
    monkeypatch.setattr(extra_partitions, "REGISTERED", extra_partitions.REGISTERED.copy())
    plugin = tmp_path / "plugin.py"
    plugin.write_text(
        "from modeling_reg.model.extra_partitions import register_partition\n"
        "register_partition('weather', 2, lambda referent: [1, 1])\n",
        encoding="utf-8",
    )
    load_plugins([plugin])
    monkeypatch.setattr("modeling_reg.training.reg.presets.REGISTERED", extra_partitions.REGISTERED)
    torch.manual_seed(0)
    model, processor = new_model("tiny", WORD_SOURCES, changes={"partitions": partitions})
    (tmp_path / "model").mkdir()
    save_checkpoint(tmp_path / "model", model, processor, card="")
    extra_partitions.REGISTERED.clear()

    output, options = tmp_path / "out", ("--plugin", plugin, "--method", "attention,shapley")
    summary = analyze(tmp_path / "model", output, *options, data=own_table)
    for method in ("attention", "shapley"):
        fields = {"method": method, "group": "decoder"}
        shares = [one(summary, "shares", measure=f"share_{p}", **fields) for p in partitions]
        assert sum(record["value"] for record in shares) == approx(1, abs=1e-5)
    header = (output / "tables" / "layers_attention.csv").read_text(encoding="utf-8")
    assert all(f"share_{name}" in header for name in partitions)
    assert (output / "figures" / "figure2_deltas_attention.pdf").exists() == (
        "context" in partitions
    )


def test_overlap_protocol_and_chosen_gallery(untrained_folder, referents, tmp_path, caplog):
    describer = Describer(load_speaker(untrained_folder))
    (tmp_path / "model").mkdir()
    save_checkpoint(
        tmp_path / "model", describer.speaker.model, describer.speaker.processor, card=""
    )
    seen, shown = referents["val"][0], referents["val"][5]
    write_training_images(tmp_path / "model", [image_key(seen), "coco:1"])
    options = ("--protocol", "original", "--gallery", shown["ref_id"])
    data = ("--data", "scenes:200", "--split", "val", "--limit", 7)
    with caplog.at_level(logging.INFO):
        summary = analyze(tmp_path / "model", tmp_path / "out", *options, data=data, draw=True)

    saved = pd.read_parquet(tmp_path / "out" / "referents.parquet")
    assert saved["in_training"].tolist() == (saved["image_id"] == seen["image_id"]).tolist()
    assert "trained on 1 of the" in caplog.text
    assert caplog.text.index("padding queries") < caplog.text.index("Scoring and drawing")
    assert "references:first-" in summary["run"]["splits"]["val"]["signature"]
    pictures = pd.read_parquet(tmp_path / "out" / "gallery" / "pictures.parquet")
    assert set(pictures["referent"]) == {5}
    original = replace(SETTINGS, methods=("attention",), protocol="original")
    words = [d.to_dict()["words"] for d in describer.describe(referents["val"], original)]
    saved = pd.read_parquet(tmp_path / "out" / "words.parquet").query("method == 'attention'")
    deltas = saved["delta"].tolist()
    assert deltas == approx([word["delta"] for own in words for word in own], abs=1e-5)
    assert Image.open(tmp_path / "out" / "figures" / "layers_attention.png").width > 1000


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--method", "lime"], "Unknown method 'lime'"),
        (["--hide", "sky"], "no partition 'sky'"),
        (["--noise", "target"], "target=0.5"),
        (["--noise", "target=50"], "from 0 to 1"),
        (["--layers", "9"], "--layers"),
        (["--spacy-model", "no/such/folder"], "spaCy"),
        (["--gallery", "123456789"], "ref_id 123456789"),
        (["--gallery", "1", "--no-images"], "Give one of them"),
        (["--expressions", "references", "--decoding", "beam"], "generates nothing"),
    ],
)
def test_mistakes_are_refused_before_the_long_work(
    untrained_folder, tmp_path, inject, options, cause
):
    inject(watched(lambda *_: pytest.fail("The work began.")))
    with pytest.raises(InputError, match=cause):
        analyze(untrained_folder, tmp_path / "out", *options)
    assert list(tmp_path.iterdir()) == []


def test_an_output_is_replaced_only_when_asked_and_never_with_its_inputs(full, untrained_folder):
    with pytest.raises(InputError, match="--overwrite"):
        analyze(untrained_folder, full[0])
    with pytest.raises(InputError, match="would be lost"):
        analyze(untrained_folder, full[0], "--overwrite", "--images", full[0] / "tables")
    with pytest.raises(InputError, match="holds other things"):
        analyze(untrained_folder, untrained_folder.parent, "--overwrite")


def test_a_column_of_foils_is_not_passed_over(refexp, untrained_folder, tmp_path):
    Image.new("RGB", (64, 48), "red").save(tmp_path / "a.png")
    (tmp_path / "boxes.csv").write_text("image,x,y,w,h,Foil\na.png,4,4,20,20,left\n")
    command = ("analyze", "--data", tmp_path / "boxes.csv", "--model", untrained_folder)
    refused = refexp(*command, "--output", tmp_path / "run")
    assert refused.status == 2 and "takes no foils" in refused.said
    assert refexp(*command, "--by", "foil", "--output", tmp_path / "run").status == 0
