"""The words in which a report answers the paper's questions."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modeling_reg.analysis.findings import direction
from modeling_reg.analysis.robustness import statement
from modeling_reg.report.table import SummaryTables
from modeling_reg.report.verdicts import finding_summaries
from tests.analysis.handmade import described, save_run

HUNDREDTHS = st.integers(-30, 30).map(lambda n: n / 100)
SPREADS = st.integers(1, 20).map(lambda n: n / 100)


@pytest.fixture(scope="module")
def groups(tmp_path_factory):
    return {"run": [save_run(tmp_path_factory.mktemp("run"), [described(0)])]}


def finding(value=0.5, chance=0.0, spread=0.1, paired=0.1, method="attention", caveats=()):
    record = {"finding": "target_bias", "label": "run", "against": None, "side": "decoder"}
    record |= {"value": value, "low": value - spread, "high": value + spread, "chance": chance}
    excess = value - chance
    record |= {"excess": excess, "excess_low": excess - paired, "excess_high": excess + paired}
    record |= {"method": method, "sd": None, "samples": 99, "images": 30, "caveats": [*caveats]}
    record["verdict"] = direction(record)
    return record | {"statement": statement(record)}


def worded(groups, *findings):
    return finding_summaries(groups, SummaryTables({"firmness": []}, ()), findings)[0]


@settings(max_examples=400)
@given(HUNDREDTHS, HUNDREDTHS, SPREADS, SPREADS)
def test_an_answer_agrees_with_the_intervals_beside_it(groups, value, chance, spread, paired):
    (result,) = worded(groups, finding(value, chance, spread, paired))["results"]
    numbers = re.findall(r"[+-]\d\.\d+", result["basis"].replace("−", "-"))
    _, low, high, level, *lead = map(float, numbers)
    of_chance = lead[1:] or (low - level, high - level)
    answer = {
        "yes": "above zero, above chance",
        "no, the opposite": "below zero, below chance",
    }.get(result["answer"], result["answer"])
    claims = set(re.findall(r"(?<!not clearly )(above|below) (zero|chance)", answer))
    facts = {
        (side, name)
        for name, (start, end) in {"zero": (low, high), "chance": of_chance}.items()
        for side, is_so in {"above": start > 1e-9, "below": end < -1e-9}.items()
        if is_so
    }
    assert claims == facts


def test_another_methods_caveat_is_named_and_is_not_the_same(groups):
    caveat = "most of it comes from first words"
    others = finding(method="norm", caveats=[caveat]), finding(method="rollout")
    summary = worded(groups, finding(), *others)
    assert summary["results"][0]["notes"] == (
        f"Under norm: yes, but {caveat}. The same under rollout."
    )
    assert summary["first_caveat"] == f"under norm, {caveat}"
    summary = worded(groups, finding(caveats=[caveat]), finding(method="norm"))
    assert summary["results"][0]["notes"] == f"But {caveat}. Under norm: yes."
