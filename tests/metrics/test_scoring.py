import math
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from modeling_reg.core.errors import InputError
from modeling_reg.metrics.cider import CiderScorer, cider
from modeling_reg.metrics.scoring import aggregate, fewest_sentences, pool, score

WORDS = ["left", "right", "dog", "man", "in", "red", "the"]
EXPRESSIONS = ["left dog", "man in red", "the right man"]
REFERENCES = [
    ["dog on the left", "left dog", "puppy"],
    ["red man", "man in red shirt"],
    ["right guy", "guy", "the right man"],
]


def quick(expressions, references, **options):
    options = {"dataset": "pets", "split": "test", "meteor": False, **options}
    return score(expressions, references, **options)


def sentences(shortest):
    return st.lists(st.sampled_from(WORDS), min_size=shortest, max_size=7).map(" ".join)


@given(
    st.lists(
        st.tuples(sentences(0), st.lists(sentences(1), min_size=1, max_size=4)),
        min_size=2,
        max_size=12,
    )
)
def test_scores_equal_pycocoevalcaps(corpus):
    expressions, references = zip(*corpus, strict=True)
    theirs = dict(enumerate(references)), {i: [text] for i, text in enumerate(expressions)}
    scores = quick(expressions, references)
    ours = scores.to_dict()
    bleu, _ = Bleu(2).compute_score(*theirs, verbose=0)
    mean, each = Cider().compute_score(*theirs)
    assert ours["bleu1"] == pytest.approx(100 * bleu[0], abs=1e-4)
    # Where no expression has two words, their smoothing constants leave up to 0.1.
    tolerance = 1e-4 if any(" " in text for text in expressions) else 0.11
    assert ours["bleu2"] == pytest.approx(100 * bleu[1], abs=tolerance)
    assert ours["cider"] == pytest.approx(100 * mean)
    assert cider(expressions, references) == pytest.approx(100 * mean)
    assert scores.items["stat_cider"].tolist() == pytest.approx(100 * each)
    assert ours["rouge_l"] == pytest.approx(100 * Rouge().compute_score(*theirs)[0])


def test_a_worked_example():
    result = quick(["red dog"], [["the red dog runs"]]).to_dict()
    assert result["bleu1"] == result["bleu2"] == pytest.approx(100 * math.exp(1 - 4 / 2))
    assert result["rouge_l"] == pytest.approx(100 * 2.44 * 0.5 / (0.5 + 1.44))


def test_capitals_and_punctuation_do_not_count():
    loud = ["Left\ndog.", "MAN, in red!", '"the right man"']
    assert quick(loud, REFERENCES).to_dict() == quick(EXPRESSIONS, REFERENCES).to_dict()


def test_cider_of_one_item_is_undefined_not_zero():
    result = quick(EXPRESSIONS[:1], REFERENCES[:1]).to_dict()
    assert result["cider"] is None
    assert result["bleu1"] == 100
    assert "CIDEr is undefined" in result["notes"][0]
    assert cider(EXPRESSIONS[:1], REFERENCES[:1]) is None
    assert math.isnan(CiderScorer(REFERENCES[:1]).score("left dog", 0))


def test_referents_without_sentences_keep_their_row_and_count_for_nothing():
    with_gap = quick(["a cat", *EXPRESSIONS], [[], *REFERENCES], protocol="original")
    ours, plain = with_gap.to_dict(), quick(EXPRESSIONS, REFERENCES, protocol="original").to_dict()
    assert with_gap.items["stat_count"].tolist() == [0, 1, 1, 1]
    assert "without sentences" in ours.pop("notes")[0]
    assert ours == pytest.approx({key: plain[key] for key in ours})
    assert cider(["a cat", *EXPRESSIONS], [[], *REFERENCES]) == cider(EXPRESSIONS, REFERENCES)


@pytest.mark.parametrize("count", [0, 2])
def test_nothing_to_score_gives_no_numbers(count):
    result = score(["a"] * count, [[]] * count, dataset="pets", split="test").to_dict()
    assert [result[name] for name in ("bleu1", "cider", "meteor", "rouge_l")] == [None] * 4


def test_empty_expressions_score_zero():
    result = quick(["", "...", ""], REFERENCES).to_dict()
    assert [result[name] for name in ("bleu1", "bleu2", "cider", "rouge_l")] == [0] * 4


@pytest.mark.parametrize(("fewest", "first"), [(None, 2), (1, 1)])
def test_original_protocol_keeps_the_first_sentences(fewest, first):
    assert fewest_sentences([[], *REFERENCES]) == 2
    ours = quick(EXPRESSIONS, REFERENCES, protocol="original", fewest=fewest)
    assert ours.items.equals(quick(EXPRESSIONS, [item[:first] for item in REFERENCES]).items)
    assert f"references:first-{first}|" in str(ours.signature)


def test_signature_and_note_tell_of_partial_coverage():
    result = quick(EXPRESSIONS, REFERENCES, total=1975).to_dict()
    assert result["signature"].startswith(
        "dataset:pets|split:test|referents:3/1975|references:all|tokenizer:ptb-1|version:"
    )
    assert "3 of 1,975" in result["notes"][0]


def test_a_weighted_aggregate_equals_scoring_the_resample():
    items = quick(EXPRESSIONS, REFERENCES).items
    draws = [random.Random(seed).choices(range(3), k=5) for seed in range(4)]
    fast = aggregate(items, np.array([np.bincount(draw, minlength=3) for draw in draws]))
    for row, draw in enumerate(draws):
        slow = quick([EXPRESSIONS[i] for i in draw], [REFERENCES[i] for i in draw]).to_dict()
        for name in ("bleu1", "bleu2", "rouge_l"):
            assert fast[name][row] == pytest.approx(slow[name])
        assert fast["cider"][row] == pytest.approx(items["stat_cider"][draw].mean())
    assert np.isnan(fast["meteor"]).all()


def test_pooling_weighs_splits_by_their_referents():
    a = quick(EXPRESSIONS, REFERENCES, split="testA")
    b = quick(["dog", "red man"], REFERENCES[:2], split="testB", total=4)
    pooled = pool([a, b]).to_dict()
    together = quick([*EXPRESSIONS, "dog", "red man"], REFERENCES + REFERENCES[:2]).to_dict()
    assert pooled["bleu2"] == pytest.approx(together["bleu2"])
    assert pooled["cider"] == pytest.approx(0.6 * a.to_dict()["cider"] + 0.4 * b.to_dict()["cider"])
    assert "split:testA+testB|referents:5/7|references:all|idf:per-split" in pooled["signature"]


def test_bare_strings_are_not_taken_for_lists_of_letters():
    with pytest.raises(InputError, match="list of reference sentences"):
        quick(["dog", "cat"], ["dog", "cat"])


def test_evaluate_modules_combine(tmp_path):
    import evaluate

    from modeling_reg.metrics import modules

    kinds = (modules.Bleu, modules.Cider, modules.RougeL)
    combined = evaluate.combine([kind(cache_dir=str(tmp_path)) for kind in kinds])
    result = combined.compute(predictions=EXPRESSIONS, references=REFERENCES)
    expected = quick(EXPRESSIONS, REFERENCES).to_dict()
    for name in ("bleu1", "bleu2", "cider", "rouge_l"):
        assert result[name] == expected[name]

    alone = modules.Bleu(cache_dir=str(tmp_path))
    result = alone.compute(predictions=["a dog"], references=["a cat"], dataset="pets")
    assert result["bleu1"] == 50
    assert result["signature"].startswith("dataset:pets|")
