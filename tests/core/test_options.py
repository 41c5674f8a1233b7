"""Flat keywords become nested options, which check themselves."""

from pathlib import Path

import pytest

from modeling_reg import InputError
from modeling_reg.core.options import build_options, values_by_path
from modeling_reg.jobs.options import AnalyzeOptions


def options_of(**keywords):
    keywords = {"data": "scenes", "output": "out"} | keywords
    return build_options(AnalyzeOptions, values_by_path(AnalyzeOptions, keywords))


def test_a_keyword_is_a_flag_or_a_field_at_any_depth():
    options = options_of(name="pairs", decoding="es", lam=0.5, split="val", layers=1, style=None)
    assert (options.output, options.data.name) == (Path("out"), "pairs")
    assert (options.settings.decoding.name, options.settings.decoding.lam) == ("es", 0.5)
    assert (options.data.splits, options.settings.layers) == (("val",), (1,))


def test_hide_and_noise_are_conditions_and_not_settings():
    options = options_of(hide=[["target", "context"]], noise={"target": [0.5]})
    names = [condition.name for condition in options.all_conditions]
    assert names == ["hide target+context", "target noise 0.5"]
    assert options.settings.hide == options.settings.noise == ()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"split": "val", "splits": "test"}, "given twice"),
        ({"batch_size": 0}, "a whole number from 1"),
        ({"box_format": "round"}, "round"),
        ({"data": "none.csv"}, "no file or folder"),
        ({"device": "tpu"}, "Unknown device"),
        ({"listener": "./none"}, "no folder"),
        ({"prompt": "marked"}, "bundled is none"),
        ({"method": "lime"}, "Unknown method"),
        ({"rerank_listener": "exact"}, "is for --decoding rerank"),
    ],
)
def test_a_mistake_is_refused_where_the_options_are_made(keywords, message):
    with pytest.raises(InputError, match=message):
        options_of(**keywords)
