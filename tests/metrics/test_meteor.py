import os
import random
import shutil
import sys

import numpy as np
import pytest

from modeling_reg.metrics import meteor
from modeling_reg.metrics.scoring import aggregate, score
from modeling_reg.text.tokenizer import tokenize

needs_java = pytest.mark.skipif(not shutil.which("java"), reason="METEOR needs Java")
needs_shell = pytest.mark.skipif(sys.platform == "win32", reason="the stand-in is a shell script")

WORDS = "the a of on left couch sofa run runs running big large man guy in front before".split()  # noqa: SIM905
PERFECT = "1 1 0 0 1 1" + " 0" * 14 + " 1 1 1"  # the program's answer for one matching word


def scored(expressions, references):
    return score(expressions, references, dataset="pets", split="test")


@pytest.fixture
def fake_java(tmp_path, monkeypatch):
    """Puts a script of ours first on the PATH."""
    monkeypatch.setenv("PATH", str(tmp_path))

    def install(body):
        (tmp_path / "java").write_text(f"#!/bin/sh\n{body}\n", encoding="utf-8")
        (tmp_path / "java").chmod(0o755)

    yield install
    meteor.stop()


@pytest.mark.processes
@needs_java
def test_meteor_works_where_it_is_installed_under_a_path_with_a_space(tmp_path, monkeypatch):
    jar = meteor.files("pycocoevalcap.meteor") / "meteor-1.5.jar"
    home = shutil.copytree(jar.parent, tmp_path / "my clone")
    monkeypatch.setattr(meteor, "files", lambda _: home)
    meteor.stop()
    scores = scored(["left couch"], [["left couch"]])
    meteor.stop()
    assert aggregate(scores.items, np.ones((1, 1)))["meteor"][0] == pytest.approx(100)


@pytest.mark.processes
@needs_java
def test_meteor_equals_pycocoevalcaps():
    import threading

    from pycocoevalcap.meteor.meteor import Meteor

    class Borrowed(Meteor):
        """Their client and the program's own formula, on the Java that is already running."""

        def __init__(self):
            self.meteor_p, self.lock = meteor._program()._process, threading.Lock()

        def __del__(self):
            pass

    draw = random.Random(0)

    def sentence():
        return " ".join(draw.choices(WORDS, k=draw.randint(1, 5)))

    references = [[sentence() for _ in range(draw.randint(1, 3))] for _ in range(200)]
    expressions = [item[0] if draw.random() < 0.2 else sentence() for item in references]
    expressions[:5] = ["left\nman", "", "Big SOFA.", "man ||| couch", "|"]
    references[5] = ["big ||| man", "café\r\nguy |"]
    ours = scored(expressions, references)
    corpus, each = Borrowed().compute_score(
        {i: [" ".join(tokenize(text)) for text in item] for i, item in enumerate(references)},
        {i: [" ".join(tokenize(text))] for i, text in enumerate(expressions)},
    )
    assert ours.to_dict()["meteor"] == pytest.approx(100 * corpus)
    assert aggregate(ours.items, np.eye(200))["meteor"] == pytest.approx(100 * np.array(each))


@needs_java
def test_bars_and_line_breaks_stay_inside_their_expression():
    items = scored(["dog ||| cat", "red\ncat", "cat"], [["dog"], ["red cat"], ["cat"]]).items
    with_bars, broken, plain = aggregate(items, np.eye(3))["meteor"]
    assert 0 < with_bars < 100
    assert broken == plain == 100


@needs_java
def test_the_evaluate_module_gives_meteor(tmp_path):
    from modeling_reg.metrics.modules import Meteor

    result = Meteor(cache_dir=str(tmp_path)).compute(predictions=["sofa"], references=[["couch"]])
    assert result["meteor"] == pytest.approx(80)  # the weight of a synonym


def test_without_java_only_meteor_is_missing(fake_java):
    result = scored(["dog", "cat"], [["dog"], ["cat"]]).to_dict()
    assert result["meteor"] is None
    assert result["bleu1"] == 100
    assert "Java was not found" in result["notes"][0]
    assert "openjdk" in result["notes"][0]


@needs_shell
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("echo 'Unable to locate a Java Runtime' >&2; exit 1", "Unable to locate a Java Runtime"),
        ("read line; echo 'Could not reserve enough space'", "Could not reserve enough space"),
        (f"read line; echo {PERFECT}", "ended without an answer"),
    ],
)
def test_a_broken_java_is_reported_with_what_it_said(fake_java, body, cause):
    fake_java(body)
    result = scored(["dog", "cat"], [["dog"], ["cat"]]).to_dict()
    assert result["meteor"] is None
    assert cause in result["notes"][0]


@needs_shell
def test_a_java_that_hangs_is_ended_and_not_waited_for_again(fake_java, tmp_path, monkeypatch):
    fake_java(f'echo $$ >> "{tmp_path}/starts"; while read line; do :; done')
    monkeypatch.setattr(meteor, "TIMEOUT", 0.2)
    assert "no answer in 0.2 seconds" in scored(["dog"], [["dog"]]).notes[-1]
    assert "no answer" in scored(["dog"], [["dog"]]).notes[-1]
    (process,) = (tmp_path / "starts").read_text(encoding="utf-8").split()
    with pytest.raises(ProcessLookupError):
        os.kill(int(process), 0)


@needs_shell
def test_one_java_with_a_fixed_locale_serves_every_call(fake_java, tmp_path):
    starts = tmp_path / "starts"
    fake_java(
        f'echo "$@" >> "{starts}"; echo "[0.001s][warning] noise"\n'
        f"while read line; do echo {PERFECT}; done"
    )
    assert [scored(["dog"], [["dog"]]).to_dict()["meteor"] for _ in range(3)] == [100] * 3
    (arguments,) = starts.read_text(encoding="utf-8").splitlines()
    assert "-Duser.language=en" in arguments
