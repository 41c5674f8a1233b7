import gzip
import json
from collections import Counter
from dataclasses import replace

import pytest

from modeling_reg.analysis import paper
from modeling_reg.analysis.folder import ReportView
from tests.analysis.handmade import described, save_run


def test_the_values_are_those_of_the_papers_tables(shared):
    golden = json.loads((shared / "golden" / "paper_tables.json").read_text(encoding="utf-8"))
    for dataset, splits in golden.items():
        expected = {}
        for split, tables in splits.items():
            for table, values in tables.items():
                for name, value in values.items():
                    prefix = "norm" if table.endswith("_norm") else "share"
                    key = {"quality": (None, name), "delta": (name, "delta")}.get(
                        table, (table.split("_")[0], f"{prefix}_{name}")
                    )
                    expected[(split, *key)] = value
        assert paper.paper_values(dataset) == expected


def test_complete_splits_have_the_official_sizes(shared):
    for dataset, sizes in paper.REFERENTS.items():
        with gzip.open(shared / "data" / "annotations" / f"{dataset}.jsonl.gz") as lines:
            counts = Counter(json.loads(line)["split"] for line in lines)
        assert sizes == {split: counts[split] for split in ("testA", "testB")}


@pytest.mark.parametrize(
    ("splits", "settings", "view", "comparable"),
    [
        ("AAB", {}, {}, {"testA", "testB", "pooled"}),
        ("AB", {}, {}, {"testB"}),
        ("AA", {}, {}, {"testA"}),
        ("AABC", {}, {}, {"testA", "testB"}),
        ("AAB", {"protocol": "default"}, {}, set()),
        ("AAB", {"expressions": "references"}, {}, set()),
        ("AAB", {"decoding": {"name": "beam"}}, {}, set()),
        ("AAB", {"style": "refcoco+"}, {}, set()),
        ("AAB", {"style": "refcocog"}, {}, set()),
        ("AAB", {}, {"end_token": False}, set()),
        ("AAB", {}, {"layers": (0,)}, set()),
    ],
)
def test_only_original_figures_on_complete_splits_are_comparable(
    tmp_path, monkeypatch, splits, settings, view, comparable
):
    monkeypatch.setitem(paper.REFERENTS, "refcoco", {"testA": 2, "testB": 1})
    items = [described(i, split=f"test{letter}") for i, letter in enumerate(splits)]
    run = save_run(tmp_path, items, "refcoco", **{"protocol": "original"} | settings)
    records = paper.paper_records([replace(run, view=ReportView(**view))])
    assert {record["split"] for record in records if record["comparable"]} == comparable
    # The handmade partitions are not of the paper's sizes.
    assert not any(record["comparable"] for record in records if "norm" in record["measure"])
    assert all(record["comparable"] or record["because"] for record in records)


def test_other_datasets_get_no_values(tmp_path):
    assert paper.paper_records([save_run(tmp_path, [described(0)], "scenes")]) == []
