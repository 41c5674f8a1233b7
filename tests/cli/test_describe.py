import io
import json
import logging
import re
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from rich.console import Console

from dataset_scripts.builtin.examples import EXAMPLES, example_referents
from modeling_reg import load_pipeline
from modeling_reg.attribution.methods import METHODS
from modeling_reg.attribution.result import Attribution, Description, Readout, Word
from modeling_reg.cli.app import main
from modeling_reg.cli.bars import bar_lengths, print_description
from modeling_reg.core.boxes import check_box
from modeling_reg.core.images import open_image
from modeling_reg.core.layout import PartitionLayout
from tests.speakers.watched import watched

BOXES = [[10, 5, 40, 30], [60, 20, 30, 35]]
FIRST, SECOND = (["--box", ",".join(map(str, box))] for box in BOXES)


@pytest.fixture
def photo(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (6, 10, 3), dtype=np.uint8)
    Image.fromarray(pixels).resize((100, 60)).save(path := tmp_path / "my photo.png")
    return path


@pytest.fixture
def describe(untrained_folder, monkeypatch, capsys):
    """Runs the real entry point, and gives its status, standard output and standard error."""
    for package in ("modeling_reg", "dataset_scripts"):
        logger = logging.getLogger(package)
        monkeypatch.setattr(logger, "handlers", logger.handlers)

    def run(*arguments):
        fixed = ["--model", untrained_folder, "--max-new-tokens", 3]
        monkeypatch.setattr(sys, "argv", ["refexp", *map(str, [*fixed, *arguments])])
        with pytest.raises(SystemExit) as stop:
            main("describe")
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ([], {}),
        *((["--method", method], {"method": method}) for method in METHODS),
        (["--layers", "1"], {"layers": [1]}),
        (["--hide", "location,context"], {"hide": ["location", "context"]}),
        (["--noise", "target=0.5", "--seed", 3], {"noise": {"target": 0.5}, "seed": 3}),
        (["--decoding", "beam", "--num-beams", 2], {"decoding": "beam", "num_beams": 2}),
    ],
)
def test_json_is_what_the_pipeline_gives(describe, photo, untrained_folder, arguments, options):
    status, out, _ = describe(photo, *FIRST, *SECOND, "--json", *arguments)
    pipe = load_pipeline(untrained_folder, max_new_tokens=3)
    assert status == 0
    assert json.loads(out) == pipe({"image": photo, "boxes": BOXES}, **options)


def test_each_box_has_the_others_as_distractors(describe, photo, inject):
    seen = []
    inject(watched(lambda rows, _: seen.extend(rows)))
    describe(photo, *FIRST, *SECOND)
    assert [[list(box) for box in row["distractors"]] for row in seen] == [BOXES[1:], BOXES[:1]]


@pytest.mark.parametrize(
    ("box_format", "box"),
    [("xyxy", "10,5,50,35"), ("cxcywh", "[30, 20, 40, 30]"), ("yolo", "0.3 0.33333333 0.4 0.5")],
)
def test_box_formats_name_the_same_box(describe, photo, box_format, box):
    _, out, _ = describe(photo, "--box", box, "--box-format", box_format, "--json")
    assert json.loads(out)[0]["box"] == pytest.approx(BOXES[0])


def test_given_expressions_are_scored_for_every_box_and_flags_become_warnings(describe, photo):
    texts = ["--expression", "red ring", "--expression", "[bold]zebra"]
    _, out, err = describe(photo, *FIRST, *SECOND, *texts)
    assert re.findall(r'^"(.*)"', out, re.MULTILINE) == ["red ring", "[bold]zebra"] * 2
    assert err.count("does not know some of these words") == 2
    assert err.startswith("Warning: box 10,5,40,30:")


def test_an_example_brings_its_boxes(describe):
    _, out, _ = describe("examples:coffee", "--json")
    assert [tuple(row["box"]) for row in json.loads(out)] == [
        box for _, box in EXAMPLES["coffee"].objects
    ]


def test_example_boxes_lie_within_their_photographs():
    rows = list(example_referents())
    assert len({row["ref_id"] for row in rows}) == len(rows) > len(EXAMPLES)
    for row in rows:
        assert open_image(row["image"]).size == (row["width"], row["height"])
        assert list(check_box(row["bbox"], row["width"], row["height"])) == row["bbox"]


def test_a_figure_is_replaced_only_when_asked(describe, photo, tmp_path):
    (figure := tmp_path / "figure.pdf").write_text("earlier")
    status, _, err = describe(photo, *FIRST, "--figure", figure)
    assert (status, figure.read_text()) == (2, "earlier")
    assert "--overwrite" in err
    status, out, _ = describe(photo, *FIRST, "--figure", figure, "--overwrite", "--json")
    assert (status, len(json.loads(out))) == (0, 1)
    assert figure.read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ([], "--box X,Y,W,H"),
        (["--box", "1,2,3"], "four numbers"),
        (["--box", "60,20,90,55"], "if those are corners"),
        ([*FIRST, "--box-format", "polar"], "xyxy"),
        ([*FIRST, "--method", "lime"], "shapley"),
        ([*FIRST, "--noise", "0.5"], "target=0.5"),
        ([*FIRST, "--noise", "target=0.1", "--noise", "target=0.2"], "twice"),
        ([*FIRST, "--noise", "location=0.5"], "target or context"),
        ([*FIRST, "--hide", "sky"], "target, location, context"),
        ([*FIRST, "--style", "poetry"], "scenes"),
        ([*FIRST, "--figure", "figure.docx"], ".png"),
    ],
)
def test_a_mistake_gets_one_message_with_its_remedy(describe, photo, arguments, remedy):
    status, out, err = describe(photo, *arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert remedy in err


def test_an_unknown_example_lists_the_known_ones(describe):
    assert "examples:coffee" in describe("examples:tea")[2]


def drawn(encoding, **console_options):
    layout = PartitionLayout.contiguous({"target": 4, "location": 2, "context": 4}, {})
    words = [Word("left", 0, 4, -0.5), Word("", 4, 4, -0.25, is_end=True)]
    result = Attribution(Readout(np.array([[0.6, 0.3, 0.1], [0.0, 1.0, 0.0]])))
    description = Description((1, 2, 3, 4), "left", words, layout, np.ones(10), {"norm": result})
    file = io.TextIOWrapper(io.BytesIO(), encoding)  # raises on what it cannot encode
    print_description(Console(file=file, width=20, **console_options), description)
    file.seek(0)
    return file.read()


def test_bars_are_readable_in_ascii_without_colour():
    assert drawn("ascii").splitlines()[1] == "Where the model looked (norm)"
    assert [line.split() for line in drawn("ascii").splitlines()[2:]] == [
        ["#", "target", ".", "location", "=", "context", "delta", "log", "p"],
        ["left", "######...=", "60%", "30%", "10%", "+0.71", "-0.50"],
        ["[end]", "..........", "0%", "100%", "0%", "-0.25"],
        ["(chance)", "####..====", "40%", "20%", "40%", "+0.00"],
    ]


def test_bars_take_the_colours_of_the_figures():
    text = drawn("utf-8", force_terminal=True, color_system="truecolor", no_color=False)
    assert "\x1b[38;2;213;94;0m██████\x1b[0m" in text


@given(st.lists(st.integers(0, 1000), min_size=1, max_size=6).filter(any), st.integers(10, 40))
def test_a_bar_is_full_and_each_part_within_a_cell_of_its_share(weights, width):
    shares = np.array(weights) / sum(weights)
    lengths = bar_lengths(shares, width)
    assert sum(lengths) == width
    assert np.abs(lengths - shares * width).max() <= 1 + 1e-9
