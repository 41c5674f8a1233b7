import numpy as np
from pytest import approx
from scipy.stats import spearmanr

from modeling_reg.analysis.agreement import best_constant, rank_correlation
from modeling_reg.analysis.summary import summarise
from modeling_reg.attribution.result import Attribution, Readout
from tests.analysis.handmade import Said, described, matching, save_run


def test_rank_correlation_is_spearmans_with_ties():
    first, second = np.random.default_rng(0).integers(4, size=(2, 30, 6))
    expected = [spearmanr(a, b).statistic for a, b in zip(first, second, strict=True)]
    assert rank_correlation(first, second) == approx(expected)
    assert np.isnan(rank_correlation(np.ones((1, 6)), second[:1]))


def test_the_constant_ranking_is_the_best_for_each_measure():
    # The first partition usually leads by a little, and the second once by a lot.
    signed = np.array([[2.0, 1], [2, 1], [1, 10]])
    constant = best_constant(signed / signed.sum(1, keepdims=True), -signed)
    assert constant["same_top"].tolist() == [1, 1, 0]
    assert constant["hiding_margin"].tolist() == [-1, -1, 9]


def test_agreement_stands_beside_that_of_a_constant_ranking(tmp_path):
    # Two words depend on the target and one on the context. Attention reverses the second.
    signed = np.array([[6.0, 1, 3], [6, 1, 3], [3, 1, 6]])
    attention = [[0.6, 0.1, 0.3], [0.1, 0.6, 0.3], [0.3, 0.1, 0.6]]
    item = described(0, [Said("word", shares) for shares in attention])
    item.descriptions[0].attributions["shapley"] = Attribution(
        Readout(signed / 10), signed=signed, hidden_log_probs=-signed
    )
    summary = summarise({"run": [save_run(tmp_path, [item])]})
    records = matching(summary["tables"]["agreement"], method="attention")
    assert {r["measure"]: approx((r["value"], r["chance"])) for r in records} == {
        "rank_correlation": ((1 - 1 + 1) / 3, (1 + 1 + 0.5) / 3),
        "same_top": (2 / 3, 2 / 3),
        "hiding_wins": ((1 + 0 + 1) / 3, (1 + 1 + 0.5) / 3),
        "hiding_margin": ((4 - 3.5 + 4) / 3, (4 + 4 - 0.5) / 3),
    }
    own = matching(summary["tables"]["agreement"], method="shapley")
    assert {record["measure"] for record in own} == {"hiding_wins", "hiding_margin"}
    assert not matching(summary["tables"]["shares"], method="shapley", group="encoder")
    mean = matching(summary["tables"]["shares"], group="decoder", measure="signed_target")
    assert {record["value"] for record in mean} == {5}
