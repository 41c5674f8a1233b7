"""A saved figure shows what the model was given, and which way each value points."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from modeling_reg import load_pipeline
from modeling_reg.report.style import save_figure

BOX = [8, 8, 32, 32]


@pytest.fixture
def draw(refexp, frozen, monkeypatch):
    """The axes of `describe --figure`, for a picture of one colour."""
    monkeypatch.chdir(frozen)
    Image.new("RGB", (64, 64), "green").save("plain.png")

    def draw(*options):
        figures = []
        monkeypatch.setattr(
            "modeling_reg.report.style.save_figure",
            lambda figure, path: (figures.append(figure), path.touch()),
        )
        given = ("--box", ",".join(map(str, BOX)), "--expression", "right red circle")
        refexp(
            "describe", "plain.png", *given, "--model", "checkpoint", "--figure", "f.png", *options
        )
        return figures[0].axes[0]

    return draw


def texts(axes):
    return [text.get_text() for text in axes.texts]


def test_a_shapley_value_against_the_word_points_down(draw):
    axes = draw("--method", "shapley")
    item = {"image": "plain.png", "box": BOX, "expression": "right red circle"}
    (result,) = load_pipeline("checkpoint")(item, method="shapley")
    values = np.array([value for word in result["words"] for value in word["signed"].values()])
    heights = -np.array([bar.get_height() for bar in axes.patches])  # y runs down the page
    assert values.min() < -0.5 < 0 < values.max()
    assert heights / heights.min() == pytest.approx(values / values.min(), abs=1e-3)
    assert heights.min() < 0
    assert f"−{-values.min():.2f}" in texts(axes)
    assert not any(text.endswith("%") for text in texts(axes))


def test_noise_and_hiding_are_shown_and_named(draw):
    axes = draw("--noise", "target=0.5", "--hide", "context", "--layers", 1)
    target, context = (np.asarray(image.get_array()) for image in axes.images[-2:])
    assert target.mean((0, 1)) == pytest.approx([64, 128, 64], abs=6)  # half green, half any colour
    assert len(np.unique(context)) == 1
    assert "hidden" in texts(axes)
    assert "context hidden; noise on 50% of the target's pixels; layers 1 only" in " ".join(
        texts(axes)
    )


def test_characters_that_the_font_lacks_draw_one_warning(draw, caplog, recwarn):
    save_figure(draw("--expression", "左边的狗").figure, Path("saved.png"))
    assert caplog.text.count("font lacks some characters") == 1
    assert not [warning for warning in recwarn if "Glyph" in str(warning.message)]
