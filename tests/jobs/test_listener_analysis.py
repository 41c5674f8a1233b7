import json
import shutil
from dataclasses import replace

import pandas as pd
import pytest

from dataset_scripts.spec import DataSpec
from modeling_reg.cli.analyze import labelled_folders
from modeling_reg.decoding.settings import Decoding
from modeling_reg.inference.settings import Settings
from modeling_reg.jobs.analyze import run_analysis
from modeling_reg.jobs.options import AnalyzeOptions, ScoreOptions
from modeling_reg.jobs.score import score_file
from modeling_reg.report.join import join_runs
from modeling_reg.speakers.options import SpeakerOptions

SCENES = DataSpec("scenes:240")  # eight test pictures
SETTINGS = Settings(max_new_tokens=2)


@pytest.fixture(scope="module")
def runs(untrained_folder, tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("heard"), str(untrained_folder)
    models = {"speaker": SpeakerOptions(model), "listener": model}
    job = AnalyzeOptions(
        output=folder, data=SCENES, settings=SETTINGS, meteor=False, no_images=True, **models
    )
    changes = {
        "greedy": {"hide": "target,location"},
        "es": {"settings": replace(SETTINGS, decoding=Decoding("es", lam=0))},
        "people": {"expressions": "references", "listener": "exact"},
    }
    return folder, {
        name: run_analysis(replace(job, output=folder / name, **own))
        for name, own in changes.items()
    }


def values(summary, table, **equal):
    records = summary["tables"][table]
    return {r["measure"]: r for r in records if all(r[key] == v for key, v in equal.items())}


def predictions(folder):
    rows = pd.read_parquet(folder / "referents.parquet")[["ref_id", "expression"]]
    rows.to_json(path := folder / "predictions.jsonl", orient="records", lines=True)
    return path


def estimate(record):
    return pytest.approx({key: record[key] for key in ("value", "low", "high")})


def test_analyze_reports_what_score_does(runs, untrained_folder):
    folder, summaries = runs
    expected = score_file(
        predictions(folder / "es"),
        ScoreOptions(SCENES, meteor=False, listener=str(untrained_folder)),
    )
    heard = values(summaries["es"], "listener", split="test")
    assert list(heard) == ["accuracy", "human", "largest", "chance"]
    for name, record in heard.items():
        assert expected["listener"][name] == estimate(record)
        assert record["samples"] == expected["listener"]["referents"]
    variety = values(summaries["es"], "variety", split="test")
    assert len(variety) == 3
    assert all(record["value"] == expected[name] for name, record in variety.items())
    page = (folder / "es" / "report.html").read_text(encoding="utf-8")
    assert "Listener accuracy" in page and "Variety of the expressions" in page


def test_the_report_says_that_a_speaker_judged_itself(runs):
    folder, summaries = runs
    assert summaries["es"]["run"]["listener"]["judges_itself"]
    assert "its own listener" in " ".join(summaries["es"]["warnings"])
    assert "its own listener" in (folder / "es/tables/listener.tex").read_text(encoding="utf-8")
    assert "its own listener" not in json.dumps(summaries["people"])


def test_peoples_sentences_have_no_system_accuracy(runs):
    heard = values(runs[1]["people"], "listener", split="test")
    assert "accuracy" not in heard
    assert heard["human"]["value"] == 100
    assert runs[1]["people"]["tables"]["variety"] == []


def test_the_listener_sees_the_whole_image_under_an_intervention(runs, untrained_folder):
    folder, summaries = runs
    blind = predictions(folder / "greedy/interventions/0")
    expected = score_file(blind, ScoreOptions(SCENES, meteor=False, listener=str(untrained_folder)))
    found = values(
        summaries["greedy"], "interventions", intervention="hide target+location", kind="value"
    )
    assert expected["listener"]["accuracy"] == estimate(found["listener_accuracy"])


def test_joined_runs_are_compared_only_under_one_listener(runs, untrained_folder, tmp_path):
    folder, _ = runs
    joined = join_runs(
        labelled_folders([str(folder / name) for name in ("greedy", "es", "people")]),
        tmp_path / "all",
    )
    expected = score_file(
        predictions(folder / "es"),
        ScoreOptions(
            SCENES,
            baseline=predictions(folder / "greedy"),
            meteor=False,
            listener=str(untrained_folder),
        ),
    )["listener"]["baseline"]["difference"]
    assert expected["value"] > 0  # it spoke for this very listener
    assert expected == estimate(values(joined, "differences", label="es")["listener_accuracy"])
    assert "differ in listener" in " ".join(joined["warnings"])
    table = pd.read_csv(tmp_path / "all/tables/listener.csv", encoding="utf-8-sig")
    assert table.iloc[:, 0].tolist() == ["greedy", "es", "people"]

    summary = json.loads((folder / "es/summary.json").read_text(encoding="utf-8"))
    assert summary["run"]["listener"]["precision"] == "float32"
    earlier = shutil.copytree(folder / "es", tmp_path / "earlier")
    for key in ("precision", "speaker_fingerprint"):  # which no release recorded in float32
        del summary["run"]["listener"][key]
    summary["format_version"] = 4
    (earlier / "summary.json").write_text(json.dumps(summary), encoding="utf-8")
    joined = join_runs(labelled_folders([str(folder / "greedy"), str(earlier)]), tmp_path / "alike")
    assert expected == estimate(values(joined, "differences")["listener_accuracy"])

    summary["run"]["listener"]["fingerprint"] = "another"
    other = shutil.copytree(folder / "es", tmp_path / "other")
    (other / "summary.json").write_text(json.dumps(summary), encoding="utf-8")
    joined = join_runs(labelled_folders([str(folder / "greedy"), str(other)]), tmp_path / "unlike")
    assert "listener_accuracy" not in values(joined, "differences")
