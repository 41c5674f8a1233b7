import json
import random
import shutil

import pytest
from typer.testing import CliRunner

from dataset_scripts.spec import DataSpec
from modeling_reg.cli.app import build_app
from modeling_reg.core.errors import InputError
from modeling_reg.jobs.options import ScoreOptions
from modeling_reg.jobs.score import score_file
from modeling_reg.metrics import matching
from modeling_reg.metrics.cider import cider
from modeling_reg.metrics.diversity import diversity

METRICS = ("bleu1", "bleu2", "cider", "meteor", "rouge_l")
WORDS = ["left", "right", "red", "big", "dog", "man", "cup", "bike"]


def dataset(seed):
    """As in RefCOCO and RefCOCO+: the same images and splits, and ids that drift apart."""
    draw, rows = random.Random(seed), []
    splits = random.Random(0).choices(["train", "val", "testA", "testB"], [7, 1, 1, 1], k=200)
    for image, split in enumerate(splits):
        for number in range(draw.choice([2, 3])):
            sentences = [" ".join(draw.sample(WORDS, 3)) for _ in range(3)]
            ids = {"ref_id": len(rows), "ann_id": 10 * image + number, "image_id": 1000 + image}
            place = {"image": f"{image}.jpg", "bbox": [image, 50 * number, 40, 30]}
            rows.append({**ids, **place, "sentences": sentences, "split": split})
    return rows


REFCOCO, PLUS = dataset(1), dataset(2)[7:]
for position, referent in enumerate(PLUS):
    referent["ref_id"] = position


def of(rows, *splits):
    return [row for row in rows if row["split"] in splits]


def guesses(rows, *columns, text=None):
    return [
        {
            **{column: row[column] for column in columns or ["ref_id"]},
            "expression": row["sentences"][-1][4:] if text is None else text,
        }
        for row in rows
    ]


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def refcoco(tmp_path_factory):
    return write(tmp_path_factory.mktemp("data") / "refcoco.jsonl", REFCOCO)


@pytest.fixture
def run(tmp_path, refcoco):
    def run(rows, *splits, data=None, file="out.jsonl", baseline=None, limit=None, **options):
        source = write(tmp_path / "boxes.jsonl", data) if data else refcoco
        return score_file(
            write(tmp_path / file, rows),
            ScoreOptions(
                DataSpec(str(source), splits=splits, limit=limit),
                baseline=baseline and write(tmp_path / "baseline.jsonl", baseline),
                meteor=False,
                **options,
            ),
        )

    return run


def cider_of(rows, text=None, first=None):
    expressions = [row["expression"] for row in guesses(rows, text=text)]
    return cider(expressions, [row["sentences"][:first] for row in rows])


def test_test_splits_are_scored_apart_and_pooled_whatever_else_the_file_covers(run):
    result = run(guesses(REFCOCO)[::-1])
    a, b = of(REFCOCO, "testA"), of(REFCOCO, "testB")
    assert set(result["splits"]) == {"testA", "testB"}
    assert result["splits"]["testA"]["cider"] == pytest.approx(cider_of(a))
    assert result["cider"] == pytest.approx(
        (len(a) * cider_of(a) + len(b) * cider_of(b)) / len(a + b)
    )
    assert f"referents:{len(a + b)}/{len(a + b)}|" in result["signature"]
    low, high = result["intervals"]["cider"]
    assert low < result["cider"] < high
    assert result["notes"] == []


def test_a_split_that_is_not_covered_is_left_out_unless_it_was_asked_for(run):
    rows = guesses(of(REFCOCO, "testA"))
    result = run(rows)
    assert result["cider"] == pytest.approx(cider_of(of(REFCOCO, "testA")))
    assert result["notes"] == [
        "testB: the predictions cover none of this split, so it is left out."
    ]
    with pytest.raises(InputError, match="covers no referent of refcoco testB"):
        run(rows, "testA", "testB")
    with pytest.raises(InputError, match=r"no prediction for refcoco val. Its ids fall in testA"):
        run(rows, "val")


@pytest.mark.parametrize("limit", [None, 6])
def test_original_takes_n_from_the_whole_split_when_a_part_is_scored(run, limit):
    data = of(REFCOCO, "testA")
    data[-1] = {**data[-1], "sentences": ["one", "two"]}
    result = run(guesses(data if limit else data[:6]), data=data, protocol="original", limit=limit)
    assert f"referents:6/{len(data)}|references:first-2|" in result["signature"]
    assert result["cider"] == pytest.approx(cider_of(data[:6], first=2))
    assert f"only 6 of {len(data)} referents" in result["notes"][0]


def test_referents_without_sentences_are_left_out_and_that_is_said(run, caplog):
    full = of(REFCOCO, "testA")
    data = [{**full[0], "sentences": []}, *full[1:]]
    result = run(guesses(full), data=data, protocol="original")
    assert result["cider"] == pytest.approx(cider_of(full[1:]))
    assert f"without sentences are left out (1 of {len(full)})" in caplog.text
    with pytest.raises(InputError, match="has sentences to score against"):
        run(guesses(full), data=[{**row, "sentences": []} for row in full])


@pytest.mark.parametrize("split", ["testA", "val", "train"])
def test_bare_ids_of_the_sister_dataset_are_refused(run, split):
    with pytest.raises(InputError, match=r"another dataset than refcoco: its ids fall in train"):
        run(guesses(of(PLUS, "val", "testA", "testB")), split)


def test_foreign_ids_are_refused_by_data_that_has_no_train_split(run):
    with pytest.raises(InputError, match="its ids fall in no split"):
        run(guesses(of(PLUS, "val", "testA", "testB")), data=of(REFCOCO, "testA"))


def test_every_id_of_the_sister_dataset_is_refused(run, monkeypatch):
    monkeypatch.setattr(matching, "BENCHMARK_SIZES", {"refcoco+": len(PLUS)})
    with pytest.raises(InputError, match=r"exactly the \d+ ids of refcoco\+"):
        run(guesses(PLUS))


@pytest.mark.parametrize("column", ["ann_id", "image_id", "bbox"])
def test_any_column_that_names_another_object_refuses_the_file(run, column):
    assert run(guesses(REFCOCO, "ref_id", column))["notes"] == []
    with pytest.raises(InputError, match=rf"line \d+ gives ref_id \d+ the {column}"):
        run(guesses(PLUS, "ref_id", column))


def test_boxes_may_be_corners_and_rounded(run):
    rows = guesses(REFCOCO, "ref_id", "bbox")
    for row in rows:
        x, y, w, h = row["bbox"]
        row["bbox"] = [x + 0.5, y, x + w, y + h]
    assert run(rows)["cider"] == run(guesses(REFCOCO))["cider"]


@pytest.mark.parametrize(
    ("name", "columns", "accepted"),
    [
        ("RefCOCO_unc", ["ref_id"], True),
        ("refcoco+", ["ref_id"], False),
        ("RefCOCOplus", ["ref_id", "ann_id"], False),
        ("birds", ["ref_id"], False),
        ("renamed table", ["ref_id", "bbox"], True),
    ],
)
def test_the_dataset_column_is_heeded(run, name, columns, accepted):
    rows = [{**row, "dataset": name} for row in guesses(REFCOCO, *columns)]
    if accepted:
        assert run(rows, "val")["cider"] == pytest.approx(cider_of(of(REFCOCO, "val")))
    else:
        with pytest.raises(InputError, match="line 1 names the dataset"):
            run(rows)


def test_a_file_name_that_says_otherwise_is_refused_unless_the_rows_vouch(run):
    with pytest.raises(InputError, match=r"its name says refcoco\+"):
        run(guesses(REFCOCO), file="mine_refcoco+.jsonl")
    vouched = run(guesses(REFCOCO, "ref_id", "ann_id"), file="mine_refcoco+.jsonl")
    assert vouched["cider"] == run(guesses(REFCOCO))["cider"]


@pytest.mark.parametrize(
    "part",
    [
        [row for row in REFCOCO if row["image_id"] % 3 == 0],
        of(REFCOCO, "val", "testA", "testB")[::4],
        of(REFCOCO, "train") + of(REFCOCO, "testA")[:3],
    ],
    ids=["some images of every split", "a sample of the held-out", "all train and a few"],
)
def test_honest_parts_with_bare_ids_are_scored(run, part):
    assert run(guesses(part), "testA")["cider"] == pytest.approx(cider_of(of(part, "testA")))


def test_ann_id_alone_finds_the_referents(run):
    assert run(guesses(REFCOCO, "ann_id"))["cider"] == run(guesses(REFCOCO))["cider"]


def test_data_without_ref_ids_is_matched_by_ann_id_or_by_its_own_numbers(run):
    full = of(REFCOCO, "testA")
    data = [{key: value for key, value in row.items() if key != "ref_id"} for row in full]
    result = run(guesses(full, "ref_id", "ann_id"), data=data)
    assert result["cider"] == pytest.approx(cider_of(full))
    counted = [row | {"ref_id": number} for number, row in enumerate(guesses(full))]
    assert run(counted, data=data)["cider"] == result["cider"]
    with pytest.raises(InputError, match="counts otherwise"):
        run([row | {"ref_id": row["ref_id"] + 1} for row in counted], data=data)


def test_splits_that_are_numbered_apart_need_the_split_in_each_row(run):
    data = [
        {**row, "ref_id": number}
        for split in ("testA", "testB")
        for number, row in enumerate(of(REFCOCO, split))
    ]
    result = run(guesses(data, "ref_id", "split"), data=data)
    assert result["cider"] == pytest.approx(run(guesses(REFCOCO))["cider"])
    with pytest.raises(InputError, match="several referents of boxes have the ref_id 0"):
        run(guesses(of(data, "testA")), data=data)


def test_the_baseline_is_compared_on_the_referents_that_both_cover(run):
    full = of(REFCOCO, "testA")
    both = full[5:]
    result = run(guesses(full), "testA", baseline=guesses(both, text="red dog"))
    ours, theirs = cider_of(both), cider_of(both, text="red dog")
    compared = result["baseline"]
    assert result["cider"] == pytest.approx(cider_of(full))
    assert (compared["referents"], compared["cider"]) == (len(both), pytest.approx(theirs))
    assert compared["difference"]["cider"]["value"] == pytest.approx(ours - theirs)
    ratio = compared["cider_ratio"]
    assert 1 < ratio["low"] < ratio["value"] == pytest.approx(ours / theirs)
    assert ratio["value"] < ratio["high"]


def test_the_comparison_is_paired(run):
    compared = run(guesses(REFCOCO), baseline=guesses(REFCOCO))["baseline"]
    assert compared["difference"]["bleu1"] == {"value": 0, "low": 0, "high": 0}
    assert compared["cider_ratio"] == {"value": 1, "low": 1, "high": 1}


def test_a_baseline_that_scores_zero_gives_no_ratio_and_a_foreign_one_is_refused(run):
    result = run(guesses(REFCOCO), baseline=guesses(REFCOCO, text=""))
    assert result["baseline"]["cider_ratio"]["value"] is None
    with pytest.raises(InputError, match=r"baseline\.jsonl seems to be for another dataset"):
        run(guesses(REFCOCO), baseline=guesses(PLUS, "ref_id", "ann_id"))


def test_diversity_counts_neighbours_within_an_image():
    texts = ["Left dog.", "left dog", "a cat", "left dog", "the big cat"]
    assert diversity(texts, [1, 1, 1, 2, 1]) == {
        "vocabulary_size": 6,
        "mean_length": 2.2,
        "same_as_neighbour": 50,
    }
    assert diversity(texts[:2], [1, 2])["same_as_neighbour"] is None


def refexp_score(*arguments):
    result = CliRunner().invoke(
        build_app("score"), list(map(str, arguments)), catch_exceptions=False
    )
    assert result.exit_code == 0
    return result.stdout


def test_the_command_prints_json_or_a_table_without_java(tmp_path, refcoco, monkeypatch, caplog):
    monkeypatch.setenv("PATH", str(tmp_path))
    path = write(tmp_path / "out.jsonl", guesses(REFCOCO))
    result = json.loads(refexp_score(path, "--data", refcoco, "--json"))
    assert [name for name in METRICS if result[name] is None] == ["meteor"]
    assert caplog.text.count("METEOR is unavailable") == 1
    table = refexp_score(path, "--data", refcoco, "--baseline", path)
    for shown in (
        f"{result['cider']:.1f} [",
        "unavailable",
        "1.00 [1.00, 1.00]",
        result["signature"],
    ):
        assert shown in table


def test_a_log_of_lmms_eval_scores_as_its_plain_predictions(shared):
    log, plain = (
        json.loads(
            refexp_score(path, "--data", shared / "inputs/hub/lmms", "--json", "--no-meteor")
        )
        for path in sorted(shared.glob("inputs/predictions/lmms_eval_*.jsonl"))
    )
    assert (log["bleu1"], log["cider"]) == (pytest.approx(80.0, abs=0.05), plain["cider"])


def score_shared(shared, predictions, name, *options):
    data = shared / f"data/annotations/{name}.jsonl.gz"
    return json.loads(refexp_score(shared / predictions, "--data", data, "--json", *options))


@pytest.mark.processes
@pytest.mark.skipif(not shutil.which("java"), reason="METEOR needs Java")
def test_refers_sample_gets_its_published_scores(shared):
    result = score_shared(shared, "data/predictions/refer_sample_refcoco_testA.json", "refcoco")
    published = [48.0, 29.3, 66.9, 17.2, 41.4]
    assert [result[name] for name in METRICS] == pytest.approx(published, abs=0.1)


@pytest.mark.parametrize(
    ("name", "protocol", "test_a", "test_b"),
    [
        ("refcoco", "default", [63.2, 42.9, 110.9], [66.6, 45.0, 157.5]),
        ("refcoco+", "default", [53.4, 36.4, 97.6], [44.3, 26.7, 96.3]),
        ("refcoco", "original", [53.0, 34.2, 109.8], [59.1, 36.8, 153.0]),
        ("refcoco+", "original", [24.3, 14.6, 98.0], [23.7, 12.3, 92.5]),
    ],
)
def test_unirefs_outputs_get_their_known_scores(shared, name, protocol, test_a, test_b):
    options = "--protocol", protocol, "--no-meteor"
    result = score_shared(shared, f"data/predictions/uniref_{name}.json", name, *options)
    found = [result["splits"][split][key] for split in ("testA", "testB") for key in METRICS[:3]]
    assert found == pytest.approx(test_a + test_b, abs=0.1)


def test_unirefs_outputs_fit_a_subset_of_their_own_dataset_only(shared):
    outputs, source = shared / "data/predictions/uniref_refcoco.json", shared / "data/refcoco-mini"
    assert (
        score_file(outputs, ScoreOptions(DataSpec(str(source), "refcoco"), meteor=False))[
            "referents"
        ]
        == 164
    )
    with pytest.raises(InputError, match="another dataset"):
        score_file(outputs, ScoreOptions(DataSpec(str(source), "refcoco+"), meteor=False))


@pytest.mark.skipif(not shutil.which("java"), reason="METEOR needs Java")
def test_awkward_and_single_predictions(shared, caplog):
    result = score_shared(shared, "inputs/predictions/awkward.jsonl", "refcoco", "--split", "testA")
    assert [name for name in METRICS if result[name] == 0] == ["bleu2"]  # no bigram matches
    assert None not in [result[name] for name in METRICS]
    assert "5 of 1,975 referents" in caplog.text
    assert score_shared(shared, "inputs/predictions/one.jsonl", "refcoco")["cider"] is None
