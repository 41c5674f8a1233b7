import gzip
import json
import shutil
import subprocess
from importlib.resources import files

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.tokenizer.ptbtokenizer import PUNCTUATIONS, STANFORD_CORENLP_3_4_1_JAR

from modeling_reg.text.tokenizer import tokenize

needs_java = pytest.mark.skipif(not shutil.which("java"), reason="coco-caption's needs Java")

KNOWN = {
    "Woman in RED.": "woman in red",
    "The man's hat, isn't it?": "the man 's hat is n't it",
    "\"blue\" 'green' (left) [x] {y}": "blue green -lrb- left -rrb- -lsb- x -rsb- -lcb- y -rcb-",
    "car ||| bike": "car | | | bike",
    "<b>car</b> =left": "<b> car </b> = left",
    "t-shirt 2nd-from-left at 3 o'clock": "t-shirt 2nd-from-left at 3 o'clock",
    "3.5 1,000 10:30 #5 $5 50% -5 2x4": "3.5 1,000 10:30 # 5 $ 5 50 % -5 2x4",
    "left/right w/ hat 1/2 a&w R&B": "left/right w / hat 1/2 a & w r&b",
    "half...way up--down - left- -right": "half way up down left right",
    "can't won't cannot gonna, they're boys'": "ca n't wo n't can not gon na they 're boys",
    "Mr. Smith's U.S. flag, no. 5 no.6 no.": "mr. smith 's u.s. flag no. 5 no. 6 no",
    "café “quoted” man’s — dash … путь 😀": "café quoted man 's dash путь",
    "guy,left;right:top!! 80's '80s": "guy left right top !! 80 's '80s",
}


def stanford(sentences):
    """coco-caption's command, fed through a pipe: its wrapper writes into site-packages."""
    jar = files("pycocoevalcap.tokenizer") / STANFORD_CORENLP_3_4_1_JAR
    command = ["java", "-cp", str(jar), "edu.stanford.nlp.process.PTBTokenizer"]
    lines = subprocess.run(
        [*command, "-preserveLines", "-lowerCase"],
        input="\n".join(sentences),
        capture_output=True,
        encoding="utf-8",
        check=True,
    ).stdout.splitlines()
    return [[word for word in line.split() if word not in PUNCTUATIONS] for line in lines]


@pytest.mark.parametrize(("text", "tokens"), KNOWN.items())
def test_known_tokens(text, tokens):
    assert tokenize(text) == tokens.split()


@pytest.mark.processes
@needs_java
def test_the_known_tokens_are_coco_captions():
    assert stanford(KNOWN) == [tokens.split() for tokens in KNOWN.values()]


@pytest.mark.processes
@needs_java
def test_agrees_with_coco_caption_on_every_refcoco_sentence(shared):
    sentences = set()
    for name in ("refcoco", "refcoco+"):
        with gzip.open(
            shared / f"data/annotations/{name}.jsonl.gz", "rt", encoding="utf-8"
        ) as rows:
            sentences.update(text for row in rows for text in json.loads(row)["sentences"])
    sentences = sorted(sentences)
    assert len(sentences) > 150_000
    pairs = zip(sentences, stanford(sentences), strict=True)
    assert [text for text, theirs in pairs if tokenize(text) != theirs] == []


@given(st.text() | st.text("a<>|/ \n\r\u2028'n.t"))
def test_no_token_can_break_meteors_protocol(text):
    for token in tokenize(text):
        assert token.split() == [token]
        assert "|||" not in token
        token.encode("utf-8")


def test_composed_and_decomposed_accents_are_one_word():
    assert tokenize("cafe\u0301") == tokenize("caf\u00e9") == ["café"]


def test_a_no_break_space_separates_words():
    assert tokenize("left\u00a0dog") == ["left", "dog"]
