"""With no method named, what a word depended on leads, and where the model looked stands beside."""

import io

import numpy as np
import pytest
from PIL import Image
from pytest import approx
from rich.console import Console

from modeling_reg import load_pipeline
from modeling_reg.attribution.measures import depended_on, looked_elsewhere
from modeling_reg.attribution.result import Attribution, Description, Readout, Word
from modeling_reg.cli.bars import print_description, print_key
from modeling_reg.core.layout import PartitionLayout
from tests.speakers.vlm import tiny

PARTITIONS = ["target", "location", "context"]


@pytest.fixture
def pipe(frozen):
    return load_pipeline(frozen / "checkpoint")


@pytest.fixture
def item():
    picture = Image.new("RGB", (96, 96), "grey")
    picture.paste("red", (8, 8, 30, 30))
    return {"image": picture, "box": [8, 8, 22, 22], "expression": "left red square"}


def column(result, key):
    return [word[key] for word in result["words"]]


def test_the_default_has_attentions_shares_and_shapleys_values(pipe, item):
    (both,), (looked,), (depended,) = (
        pipe(item, **named) for named in ({}, {"method": "attention"}, {"method": "shapley"})
    )
    assert (both["method"], both["signed_method"]) == ("attention", "shapley")
    assert (both["chance"], both["encoder"]) == (looked["chance"], looked["encoder"])
    assert column(both, "shares") == column(looked, "shares")
    assert column(both, "signed") == [approx(own, abs=1e-4) for own in column(depended, "signed")]
    assert column(both, "depended_on")[1] == "target"
    assert column(looked, "baseline") == [None] * 4
    assert both.maps["target"].shape == (4, 6, 6)
    assert both.to_frame()["baseline"].tolist() == column(both, "baseline")


def test_the_baseline_is_the_log_probability_with_nothing_visible(pipe, item):
    (result,), (blind,) = pipe(item), pipe(item, hide=PARTITIONS, method="attention")
    assert column(result, "baseline") == approx(column(blind, "log_prob"), abs=1e-4)
    (foil,) = pipe(item | {"expression": "left blue"}, hide=PARTITIONS, method="attention")
    (contrasted,) = pipe(item | {"foil": "left blue"})
    blind_lead = blind["words"][1]["log_prob"] - foil["words"][1]["log_prob"]
    assert contrasted["words"][1]["baseline"] == approx(blind_lead, abs=1e-4)
    assert column(contrasted, "shares") == [approx(s, abs=1e-6) for s in column(result, "shares")]


@pytest.mark.parametrize("method", ["both", "shapley", "gradient"])
def test_values_and_baseline_add_up_to_what_is_explained(pipe, item, method):
    (result,) = pipe(item | {"foil": "left blue square"}, method=method)
    explained = column(result, "log_prob")
    explained[1] = result["foil"]["difference"]
    totals = [sum(word["signed"].values()) + word["baseline"] for word in result["words"]]
    assert totals == approx(explained, abs=1e-6)


@pytest.mark.parametrize("method", ["shapley", "gradient"])
def test_a_signed_methods_chance_counts_partitions_and_not_tokens(pipe, item, method):
    (result,), (hidden,) = pipe(item, method=method), pipe(item, method=method, hide="location")
    assert result["visible"]["location"] < result["visible"]["target"]
    assert result["chance"]["shares"] == approx(dict.fromkeys(PARTITIONS, 1 / 3))
    assert hidden["chance"]["shares"] == {"target": 0.5, "location": 0, "context": 0.5}
    assert result["chance"]["delta"] == 0


def test_a_prompted_models_full_stop_does_not_decide_its_log_probability(item):
    pipe = load_pipeline(tiny.folder("smolvlm"))
    bare, stopped = pipe([item | {"expression": text} for text in ("red ring", "red ring.")])
    assert column(stopped, "is_counted") == [True, True, False, False]
    assert stopped["log_prob"] == approx(bare["log_prob"], abs=1e-4)
    assert bare["log_prob"] == approx(sum(column(bare, "log_prob")[:2]))


def handmade(visible=(1, 1, 1)):
    """Attention always favours the target. So does the dependence of "cup", and nearly of "by"."""
    signed = np.array([[0.5, 2, 0.3], [3, 0, -1], [-0.028, 0.001, 0.001], [0.3, 0.35, 0]])
    words = [Word(text, 0, 1, -0.5) for text in ("left", "cup", "of", "by")]
    results = {
        "shapley": Attribution(Readout(signed), signed=signed, baseline=-0.5 - signed.sum(1)),
        "attention": Attribution(Readout(np.array([[0.7, 0.1, 0.2]] * 4))),
    }
    layout = PartitionLayout.contiguous(dict.fromkeys(PARTITIONS, 1), {})
    return Description((1, 2, 3, 4), "left cup of by", words, layout, np.array(visible), results)


def printed(description):
    print_description(Console(file=(file := io.StringIO()), width=80), description)
    return file.getvalue()


def test_disagreement_and_slight_words_are_told():
    result = handmade().to_dict()
    assert column(result, "depended_on") == ["location", "target", None, "location"]
    assert column(result, "disagree") == [True, False, False, False]
    assert column(result, "hardly_affected") == [False, False, True, False]
    depended, _, looked = printed(handmade()).partition("Where the model looked")
    assert "What each word depended on" in depended and "%" not in depended
    rows = {line.split()[0]: line.split()[1:] for line in depended.splitlines()}
    assert rows["left"][1:] == ["+0.50", "+2.00", "+0.30", "-3.30", "-0.50"]
    assert rows["of"][:2] == ["(hardly", "affected)"]
    assert '"left" depended most on the location, but the model looked most at the target' in looked


def test_a_little_support_is_no_cause_where_the_picture_speaks_against_the_word():
    assert depended_on(np.array([[-4.8, 0.15, -3.6], [-5, 0, 3]])).tolist() == [-1, 2]


def test_a_delta_that_hiding_decides_is_not_shown():
    assert "Δ" in printed(handmade())
    assert "Δ" not in printed(handmade(visible=(1, 1, 0)))


def test_the_figure_leads_with_what_each_word_depended_on(pipe, item):
    (result,) = pipe(item | {"foil": "left blue square"})
    heights = {text.get_text(): text.get_position()[1] for text in result.figure().axes[0].texts}
    depended = heights["What each word depended on (Shapley values, in nats)"]
    assert depended < heights["red, not blue"] < heights["Where the model looked (attention)"]
    assert f"baseline {result['words'][1]['baseline']:+z.2f}".replace("-", "−") in heights


def test_shares_that_print_alike_are_no_disagreement():
    signed = np.array([[10.0, 0, -1]] * 2)
    attention = np.array([[0.448, 0.452, 0.1], [0.40, 0.47, 0.13]])
    assert looked_elsewhere(signed, attention).tolist() == [-1, 1]


def test_the_terminal_sums_the_table_up_and_explains_only_the_headings_that_it_has():
    assert 'In short: "left" and "by" depended most on the location; "cup" on the target.' in (
        printed(handmade())
    )
    print_key(Console(file=(file := io.StringIO()), width=80), handmade(visible=(1, 1, 0)))
    lines = file.getvalue().strip().splitlines()
    assert [line.split()[0] for line in lines] == [*PARTITIONS, "nats", "baseline", "chance"]
    assert max(map(len, lines)) <= 80
