import csv
import re
import subprocess
import sys

import pytest

from modeling_reg.core.errors import InputError
from modeling_reg.text import roles
from modeling_reg.text.roles import WordTag, load_parser


@pytest.fixture(scope="module")
def parser():
    return load_parser()


def spans_of(expression):
    return [word.span() for word in re.finditer(r"\S+", expression)]


def words_with(role, expression, tags):
    return [word for word, tag in zip(expression.split(), tags, strict=True) if tag.role == role]


@pytest.mark.parametrize(
    ("expression", "heads", "subordinates"),
    [
        ("left zebra", ["zebra"], []),
        ("the dog under a table", ["dog"], ["table"]),
        ("coffee cup on the table", ["coffee", "cup"], ["table"]),
        ("guy holding a tennis racket", ["guy"], ["tennis", "racket"]),
        ("the man is riding a horse", ["man"], ["horse"]),
        ("man's t-shirt", ["t-shirt"], ["man's"]),
        ("woman  in a hat.", ["woman"], ["hat."]),
        ("green train", ["train"], []),
        ("red cup", ["cup"], []),
        ("Orange Umbrella", ["Umbrella"], []),
        ("white teddy bear on right", ["teddy", "bear"], []),
        ("blue oven", ["oven"], []),
        ("man on right", ["man"], []),
        ("man on left", ["man"], []),
        ("top right donut", ["donut"], []),
        ("dog in front of the car", ["dog"], ["car"]),
        ("cat on the left hand side of the picture", ["cat"], []),
        ("woman in red holding a picture", ["woman"], ["picture"]),
        ("girl in pink top", ["girl"], ["top"]),
        ("apple next to the orange", ["apple"], ["orange"]),
        ("woman in light blue", ["woman"], []),
        ("man in khaki under the light", ["man"], ["light"]),
        ("left traffic light", ["traffic", "light"], []),
        ("man on right-hand side", ["man"], []),
        ("bowl in the right part of the image", ["bowl"], []),
        ("cat in front of screen", ["cat"], ["screen"]),
        ("woman wearing a top", ["woman"], ["top"]),
    ],
)
def test_known_roles(parser, expression, heads, subordinates):
    (tags,) = parser.tag([expression], [spans_of(expression)])
    assert words_with("head", expression, tags) == heads
    assert words_with("subordinate", expression, tags) == subordinates


def test_original_protocol_still_counts_a_place_as_a_noun(parser):
    (tags,) = parser.tag(["man on the right"], [spans_of("man on the right")], "original")
    assert [tag.role for tag in tags] == ["head", "other", "other", "subordinate"]


def test_another_languages_parser_gets_no_english_carrier(parser):
    class German:
        lang, meta, given = "de", {"version": "0"}, ()

        def pipe(self, texts, **options):
            self.given = texts
            return parser._pipeline.pipe(texts)

    type(parser)(german := German(), "de").tag(["rote Tasse"], [spans_of("rote Tasse")])
    assert german.given == ["rote Tasse"]


def test_original_protocol_takes_the_subject_of_a_verb(parser):
    expression = "the man rides a horse"
    (tags,) = parser.tag([expression], [spans_of(expression)], "original")
    assert [tag.pos for tag in tags] == ["DET", "NOUN", "VERB", "DET", "NOUN"]
    assert [tag.role for tag in tags] == ["other", "head", "other", "other", "subordinate"]


@pytest.mark.parametrize("protocol", ["default", "original"])
def test_end_tokens_empty_and_repeated_expressions(parser, protocol):
    end, dog = WordTag("END", "other"), WordTag("NOUN", "head")
    spans = [[(0, 0)], [(2, 5), (5, 5)], [(2, 5)]]
    assert parser.tag(["", "a dog", "a dog"], spans, protocol) == [[end], [dog, end], [dog]]


def test_the_head_noun_of_real_expressions_is_found(parser, shared):
    with (shared / "golden/head_nouns.tsv").open(encoding="utf-8", newline="") as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    expressions = [row["expression"] for row in rows]

    def found(protocol):
        tagged = parser.tag(expressions, [spans_of(text) for text in expressions], protocol)
        heads = [words_with("head", *pair) for pair in zip(expressions, tagged, strict=True)]
        assert sum(map(len, heads)) < 1.1 * len(rows)  # not by calling every noun a head
        return sum(row["head"] in ours for row, ours in zip(rows, heads, strict=True)) / len(rows)

    assert found("default") >= 0.95
    assert found("original") == pytest.approx(0.81, abs=0.02)


class Downloads(list):
    """Stands in for `python -m spacy download`, and keeps the commands."""

    effect = None

    def __call__(self, command, **options):
        self.append(command)
        if self.effect:
            self.effect()


@pytest.fixture
def downloads(monkeypatch, tmp_path):
    import spacy  # noqa: F401 (imported while `subprocess` is still whole)

    fake = Downloads()
    monkeypatch.setattr(roles.subprocess, "run", fake)
    monkeypatch.setattr("huggingface_hub.constants.HF_HOME", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    return fake


def test_a_missing_model_is_fetched(parser, downloads, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    downloads.effect = (tmp_path / "en_core_test_md").mkdir
    monkeypatch.setattr("spacy.load", lambda name, **options: parser._pipeline)
    fetched = load_parser("en_core_test_md")
    assert downloads == [[sys.executable, "-m", "spacy", "download", "en_core_test_md"]]
    assert (fetched.name, fetched.version) == ("en_core_test_md", parser.version)


@pytest.mark.parametrize("hangs", [False, True])
def test_a_failed_fetch_gives_the_remedy(downloads, hangs):
    def hang():
        raise subprocess.TimeoutExpired("spacy", 1)

    downloads.effect = hang if hangs else None
    with pytest.raises(InputError, match="python -m spacy download en_core_test_md"):
        load_parser("en_core_test_md")


def test_nothing_is_fetched_offline_or_for_a_mistyped_name(downloads, monkeypatch):
    with pytest.raises(InputError, match="Check --spacy-model"):
        load_parser("my/model")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="could not be fetched"):
        load_parser("en_core_test_md")
    assert downloads == []


def test_a_model_without_a_parser_is_refused(tmp_path):
    import spacy

    spacy.blank("en").to_disk(tmp_path)
    with pytest.raises(InputError, match="lacks a tagger or a parser"):
        load_parser(str(tmp_path))
