"""The expressions' scores, and what a condition does to them and to the shares."""

import numpy as np

from modeling_reg.analysis.allocation import shares
from modeling_reg.analysis.bootstrap import Bootstrap
from modeling_reg.analysis.folder import SIDES, Run
from modeling_reg.analysis.listening import accuracies
from modeling_reg.analysis.statistic import Statistic, Statistics, means, prefixed
from modeling_reg.metrics import scoring
from modeling_reg.metrics.diversity import diversity

BASELINE = "none"


def quality(run: Run, bootstrap: Bootstrap) -> Statistics:
    """Keys: measure. Empty where nothing was scored."""
    items = run.referents.filter(regex=f"^{scoring.PREFIX}")
    if items.empty:
        return {}
    scored = int(items[f"{scoring.PREFIX}count"].sum())
    draws = bootstrap.apply(
        run.referents["image_id"], lambda weights: scoring.aggregate(items, weights)
    )
    return {(name,): Statistic(d, None, scored) for name, d in draws.items() if np.isfinite(d[0])}


def variety(run: Run, bootstrap: Bootstrap) -> Statistics:
    """Keys: measure. No intervals: a resample's repeated images would distort two of the three."""
    if not run.is_generated:
        return {}
    rows = run.referents
    measures = diversity(rows["expression"].tolist(), rows["image_id"].tolist())
    known = {name: value for name, value in measures.items() if value is not None}
    return {(name,): Statistic(np.array([value]), None, len(rows)) for name, value in known.items()}


def listener(run: Run, bootstrap: Bootstrap) -> Statistics:
    """Keys: measure. Empty without a listener."""
    return prefixed((), accuracies(run.referents, bootstrap))


def listener_accuracy(run: Run, bootstrap: Bootstrap) -> Statistics:
    """The system's accuracy alone, under a key that can stand beside the scores'."""
    statistics = accuracies(run.referents, bootstrap)
    return {("listener_accuracy",): statistics["accuracy"]} if "accuracy" in statistics else {}


def conditions(run: Run, bootstrap: Bootstrap) -> Statistics:
    """Keys: condition, kind (value, or change from none), method, group, measure."""
    if not run.info.conditions:
        return {}
    baseline = _outcomes(run, run, bootstrap)
    table: Statistics = {(BASELINE, "value", *key): value for key, value in baseline.items()}
    for number, condition in enumerate(run.info.conditions):
        for key, statistic in _outcomes(run.under_condition(number), run, bootstrap).items():
            table[(condition.name, "value", *key)] = statistic
            if key in baseline:
                table[(condition.name, "change", *key)] = statistic - baseline[key]
    return table


def _outcomes(run: Run, baseline: Run, bootstrap: Bootstrap) -> Statistics:
    columns = {"log_prob": run.referents["log_prob"].to_numpy()}
    if run.is_generated:
        same = run.referents["expression"] == baseline.referents["expression"]
        columns["same_expression"] = same.to_numpy(float)
    outcomes = prefixed((None, None), means(bootstrap, run.referents["image_id"], columns))
    scores = quality(run, bootstrap) | listener_accuracy(run, bootstrap)
    outcomes |= {(None, None, *key): value for key, value in scores.items()}
    return outcomes | {
        key: value for key, value in shares(run, bootstrap).items() if key[1] in SIDES
    }
