import csv
import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from pytest import approx

from modeling_reg.analysis.comparison import name_runs
from modeling_reg.analysis.folder import ReportView
from modeling_reg.analysis.migrations import FORMAT_VERSION
from modeling_reg.analysis.summary import summarise
from modeling_reg.cli.analyze import labelled_folders
from modeling_reg.core.errors import InputError
from modeling_reg.report import figures
from modeling_reg.report.gallery import GalleryChoice, read_gallery
from modeling_reg.report.join import join_runs
from modeling_reg.report.table import SummaryTables
from tests.analysis.handmade import PHRASE, Said, described, save_run

LABEL = r"x<b>$\x_1$"


def items(location):
    words = [Said("<script>", [0.9 - location, location, 0.1]), *PHRASE[1:]]
    encoder = [0.7 - location, location, 0.3]
    return [described(i, words, encoder, split="testA" if i < 10 else "testB") for i in range(20)]


@pytest.fixture(scope="module")
def joined(tmp_path_factory):
    """The command's output, from a process that must load neither torch nor spaCy."""
    root = tmp_path_factory.mktemp("joined") / "with spaces"
    for name, dataset, location in [("s0", "refcoco", 0.349), ("s1", "refcoco", 0.351)]:
        save_run(root / name, items(location), dataset)
    save_run(root / "plus", items(0.1), "refcoco+")
    script = """
import sys
from modeling_reg.cli.app import main
try:
    main("report")
finally:
    assert not {"torch", "spacy", "transformers"} & set(sys.modules)
"""
    arguments = [f"RefCOCO={root / 's*'}", f"{LABEL}={root / 'plus'}"]
    subprocess.run([sys.executable, "-c", script, *arguments, "--output", root / "out"], check=True)
    return root / "out"


def rows(folder, name):
    with (folder / "tables" / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_the_papers_tables_and_figures_are_all_written(joined):
    for suffix in ("csv", "tex"):
        assert {p.name[5] for p in joined.glob(f"tables/table*.{suffix}")} == set("12345")
    for suffix in ("png", "pdf"):
        assert {p.name[6] for p in joined.glob(f"figures/figure*.{suffix}")} == set("23")
    assert not any(b"/Type3" in path.read_bytes() for path in joined.glob("figures/*.pdf"))


def test_tables_give_seeds_chance_and_the_papers_values_marked_as_not_comparable(joined):
    own, *others = (r for r in rows(joined, "table2_shares_attention") if r["side"] == "Encoder")
    numbers = [float(own[f"share_location{part}"]) for part in ("", "_sd", "_chance")]
    assert numbers == approx([0.35, 0.002 / 2**0.5, 0.2], abs=1e-5)
    assert [(r["run"], r["norm_location"]) for r in others[1:]] == [
        ("Paper, RefCOCO †", "0.63"),
        ("Paper, RefCOCO+ †", "0.32"),
    ]
    latex = (joined / "tables" / "table2_shares_attention.tex").read_text(encoding="utf-8")
    assert "not comparable: not the original protocol; not the complete test splits" in latex
    assert r"RefCOCO: greedy decoding, default protocol, mean $\pm$ SD of 2 seeds" in latex
    by_split = rows(joined, "table4_deltas_by_split_attention")
    assert [(r["split"], float(r["head_nouns"])) for r in by_split[:2]] == [
        ("testA", 0.8),
        ("testB", 0.8),
    ]


def test_the_page_states_all_three_findings(joined):
    page = (joined / "report.html").read_text(encoding="utf-8")
    verdicts = re.findall(r'<h3><a [^>]+>([^<]+)</a> <span class="badge \w+">([^<]+)', page)
    target, head_nouns, location = (verdict for _, verdict in verdicts)
    assert target == head_nouns == "holds"
    assert location.startswith("holds, but most of it comes from first words")
    assert "with a caveat" not in page


def test_the_page_is_self_contained_and_users_text_stays_text(joined):
    page = (joined / "report.html").read_text(encoding="utf-8")
    addresses = re.findall(r'(?:src="|href="|url\()(#|tables/|figures/|.{11})', page)
    assert set(addresses) == {"data:image/", "#", "tables/", "figures/"}
    assert page.count("<script") == 3 and "&lt;script&gt;" in page  # two indexes, and its own
    assert "x<b>" not in page and r"x&lt;b&gt;$\x_1$" in page


def test_violins_and_heat_maps_show_the_samples(tmp_path):
    heads = [[[1, 0, 0], [0.6, 0.2, 0.2]], [[0, 0, 1], [0.2, 0.6, 0.2]]]
    run = save_run(tmp_path, [described(0, [Said("dog", heads, "head")], hidden=[9])])
    means = figures.delta_figure({"run": [run]}, "attention", by_split=False).axes[0].lines[1:]
    assert [line.get_ydata()[0] for line in means] == approx([0.25, 1 / 7, 0.125, 1 / 7])
    stats = SummaryTables(summarise({"run": [run]})["tables"], run.partitions)
    decoder_target = figures.layer_figure(stats, "attention").subfigs[1].axes[0]
    assert decoder_target.collections[0].get_array().ravel().tolist() == approx(
        [1, 0.6, 0.8, 0, 0.2, 0.1]
    )


def test_the_gallery_follows_the_chosen_layers_and_the_end_token(tmp_path):
    layers = [[[1, 0, 0]], [[0, 0, 1]]]
    both = save_run(tmp_path / "a", [described(0, [Said("dog", layers), Said("", layers)])])
    last = save_run(tmp_path / "b", [described(0, [Said("dog", [0, 0, 1])])])

    def words(run):
        (account,) = read_gallery(name_runs({"run": [run]}), GalleryChoice()).objects[1]
        shown = account.sentences["attention"][0]["words"]
        return [(word["text"], word["shares"].tolist(), word["heat"]) for word in shown]

    assert words(replace(both, view=ReportView(layers=(1,), end_token=False))) == words(last)
    assert words(both)[0][2] != words(last)[0][2]


def test_only_a_repeated_label_makes_seeds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a/run", "b/run", "lr=0.1", "c", "d"):
        Path(name).mkdir(parents=True)
    assert labelled_folders(["a/run", "b/run", "lr=0.1", "X=c", "X=d"]) == {
        str(Path("a/run")): [Path("a/run")],
        str(Path("b/run")): [Path("b/run")],
        "lr=0.1": [Path("lr=0.1")],
        "X": [Path("c"), Path("d")],
    }
    with pytest.raises(InputError, match="given twice"):
        labelled_folders(["X=c", "X=a/../c"])


def test_no_output_replaces_an_analysis_or_unasked_a_report(tmp_path, joined):
    run = save_run(tmp_path / "runs" / "a", [described(0)]).folder
    for output, cause in ((run, "holds an analysis"), (run.parent, "holds other things")):
        with pytest.raises(InputError, match=cause):
            join_runs(labelled_folders([str(run)]), output, overwrite=True)
    with pytest.raises(InputError, match="--overwrite"):
        join_runs(labelled_folders([str(run)]), joined)


def test_what_is_not_a_whole_analysis_of_this_version_is_refused(tmp_path, joined):
    run = save_run(tmp_path / "run", [described(0)]).folder

    def refused(folder, cause, **options):
        with pytest.raises(InputError, match=cause):
            join_runs(labelled_folders([str(folder)]), tmp_path / "out", **options)
        assert list(tmp_path.iterdir()) == [run]

    refused(tmp_path / "typo", "no summary.json")
    refused(joined, "is a joined report")
    refused(run, "has layers 0 to 0", layers=(1,))
    (run / "words.parquet").write_bytes((run / "words.parquet").read_bytes()[:200])
    refused(run, "words.parquet is missing or damaged")
    newer = FORMAT_VERSION + 1
    (run / "summary.json").write_text(json.dumps({"format_version": newer}), encoding="utf-8")
    refused(run, f"format version {newer}.*Upgrade")
    (run / "summary.json").write_text("{", encoding="utf-8")
    refused(run, "damaged")
