"""Sentences that are not English, and predictions that still hold a tokeniser's markers."""

import json
import unicodedata

import pytest

from modeling_reg.metrics.modules import Bleu, Cider, Meteor
from modeling_reg.text.tokenizer import tokenize

CHINESE = ["左边的黑狗", "红色的球，在右面", "穿蓝衬衫男人"]
GERMAN = ["der Mann mit dem roten Hemd", "die grüne Tasse links", "das weiße Sofa ganz hinten"]
ENGLISH = ["the man in the red shirt", "green cup on the left", "white sofa at the back"]


def compute(metric, said, wanted, **options):
    return metric().compute(predictions=said, references=[[text] for text in wanted], **options)


@pytest.mark.parametrize("space", ["", " "])
def test_perfect_chinese_is_perfect_however_it_is_spaced(space):
    result = compute(Cider, [space.join(text) for text in CHINESE], CHINESE)
    assert result["cider"] == pytest.approx(1000)
    assert "|tokenizer:ptb-1+chars|" in result["signature"]


def test_chinese_is_scored_by_character():
    result = compute(Bleu, ["左边的白猫"], CHINESE[:1])
    assert (result["bleu1"], result["bleu2"]) == pytest.approx((60, 100 * (3 / 5 * 2 / 4) ** 0.5))


@pytest.mark.parametrize(
    ("text", "tokens", "name"),
    [
        ("赤いCup、𠮷", ["赤", "い", "cup", "𠮷"], "ptb-1+chars"),
        ("สุนัข", ["สุ", "นั", "ข"], "ptb-1+chars"),
        ("das „Stop“ Schild", ["das", "stop", "schild"], "ptb-1+marks"),
        ("बाएँ कुत्ता।", ["बाएँ", "कुत्ता"], "ptb-1+marks"),
        ("الكَلْب، هنا", ["الكَلْب", "هنا"], "ptb-1+marks"),
        ("Man’s café", ["man", "'s", "café"], "ptb-1"),
    ],
)
def test_other_scripts_and_their_punctuation(text, tokens, name):
    assert tokenize(text) == tokenize(unicodedata.normalize("NFD", text)) == tokens
    assert f"|tokenizer:{name}|" in compute(Bleu, [text], [text])["signature"]


@pytest.mark.parametrize(("texts", "code"), [(GERMAN, "de"), (CHINESE, "zh")])
def test_meteor_is_unavailable_in_another_language(texts, code):
    result = compute(Meteor, texts, texts)
    assert result["meteor"] is None
    assert f"'{code}'" in result["notes"][0]


def test_a_language_that_is_given_counts():
    assert "'nl'" in compute(Meteor, ENGLISH, ENGLISH, language="nl-BE")["notes"][0]


def test_a_few_terse_english_expressions_are_not_taken_for_another_language(shared):
    from modeling_reg.text.language import language_of

    texts = (shared / "golden/head_nouns.tsv").read_text(encoding="utf-8").splitlines()[1:]
    groups = [[t.partition("\t")[0] for t in texts[n : n + 3]] for n in range(0, 1500, 3)]
    assert set(map(language_of, groups)) <= {"en", None}


@pytest.mark.parametrize(
    "marker", ["<start>", "</s>", "[SEP]", "<|im_end|>", "unk", "eos", "endseq"]
)
def test_markers_are_named(marker):
    (note,) = compute(Bleu, [f"{text} {marker}" for text in ENGLISH], ENGLISH)["notes"]
    assert f"3 of the expressions hold markers such as {marker}." in note


def test_ordinary_text_has_no_markers():
    texts = ["the end pad", "a < b > c", "[left] dog", "sign with #1", "START line"]
    assert compute(Bleu, texts, texts)["notes"] == []


def test_the_command_warns_of_markers_in_the_baseline_too(refexp, tmp_path):
    for name, form in {"ours": "{}", "theirs": "<start> {} <end>"}.items():
        rows = [{"ref_id": n, "sent": form.format(text)} for n, text in enumerate(ENGLISH)]
        (tmp_path / f"{name}.json").write_text(json.dumps(rows))
    rows = [{"ref_id": n, "bbox": [n, 1, 5, 5], "sent": text} for n, text in enumerate(ENGLISH)]
    (tmp_path / "data.json").write_text(json.dumps(rows))
    files = ("--data", tmp_path / "data.json", "--baseline", tmp_path / "theirs.json")
    done = refexp("score", tmp_path / "ours.json", *files, "--no-meteor")
    assert "baseline's expressions hold markers such as <start>, <end>" in done.said
