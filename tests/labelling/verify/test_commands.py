"""From photographs to a trainer's file, with a speaker whose candidates are known."""

import json
from pathlib import Path

import pytest
import torch

from dataset_scripts import load_referents
from modeling_reg.labelling.detect.detector import Detector
from modeling_reg.labelling.options import DetectOptions
from modeling_reg.labelling.verify.verifier import Candidate
from tests.labelling.verify.doubles import ColourListener, painted, save_detector
from tests.speakers.watched import watched

LEFT, RIGHT, MIDDLE = ([x, 30, 40, 40] for x in (10, 150, 80))  # as the detector finds them
SAID = ["red dog", "blue dog", "left dog", "right dog", "dog"]


def lines(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    return save_detector(tmp_path_factory.mktemp("detector"))


@pytest.fixture
def generate(refexp, untrained_folder, tmp_path, monkeypatch):
    def candidates(_, seen, *__):
        return [[Candidate(text, -rank) for rank, text in enumerate(SAID)]] * len(seen)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("REFEXP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("modeling_reg.labelling.verify.labeller.candidates_of", candidates)
    monkeypatch.setattr(
        "modeling_reg.jobs.generate.open_embedding_listener", lambda *_: ColourListener()
    )
    Path("photos/more").mkdir(parents=True)
    painted([(LEFT, "red"), (RIGHT, "blue")]).save("photos/a.png")
    painted([(LEFT, "green"), (RIGHT, "green")]).save("photos/more/b.png")
    return lambda *options: refexp("generate", "--model", untrained_folder, *options)


@pytest.fixture
def detected(detector):
    return "--data", "photos", "--detect", "--detector", detector


def table(*rows):
    text = "".join(f"photos/{name},{','.join(map(str, box))},{kind}\n" for name, box, kind in rows)
    Path("boxes.csv").write_text(f"image,x,y,w,h,category\n{text}", encoding="utf-8")
    return "--data", "boxes.csv"


def test_a_folder_becomes_odvg(generate, detected):
    done = generate(
        *detected, "--verify", "--use-category", "--format", "odvg", "--output", "t.jsonl"
    )
    assert done.status == 0, done.said
    found = [(row["sentences"], row["bbox"]) for row in load_referents("t.jsonl")]
    texts = ["red dog", "blue dog", "cat", "left dog", "right dog", "cat"]
    assert [sentences for sentences, _ in found] == [[text] for text in texts]
    for (_, box), wanted in zip(found, [LEFT, RIGHT, MIDDLE] * 2, strict=True):
        assert box == pytest.approx(wanted, abs=0.2)
    assert "6 of 6 (100%)" in done.said
    assert "refexp review t.jsonl.rows.jsonl --format odvg --output t.jsonl" in done.said
    before = Path("t.jsonl").read_bytes()
    assert "--overwrite" in generate(*detected, "--format", "odvg", "--output", "t.jsonl").said
    assert Path("t.jsonl").read_bytes() == before


@pytest.mark.parametrize(
    ("options", "categories"),
    [(["--detect-class", "Cat"], ["cat"] * 2), (["--detect-threshold", 0.9], ["dog"] * 4)],
)
def test_classes_and_threshold_choose_the_boxes(generate, detected, options, categories):
    generate(*detected, *options, "--output", "out.jsonl", "--max-new-tokens", 2)
    assert [row["category"] for row in lines("out.jsonl")] == categories
    scores = {"dog": 1, "cat": 0.87}  # e³ / (e³ + 3)
    for row in lines("out.jsonl"):
        assert row["detector_score"] == pytest.approx(scores[row["category"]], abs=0.005)


def test_an_interrupted_job_repeats_nothing(generate, detected, monkeypatch, inject):
    options = *detected, "--verify", "--batch-size", 1, "--format", "odvg", "--output"
    steps, find = [], Detector.find

    def step(name):
        steps.append(name)
        if len(steps) in (2, 6):
            raise KeyboardInterrupt

    monkeypatch.setattr(Detector, "find", lambda *given: step("find") or find(*given))
    inject(watched(lambda referents, _: step(referents[0]["ref_id"])))
    for _ in range(2):
        assert generate(*options, "t.jsonl").status != 0
        assert not Path("t.jsonl").exists()
    assert "per_box was 1, and is now 2" in generate(*options, "t.jsonl", "--per-box", 2).said
    assert generate(*options, "t.jsonl").status == 0
    assert steps == ["find"] * 3 + [0, 1, 2, 2, 3, 4, 5]
    generate(*options, "calm.jsonl")
    assert lines("t.jsonl") == lines("calm.jsonl")


def test_a_tables_rows_are_each_others_rivals_and_every_box_is_accounted_for(generate):
    data = table(
        *[("more/b.png", box, "dog") for box in (LEFT, RIGHT, MIDDLE)], ("a.png", LEFT, "dog")
    )
    said = generate(*data, "--verify", "--per-box", 3, "--output", "out.jsonl").said
    assert [(r["expression"], r["expressions"], r["reason"]) for r in lines("out.jsonl")] == [
        ("left dog", ["left dog"], None),
        ("right dog", ["right dog"], None),
        (None, [], "ambiguous"),
        ("red dog", ["red dog", "dog"], None),
    ]
    assert "3 of 4 (75%)" in said
    assert "1 ambiguous: " in said
    assert "for 1 boxes the data lists no other object" in said


def test_detections_are_rivals_of_given_boxes(generate, detector):
    data = table(("more/b.png", LEFT, "puppy"))
    options = *data, "--verify", "--use-category", "--overwrite", "--output", "out.jsonl"
    generate(*options)
    assert lines("out.jsonl")[0]["expression"] == "puppy"
    generate(*options, "--detect", "--detector", detector)
    assert lines("out.jsonl")[0]["expression"] == "left puppy"


def test_no_two_boxes_keep_the_same_words(generate):
    """The classes differ, so each is alone of its kind; but the speaker calls both a dog."""
    data = table(("a.png", LEFT, "gizmo"), ("a.png", MIDDLE, "widget"), ("a.png", RIGHT, "thing"))
    generate(*data, "--verify", "--per-box", 2, "--output", "out.jsonl")
    assert [(row["expressions"], row["reason"]) for row in lines("out.jsonl")] == [
        (["red dog"], None), ([], "shared"), (["blue dog"], None),
    ]  # fmt: skip


def test_given_nouns_are_used_and_their_scores_marked(generate, refexp):
    Path("boxes.csv").write_text(
        "image,x,y,w,h,category,sentence\n"
        "photos/a.png,10,30,40,40,Cargo_Trike,left trike\nphotos/a.png,150,30,40,40,7,right one\n"
    )
    said = generate("--data", "boxes.csv", "--use-category", "--output", "out.jsonl").said
    named, coded = lines("out.jsonl")
    assert "cargo trike" in named["expression"]
    assert ("use_category" in named["flags"], "no_category" in coded["flags"]) == (True, True)
    assert "1 boxes have no category in words" in said
    scored = refexp("score", "out.jsonl", "--data", "boxes.csv", "--no-meteor")
    assert "not comparable with the paper's" in scored.said


def test_rows_survive_when_nothing_can_be_exported(generate):
    data = table(*[("more/b.png", [80, y, 40, 20], "dog") for y in (20, 60)])
    done = generate(*data, "--verify", "--format", "dataset", "--output", "set")
    assert (done.status != 0, Path("set").exists()) == (True, False)
    assert "nothing to export" in done.said
    assert [row["reason"] for row in lines("set.rows.jsonl")] == ["ambiguous"] * 2


def test_mistakes_are_refused_with_their_remedy(generate, detected, untrained_folder):
    data = table(("a.png", LEFT, "3"))
    Path("photos/broken.jpg").write_text("<html>")
    for options, message in [
        (["--data", "photos"], "--detect"),
        ([*detected], "--skip-bad"),
        ([*detected, "--skip-bad", "--detect-class", "starfish"], "finds no starfish"),
        ([*detected, "--detect-class", " , "], "has no word"),
        ([*detected, "--detect-class", "x" * 201], "shorter"),
        ([*detected, "--skip-bad", "--detect-class", "traffic light"], "finds no traffic_light"),
        ([*detected, "--split", "val"], "--split does not apply"),
        ([*data, "--detect", "--detector", untrained_folder], "not a detector"),
        ([*data, "--detect-threshold", 0.5], "is for --detect"),
        ([*data, "--per-box", 2], "is for --verify"),
        ([*data, "--verify", "--decoding", "sample"], "--candidates"),
        ([*data, "--use-category"], "only numbers"),
        ([*data, "--coordinates", "xyxy"], "is for --format chat"),
    ]:
        done = generate(*options, "--output", "out.jsonl")
        assert (done.status != 0, message in done.said) == (True, True), done.said
    assert not list(Path().glob("out*"))


@pytest.mark.parametrize(
    ("coordinates", "written"),
    [
        ("xyxy-1000", "[50, 300, 250, 700]"),
        ("yxyx-1000", "[300, 50, 700, 250]"),
        ("xyxy", "[10, 30, 50, 70]"),
        ("qwen2_vl", "<|box_start|>(50,300),(250,700)<|box_end|>"),
        ("qwen3_vl", '{"bbox_2d": [50, 300, 250, 700]}'),
        ("internvl", "<ref>red dog</ref><box>[[50, 300, 250, 700]]</box>"),
        ("paligemma", "<loc0307><loc0051><loc0716><loc0256> red dog"),
    ],
)
def test_chats_have_the_chosen_coordinates(generate, coordinates, written):
    options = "--verify", "--format", "chat", "--coordinates", coordinates
    generate(*table(("a.png", LEFT, "dog")), *options, "--output", "chat.jsonl")
    (line,) = lines("chat.jsonl")
    assert line["completion"][0]["content"] == written
    assert "red dog" in line["prompt"][0]["content"]


def test_without_side_words_the_verifier_finds_others_or_none(generate, detected):
    generate(*detected, "--verify", "--use-category", "--no-side-words", "--output", "r.jsonl")
    dogs = [row["expression"] for row in lines("r.jsonl") if row["category"] == "dog"]
    assert dogs == ["red dog", "blue dog", None, None]  # the green ones differ in place alone


def test_describe_detects(generate, refexp, untrained_folder, detector, inject):
    options = "describe", "photos/a.png", "--model", untrained_folder, "--max-new-tokens", 2
    options += "--detect", "--detector", detector, "--json"
    found = json.loads(refexp(*options).out)
    assert [one["detected"]["category"] for one in found] == ["dog", "dog", "cat"]
    seen = []
    inject(watched(lambda referents, _: seen.extend(referents)))
    refexp(*options, "--box", "10,30,40,40")
    assert seen[0]["distractors"] == [pytest.approx(RIGHT, abs=0.2)]  # the other dog, not the cat


def test_detecting_keeps_no_kernels_and_leaves_them_on_for_the_speaker(detector):
    finder, during = Detector(DetectOptions(True, str(detector)), "cpu"), []
    finder.network.model.register_forward_hook(
        lambda *_: during.append(torch.backends.mkldnn.enabled)
    )
    finder.find(painted([(LEFT, "red")]))
    assert (during, torch.backends.mkldnn.enabled) == ([False], True)
