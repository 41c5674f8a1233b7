"""`refexp report --gallery` against `refexp analyze --gallery`, which has the model at hand."""

import base64
import html
import io
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dataset_scripts.builtin.examples import EXAMPLES
from modeling_reg import load_analysis


def gallery(folder):
    """Its photographs and views, and the pixels of its heat maps."""
    page = Path(folder, "report.html").read_text(encoding="utf-8")
    maps = re.findall(r'<img class="p\d[^>]*base64,([^"]*)"', page)
    pixels = [np.asarray(Image.open(io.BytesIO(base64.b64decode(own))), int) for own in maps]
    return re.findall(r"\.p\d+ \{.*", page), np.array(pixels)


@pytest.fixture
def analyze(refexp, frozen, monkeypatch):
    monkeypatch.chdir(frozen)
    options = ("--data", "dataset", "--model", "checkpoint", "--limit", 4, "--no-meteor")
    return lambda output, *more: refexp("analyze", *options, "--output", output, *more)


def ref_ids(folder):
    return load_analysis(folder).referents["ref_id"].tolist()


def test_any_referent_is_drawn_without_the_model(analyze, refexp, frozen, monkeypatch):
    first, _, wanted, _ = ref_ids("analysis")[:4]
    analyze("other", "--gallery", first), analyze("wanted", "--gallery", wanted)
    shutil.rmtree("checkpoint")
    monkeypatch.chdir(frozen.parent)
    asked = ("report", frozen / "other", "--gallery", wanted, "--overwrite", "--output", "out")
    assert refexp(*asked).status == 0
    (pictures, maps), (expected, exact) = gallery("out"), gallery(frozen / "wanted")
    assert pictures == expected != gallery(frozen / "other")[0]
    assert len(maps) > 2 and np.abs(maps - exact).max() <= 4  # one step of the colour scale

    assert "no run has the ref_id nope" in refexp(*asked, "--gallery", "nope").said
    (frozen / "dataset").rename("moved")
    assert "with --data" in refexp(*asked).said
    row = {"image": str(EXAMPLES["cat"].path), "bbox": [1, 1, 9, 9], "ref_id": wanted}
    Path("cat.jsonl").write_text(json.dumps(row | {"split": "test"}), encoding="utf-8")
    assert "is not the object that" in refexp(*asked, "--data", "cat.jsonl").said
    assert refexp(*asked, "--data", "moved").status == 0
    assert gallery("out")[0] == expected


def test_the_command_that_the_page_prints_draws_a_referent(analyze, refexp, frozen, monkeypatch):
    analyze("my run", "--gallery", ref_ids("analysis")[0])
    shutil.copytree("my run", "second")
    refexp("report", "A b=my run", "B=second", "--no-end-token", "--output", "deep/joined")
    for report in (frozen / "my run", frozen / "deep/joined"):
        monkeypatch.chdir(report)
        page = Path("report.html").read_text(encoding="utf-8")
        (command,) = re.findall(r'<code class="command">refexp ([^<]+)', page)
        arguments = shlex.split(html.unescape(command))
        assert refexp(*arguments).status == 0 and str(frozen) not in page
        drawn = Path("../chosen-gallery/report.html").read_text(encoding="utf-8")
        caption = f"ref_id {arguments[arguments.index('--gallery') + 1]} in"
        assert (caption in page, caption in drawn) == (False, True)
    assert "<b>A b</b>" in drawn and "without the end token" in drawn


def test_a_run_without_maps_gets_the_photograph_and_says_what_is_missing(analyze, refexp):
    analyze("bare", "--no-images")
    refexp("report", "bare", "--gallery", ref_ids("bare")[1], "--output", "out")
    pictures, maps = gallery("out")
    assert pictures and not len(maps)
    assert "kept no heat maps" in Path("out/report.html").read_text(encoding="utf-8")
