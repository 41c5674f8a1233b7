"""`analyze` over items with a question or partitions of their own, against the pipeline."""

import csv
import json
import re
from collections import defaultdict

import numpy as np
import pytest
from PIL import Image
from pytest import approx

from dataset_scripts import load_referents
from dataset_scripts.builtin.scenes import scene_referents
from modeling_reg import InputError, analyze, load_analysis, load_pipeline
from modeling_reg.inference.describer import Describer
from modeling_reg.report import style
from modeling_reg.report.gallery import GalleryChoice
from modeling_reg.report.join import join_runs
from tests.speakers.vlm import tiny

QUICK = {"meteor": False, "max_new_tokens": 3}
ODD = r"=$\frac{a$ <b>&_.x"  # a formula, broken mathtext, markup and LaTeX's signs
LEFT, RIGHT = [0, 0, 48, 48], [48, 48, 48, 48]
ASKED = [
    ("Is the <i>square</i> red?", {ODD: LEFT, "target": RIGHT, "context": {"text": "red"}}),
    ("What is left?", {ODD: RIGHT, "verb": {"text": "is"}}),
    ("What is left?", {ODD: LEFT, "verb": {"text": "is"}, "verb_low": RIGHT}),
]
OF_THE_PAPER = "Δ|Schüz|Table \\d|Figure \\d|The evidence|Within the context"


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("items")
    for index, row in enumerate(list(scene_referents("test"))[::4][:7]):
        (folder / f"{index}.png").write_bytes(row["image"]["bytes"])
    return [str(folder / f"{index}.png") for index in range(7)]


def table_of(rows, path):
    path.write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def items(pictures):
    rows = [
        {"image": path, "question": question, "partitions": partitions}
        for path, (question, partitions) in zip(pictures, ASKED * 2, strict=False)
    ]
    return [*rows, {"images": pictures[5:], "question": "Which is red?"}]


@pytest.fixture(scope="module")
def asked(items, tmp_path_factory):
    folder = tmp_path_factory.mktemp("asked")
    options = {"hide": "verb", "by": ["question", "box-size"], "gallery": "0,6"} | QUICK
    table = table_of([row | {"ref_id": n} for n, row in enumerate(items)], folder / "asked.jsonl")
    return analyze(table, model=tiny.folder("llava"), output=folder / "out", **options)


@pytest.fixture(scope="module")
def pipe():
    return load_pipeline(tiny.folder("llava"))


@pytest.fixture(scope="module")
def results(pipe, items):
    return pipe(items, max_new_tokens=3)


def counted_words(results):
    return [
        (n, r, word) for n, r in enumerate(results) for word in r["words"] if word["is_counted"]
    ]


def check_means(analysis, results):
    """Each partition's means, chance and counts, from plain lists of the words that have it."""
    values = defaultdict(list)
    for number, result, word in counted_words(results):
        total = sum(map(abs, word["signed"].values()))
        players = [name for name, tokens in result["visible"].items() if tokens]
        for name, signed in word["signed"].items():
            chance = result["chance"]["shares"][name], (name in players) / len(players)
            values["attention", "share", name].append((number, word["shares"][name], chance[0]))
            values["shapley", "share", name].append((number, abs(signed) / total, chance[1]))
            values["shapley", "signed", name].append((number, signed, np.nan))
            if word["errors"]:
                values["shapley", "error", name].append((number, word["errors"][name], np.nan))
    rows = analysis.shares.query("split == 'pooled' and group == 'decoder'")
    records = {(row.method, row.measure): row for row in rows.itertuples()}
    assert {*rows["partition"].dropna()} == {name for *_, name in values}
    for (method, measure, name), samples in values.items():
        record, (numbers, value, chance) = records[method, f"{measure}_{name}"], np.array(samples).T
        assert (record.value, record.chance) == approx(
            (value.mean(), chance.mean()), abs=1e-4, nan_ok=True
        )
        assert (record.samples, record.referents) == (len(numbers), len(set(numbers)))
    return values


def test_a_mean_is_over_the_items_that_have_the_partition(asked, results):
    assert asked.referents["expression"].tolist() == [result["expression"] for result in results]
    check_means(asked, results)
    assert asked.referents["chance_verb"].isna().tolist() == [True, False, False] * 2 + [True]
    assert asked.words.query("referent == 0")["share_verb"].isna().all()
    lows = asked.shares.query("group == 'decoder' and method == 'shapley'").groupby("partition")
    assert lows["low"].count()[ODD] and not lows["low"].count()["verb"]  # six pictures, and four


def test_interactions_are_kept_and_averaged_where_items_share_the_pair(asked, results):
    values = [
        pair["value"]
        for *_, word in counted_words(results)
        for pair in word["interactions"]
        if {*pair["partitions"]} == {ODD, "verb"} and len(word["signed"]) == 3
    ]
    saved = asked.word_interactions.query("first == @ODD and second == 'verb'")
    saved = saved.merge(
        asked.words.query("method == 'shapley' and is_counted")[["referent", "position"]]
    )
    assert values and saved.query("referent in (1, 4)")["value"].tolist() == approx(
        values, abs=1e-4
    )
    means = asked.interactions.query("measure == 'interaction'").set_index(["first", "second"])
    assert means.loc[(ODD, "verb"), ["value", "referents"]].tolist() == approx(
        [saved["value"].mean(), 4]
    )
    assert "image 0" in {*asked.word_interactions["first"]} - {*means.reset_index()["first"]}


def test_a_condition_is_paired_on_the_items_that_have_its_partition(asked, pipe, items, results):
    having = [1, 2, 4, 5]
    hidden = pipe([items[n] for n in having], hide=["verb"], max_new_tokens=3)
    change = np.mean(
        [r["log_prob"] - results[n]["log_prob"] for n, r in zip(having, hidden, strict=True)]
    )
    assert asked.under("hide verb")["referent"].tolist() == having
    (record,) = asked.interventions.query("kind == 'change' and measure == 'log_prob'").itertuples()
    assert (record.value, record.samples) == approx((change, 4), abs=1e-4)


def test_parts_and_agreement_are_of_each_items_own_partitions(asked, results):
    rows = asked.by("question").query("part == 'What is left?' and method == 'attention'")
    shares = [
        w["shares"][ODD] for _, r, w in counted_words(results) if r["question"] == "What is left?"
    ]
    assert rows.set_index("measure")["value"][f"share_{ODD}"] == approx(np.mean(shares), abs=1e-5)
    assert "target" not in {*rows["partition"]}
    same = [
        max(word["shares"], key=word["shares"].get)
        == max(word["signed"], key=lambda name: abs(word["signed"][name]))
        for *_, word in counted_words(results)
    ]
    assert asked.agreement.query("measure == 'same_top'")["value"].item() == approx(np.mean(same))


def test_partitions_called_target_and_context_are_not_the_papers(asked):
    assert asked.findings.empty and asked.quality.empty and asked.words["delta"].isna().all()
    assert {*asked.words["role"]} == {"other"}
    assert not re.search(OF_THE_PAPER, (asked.folder / "report.html").read_text("utf-8"))
    run = asked.summary["run"]
    assert (run["absences"], run["item_prompts"][0]) == ({"hide": 7}, "{image}{question}")
    assert run["other_order"] is None and "partition" in asked._repr_html_()


def test_names_and_questions_stay_text(asked, tmp_path, monkeypatch):
    with (asked.folder / "tables/partitions_shapley.csv").open(encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert len(set(header)) == len(header)
    assert {f"'{ODD}", "verb", "verb_low"} <= {row[header.index("partition")] for row in rows}
    latex = (asked.folder / "tables/partitions_shapley.tex").read_text("utf-8")
    assert r"=\$\textbackslash{}frac\{a\$ \textless{}b\textgreater{}\&\_.x" in latex

    def save(figure, path):  # mathtext would fail on drawing
        is_drawn = path.name == "partitions_shapley.png"
        style.save_figure(figure if is_drawn else type(figure)((1, 1)), path, dpi=30)

    monkeypatch.setattr("modeling_reg.report.write.save_figure", save)
    join_runs({"run": [asked.folder]}, tmp_path / "again", gallery=GalleryChoice(["3"]))
    page = (tmp_path / "again/report.html").read_text("utf-8")
    assert "Is the &lt;i&gt;square&lt;/i&gt; red?" in page and "<b>&_" not in page
    assert page.count('class="regions ') and "ref_id 3 in" in page


def test_the_page_shows_each_picture_and_sorts_by_a_partition(asked, results, visit):
    page = visit((asked.folder / "report.html").as_uri())
    article = page.locator("article", has_text="Which is red?")
    assert article.locator(".about .photo").count() == 2
    value = results[6]["words"][0]["signed"]["image 1"]
    shown = article.locator(".value", has_text="image 1").first.inner_text()
    assert f"{value:+.2f}".replace("-", "−") in shown
    page.locator("#referents th a", has_text="<b>&_").click()
    column = page.locator("#referents td[data-label*='<b>']").all_inner_texts()
    shares = [int(text.rstrip("%")) for text in column[:-1]]
    assert shares == sorted(shares, reverse=True) and column[-1] == ""


def test_the_papers_model_gives_sampled_values_of_many_partitions(untrained_folder, tmp_path):
    options = {"split": "val", "limit": 3, "no_images": True, "coalitions": 100} | QUICK
    analysis = analyze(
        "scenes",
        model=untrained_folder,
        output=tmp_path / "a",
        partitions=["objects", "grid:5x5"],
        **options,
    )
    rows = [
        row | {"partitions": ["objects", "grid:5x5"]}
        for row in load_referents("scenes", split="val").select(range(3))
    ]
    results = load_pipeline(untrained_folder)(rows, max_new_tokens=3, coalitions=100)
    names = {name for _, measure, name in check_means(analysis, results) if measure == "error"}
    assert analysis.referents["shapley_coalitions"].tolist() == [r["coalitions"] for r in results]
    assert analysis.findings.empty and analysis.context_objects.empty and not analysis.quality.empty
    assert {*analysis.interactions.get("estimate", ["sampled"])} == {"sampled"}
    tables = analysis.folder / "tables"
    assert len((tables / "partitions_shapley.csv").read_text("utf-8").splitlines()) == 1 + len(
        names
    )
    assert (tables / "partitions_shapley.tex").read_text("utf-8").count("chance") == 20 < len(names)
    assert analysis.heads["partition"].nunique() == 6


def test_a_mask_as_target_has_the_papers_findings(untrained_folder, pictures, asked, tmp_path):
    mask = np.zeros((96, 96), bool)
    mask[10:50, 20:70] = np.tri(40, 50)
    Image.fromarray(mask).save(tmp_path / "mask.png")
    rows = [
        {"image": path, "partitions": {"target": str(tmp_path / "mask.png")}}
        for path in pictures[:2]
    ]
    table = table_of(rows, tmp_path / "masks.jsonl")
    analysis = analyze(table, model=untrained_folder, output=tmp_path / "out", **QUICK)
    results = load_pipeline(untrained_folder)(rows, max_new_tokens=3)
    finding = analysis.findings.query(
        "finding == 'target_bias' and method == 'attention' and side == 'decoder'"
    )
    assert finding["value"].item() == approx(
        np.mean([w["delta"] for *_, w in counted_words(results)]), abs=1e-5
    )
    with pytest.raises(InputError, match="shares are of different things"):
        join_runs({"masks": [analysis.folder], "asked": [asked.folder]}, tmp_path / "both")


def test_a_mask_in_an_option_is_found_again_and_names_no_folder(untrained_folder, tmp_path):
    Image.fromarray(np.tri(96, dtype=bool)).save(mask := tmp_path / "mask.png")
    options = {"split": "val", "limit": 2, "no_images": True, "method": "attention"} | QUICK
    output = tmp_path / "out"
    analysis = analyze(
        "scenes", model=untrained_folder, output=output, partition=f"low={mask}", **options
    )
    assert analysis.summary["run"]["source"]["partitions"] == ["low=../mask.png"]
    choice = GalleryChoice([str(analysis.referents["ref_id"][1])])
    join_runs({"run": [output]}, tmp_path / "drawn", gallery=choice)
    assert "photograph with its partitions" in (tmp_path / "drawn/report.html").read_text("utf-8")
    Image.fromarray(~np.tri(96, dtype=bool)).save(mask)
    with pytest.raises(InputError, match="is not the object that"):
        join_runs({"run": [output]}, tmp_path / "changed", gallery=choice)


def test_a_mixed_run_says_so_and_has_each_kind_alone(untrained_folder, pictures, tmp_path):
    def run(name, partitions):
        rows = [{"image": path, "bbox": [5, 5, 40, 40]} for path in pictures[:3]]
        rows[2]["partitions"] = partitions
        table = table_of(rows, tmp_path / f"{name}.jsonl")
        options = {"method": "attention", "no_images": True, "box_format": "xywh"} | QUICK
        return analyze(table, model=untrained_folder, output=tmp_path / name, **options)

    first, second = run("a", {"target": RIGHT, "dog": LEFT}), run("b", {"dog": RIGHT})
    assert first.findings.empty and "several kinds (box: 2, partitions: 1)" in str(first.warnings)
    parts = first.tables["by"].query(
        "table == 'shares' and group == 'decoder' and measure == 'share_target'"
    )
    assert dict(zip(parts["part"], parts["referents"], strict=True)) == {"box": 2, "partitions": 1}
    join_runs({"a": [first.folder], "b": [second.folder]}, tmp_path / "unlike")
    unlike = load_analysis(tmp_path / "unlike")
    assert unlike.differences.empty and "into different partitions" in str(unlike.warnings)


@pytest.mark.parametrize(
    ("last", "options", "message"),
    [
        ({}, {"hide": "verbs"}, "no partition 'verbs'. Choose from: .*verb"),
        ({}, {"noise": "verb=0.5"}, "--noise verb=0.5: give .*target"),
        ({}, {"hide": "verb,context"}, "No item has verb and context together"),
        ({}, {"listener": "exact"}, "Leave out --listener"),
        ({}, {"prompt": "{image}Say."}, "no place for the question"),
        ({"question": "Why?", "partitions": {"a": {"text": "How"}}}, {}, "not in the question"),
    ],
)
def test_a_mistake_is_refused_before_any_item_is_run(
    items, tmp_path, monkeypatch, last, options, message
):
    monkeypatch.setattr(Describer, "run", lambda *_: pytest.fail("The model ran."))
    table = table_of([*items, items[0] | last], tmp_path / "items.jsonl")
    with pytest.raises(InputError, match=message):
        analyze(table, model=tiny.folder("llava"), output=tmp_path / "out", **options)
    assert [*tmp_path.iterdir()] == [table]


@pytest.mark.parametrize("change", [{"absence": "repaint"}, {"coalitions": 100}, {"mask": 20}])
def test_work_is_not_resumed_under_other_absence_or_masks(
    untrained_folder, pictures, tmp_path, monkeypatch, change
):
    def run(mask=10, **options):
        Image.fromarray(np.tri(96, k=mask, dtype=bool)).save(tmp_path / "mask.png")
        analyze(
            table,
            model=untrained_folder,
            output=tmp_path / "out",
            method="attention",
            **QUICK,
            **options,
        )

    def stop(*_):
        raise KeyboardInterrupt

    row = {"image": pictures[0], "partitions": {"target": str(tmp_path / "mask.png")}}
    table = table_of([row], tmp_path / "items.jsonl")
    monkeypatch.setattr("modeling_reg.jobs.analyze.save_tables", stop)
    with pytest.raises(KeyboardInterrupt):
        run()
    with pytest.raises(InputError, match="unfinished work with other settings"):
        run(**change)
