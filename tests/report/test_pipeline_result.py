import copy
import io
import json
import pickle

import numpy as np
import pytest
from PIL import Image

from modeling_reg import load_pipeline
from tests.speakers.vlm import tiny

ITEM = {"box": [8, 8, 32, 16], "expression": 'left "><b>ring', "regions": {"$a$": [44, 0, 9, 9]}}


@pytest.fixture(scope="module")
def pipe(untrained_folder):
    return load_pipeline(untrained_folder)


@pytest.fixture
def item():
    return ITEM | {"image": Image.new("RGB", (64, 48), "green")}


def test_a_result_is_still_plain_data_and_survives_copying(pipe, item):
    results = pipe([item] * 2)
    assert json.loads(json.dumps(results)) == results
    for again in (copy.deepcopy(results), pickle.loads(pickle.dumps(results))):
        assert again == results
        np.testing.assert_array_equal(again[1].maps["target"], results[1].maps["target"])


def test_the_frame_has_a_row_for_each_word(pipe, item):
    results = pipe([item, item | {"expression": "bar"}], method="shapley")
    frame, words = results[0].to_frame(), results[0]["words"]
    assert frame["signed_context"].tolist() == [word["signed"]["context"] for word in words]
    assert frame["norm_location"].tolist() == [word["shares_norm"]["location"] for word in words]
    assert frame["effect_$a$"].tolist() == [word["regions"]["$a$"]["effect"] for word in words]
    assert results.to_frame().query("result == 1")["word"].tolist() == ["bar", ""]
    assert results[0].maps == {}


@pytest.mark.parametrize(("method", "key"), [("attention", "shares"), ("gradient", "signed")])
def test_maps_sum_to_the_words_values_and_say_where_they_lie(pipe, item, method, key):
    (result,) = pipe(item, method=method)
    for name, maps in result.maps.items():
        assert maps.shape == (len(result["words"]), 6, 6)
        assert maps.sum((1, 2)) == pytest.approx([word[key][name] for word in result["words"]])
    assert result.extents == {"target": (8, 0, 40, 32), "context": (0, -8, 64, 56)}
    assert not result.maps["target"][:, 0].any()  # padding above a wide box


def test_tiles_are_numbered(item):
    (result,) = load_pipeline(tiny.folder("idefics3"))(item | {"regions": None})
    tiles = [own for name, own in result.maps.items() if name.startswith("context ")]
    assert len(tiles) > 1
    shares = [word["shares"]["context"] for word in result["words"]]
    assert sum(own.sum((1, 2)) for own in tiles) == pytest.approx(shares)


def test_the_figure_shows_the_picture_and_conditions_of_its_call(pipe, item):
    (result,) = pipe(item, hide="location")
    item["image"].paste("white", (0, 0, 64, 48))
    axes = result.figure().axes[0]
    assert axes.images[0].get_array()[-1, -1].tolist() == pytest.approx([0, 128, 0], abs=3)
    assert "location hidden" in " ".join(text.get_text() for text in axes.texts)
    result.figure().savefig(pdf := io.BytesIO(), format="pdf")
    assert b"Type3" not in pdf.getvalue()


def test_a_long_list_shows_a_few_and_text_stays_text(pipe, item, monkeypatch):
    monkeypatch.setattr("modeling_reg.report.pipeline_result.SHOWN", 1)
    page = pipe([item] * 3)._repr_html_()
    assert (page.count("<img"), "<b>" in page) == (1, False)
    assert "1 of 3" in page
